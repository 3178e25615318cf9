"""How far apart the surfaces of two masks are. Each measure follows its usual reference implementation."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from ..io.boxes import bounding_box, enclosing
from .arrays import as_array, as_masks
from .nearest import Points, framed
from .slices import slice_axis

TOLERANCE = 2.0
LARGE = 2**20  # voxels, from which two masks' boxes cost less than their union
ROUNDING = 1 + 1e-6  # files store spacings in float32, in which five voxels of 0.4 mm exceed 2 mm


class SurfaceMetrics(NamedTuple):
    """The distances are between the centres of boundary voxels, as in MONAI, and NaN if a mask is empty.

    Attributes:
        surface_dice: the share of both surfaces' area within the tolerance of the other (Nikolov et al., 2018). It is 1
            if both masks are empty.
        surface_distance: the mean over both directions.
        hausdorff_95, hausdorff: the larger of the two directions' 95th percentiles, and of their maxima.
    """

    surface_dice: float
    surface_distance: float
    hausdorff_95: float
    hausdorff: float


@cache
def _normals() -> np.ndarray:
    """``(256, 4, 3)``: for each 2×2×2 block of voxels, its marching-cubes triangles as normals of their area."""
    from skimage.measure import marching_cubes  # slow to import, and only volumes need it

    normals = np.zeros((256, 4, 3))
    for code in range(1, 255):
        block = (code >> np.arange(8) & 1).reshape(2, 2, 2, order="F")
        vertices, faces, *_ = marching_cubes(block if block.sum() <= 4 else 1 - block, 0.5, method="lorensen")
        first, second, third = vertices[faces.T]
        normals[code, : len(faces)] = np.cross(second - first, third - first) / 2
    return normals


@lru_cache(maxsize=64)
def _element_sizes(spacing: tuple[float, ...]) -> np.ndarray:
    """The surface's area in each 2×2×2 block of voxels or, in 2D, the contour's length in each 2×2 block."""
    if len(spacing) == 3:
        return np.linalg.norm(_normals() * math.prod(spacing) / spacing, axis=2).sum(axis=1)
    lengths = np.full(16, math.hypot(*spacing) / 2)  # of a cut around one corner
    lengths[[0b0110, 0b1001]] *= 2
    lengths[[0b0011, 0b1100]] = spacing[0]
    lengths[[0b0101, 0b1010]] = spacing[1]
    return lengths


def _percentile_95(ordered: np.ndarray) -> float:
    """Of sorted values. NumPy's takes longer than all the rest for a small mask."""
    index, fraction = divmod(0.95 * (len(ordered) - 1), 1)
    return ordered.item(int(index)) * (1 - fraction) + ordered.item(int(index) + (fraction > 0)) * fraction


def _border(frame: np.ndarray, axes: Iterable[int], spacing: tuple[float, ...]) -> Points:
    """The voxels of a `framed` mask that have a neighbour outside it along one of these axes."""
    inside = frame.ravel("F").view(bool)
    margin = frame.strides[-1]
    end = len(inside) - margin
    interior = inside[margin:end].copy()
    for axis in axes:
        for step in (-frame.strides[axis], frame.strides[axis]):
            interior &= inside[margin + step : end + step]
    interior ^= inside[margin:end]
    return Points(interior.nonzero()[0] + margin, frame.shape, spacing)


def _elements(frame: np.ndarray, spacing: tuple[float, ...]) -> tuple[Points, np.ndarray]:
    """The corners between voxels through which a `framed` mask's surface passes, and its area around each."""
    codes = frame.ravel("F")
    for axis, stride in enumerate(frame.strides):
        codes = codes[:-stride] + codes[stride:] * 2**2**axis
    sizes = _element_sizes(spacing)
    (flat,) = (codes - 1 < len(sizes) - 2).nonzero()  # neither all inside nor, since bytes wrap, all outside
    return Points(flat, frame.shape, spacing), sizes.take(codes.take(flat))


class Surface:
    """A 2D or 3D mask's surface, which is worked out once however many masks of its shape it is compared with."""

    def __init__(self, mask: np.ndarray, spacing: tuple[float, ...]) -> None:
        frame = framed(mask)
        self._mask = mask
        self._spacing = spacing
        self._boundary = _border(frame, range(mask.ndim), spacing)
        self._corners, self._areas = _elements(frame, spacing)

    @cached_property
    def _plane(self) -> list[int]:
        return [0, 1] if self._mask.ndim == 2 else sorted({0, 1, 2} - {slice_axis(self._spacing)})

    @cached_property
    def _contours(self) -> Points:
        """Each slice's boundary pixels, in pixel units, with the slices too far apart to meet."""
        spacing = tuple(1.0 if axis in self._plane else 1e6 for axis in range(self._mask.ndim))
        return _border(framed(self._mask), self._plane, spacing)

    def compare(self, other: Surface, tolerance: float = TOLERANCE) -> SurfaceMetrics:
        """The metrics that do not depend on the order of the two."""
        if not (len(self._areas) and len(other._areas)):
            return SurfaceMetrics(float(len(self._areas) == len(other._areas)), math.nan, math.nan, math.nan)
        limit = tolerance * ROUNDING
        areas = np.concatenate([self._areas, other._areas])
        is_near = np.concatenate(self._corners.distances_between(other._corners, limit)) <= limit
        there, back = self._boundary.distances_between(other._boundary)
        there.sort()
        back.sort()
        return SurfaceMetrics(
            float(areas[is_near].sum() / areas.sum()),
            float(there.sum() + back.sum()) / (len(there) + len(back)),
            max(_percentile_95(there), _percentile_95(back)),
            max(there.item(-1), back.item(-1)),
        )

    def added_path_lengths(self, other: Surface, tolerance: float = TOLERANCE) -> tuple[float, float]:
        """How much contour must be drawn, slice by slice, to turn this mask into the other, and the other into this.

        As in platipy, the tolerance is rounded up to whole pixels, and reaches half a pixel further.
        """
        pixel = sum(self._spacing[axis] for axis in self._plane) / 2
        radius = math.ceil(tolerance / pixel / ROUNDING) + 0.5
        theirs, ours = other._contours.distances_between(self._contours, radius)
        return pixel * int((theirs > radius).sum()), pixel * int((ours > radius).sum())


def surface_metrics(
    first: Any, second: Any, spacing: Sequence[float] | None = None, tolerance: float = TOLERANCE
) -> SurfaceMetrics:
    """Of two 2D or 3D masks of one shape. The tolerance and the distances are in the spacing's unit."""
    (first,) = as_masks(as_array(first)[None], "first")
    (second,) = as_masks(as_array(second)[None], "second", first.shape)
    steps = (1.0,) * first.ndim if spacing is None else tuple(map(float, spacing))
    if first.ndim not in (2, 3) or len(steps) != first.ndim or not min(steps) > 0:
        raise InputError(
            f"The masks have the shape {first.shape}, and the spacing is {steps}. "
            "Give 2D or 3D masks, and a positive spacing for each axis."
        )
    if first.size < LARGE:
        box = bounding_box(first | second)
    else:
        box = enclosing([bounding_box(first), bounding_box(second)], first.ndim)
    return Surface(first[box], steps).compare(Surface(second[box], steps), tolerance)
