"""Laying one grid on another."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import nibabel as nib
import numpy as np

from ..errors import InputError
from .image import Image

Box = tuple[slice, ...]
TOLERANCE = 0.05  # voxels


def bounding_box(occupied: np.ndarray) -> Box:
    """The smallest box round what is true; of size 0 if nothing is."""
    axes = range(occupied.ndim)
    found = [np.flatnonzero(occupied.any(axis=tuple(other for other in axes if other != axis))) for axis in axes]
    return tuple(slice(int(at[0]), int(at[-1]) + 1) if at.size else slice(0, 0) for at in found)


def sizes(box: Box) -> tuple[int, ...]:
    """A box's shape."""
    return tuple(side.stop - side.start for side in box)


def _described(affine: np.ndarray) -> str:
    spacing = nib.affines.voxel_sizes(affine)
    origin, direction = affine[:3, 3], affine[:3, :3] / spacing
    spacing, origin, direction = (np.round(part, 3).tolist() for part in (spacing, origin, direction))
    return f"origin {origin}, spacing {spacing} and direction {direction}"


def _turned(voxels: np.ndarray, affine: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """``(count, x, y, z)`` voxels and their affine, with the axes flipped and permuted to run as the target's do."""
    turn = nib.io_orientation(np.linalg.solve(target, affine))
    turned = np.moveaxis(nib.apply_orientation(np.moveaxis(voxels, 0, -1), turn), -1, 0)
    return turned, affine @ nib.orientations.inv_ornt_aff(turn, voxels.shape[1:])


def _offset(shape: tuple[int, ...], affine: np.ndarray, target: np.ndarray, source: str, entire: bool) -> np.ndarray:
    """The target's voxel on which a grid starts. Every voxel of that grid must lie on one of the target's."""
    corners = np.vstack([np.zeros(3), np.diag(np.array(shape) - 1)])
    gaps = nib.affines.apply_affine(np.linalg.solve(target, affine), corners) - corners
    offset = np.zeros(3) if entire else gaps[0].round()
    if np.abs(gaps - offset).max() > TOLERANCE:
        raise InputError(f"{source}: expected the image's {_described(target)}, found {_described(affine)}")
    return offset.astype(int)


def on_grid_of(image: Image, other: Image) -> np.ndarray:
    """The voxels of ``other`` in the axis order of ``image``. Both must cover the same points in space."""
    voxels, affine = other.voxels, other.affine
    differs = affine is not None and image.affine is not None and not np.array_equal(affine, image.affine)
    if differs:
        voxels, affine = _turned(voxels, affine, image.affine)  # type: ignore[arg-type]
    if voxels.shape[1:] != image.voxels.shape[1:]:
        raise InputError(f"{other.source}: expected the image's shape {image.shape}, found {other.shape}")
    if differs:
        _offset(voxels.shape[1:], affine, image.affine, other.source, entire=True)  # type: ignore[arg-type]
    return voxels


def affine_of(image: Image, source: str) -> np.ndarray:
    """The affine of an image on which something is to be placed by its position."""
    if image.affine is None:
        raise InputError(f"{source}: expected an image with a position in space, found {image.source}, which has none")
    return image.affine


def paint(canvas: np.ndarray, image: Image, mask: np.ndarray, affine: np.ndarray, source: str) -> None:
    """Add an ``(x, y, z)`` mask that covers part of an image's grid to a canvas of the image's size."""
    target = affine_of(image, source)
    (mask,), affine = _turned(mask[None], affine, target)
    box = bounding_box(mask)
    if not box[0].stop:
        return
    starts = _offset(mask.shape, affine, target, source, entire=False) + [side.start for side in box]
    stops = starts + sizes(box)
    if (starts < 0).any() or (stops > canvas.shape).any():
        raise InputError(
            f"{source}: expected outlines inside the image's shape {canvas.shape}, "
            f"found one from voxel {starts.tolist()} to {stops.tolist()}"
        )
    canvas[*map(slice, starts, stops)] |= mask[box]


def whole(shape: Sequence[int]) -> Box:
    """The box of everything."""
    return tuple(slice(0, size) for size in shape)


def enclosing(boxes: Iterable[Box], dims: int = 3) -> Box:
    """The smallest box round those that hold something."""
    filled = [box for box in boxes if all(sizes(box))] or [(slice(0, 0),) * dims]
    return tuple(slice(min(s.start for s in sides), max(s.stop for s in sides)) for sides in zip(*filled, strict=True))


def grown(box: Box, before: int, after: int, shape: Sequence[int], step: int = 1) -> Box:
    """A box with a margin, out to multiples of ``step``, within a shape."""
    return tuple(
        slice(max((side.start - before) // step * step, 0), min(-(-(side.stop + after) // step) * step, size))
        for side, size in zip(box, shape, strict=True)
    )


def relative(box: Box, outer: Box) -> Box:
    """A box as counted from another's corner."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True))


def cut(array: Any, box: Iterable[slice]) -> Any:
    """A view of a box in the last axes of an array or tensor."""
    return array[..., *box]
