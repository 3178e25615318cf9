"""DICOM-SEG, in through pydicom and out through highdicom."""

from __future__ import annotations

import hashlib
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .. import __version__
from ..errors import InputError
from . import dicom
from .dicom_derived import dicom_name, source_headers, study_time, writing
from .dicom_geometry import frame_affine
from .dicom_pixels import frame_attribute, stored_frames
from .geometry import affine_of, blank_mask, paint
from .image import Image, Segment

if TYPE_CHECKING:
    from pydicom import Dataset

STAMP = re.compile(r"(?:Content|Series|InstanceCreation|Contribution)(Date|Time|DateTime)")
THICKER = 1.5  # times the image's slices, from which a frame covers more than one


def _referenced_slice(dataset: Dataset, frame: int, image: Image, source: str) -> int:
    """The slice that a frame without a position was derived from."""
    references = frame_attribute(dataset, frame, "DerivationImageSequence", "SourceImageSequence")
    fits = image.voxels.shape[1:3] == (dataset.Columns, dataset.Rows)
    if fits and references and image.format == "dicom":
        slices = [(header.get("SOPInstanceUID"), at) for header, at in zip(image.headers, image.frames, strict=False)]
        for reference in references:
            wanted = reference.get("ReferencedSOPInstanceUID"), int(reference.get("ReferencedFrameNumber") or 1) - 1
            if wanted in slices:
                return slices.index(wanted)
    elif fits and image.voxels.shape[3] == 1:
        return 0
    raise InputError(
        f"{source} has a frame with no position that refers to no slice of {image.source}. "
        "Give the DICOM series that it was drawn on."
    )


def _thickness(dataset: Dataset) -> float:
    names = ("SpacingBetweenSlices", "SliceThickness")
    return max(abs(float(frame_attribute(dataset, 0, "PixelMeasuresSequence", name) or 0)) for name in names)


def _check_thickness(dataset: Dataset, affines: Sequence[np.ndarray], image: Image, source: str) -> None:
    """Refuse frames that each stand for several slices. A thickness that was copied from the scan is none."""
    normal = affines[0][:3, 2]
    step = 1 / np.abs(np.linalg.solve(affine_of(image, source)[:3, :3], normal)).max()
    gaps = np.diff(np.unique(np.round([affine[:3, 3] @ normal for affine in affines], 2)))
    thickness = min(_thickness(dataset), gaps.min(initial=np.inf))
    scanned = _thickness(image.headers[0]) if image.format == "dicom" and image.headers else 0
    if image.spatial_dims == 3 and thickness >= THICKER * max(step, scanned):
        raise InputError(
            f"{source} has frames of {thickness:g} mm, but the image's slices are {step:.3g} mm apart. "
            "Resample it onto the image's grid."
        )


def _placed(dataset: Dataset, image: Image, frames: dict[int, np.ndarray], source: str) -> np.ndarray:
    """One segment, from the ``(rows, columns)`` values of each of its frames."""
    highest = max((values.max() for values in frames.values()), default=0)
    least = 1 if highest <= 1 else (int(dataset.get("MaximumFractionalValue") or 1) + 1) // 2
    if 0 < highest < least:
        raise InputError(f"{source} is fractional, and nowhere reaches one half. Save it as a binary segment.")
    canvas = blank_mask(image)
    affines = {frame: frame_affine(dataset, frame) if image.affine is not None else None for frame in frames}
    if positioned := [affine for affine in affines.values() if affine is not None]:
        _check_thickness(dataset, positioned, image, source)
    for frame, values in frames.items():
        if (affine := affines[frame]) is None:
            canvas[:, :, _referenced_slice(dataset, frame, image, source)] |= least <= values.T
        else:
            paint(canvas, affine_of(image, source), values.T[..., None] >= least, affine, source)
    return canvas


def read_segments(path: Path, image: Image) -> Iterator[Segment]:
    """Each segment of a binary, fractional or label-map file, on the image's grid."""
    dataset = dicom.read_dataset(path, pixels=True)
    dicom.check_frame_of_reference(dataset.get("FrameOfReferenceUID"), image, str(path))
    frames = stored_frames(dataset)[..., 0]
    is_map = dataset.get("SegmentationType") == "LABELMAP"
    numbers = [segment.SegmentNumber for segment in dataset.SegmentSequence]
    by_segment: dict[int, dict[int, np.ndarray]] = defaultdict(dict)
    if not is_map:
        for frame, values in enumerate(frames):
            number = frame_attribute(dataset, frame, "SegmentIdentificationSequence", "ReferencedSegmentNumber")
            if number not in numbers and len(numbers) > 1:
                raise InputError(f"{path} has a frame that belongs to none of its segments. Export it again.")
            by_segment[number if number in numbers else numbers[0]][frame] = values
    for number, segment in zip(numbers, dataset.SegmentSequence, strict=True):
        if is_map and dataset.get("PixelPaddingValue", 0) == number:
            continue
        name = str(segment.get("SegmentLabel") or f"Segment_{number}")
        drawn = dict(enumerate(frames == number)) if is_map else by_segment[number]
        yield Segment.from_placing(name, path, partial(_placed, dataset, image, drawn))


def _encoded(source: Image, pixels: np.ndarray, labels: Sequence[str], structure: str) -> bytes:
    import highdicom as hd
    from pydicom.sr.codedict import codes
    from pydicom.uid import ExplicitVRLittleEndian, generate_uid

    headers = source_headers(source)
    order = np.argsort(source.frames) if len(headers) == 1 else np.arange(len(headers))
    frames = pixels.transpose(2, 1, 0, 3)
    frames = np.ascontiguousarray(frames if (np.diff(order) > 0).all() else frames[order])
    content = [hashlib.sha256(frames.data).hexdigest(), headers[0].SeriesInstanceUID, ascii([structure, *labels])]
    series, instance, dimensions = (generate_uid(entropy_srcs=[kind, *content]) for kind in "abc")
    algorithm = hd.AlgorithmIdentificationSequence("multirater", codes.DCM.ArtificialIntelligence, __version__)
    texts = [dicom_name(label) for label in [structure, *labels]]
    tissue = codes.SCT.Tissue
    binary = pixels.dtype == bool
    segments = [
        hd.seg.SegmentDescription(number, text, tissue, tissue, "AUTOMATIC", algorithm)
        for number, text in enumerate(texts[1:], start=1)
    ]
    dataset = hd.seg.Segmentation(
        headers,
        frames,
        "BINARY" if binary else "FRACTIONAL",
        segments,
        series_instance_uid=series,
        series_number=900 if binary else 901,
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
    date, time = study_time(headers[0])
    stamps = {"Date": date, "Time": time, "DateTime": date + time}
    for element in dataset.iterall():
        if element.keyword == "DimensionOrganizationUID":
            element.value = dimensions
        elif match := STAMP.fullmatch(element.keyword):
            element.value = stamps[match[1]]
    buffer = io.BytesIO()
    dataset.save_as(buffer)
    return buffer.getvalue()


def dicom_seg_bytes(source: Image, pixels: np.ndarray, labels: Sequence[str], structure: str) -> bytes:
    """A DICOM-SEG that refers to a DICOM image, from ``(columns, rows, slices, segments)`` masks or probabilities.

    Identifiers derive from the content and the dates are the study's, so the same command writes the same bytes.
    """
    if find_spec("highdicom") is None:
        raise InputError('--dicom_seg needs highdicom. Run pip install "highdicom>=0.24".')
    with writing(source, "a DICOM-SEG"):
        return _encoded(source, pixels, labels, structure)
