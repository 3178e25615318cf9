"""Exact distances between points of one voxel grid.

Two raters' surfaces are mostly a few voxels apart. So each point first looks at the offsets around it, nearest first,
which costs a few array look-ups. Only those that meet nothing there go to a k-d tree. Between tiny sets, every pair
is measured.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

REACH = {2: 8, 3: 5}  # of the look-ups, in the finest voxels, by the number of axes
FEWEST_LOOKUPS = 2**13  # at a time: fewer would not repay NumPy's overhead
MOST_LOOKUPS = 2**21
FEW_PAIRS = 2**14


def framed(mask: np.ndarray) -> np.ndarray:
    """A mask inside a margin that no look-up leaves, as bytes with the first axis fastest."""
    margin = REACH[mask.ndim] + 1
    frame = np.zeros([size + 2 * margin for size in mask.shape], np.uint8, order="F")
    frame[(slice(margin, -margin),) * mask.ndim] = mask
    return frame


@lru_cache(maxsize=64)
def _offsets(spacing: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The ``(count, axes)`` offsets within reach, nearest first, and their lengths."""
    reach = REACH[len(spacing)]
    offsets = np.argwhere(np.ones((2 * reach + 1,) * len(spacing))) - reach
    lengths = np.linalg.norm(offsets * spacing, axis=1)
    order = np.argsort(lengths)[: np.count_nonzero(lengths <= reach * min(spacing))]
    return offsets[order], lengths[order]


@dataclass(eq=False)
class Points:
    """Some voxels of a `framed` mask, by their flat indices."""

    flat: np.ndarray
    shape: tuple[int, ...]
    spacing: tuple[float, ...]

    def _positions(self, flat: np.ndarray) -> np.ndarray:
        return np.array(np.unravel_index(flat, self.shape, order="F")).T * self.spacing

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self._positions(self.flat), leafsize=64, balanced_tree=False, compact_nodes=False)

    def _distances_to(self, other: Points, limit: float) -> np.ndarray:
        occupied = np.zeros(math.prod(self.shape), bool)
        occupied[other.flat] = True
        offsets, lengths = _offsets(self.spacing)
        steps = offsets[: lengths.searchsorted(limit, "right")] @ np.cumprod((1, *self.shape[:-1]))
        shared = occupied[self.flat]
        distances = np.where(shared, 0.0, np.inf)
        (left,) = (~shared).nonzero()
        start = 1
        while len(left) and start < len(steps):
            count = max(FEWEST_LOOKUPS // len(left), min(start + 2, MOST_LOOKUPS // len(left) + 1))
            hits = occupied.take(steps[start : start + count, None] + self.flat[left])
            met = hits.any(axis=0)
            distances[left[met]] = lengths[start + hits[:, met].argmax(axis=0)]
            left = left[~met]
            start += count
        if len(left) and limit > lengths[-1]:
            distances[left] = other._tree.query(self._positions(self.flat[left]), distance_upper_bound=limit)[0]
        return distances

    def distances_between(self, other: Points, limit: float = math.inf) -> tuple[np.ndarray, np.ndarray]:
        """From each point to the nearest of another set in its frame, and back. Beyond a limit they may be infinite."""
        if len(self.flat) * len(other.flat) > FEW_PAIRS:
            return self._distances_to(other, limit), other._distances_to(self, limit)
        pairs = cdist(self._positions(self.flat), other._positions(other.flat))
        return pairs.min(axis=1, initial=np.inf), pairs.min(axis=0, initial=np.inf)
