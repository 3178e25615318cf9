"""From logits on the network's grid to votes on the image's, without interpolating every draw at every voxel.

Interpolation only averages, so a voxel is inside under all draws where the interpolated lowest logit is positive, and
under none where the highest is not. Single draws are interpolated for the thin band that remains. Nothing is lost.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..io.boxes import Box, bounding_box, cut, sizes
from ..planning.grid import Grid
from .prediction import Sampling, Voxels

TILE = 2**21  # voxels times hypotheses that are worked on at once


@dataclass(frozen=True, eq=False)
class Taps:
    """Linear interpolation along one axis: each stored voxel lies between working voxel ``lower`` and the next."""

    stored: np.ndarray
    lower: np.ndarray
    fraction: np.ndarray

    @classmethod
    def from_sizes(cls, stored: int, working: int, side: slice) -> Taps:
        """For the stored voxels whose lower neighbour lies in ``side``, counting from its start."""
        at = ((np.arange(stored) + 0.5) * (working / stored) - 0.5).clip(0, working - 1)
        (own,) = np.nonzero((side.start <= at) & (at < side.stop))
        return cls(own, at[own].astype(int) - side.start, (at[own] % 1).astype(np.float32))

    def __getitem__(self, part: slice) -> Taps:
        return Taps(self.stored[part], self.lower[part], self.fraction[part])

    @property
    def upper(self) -> np.ndarray:
        return self.lower + (self.fraction > 0)

    @property
    def reach(self) -> slice:
        """The working voxels that are read."""
        return slice(int(self.lower[0]), int(self.upper[-1]) + 1)

    def near(self, side: slice) -> slice:
        """The part that reads some working voxel of ``side``, which counts from the start of `reach`."""
        first = self.reach.start
        starts, stops = first + side.start, first + side.stop
        return slice(int(self.upper.searchsorted(starts)), int(self.lower.searchsorted(stops)))

    def interpolate(self, values: Tensor, axis: int) -> Tensor:
        """From the voxels of `reach` to the stored ones."""
        matrix = np.zeros((values.shape[axis], len(self.stored)), np.float32)
        if matrix.shape[0] == matrix.shape[1] and not self.fraction.any():
            return values
        columns = np.arange(len(self.stored))
        matrix[self.upper - self.reach.start, columns] = self.fraction
        matrix[self.lower - self.reach.start, columns] = 1 - self.fraction
        weights = torch.from_numpy(matrix).to(values.device)
        if axis == values.dim() - 1:
            return values @ weights
        return (weights.T @ values.flatten(axis + 1)).unflatten(-1, values.shape[axis + 1 :])


def _draws_at(logits: Tensor, taps: Sequence[Taps], where: Sequence[np.ndarray]) -> np.ndarray:
    """``(voxels, draws)`` masks from ``(draws, hypotheses, *reach)`` logits, at (hypothesis, *coordinates)."""
    rows, weights = where[0][None], np.ones((1, len(where[0])), np.float32)
    for own, along, size in zip(taps, where[1:], logits.shape[2:], strict=True):
        ends = (own.lower, own.upper) if own.fraction.any() else (own.lower,)
        shares = (1 - own.fraction, own.fraction)[: len(ends)]
        rows = np.concatenate([rows * size + (end - own.reach.start)[along] for end in ends])
        weights = np.concatenate([weights * share[along] for share in shares])
    table = logits.flatten(1).T.to(torch.float32, memory_format=torch.contiguous_format)
    bags, amounts = (torch.from_numpy(part.T.copy()).to(table.device) for part in (rows, weights))
    return F.embedding_bag(bags, table, mode="sum", per_sample_weights=amounts).cpu().numpy() > 0


@dataclass(frozen=True, eq=False)
class Batch:
    """What is kept of some draws of some hypotheses in a tile: where all agreed, and each draw where they did not."""

    hypotheses: slice
    draws: slice
    sure: np.ndarray
    hypothesis: np.ndarray
    voxel: np.ndarray
    bits: np.ndarray


class Tile:
    """The votes in one box of stored voxels."""

    def __init__(self, taps: Sequence[Taps], sampling: Sampling) -> None:
        self.taps = taps
        self.sampling = sampling
        self.shape = tuple(len(own.stored) for own in taps)
        self.votes = np.zeros((len(sampling.weights), *self.shape), np.min_scalar_type(sampling.draws))
        self.batches: list[Batch] = []
        self.is_blank = True

    def add(self, logits: Tensor, bounds: Tensor, first_draw: int, first_hypothesis: int) -> None:
        """Count ``(draws, hypotheses, *box)`` logits, given their lowest and highest."""
        positive = bounding_box((cut(bounds[1], (own.reach for own in self.taps)).amax(dim=0) > 0).cpu().numpy())
        inner = tuple(own.near(side) for own, side in zip(self.taps, positive, strict=True))
        if min(sizes(positive) + sizes(inner)) <= 0:
            return
        self.is_blank = False
        taps = [own[side] for own, side in zip(self.taps, inner, strict=True)]
        logits, bounds = (tensor[:, :, *(own.reach for own in taps)] for tensor in (logits, bounds))
        for axis in reversed(range(len(taps))):
            bounds = taps[axis].interpolate(bounds, axis + 2)
        inside, possible = bounds.cpu().numpy() > 0
        hypothesis, *along = np.unravel_index(np.flatnonzero(possible & ~inside), inside.shape)
        masks = _draws_at(logits, taps, [hypothesis, *along]) if len(hypothesis) else np.zeros((0, len(logits)), bool)
        voxel = np.ravel_multi_index([at + side.start for at, side in zip(along, inner, strict=True)], self.shape)

        own = slice(first_hypothesis, first_hypothesis + len(inside))
        votes = self.votes[own]
        votes[:, *inner] += inside * votes.dtype.type(len(logits))
        votes.reshape(len(votes), -1)[hypothesis, voxel] += masks.sum(axis=1, dtype=votes.dtype)
        if (count := min(self.sampling.reach[own].max() - first_draw, len(logits))) > 0:
            sure = np.zeros(votes.shape, bool)
            sure[:, *inner] = inside
            packed = np.packbits(sure.reshape(len(sure), -1), axis=1), np.packbits(masks[:, :count], axis=1)
            doubts = hypothesis.astype(np.uint16), voxel.astype(np.int32)
            self.batches.append(Batch(own, slice(first_draw, first_draw + count), packed[0], *doubts, packed[1]))

    def _kept(self, varied: np.ndarray) -> np.ndarray:
        reach, starts = self.sampling.reach, self.sampling.starts
        kept = np.zeros((reach.sum(), len(varied)), bool)
        column = np.full(self.votes[0].size, -1, np.int32)
        column[varied] = np.arange(len(varied))
        for batch in self.batches:
            sure, columns = np.unpackbits(batch.sure, axis=1).take(varied, axis=1), column[batch.voxel]
            for index, (start, count) in enumerate(zip(starts[batch.hypotheses], reach[batch.hypotheses], strict=True)):
                rows = kept[start : start + count][batch.draws]
                own = (batch.hypothesis == index) & (columns >= 0)
                rows[:] = sure[index]
                rows[:, columns[own]] = np.unpackbits(batch.bits[own], axis=1)[:, : len(rows)].T
        return kept

    def finish(self, grid: Grid) -> Voxels:
        """Once all draws are in."""
        votes = self.votes.reshape(len(self.votes), -1)
        sure = votes.min(axis=0) == self.sampling.draws
        varied = np.flatnonzero((votes.max(axis=0) > 0) & ~sure)
        flat = grid.flat_indices(np.ix_(*(own.stored for own in self.taps))).ravel()
        return Voxels.counted(self.sampling, flat[sure], flat[varied], votes.take(varied, axis=1), self._kept(varied))


class VoteAccumulator:
    """Counts the votes of the stored voxels that belong to a box of the network's grid."""

    def __init__(self, grid: Grid, box: Box, sampling: Sampling) -> None:
        self.grid = grid
        first, *rest = map(Taps.from_sizes, sizes(grid.field), grid.working, box)
        plane = len(sampling.weights) * math.prod(len(own.stored) for own in rest)
        step = max(TILE // max(plane, 1), 1)
        starts = range(0, len(first.stored) if plane else 0, step)
        self.tiles = [Tile([first[start : start + step], *rest], sampling) for start in starts]

    def add(self, logits: Tensor, first_draw: int = 0, first_hypothesis: int = 0) -> None:
        """Count ``(draws, hypotheses, *spatial)`` logits, which cover the box and, where there is one, a voxel more."""
        bounds = torch.stack([logits.amin(dim=0), logits.amax(dim=0)]).float()
        for tile in self.tiles:
            tile.add(logits, bounds, first_draw, first_hypothesis)

    def finish(self) -> list[Voxels]:
        """Once all draws are in. Hypotheses that were never added stay empty."""
        return [tile.finish(self.grid) for tile in self.tiles if not tile.is_blank]
