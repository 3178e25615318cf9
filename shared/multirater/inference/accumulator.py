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
class AxisInterpolation:
    """Linear interpolation along one axis: each stored voxel is between working voxel ``lower`` and the next."""

    stored: np.ndarray
    lower: np.ndarray
    fraction: np.ndarray

    @classmethod
    def from_sizes(cls, stored: int, working: int, side: slice) -> AxisInterpolation:
        """For the stored voxels whose lower neighbour is in ``side``, counting from its start."""
        at = ((np.arange(stored) + 0.5) * (working / stored) - 0.5).clip(0, working - 1)
        (inside,) = np.nonzero((side.start <= at) & (at < side.stop))
        return cls(inside, at[inside].astype(int) - side.start, (at[inside] % 1).astype(np.float32))

    def __getitem__(self, part: slice) -> AxisInterpolation:
        return AxisInterpolation(self.stored[part], self.lower[part], self.fraction[part])

    @property
    def upper(self) -> np.ndarray:
        return self.lower + (self.fraction > 0)

    @property
    def reach(self) -> slice:
        """The working voxels that are read."""
        return slice(int(self.lower[0]), int(self.upper[-1]) + 1)

    def near(self, side: slice) -> slice:
        """The part that reads some working voxel of ``side``, which counts from the start of `reach`."""
        start, stop = self.reach.start + side.start, self.reach.start + side.stop
        return slice(int(self.upper.searchsorted(start)), int(self.lower.searchsorted(stop)))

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


def tiled_axes(grid: Grid, box: Box, hypotheses: int, step: int = 1) -> list[list[AxisInterpolation]]:
    """The stored voxels that belong to a box of the network's grid, in tiles of a bounded size."""
    first, *rest = (axis[::step] for axis in map(AxisInterpolation.from_sizes, sizes(grid.field), grid.working, box))
    plane = hypotheses * math.prod(len(axis.stored) for axis in rest)
    length = max(TILE // max(plane, 1), 1)
    return [[first[start : start + length], *rest] for start in range(0, len(first.stored) if plane else 0, length)]


def positive_part(is_positive: Tensor, axes: Sequence[AxisInterpolation]) -> Box:
    """The stored voxels that read any of those that are marked in the axes' reach. It has the size 0 if none does."""
    positive = bounding_box(is_positive.cpu().numpy())
    inner = tuple(axis.near(side) for axis, side in zip(axes, positive, strict=True))
    return inner if min(sizes(positive) + sizes(inner)) > 0 else (slice(0, 0),) * len(axes)


def _draws_at(logits: Tensor, axes: Sequence[AxisInterpolation], where: Sequence[np.ndarray]) -> np.ndarray:
    """``(voxels, draws)`` masks from ``(draws, hypotheses, *reach)`` logits, at (hypothesis, *coordinates)."""
    rows = where[0][None]
    weights = np.ones(rows.shape, np.float32)
    for axis, along, size in zip(axes, where[1:], logits.shape[2:], strict=True):
        ends = (axis.lower, axis.upper) if axis.fraction.any() else (axis.lower,)
        shares = (1 - axis.fraction, axis.fraction)[: len(ends)]
        rows = np.concatenate([rows * size + (end - axis.reach.start)[along] for end in ends])
        weights = np.concatenate([weights * share[along] for share in shares])
    table = logits.flatten(1).T.to(torch.float32, memory_format=torch.contiguous_format)
    bags, amounts = (torch.from_numpy(part.T.copy()).to(table.device) for part in (rows, weights))
    return F.embedding_bag(bags, table, mode="sum", per_sample_weights=amounts).cpu().numpy() > 0


@dataclass(frozen=True, eq=False)
class KeptDraws:
    """What is kept of some draws of some hypotheses in a tile: where all agreed, and each draw where they did not."""

    hypotheses: slice
    draws: slice
    unanimous: np.ndarray
    hypothesis: np.ndarray
    voxel: np.ndarray
    bits: np.ndarray


class Tile:
    """The votes in one box of stored voxels."""

    def __init__(self, axes: Sequence[AxisInterpolation], sampling: Sampling) -> None:
        self.axes = axes
        self.sampling = sampling
        self.shape = tuple(len(axis.stored) for axis in axes)
        self.votes = np.zeros((len(sampling.weights), *self.shape), np.min_scalar_type(sampling.draws))
        self.batches: list[KeptDraws] = []
        self.is_blank = True

    def add(self, logits: Tensor, bounds: Tensor, first_draw: int, first_hypothesis: int) -> None:
        """Count ``(draws, hypotheses, *box)`` logits, given their lowest and highest."""
        inner = positive_part(cut(bounds[1], (axis.reach for axis in self.axes)).amax(dim=0) > 0, self.axes)
        if not min(sizes(inner)):
            return
        self.is_blank = False
        axes = [axis[side] for axis, side in zip(self.axes, inner, strict=True)]
        logits, bounds = (tensor[:, :, *(axis.reach for axis in axes)] for tensor in (logits, bounds))
        for dim in reversed(range(len(axes))):
            bounds = axes[dim].interpolate(bounds, dim + 2)
        inside, possible = bounds.cpu().numpy() > 0
        hypothesis, *along = np.unravel_index(np.flatnonzero(possible & ~inside), inside.shape)
        masks = _draws_at(logits, axes, [hypothesis, *along]) if len(hypothesis) else np.zeros((0, len(logits)), bool)
        voxel = np.ravel_multi_index([at + side.start for at, side in zip(along, inner, strict=True)], self.shape)

        hypotheses = slice(first_hypothesis, first_hypothesis + len(inside))
        votes = self.votes[hypotheses]
        votes[:, *inner] += inside * votes.dtype.type(len(logits))
        votes.reshape(len(votes), -1)[hypothesis, voxel] += masks.sum(axis=1, dtype=votes.dtype)
        count = min(self.sampling.reach[hypotheses].max() - first_draw, len(logits))
        if count > 0:
            unanimous = np.zeros(votes.shape, bool)
            unanimous[:, *inner] = inside
            packed = np.packbits(unanimous.reshape(len(unanimous), -1), axis=1)
            varied = hypothesis.astype(np.uint16), voxel.astype(np.int32), np.packbits(masks[:, :count], axis=1)
            self.batches.append(KeptDraws(hypotheses, slice(first_draw, first_draw + count), packed, *varied))

    def _kept(self, varied: np.ndarray) -> np.ndarray:
        reach, starts = self.sampling.reach, self.sampling.starts
        kept = np.zeros((reach.sum(), len(varied)), bool)
        column = np.full(self.votes[0].size, -1, np.int32)
        column[varied] = np.arange(len(varied))
        for batch in self.batches:
            unanimous = np.unpackbits(batch.unanimous, axis=1).take(varied, axis=1)
            columns = column[batch.voxel]
            for index, (start, count) in enumerate(zip(starts[batch.hypotheses], reach[batch.hypotheses], strict=True)):
                rows = kept[start : start + count][batch.draws]
                selected = (batch.hypothesis == index) & (columns >= 0)
                rows[:] = unanimous[index]
                rows[:, columns[selected]] = np.unpackbits(batch.bits[selected], axis=1)[:, : len(rows)].T
        return kept

    def finish(self, grid: Grid) -> Voxels:
        """The tile's part of the prediction, once all draws are in."""
        votes = self.votes.reshape(len(self.votes), -1)
        unanimous = votes.min(axis=0) == self.sampling.draws
        varied = np.flatnonzero((votes.max(axis=0) > 0) & ~unanimous)
        flat = grid.flat_indices(np.ix_(*(axis.stored for axis in self.axes))).ravel()
        kept = self._kept(varied)
        return Voxels.from_votes(self.sampling, flat[unanimous], flat[varied], votes.take(varied, axis=1), kept)


class VoteAccumulator:
    """Counts the votes of the stored voxels that belong to a box of the network's grid."""

    def __init__(self, grid: Grid, box: Box, sampling: Sampling) -> None:
        self.grid = grid
        self.tiles = [Tile(axes, sampling) for axes in tiled_axes(grid, box, len(sampling.weights))]

    def add(self, logits: Tensor, first_draw: int = 0, first_hypothesis: int = 0) -> None:
        """Count ``(draws, hypotheses, *spatial)`` logits, which cover the box and, where there is one, a voxel more."""
        bounds = torch.stack([logits.amin(dim=0), logits.amax(dim=0)]).float()
        for tile in self.tiles:
            tile.add(logits, bounds, first_draw, first_hypothesis)

    def finish(self) -> list[Voxels]:
        """The parts of the prediction, once all draws are in. Hypotheses that were never added stay empty."""
        return [tile.finish(self.grid) for tile in self.tiles if not tile.is_blank]
