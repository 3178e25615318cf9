"""A prediction as DICOM-SEG files that refer to the source series."""

from __future__ import annotations

import hashlib
import io
import re
import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np

from .. import __version__
from ..data.image import Image
from ..errors import InputError
from .prediction import Prediction

OF_PATIENT = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex")
OF_STUDY = ("StudyID", "StudyDate", "StudyTime", "AccessionNumber", "ReferringPhysicianName")
STAMP = re.compile(r"(?:Content|Series|InstanceCreation|Contribution)(Date|Time|DateTime)")
REQUIRED = ("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID", "FrameOfReferenceUID")


def check_source(source: Image) -> None:
    """Refuse an image that a DICOM-SEG cannot refer to."""
    if find_spec("highdicom") is None:
        raise InputError('--dicom_seg: expected the package highdicom, found none; pip install "highdicom>=0.24"')
    if not source.headers:
        raise InputError(f"{source.source}: expected DICOM, for --dicom_seg to refer to, found another format")
    if missing := [name for name in REQUIRED if not source.headers[0].get(name)]:
        raise InputError(f"{source.source}: expected a {missing[0]} for --dicom_seg to refer to, found none")


def _sources(source: Image) -> tuple[list[Any], np.ndarray]:
    """The source files' headers, and for each of their frames the slice that it became."""
    headers = list({id(own): own for own in source.headers}.values())
    for header in headers:
        for name in (name for name in OF_PATIENT + OF_STUDY if name not in header):  # anonymisers drop them
            setattr(header, name, "")
    return headers, np.argsort(source.frames) if len(headers) == 1 else np.arange(len(headers))


def _segmentation(source: Image, pixels: np.ndarray, labels: Sequence[str], structure: str) -> bytes:
    """From ``(columns, rows, slices, segments)`` masks or probabilities.

    Identifiers derive from the content and the dates are the study's, so the same command writes the same bytes.
    """
    import highdicom as hd
    from pydicom.sr.codedict import codes
    from pydicom.uid import ExplicitVRLittleEndian, generate_uid

    headers, order = _sources(source)
    frames = pixels.transpose(2, 1, 0, 3)
    frames = np.ascontiguousarray(frames if (np.diff(order) > 0).all() else frames[order])
    content = [hashlib.sha256(frames.data).hexdigest(), headers[0].SeriesInstanceUID, ascii([structure, *labels])]
    series, instance, dimensions = (generate_uid(entropy_srcs=[kind, *content]) for kind in "abc")
    algorithm = hd.AlgorithmIdentificationSequence("multirater", codes.DCM.ArtificialIntelligence, __version__)
    texts = [" ".join(label.replace("\\", "/").split())[:64] for label in [structure, *labels]]
    tissue, binary = codes.SCT.Tissue, pixels.dtype == bool
    with warnings.catch_warnings(action="ignore"):  # of the form of the source's names, which are copied as they are
        dataset = hd.seg.Segmentation(
            headers,
            frames,
            "BINARY" if binary else "FRACTIONAL",
            [
                hd.seg.SegmentDescription(k, text, tissue, tissue, "AUTOMATIC", algorithm)
                for k, text in enumerate(texts)
                if k
            ],
            series_instance_uid=series,
            series_number=900 + (not binary),
            sop_instance_uid=instance,
            instance_number=1,
            manufacturer="multirater",
            manufacturer_model_name="multirater",
            software_versions=__version__,
            device_serial_number="0",
            series_description=texts[0],
            specific_character_set="ISO_IR 192",
            transfer_syntax_uid=ExplicitVRLittleEndian,
        )
    date, time = headers[0].StudyDate or "19000101", headers[0].StudyTime or "000000"
    stamps = {"Date": date, "Time": time, "DateTime": date + time}
    for element in dataset.iterall():
        if element.keyword == "DimensionOrganizationUID":
            element.value = dimensions
        elif match := STAMP.fullmatch(element.keyword):
            element.value = stamps[match[1]]
    buffer = io.BytesIO()
    dataset.save_as(buffer)
    return buffer.getvalue()


def dicom_seg_files(prediction: Prediction, source: Image, structure: str) -> dict[str, bytes]:
    """The consensus and each hypothesis as binary segments, and the probability in steps of 1/255."""
    masks = np.stack([prediction.consensus.T, *(mask.T for mask in prediction.hypotheses)], axis=-1)
    return {
        "segments.dcm": _segmentation(source, masks.transpose(2, 1, 0, 3), ["consensus", *prediction.names], structure),
        "probability.dcm": _segmentation(source, prediction.probability[..., None], ["probability"], structure),
    }
