"""The one prediction type: weighted hypotheses, kept only for the voxels that some of them include."""

from __future__ import annotations

import math
from collections import UserDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import InputError
from ..metrics.overlap import distances_from, intersections
from ..planning.grid import Grid
from .assessment import without_calibration

MOST_COMPARED = 2**18


def allot(weights: np.ndarray, samples: int) -> np.ndarray:
    """Share samples out in proportion to the weights, by largest remainder; ties go to the earlier hypothesis."""
    exact = weights * samples
    counts = exact.astype(int)
    counts[np.argsort(counts - exact, kind="stable")[: samples - counts.sum()]] += 1
    return counts


@dataclass(frozen=True, eq=False)
class Sampling:
    """The hypotheses of one structure in one image, and which of their draws are kept.

    Only the draws that ``max_samples`` samples can reach are, so memory does not grow with the draws.

    Attributes:
        weights: one per hypothesis, adding up to 1.
        raters: the rater that each hypothesis stands for, or None.
        has_truth: after the raters comes the estimated true mask, with the weight 0.
        levels: if not 0, a hypothesis's samples are up to this many level sets of its probability, and not its draws.
    """

    weights: np.ndarray
    draws: int
    max_samples: int
    raters: Sequence[str] | None = None
    has_truth: bool = False
    levels: int = 0

    @property
    def reach(self) -> np.ndarray:
        """How many draws of each hypothesis are kept."""
        return np.minimum(np.ceil(self.weights * self.max_samples), self.levels or self.draws).astype(int)

    @property
    def starts(self) -> np.ndarray:
        """Each hypothesis's first place among the kept draws."""
        return self.reach.cumsum() - self.reach

    def places(self, count: int) -> list[np.ndarray]:
        """Per hypothesis, the kept draws that are its share of ``count`` samples."""
        if not 1 <= count <= self.max_samples:
            raise InputError(f"{count} samples were asked for. Ask for 1 to {self.max_samples}.")
        shares = allot(self.weights, count)
        cycle = self.levels or self.draws
        return [start + np.arange(share) % cycle for start, share in zip(self.starts, shares, strict=True)]


@dataclass(frozen=True, eq=False)
class Voxels:
    """Part of a prediction. Voxels are given as `Grid.flat_indices`.

    Attributes:
        unanimous: those that every hypothesis includes under every draw.
        varied: those that only some do. The other fields have a column for each.
        values: a row each for probability, disagreement, epistemic uncertainty and vote.
        majorities: per hypothesis, whether at least half of its draws include the voxel.
        kept: the kept draws, eight to a row.
    """

    unanimous: np.ndarray
    varied: np.ndarray
    values: np.ndarray
    majorities: np.ndarray
    kept: np.ndarray

    @classmethod
    def from_votes(
        cls, sampling: Sampling, unanimous: np.ndarray, varied: np.ndarray, votes: np.ndarray, kept: np.ndarray
    ) -> Voxels:
        """From each hypothesis's count of votes over the draws, and the kept draws as booleans."""
        means = votes / sampling.draws
        spread = (means - np.einsum("h,hv->v", sampling.weights, means)) ** 2
        terms = (means, spread, means * (1 - means), means >= 0.5)
        values = np.array([np.einsum("h,hv->v", sampling.weights, term) for term in terms], np.float32)
        return cls(unanimous, varied, values, means >= 0.5, np.packbits(kept, axis=0))

    @classmethod
    def joined(cls, sampling: Sampling, parts: Sequence[Voxels]) -> Voxels:
        """The parts as one, in order of voxel. Of a varied voxel that several hold, the likeliest counts."""
        none = np.zeros(0, np.int32)
        blank = (np.zeros((count, 0), bool) for count in (len(sampling.weights), sampling.reach.sum()))
        parts = [cls.from_votes(sampling, none, none, *blank), *parts]
        fields = zip(*(vars(part).values() for part in parts), strict=True)
        unanimous, varied, *columns = (np.concatenate(field, axis=-1) for field in fields)
        order = np.argsort(varied, kind="stable")
        if (np.diff(varied[order]) == 0).any():
            order = np.lexsort((-columns[0][0], varied))
            order = order[np.diff(varied[order], prepend=-1) > 0]
        return cls(unanimous, varied[order], *(column.take(order, axis=1) for column in columns))

    def draws(self, places: np.ndarray, columns: slice = slice(None)) -> np.ndarray:
        """Some of the kept draws, as booleans."""
        bits = self.kept[places // 8, columns]
        bits >>= (7 - places[:, None] % 8).astype(np.uint8)
        bits &= 1
        return bits.view(bool)


@dataclass(frozen=True, eq=False)
class Prediction:
    """One structure in one image. Every map is on the image's own grid, and is built when it is asked for.

    Attributes:
        postprocessed: the consensus and each hypothesis as `Grid.flat_indices`, if post-processing replaced them.
        assessor: gives the `assessment`.
    """

    grid: Grid
    sampling: Sampling
    voxels: Voxels
    postprocessed: Sequence[np.ndarray] | None = None
    assessor: Callable[[Prediction], dict[str, Any]] = without_calibration

    def __repr__(self) -> str:
        return f"Prediction(shape={self.grid.shape}, consensus_voxels={self.counts[0]}, hypotheses={self.names})"

    @cached_property
    def assessment(self) -> dict[str, Any]:
        """The figures to act on, as ``summary.json`` has them: ``volume_interval``, ``expected_dice``, ``review``."""
        return self.assessor(self)

    @property
    def weights(self) -> np.ndarray:
        """One per hypothesis, adding up to 1."""
        return self.sampling.weights

    def _full(self, varied: np.ndarray, unanimous: float = 1) -> np.ndarray:
        """Maps from their values at the varied voxels, each stored with its first axis fastest."""
        full = np.zeros((*varied.shape[:-1], math.prod(self.grid.shape)), varied.dtype)
        for row, values in zip(np.atleast_2d(full), np.atleast_2d(varied), strict=True):
            row[self.voxels.unanimous if unanimous else []] = unanimous
            row[self.voxels.varied] = values
        return self._unflattened(full)

    def _unflattened(self, flat: np.ndarray) -> np.ndarray:
        dims = len(self.grid.shape)
        reversed_axes = flat.reshape(*flat.shape[:-1], *self.grid.shape[::-1])
        return np.moveaxis(reversed_axes, range(-dims, 0), range(-1, -dims - 1, -1))

    def mask_voxels(self, index: int) -> np.ndarray:
        """The `Grid.flat_indices` of the consensus for 0, and of each hypothesis from 1 on."""
        if self.postprocessed is not None:
            return self.postprocessed[index]
        included = self.voxels.majorities[index - 1] if index else self.voxels.values[0] >= 0.5
        return np.concatenate([self.voxels.unanimous, self.voxels.varied[included]])

    def mask(self, index: int) -> np.ndarray:
        """`mask_voxels` as a map."""
        flat = np.zeros(math.prod(self.grid.shape), bool)
        flat[self.mask_voxels(index)] = True
        return self._unflattened(flat)

    @property
    def probability(self) -> np.ndarray:
        """p: the share of raters expected to include each voxel."""
        return self._full(self.voxels.values[0])

    @property
    def consensus(self) -> np.ndarray:
        """p ≥ 0.5, so a tied vote includes the voxel."""
        return self.mask(0)

    @property
    def disagreement(self) -> np.ndarray:
        """Where raters would differ: the expected variance between their masks."""
        return self._full(self.voxels.values[1], unanimous=0)

    @property
    def epistemic(self) -> np.ndarray:
        """Where the model is uncertain. With `disagreement` it adds up to p(1 - p)."""
        return self._full(self.voxels.values[2], unanimous=0)

    @property
    def vote(self) -> np.ndarray:
        """The weighted vote of `hypotheses`, which the Q-score reads."""
        return self._full(self.voxels.values[3])

    @property
    def hypotheses(self) -> np.ndarray:
        """``(hypotheses, *shape)``: each one's majority over its draws, ties included."""
        return np.stack([self.hypothesis(index) for index in range(len(self.weights))])

    def hypothesis(self, index: int) -> np.ndarray:
        """One of `hypotheses`."""
        return self.mask(index + 1)

    @property
    def truth(self) -> np.ndarray | None:
        """The estimated true mask, if the network models the raters' confusion."""
        return self.hypothesis(len(self.weights) - 1) if self.sampling.has_truth else None

    @property
    def names(self) -> list[str]:
        """What each hypothesis's file is called."""
        if self.sampling.raters:
            return [f"rater_{rater}" for rater in self.sampling.raters] + (["truth"] if self.sampling.has_truth else [])
        return [f"hypothesis_{index}" for index in range(len(self.weights))]

    @cached_property
    def counts(self) -> list[int]:
        """The voxels of the consensus, then of each hypothesis."""
        return [len(self.mask_voxels(index)) for index in range(1 + len(self.weights))]

    @cached_property
    def is_cut_off(self) -> bool:
        """Whether the consensus touches the edge of a field that is smaller than the image."""
        sides = [axis for axis, side in enumerate(self.grid.field) if side.start > 0]
        seen = self.grid.view(self.consensus[None])[0] if sides else np.zeros(0)
        return any(seen.take([0, -1], axis).any() for axis in sides)

    def samples(self, count: int) -> np.ndarray:
        """``(count, *shape)`` masks, shared among the hypotheses by weight, each cycling through its draws."""
        return self._full(self.voxels.draws(np.concatenate(self.sampling.places(count))))

    def sample_bits(self, count: int) -> np.ndarray:
        """`samples` at the voxels with 0 < p < 1 alone, in the order of the file, eight samples to a row."""
        kept = self.voxels.kept
        rows = np.zeros((math.ceil(count / 8), kept.shape[1]), np.uint8)
        for number, place in enumerate(np.concatenate(self.sampling.places(count)).tolist()):
            rows[number // 8] |= (kept[place // 8] & (128 >> place % 8) > 0) * np.uint8(128 >> number % 8)
        between = (self.voxels.values[0] > 0) & (self.voxels.values[0] < 1)
        return rows if between.all() else rows.compress(between, axis=1)

    def spread(self, count: int) -> tuple[float, float]:
        """The mean 1 - IoU between ``count`` samples, and between those of them that share a hypothesis.

        Of more than `MOST_COMPARED` varied voxels, an even share stands for all.
        """
        groups = self.sampling.places(count)
        step = max(math.ceil(len(self.voxels.varied) / MOST_COMPARED), 1)
        bits = self.voxels.draws(np.arange(self.sampling.reach.sum()), slice(None, None, step))
        matrix = distances_from(step * intersections(bits) + len(self.voxels.unanimous))
        chosen = np.concatenate(groups)
        within = sum(matrix[np.ix_(group, group)].mean() * len(group) for group in groups if len(group)) / count
        return float(matrix[np.ix_(chosen, chosen)].mean()), float(within)


class Result(UserDict[str, Prediction]):
    """An image's predictions, by structure. Its own maps have a first axis of structures if there are several."""

    def _stacked(self, name: str) -> np.ndarray:
        maps = [getattr(prediction, name) for prediction in self.values()]
        return maps[0] if len(maps) == 1 else np.stack(maps)

    @property
    def probability(self) -> np.ndarray:
        return self._stacked("probability")

    @property
    def consensus(self) -> np.ndarray:
        return self._stacked("consensus")

    @property
    def disagreement(self) -> np.ndarray:
        return self._stacked("disagreement")

    @property
    def epistemic(self) -> np.ndarray:
        return self._stacked("epistemic")
