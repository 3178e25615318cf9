"""Placing a mask or a channel on an image's grid."""

from contextlib import suppress
from dataclasses import replace

import nibabel as nib
import numpy as np

from ..errors import InputError
from .boxes import bounding_box, sizes
from .image import Image
from .nifti import stated_affines

TOLERANCE = 0.05  # voxels
ROW_MAJOR = ("picture", "dicom")  # their libraries give arrays of (row, column), which are read as (column, row)


def _described(affine: np.ndarray) -> str:
    spacing = nib.affines.voxel_sizes(affine)
    origin, direction = affine[:3, 3], affine[:3, :3] / spacing
    spacing, origin, direction = (np.round(part, 3).tolist() for part in (spacing, origin, direction))
    return f"origin {origin}, spacing {spacing} and direction {direction}"


def _reoriented(voxels: np.ndarray, affine: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """``(count, x, y, z)`` voxels and their affine, with the axes flipped and permuted to run as the target's do."""
    orientation = nib.io_orientation(np.linalg.solve(target, affine))
    reoriented = np.moveaxis(nib.apply_orientation(np.moveaxis(voxels, 0, -1), orientation), -1, 0)
    return reoriented, affine @ nib.orientations.inv_ornt_aff(orientation, voxels.shape[1:])


def _offset(shape: tuple[int, ...], affine: np.ndarray, target: np.ndarray, source: str, cropped: bool) -> np.ndarray:
    """The target's voxel on which a grid starts. Every voxel of that grid must coincide with one of the target's."""
    corners = np.vstack([np.zeros(3), np.diag(np.array(shape) - 1)])
    gaps = nib.affines.apply_affine(np.linalg.solve(target, affine), corners) - corners
    offset = gaps[0].round() if cropped else np.zeros(3)
    if not np.abs(gaps - offset).max() <= TOLERANCE:
        raise InputError(
            f"{source} has {_described(affine)}, but its image has {_described(target)}. "
            "Resample it onto the image's grid."
        )
    return offset.astype(int)


def _same_shape(voxels: np.ndarray, image: Image, other: Image) -> np.ndarray:
    if voxels.shape[1:] != image.voxels.shape[1:]:
        raise InputError(
            f"{other.source} has the shape {other.shape}, but its image has {image.shape}. "
            "Resample it onto the image's grid."
        )
    return voxels


def on_grid_of(image: Image, other: Image) -> np.ndarray:
    """The ``(count, x, y, z)`` voxels of ``other`` in the axis order of ``image``. Both must cover the same points."""
    formats = {image.format, other.format}
    if other.format == "numpy" and other.voxels.shape[1] == image.voxels.shape[3] == 1 < image.voxels.shape[1]:
        other = replace(other, voxels=np.moveaxis(other.voxels, 1, 3))  # a slice that was saved channel first
    if "numpy" in formats and not formats.isdisjoint(ROW_MAJOR):
        transposed = other.voxels.swapaxes(1, image.spatial_dims)
        if transposed.shape[1:] == image.voxels.shape[1:]:
            return transposed
    if other.affine is None or image.affine is None or np.array_equal(other.affine, image.affine):
        return _same_shape(other.voxels, image, other)

    def aligned(target: np.ndarray) -> np.ndarray:
        voxels, affine = _reoriented(other.voxels, other.affine, target)
        _offset(_same_shape(voxels, image, other).shape[1:], affine, target, other.source, cropped=False)
        return voxels

    for target in stated_affines(image)[1:]:
        with suppress(InputError):
            return aligned(target)
    return aligned(image.affine)


def affine_of(image: Image, source: str) -> np.ndarray:
    """The affine of an image on which something is to be placed by its position."""
    if image.affine is None:
        raise InputError(
            f"{source} is placed by position, but {image.source} has none. Give the scan that it was drawn on."
        )
    return image.affine


def blank_mask(image: Image) -> np.ndarray:
    """An empty ``(x, y, z)`` mask on an image's grid."""
    return np.zeros(image.voxels.shape[1:], bool, order="F")


def paint(canvas: np.ndarray, target: np.ndarray, mask: np.ndarray, affine: np.ndarray, source: str) -> np.ndarray:
    """Add an ``(x, y, z)`` mask, which may be cropped, to a canvas whose affine is ``target``. Returns the canvas."""
    (mask,), affine = _reoriented(mask[None], affine, target)
    box = bounding_box(mask)
    if not box[0].stop:
        return canvas
    starts = _offset(mask.shape, affine, target, source, cropped=True) + [side.start for side in box]
    stops = starts + sizes(box)
    if (starts < 0).any() or (stops > canvas.shape).any():
        raise InputError(
            f"{source} reaches from voxel {starts.tolist()} to {stops.tolist()}, outside the image's shape "
            f"{canvas.shape}. Give the whole scan that it was drawn on."
        )
    canvas[*map(slice, starts, stops)] |= mask[box]
    return canvas
