"""Voxels with the same votes are interchangeable, so each distinct pattern of votes is handled once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..data.votes import Votes
from ..io.boxes import Box, bounding_box, enclosing

DENSE = 2**16  # codes up to this are counted directly, and more by sorting


def _compacted(codes: np.ndarray, bound: int) -> tuple[np.ndarray, ...]:
    """The codes that occur, their counts, and each voxel's place among them."""
    if bound > DENSE:
        distinct, places, counts = np.unique(codes, return_inverse=True, return_counts=True)
        return distinct, counts, places.reshape(codes.shape)
    counts = np.bincount(codes.ravel("K"), minlength=1)
    return np.flatnonzero(counts), counts[counts > 0], (np.cumsum(counts > 0) - 1).astype(codes.dtype)[codes]


@dataclass(frozen=True, eq=False)
class Patterns:
    """The distinct votes in some label maps. The first pattern is that of background from all raters.

    Attributes:
        labels: ``(patterns, raters)``.
        counts: how many voxels have each.
        places: each voxel's pattern, inside the ``box`` beyond which all is background.
    """

    labels: np.ndarray
    counts: np.ndarray
    classes: int
    shape: tuple[int, ...]
    box: Box
    places: np.ndarray

    @classmethod
    def from_maps(cls, maps: Sequence[np.ndarray], classes: int, voxels: int | None = None) -> Patterns:
        """From a map of 0 to ``classes - 1`` per rater. ``voxels`` is the whole image's, if the maps are cropped."""
        box = enclosing(map(bounding_box, maps), maps[0].ndim)
        codes: np.ndarray = np.zeros_like(maps[0][box], np.uint8)
        labels, bound = np.zeros((1, 0), int), 1
        for rater, label_map in enumerate(maps, start=1):
            bound *= classes
            codes = codes.astype(np.min_scalar_type(bound), copy=False)
            codes *= classes
            codes += label_map[box].astype(codes.dtype, copy=False)
            if rater == len(maps) or bound * classes >= 2**32:
                distinct, counts, codes = _compacted(codes, bound)
                distinct = distinct.astype(int)[:, None]
                powers = classes ** np.arange(rater - labels.shape[1], -1, -1)
                labels = np.hstack([labels[distinct[:, 0] // powers[0]], distinct // powers[1:] % classes])
                bound = max(len(distinct), 1)
        if not len(labels) or labels[0].any():
            labels = np.pad(labels, [(1, 0), (0, 0)])
            counts = np.pad(counts, (1, 0))
            codes = codes.astype(np.int32) + 1
        counts[0] += (voxels or maps[0].size) - codes.size
        return cls(labels, counts, classes, maps[0].shape, box, codes)

    @cached_property
    def votes(self) -> Votes:
        """The patterns as items."""
        item, rater = np.indices(self.labels.shape).reshape(2, -1)
        return Votes(item, rater, self.labels.ravel(), *self.labels.shape, self.classes)  # type: ignore[call-arg]

    def map(self, values: np.ndarray) -> np.ndarray:
        """A value per pattern, at every voxel."""
        full = np.full(self.shape, values[0], values.dtype, order="F" if np.isfortran(self.places) else "C")
        full[self.box] = values[self.places]
        return full
