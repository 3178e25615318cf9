"""Radiotherapy structure sets, in and out. Contours are placed by position, so they need not refer to the slices."""

from __future__ import annotations

import hashlib
import io
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import nibabel as nib
import numpy as np

from .. import __version__
from ..errors import InputError
from . import dicom
from .colours import COLOURS
from .dicom_derived import OF_PATIENT, OF_STUDY, dicom_name, source_headers, study_time, writing
from .dicom_geometry import frame_affine
from .geometry import affine_of, blank_mask
from .image import LPS, Image, Segment
from .polygons import fill_contours, trace_contours

if TYPE_CHECKING:
    from pydicom import Dataset

CONTOUR_DATA = 0x30060050
OFF_PLANE = 0.25  # slices
MAX_CONTOURS = 2000  # of one structure on one slice
STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"  # retired, and still what planning systems expect of the study's reference
LEAVE_OUT = "or leave it out with --structures"


def contour_points(contour: Dataset) -> np.ndarray:
    """``(points, 3)`` in LPS. pydicom would make an object of each number, and leaves a long contour as bytes."""
    stored = contour.get_item(CONTOUR_DATA).value
    return np.array(stored.strip(b" \0").split(b"\\") if isinstance(stored, bytes) else stored, float).reshape(-1, 3)


def _slice_axis(polygons: Sequence[np.ndarray], image: Image) -> int:
    extents = np.sum([np.ptp(polygon, axis=0) for polygon in polygons], axis=0)
    return 2 if extents[2] <= OFF_PLANE * len(polygons) and image.format == "dicom" else 2 - int(extents[::-1].argmin())


def _rasterised(image: Image, frame: str | None, contours: Sequence[Dataset], source: str) -> np.ndarray:
    dicom.check_frame_of_reference(frame, image, source)
    canvas = blank_mask(image)
    to_voxels = np.linalg.inv(affine_of(image, source)) @ LPS
    if not contours:
        return canvas
    kinds = [str(contour.get("ContourGeometricType") or "CLOSED_PLANAR") for contour in contours]
    polygons = [nib.affines.apply_affine(to_voxels, contour_points(contour)) for contour in contours]
    axis = _slice_axis(polygons, image)
    planes = defaultdict(list)
    for kind, polygon in zip(kinds, polygons, strict=True):
        if kind.startswith("OPEN") and len(polygon) > 2 and not np.allclose(polygon[0], polygon[-1]):
            raise InputError(f"{source} has an open contour, which encloses nothing. Close it, {LEAVE_OUT}.")
        heights = polygon[:, axis]
        index = heights.mean().round()
        if not (np.abs(heights - index).max() <= OFF_PLANE and 0 <= index < canvas.shape[axis]):
            raise InputError(
                f"{source} has a contour from slice {heights.min():.2f} to {heights.max():.2f}, which is none of the "
                f"image's {canvas.shape[axis]} slices. Give the whole scan that it was drawn on, {LEAVE_OUT}."
            )
        planes[int(index)].append(np.delete(polygon, axis, axis=1))
    for index, in_plane in planes.items():
        if len(in_plane) > MAX_CONTOURS or not np.isfinite(np.concatenate(in_plane)).all():
            raise InputError(f"{source} has damaged or over {MAX_CONTOURS} contours on a slice. Fix it, {LEAVE_OUT}.")
        plane = np.moveaxis(canvas, axis, 0)[index]
        plane[:] = fill_contours(in_plane, plane.shape, "CLOSEDPLANAR_XOR" in kinds)
    if not canvas.any():
        raise InputError(
            f"{source} has contours that enclose no voxel of {image.source}. Check that image's origin, {LEAVE_OUT}."
        )
    return canvas


def drawn_contours(dataset: Dataset) -> dict[int, list[Dataset]]:
    """The contours that have points, by the number of their region of interest."""
    drawn: dict[int, list[Dataset]] = defaultdict(list)
    for roi in dataset.ROIContourSequence:
        contours = roi.get("ContourSequence") or ()
        drawn[roi.ReferencedROINumber] += [c for c in contours if CONTOUR_DATA in c and c.get_item(CONTOUR_DATA).value]
    return drawn


def read_segments(path: Path, image: Image) -> Iterator[Segment]:
    """Each region of interest on the image's grid. Those that are only points, such as an isocentre, are skipped."""
    dataset = dicom.read_dataset(path, pixels=True)
    drawn = drawn_contours(dataset)
    for roi in dataset.StructureSetROISequence:
        contours = drawn[roi.ROINumber]
        if contours and all(contour.get("ContourGeometricType") == "POINT" for contour in contours):
            continue
        name = str(roi.get("ROIName") or f"ROI_{roi.ROINumber}")
        frame = roi.get("ReferencedFrameOfReferenceUID")
        yield Segment.from_placing(name, path, partial(_rasterised, image, frame, contours))


def _item(**attributes: Any) -> Dataset:
    from pydicom import Dataset

    item = Dataset()
    for keyword, value in attributes.items():
        setattr(item, keyword, value)
    return item


def _reference(header: Dataset, frame: int | None = None) -> Dataset:
    item = _item(ReferencedSOPClassUID=header.SOPClassUID, ReferencedSOPInstanceUID=header.SOPInstanceUID)
    if frame is not None and int(header.get("NumberOfFrames") or 1) > 1:
        item.ReferencedFrameNumber = frame + 1
    return item


def _contours(source: Image, mask: np.ndarray) -> Iterator[Dataset]:
    """Each at the position that its own slice states, which may be rounded off the volume's grid."""
    for index in np.flatnonzero(mask.any(axis=(0, 1))):
        header, frame = source.headers[index], source.frames[index]
        affine = frame_affine(header, frame)
        assert affine is not None
        to_lps = LPS @ affine
        for polygon in trace_contours(mask[..., index]):
            points = polygon @ to_lps[:3, :2].T + to_lps[:3, 3]
            text = "\\".join(f"{value:.10g}" for value in points.round(6).ravel().tolist())
            contour = _item(
                ContourImageSequence=[_reference(header, frame)],
                ContourGeometricType="CLOSED_PLANAR",
                NumberOfContourPoints=len(points),
            )
            contour.add_new(CONTOUR_DATA, "OB", text.encode().ljust(len(text) + len(text) % 2))  # implicit VR hides OB
            yield contour


def _structure_set(headers: Sequence[Dataset], rois: Mapping[str, list[Dataset]]) -> Dataset:
    from pydicom import uid

    first = headers[0]
    frame = first.FrameOfReferenceUID
    content = hashlib.sha256(ascii([first.SeriesInstanceUID, {name: len(rois[name]) for name in rois}]).encode())
    for contour in (contour for contours in rois.values() for contour in contours):
        content.update(contour[CONTOUR_DATA].value)
    slices = defaultdict(list)
    for header in headers:
        slices[header.SeriesInstanceUID].append(_reference(header))
    study = _item(
        ReferencedSOPClassUID=STUDY_CLASS,
        ReferencedSOPInstanceUID=first.StudyInstanceUID,
        RTReferencedSeriesSequence=[_item(SeriesInstanceUID=key, ContourImageSequence=slices[key]) for key in slices],
    )
    copied = {keyword: str(first.get(keyword) or "") for keyword in (*OF_PATIENT, *OF_STUDY, "StudyInstanceUID")}
    date, time = study_time(first)
    dataset = _item(
        **copied,
        SOPClassUID=uid.RTStructureSetStorage,
        SOPInstanceUID=uid.generate_uid(entropy_srcs=["instance", content.hexdigest()]),
        SeriesInstanceUID=uid.generate_uid(entropy_srcs=["series", content.hexdigest()]),
        Modality="RTSTRUCT",
        SeriesNumber=902,
        InstanceNumber=1,
        OperatorsName="",
        Manufacturer="multirater",
        SoftwareVersions=__version__,
        FrameOfReferenceUID=frame,
        PositionReferenceIndicator="",
        StructureSetLabel="multirater",
        StructureSetDate=date,
        StructureSetTime=time,
        ApprovalStatus="UNAPPROVED",
        ReferencedFrameOfReferenceSequence=[_item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])],
        StructureSetROISequence=[],
        ROIContourSequence=[],
        RTROIObservationsSequence=[],
    )
    if not "".join([*copied.values(), *rois]).isascii():  # some planning systems refuse UTF-8
        dataset.SpecificCharacterSet = "ISO_IR 192"
    for number, (name, contours) in enumerate(rois.items(), start=1):
        dataset.StructureSetROISequence.append(
            _item(
                ROINumber=number, ReferencedFrameOfReferenceUID=frame, ROIName=name, ROIGenerationAlgorithm="AUTOMATIC"
            )
        )
        colour = list(bytes.fromhex(COLOURS[(number - 1) % len(COLOURS)][1:]))
        drawn = {"ContourSequence": contours} if contours else {}
        dataset.ROIContourSequence.append(_item(ReferencedROINumber=number, ROIDisplayColor=colour, **drawn))
        dataset.RTROIObservationsSequence.append(
            _item(ObservationNumber=number, ReferencedROINumber=number, RTROIInterpretedType="", ROIInterpreter="")
        )
    return dataset


def rtstruct_bytes(source: Image, masks: Mapping[str, np.ndarray] | Iterable[tuple[str, np.ndarray]]) -> bytes:
    """An RTSTRUCT that refers to a DICOM series, with a region of interest for each named mask on its grid.

    Masks are taken one at a time. Identifiers derive from the content, so the same command writes the same bytes.
    """
    import pydicom

    with writing(source, "an RTSTRUCT"):
        headers = source_headers(source)
        if not headers[0].get("FrameOfReferenceUID") or frame_affine(headers[0], 0) is None:
            raise InputError(f"{source.source} has no position or frame of reference. Export it with both.")
        rois: dict[str, list[Dataset]] = {}
        for name, mask in masks.items() if isinstance(masks, Mapping) else masks:
            rois[dicom_name(name, rois)] = list(_contours(source, np.atleast_3d(mask).astype(bool, copy=False)))
        dataset = _structure_set(headers, rois)
        syntax = pydicom.uid.ImplicitVRLittleEndian  # an explicit one limits a contour's length
        dataset.file_meta = pydicom.dataset.FileMetaDataset(_item(TransferSyntaxUID=syntax))
        buffer = io.BytesIO()
        pydicom.dcmwrite(buffer, dataset, write_like_original=False)  # the name that pydicom 2.4 knows too
    return buffer.getvalue()
