"""Radiotherapy structure sets. Contours are placed by position, so they need not refer to the image's slices."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import nibabel as nib
import numpy as np

from ..errors import InputError
from . import dicom
from .geometry import affine_of, blank_mask
from .image import LPS, Image, Segment
from .polygons import fill_contours

if TYPE_CHECKING:
    from pydicom import Dataset

CONTOUR_DATA = 0x30060050
OFF_PLANE = 0.25  # slices
MAX_CONTOURS = 2000  # of one structure on one slice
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
