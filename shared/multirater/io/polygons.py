"""Filling and tracing the contours of one slice. A pixel belongs to a contour if its centre is inside it or on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .boxes import Box, bounding_box, relative, sizes

ON_EDGE = 1e-6  # pixels
ROUNDING = 0.05  # pixels by which a file's few decimals may move a vertex that was on a pixel's centre

Ring = list[tuple[float, ...]]


@dataclass(frozen=True, eq=False)
class _Region:
    """The pixels strictly inside a polygon, and those inside it or on it, within a box around them."""

    box: Box
    interior: np.ndarray
    closed: np.ndarray

    @classmethod
    def from_polygon(cls, polygon: np.ndarray, plane: Sequence[int]) -> _Region:
        corner = np.floor(polygon.min(axis=0)).clip(0, plane).astype(int)
        box = tuple(map(slice, corner, (np.ceil(polygon.max(axis=0)) + 1).clip(corner, plane).astype(int)))
        shape = sizes(box)
        starts, ends = polygon - corner, np.roll(polygon - corner, -1, axis=0)
        low, high = np.minimum(starts[:, 1], ends[:, 1]), np.maximum(starts[:, 1], ends[:, 1])
        first, last = np.ceil(low - ON_EDGE).clip(0, shape[1]), np.floor(high + ON_EDGE).clip(-1, shape[1] - 1)
        counts = (last - first + 1).clip(0).astype(int)
        edge = np.repeat(np.arange(len(polygon)), counts)
        row = (first[edge] + np.arange(len(edge)) - np.repeat(counts.cumsum() - counts, counts)).astype(int)
        (x0, y0), (x1, y1) = starts[edge].T, ends[edge].T
        level = np.abs(y1 - y0) < ON_EDGE
        x = x0 + (row - y0) * (x1 - x0) / np.where(level, np.inf, y1 - y0)

        def column(at: np.ndarray) -> np.ndarray:
            return np.ceil(at).clip(0, shape[0]).astype(int)

        crossings, spans = np.zeros((2, shape[0] + 1, shape[1]), np.int32)
        crosses = (y0 <= row) != (y1 <= row)
        np.add.at(crossings, (column(x[crosses]), row[crosses]), 1)
        np.add.at(spans, (column(np.where(level, np.minimum(x0, x1), x) - ON_EDGE), row), 1)
        np.add.at(spans, (column(np.where(level, np.maximum(x0, x1), x) + ON_EDGE), row), -1)
        inside, border = crossings.cumsum(axis=0)[:-1] % 2 == 1, spans.cumsum(axis=0)[:-1] > 0
        return cls(box, inside & ~border, inside | border)

    def is_hole_in(self, outer: _Region) -> bool:
        """Whether this is within another contour, and is no repeat of it."""
        if not all(b.start <= a.start and a.stop <= b.stop for a, b in zip(self.box, outer.box, strict=True)):
            return False
        around = outer.closed[relative(self.box, outer.box)]
        return bool(around[self.closed].all() and outer.closed.sum() > self.closed.sum())


def fill_contours(polygons: Sequence[np.ndarray], shape: Sequence[int], exclusive_or: bool = False) -> np.ndarray:
    """The mask of ``(points, 2)`` polygons in pixel coordinates.

    Contours that cross or repeat unite. One inside another is a hole, and one inside a hole is an island. With
    ``exclusive_or``, every overlap is a hole. A contour's border always belongs to the mask.
    """
    if all(np.abs(polygon - polygon.round()).max() < ROUNDING for polygon in polygons):
        polygons = [polygon.round() for polygon in polygons]
    regions = sorted((_Region.from_polygon(polygon, shape) for polygon in polygons), key=lambda r: -r.closed.sum())
    mask = np.zeros(shape, bool)
    if exclusive_or:
        for region in regions:
            mask[region.box] ^= region.interior
        for region in regions:
            mask[region.box] |= region.closed & ~region.interior
        return mask
    depths: list[int] = []
    solids = [region.closed.copy() for region in regions]
    for index, region in enumerate(regions):
        around = [outer for outer in range(index) if region.is_hole_in(regions[outer])]
        depths.append(max((depths[outer] + 1 for outer in around), default=0))
        if depths[index] % 2:
            for outer in around:
                solids[outer][relative(region.box, regions[outer].box)] &= ~region.interior
    for region, solid, depth in zip(regions, solids, depths, strict=True):
        if depth % 2 == 0:
            mask[region.box] |= solid
    return mask


def _corners(polygon: np.ndarray) -> np.ndarray:
    """Without the vertices at which a polygon runs straight on."""
    before, after = polygon - np.roll(polygon, 1, axis=0), np.roll(polygon, -1, axis=0) - polygon
    return polygon[before[:, 0] * after[:, 1] != before[:, 1] * after[:, 0]]


def trace_contours(mask: np.ndarray) -> list[np.ndarray]:
    """A ``(points, 2)`` polygon for each connected part of a mask, halfway between the pixels inside and outside.

    Holes are joined to their outline by a channel of no width, DICOM's keyhole. So no polygon overlaps another, and
    readers agree whether they unite contours or alternate between them. No edge runs through a pixel's centre.
    """
    from skimage.measure import find_contours

    box = bounding_box(mask)
    padded = np.pad(mask[box], 1)
    outlines: list[Ring] = []
    holes: list[Ring] = []
    for ring in find_contours(padded, 0.5, positive_orientation="high"):
        is_outline = ring[:-1, 0] @ ring[1:, 1] > ring[1:, 0] @ ring[:-1, 1]
        points = list(map(tuple, ring[:-1].tolist()))
        start = points.index(min(points))
        (outlines if is_outline else holes).append(points[start:] + points[:start])
    detours: dict[tuple[float, ...], Ring] = {}

    def with_detours(points: Ring) -> Ring:
        return [each for point in points for each in (point, *detours.pop(point, ()))]

    for hole in sorted(holes, reverse=True):  # a channel leads to the left, to the outline or to another hole
        x, y = hole[0]
        left = int(np.flatnonzero(~padded[: int(x), int(y)])[-1])
        channel = list(dict.fromkeys([(left + 1, y + 0.25), (x - 0.5, y + 0.25)]))
        detours[left + 0.5, y] = [*channel, *with_detours(hole), hole[0], *channel[::-1], (left + 0.5, y)]
    return [_corners(np.array(with_detours(outline))) + [side.start - 1 for side in box] for outline in outlines]
