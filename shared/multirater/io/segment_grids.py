"""A grid for files of named segments that come without their image."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import nibabel as nib
import numpy as np

from ..errors import InputError, reading
from . import dicom
from .dicom_geometry import frame_affine, slice_step
from .dicom_pixels import frame_count
from .formats import format_of
from .image import LPS, Image, check_size
from .itk_files import load_with_itk
from .rtstruct import contour_points, drawn_contours

if TYPE_CHECKING:
    from pydicom import Dataset

SAME_PLANE = 0.05  # mm
FINE_WIDTH = 256  # mm. Contours within this get pixels of 0.5 mm, and wider ones of 1 mm
OFF_CENTRE = 0.37  # pixels, so that contours with round coordinates do not run through pixel centres

Extent = tuple[np.ndarray, np.ndarray]
"""The affine of a grid, and ``(points, 3)`` positions in RAS that it must hold."""


def _corners(affine: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    return nib.affines.apply_affine(affine, list(product(*((0, size - 1) for size in shape))))


def _plane_step(heights: np.ndarray, stated: float | None = None) -> float:
    """The distance between slices, of which some may be empty."""
    gaps = np.diff(np.sort(heights))
    gaps = gaps[gaps > SAME_PLANE]
    if not gaps.size:
        return stated or 1.0
    step = stated if stated and np.abs(gaps / stated - (gaps / stated).round()).max() < 0.05 else gaps.min()
    return float(gaps.sum() / (gaps / step).round().sum())


def _slicer_extent(paths: Sequence[Path]) -> Extent:
    files = [(np.atleast_3d(layers).shape[:3], affine) for layers, affine in map(load_with_itk, paths)]
    return files[0][1], np.vstack([_corners(affine, shape) for shape, affine in files])


def _frames_extent(headers: Sequence[Dataset]) -> Extent:
    frames = [(header, frame_affine(header, frame)) for header in headers for frame in range(frame_count(header))]
    placed = [(header, affine) for header, affine in frames if affine is not None]
    if len(placed) < len(frames):
        raise InputError(f"{headers[0].filename} has frames with no position. Give the series that it was drawn on.")
    affine = placed[0][1].copy()
    points = np.vstack([_corners(each, (header.Columns, header.Rows, 1)) for header, each in placed])
    affine[:3, 2] *= _plane_step(points @ affine[:3, 2], slice_step(headers[0]))
    return affine, points


def _contours_extent(polygons: Sequence[np.ndarray]) -> Extent:
    """Slices in the contours' planes, with the axes nearest to DICOM's."""
    centred = np.vstack([polygon - polygon.mean(axis=0) for polygon in polygons])
    normal = np.linalg.eigh(centred.T @ centred)[1][:, 0]
    axis = np.abs(normal).argmax()
    normal *= np.sign(normal[axis])
    across = LPS[int(axis == 0), :3] - normal * (LPS[int(axis == 0), :3] @ normal)
    across /= np.linalg.norm(across)
    plane = np.column_stack([across, np.cross(normal, across)])
    points = np.vstack(polygons)
    plane *= 0.5 if np.ptp(points @ plane, axis=0).max() <= FINE_WIDTH else 1.0
    step = _plane_step(np.array([polygon.mean(axis=0) @ normal for polygon in polygons]))
    origin = points[0] + OFF_CENTRE * plane.sum(axis=1)
    margin = 2 * plane.sum(axis=1)
    affine = nib.affines.from_matvec(np.column_stack([plane, normal * step]), origin)
    return affine, np.vstack([points - margin, points + margin])


def _dicom_extent(headers: Sequence[Dataset]) -> Extent:
    """A DICOM-SEG has its own pixels, and contours have none."""
    with_frames = [header for header in headers if dicom.segmentation_kind(header) == "SEG"]
    polygons = [
        contour_points(contour) @ LPS[:3, :3]
        for header in headers
        if dicom.segmentation_kind(header) == "RTSTRUCT"
        for contours in drawn_contours(header).values()
        for contour in contours
        if contour.get("ContourGeometricType") != "POINT"
    ]
    if with_frames:
        affine, points = _frames_extent(with_frames)
        return affine, np.vstack([points, *polygons])
    if not polygons:
        raise InputError(f"{headers[0].filename} has no contour. Give the series that it was drawn on.")
    return _contours_extent(polygons)


def grid_around(paths: Sequence[Path]) -> Image:
    """A blank image that holds every segment of some Slicer, DICOM-SEG and RTSTRUCT files."""
    with reading(paths[0]):
        headers = [dicom.read_dataset(path) for path in paths if format_of(path) == "dicom"]
        affine, points = _dicom_extent(headers) if headers else _slicer_extent(paths)
        indices = nib.affines.apply_affine(np.linalg.inv(affine), points).round()
        shape = tuple(int(size) + 1 for size in np.ptp(indices, axis=0))
    check_size(shape, paths[0])
    affine = affine @ nib.affines.from_matvec(np.eye(3), indices.min(axis=0))
    blank = np.broadcast_to(np.uint8(0), (1, *shape))
    dims = 3 if min(shape) > 1 else 2
    return Image(blank, affine, shape, dims, str(paths[0]), "dicom" if headers else "itk", None, tuple(headers[:1]))
