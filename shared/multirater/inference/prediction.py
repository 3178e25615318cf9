"""The one prediction type: weighted hypotheses, tallied over draws as they arrive."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..data.grid import Grid
from ..errors import InputError
from ..metrics.overlap import distances


def allot(weights: np.ndarray, samples: int) -> np.ndarray:
    """Share samples out in proportion to the weights, by largest remainder; ties go to the earlier hypothesis."""
    exact = weights * samples
    counts = exact.astype(int)
    counts[np.argsort(counts - exact, kind="stable")[: samples - counts.sum()]] += 1
    return counts


class Prediction:
    """One structure in one image. Every map is on the image's own grid.

    Only each hypothesis's count of votes is kept, and the draws that ``max_samples`` samples can reach, so memory
    does not grow with the draws.

    Attributes:
        weights: one per hypothesis, adding up to 1.
        raters: the rater that each hypothesis stands for, or None.
    """

    def __init__(
        self, grid: Grid, weights: np.ndarray, draws: int, max_samples: int, raters: Sequence[str] | None = None
    ) -> None:
        self.grid = grid
        self.weights = weights / weights.sum()
        self.draws = draws
        self.max_samples = max_samples
        self.raters = raters
        self._votes = np.zeros((len(weights), *grid.shape), np.min_scalar_type(draws))
        reach = np.array([min(math.ceil(weight * max_samples), draws) for weight in self.weights])
        self._ends = reach.cumsum()
        self._starts = self._ends - reach
        self._kept = np.zeros((self._ends[-1], *grid.shape), bool)

    def add(self, masks: np.ndarray, box: tuple[slice, ...], first_draw: int = 0, first_hypothesis: int = 0) -> None:
        """Tally ``(draws, hypotheses, *box)`` masks. Hypotheses that are never added stay empty."""
        votes, kept = self.grid.view(self._votes)[:, *box], self.grid.view(self._kept)[:, *box]
        votes[first_hypothesis : first_hypothesis + masks.shape[1]] += masks.sum(axis=0, dtype=votes.dtype)
        for index in range(masks.shape[1]):
            slots = kept[self._starts[first_hypothesis + index] : self._ends[first_hypothesis + index]]
            slots = slots[first_draw : first_draw + len(masks)]
            slots[:] = masks[: len(slots), index]

    @cached_property
    def _support(self) -> np.ndarray:
        return np.flatnonzero(self._votes.any(axis=0))

    @cached_property
    def _means(self) -> np.ndarray:
        return self._votes.reshape(len(self.weights), -1)[:, self._support] / self.draws

    def _weighted(self, values: np.ndarray) -> np.ndarray:
        return np.einsum("h,hv->v", self.weights, values)

    def _map(self, values: np.ndarray) -> np.ndarray:
        full = np.zeros(self.grid.shape, np.float32)
        full.flat[self._support] = self._weighted(values)
        return full

    @cached_property
    def probability(self) -> np.ndarray:
        """p: the share of raters expected to include each voxel."""
        return self._map(self._means)

    @property
    def consensus(self) -> np.ndarray:
        """p ≥ 0.5, so a tied vote includes the voxel."""
        return self.probability >= 0.5

    @cached_property
    def disagreement(self) -> np.ndarray:
        """The variance between the hypotheses' means over draws: where raters would differ."""
        return self._map((self._means - self._weighted(self._means)) ** 2)

    @cached_property
    def epistemic(self) -> np.ndarray:
        """The mean variance over draws: where the model is unsure. With `disagreement` it adds up to p(1 - p)."""
        return self._map(self._means * (1 - self._means))

    @property
    def hypotheses(self) -> np.ndarray:
        """``(hypotheses, *shape)``: each one's majority over its draws, ties included."""
        return self._votes >= (self.draws + 1) // 2

    @property
    def vote(self) -> np.ndarray:
        """The weighted vote of `hypotheses`, which the Q-score reads."""
        return self._map(self._means >= 0.5)

    @cached_property
    def is_cut_off(self) -> bool:
        """Whether the consensus touches the edge of a field that is smaller than the image."""
        seen = self.grid.view(self.consensus[None])[0]
        sides = [axis for axis, side in enumerate(self.grid.field) if side.start > 0]
        return any(seen.take([0, -1], axis).any() for axis in sides)

    def _slots(self, count: int) -> list[np.ndarray]:
        if not 1 <= count <= self.max_samples:
            raise InputError(f"samples: expected 1 to {self.max_samples}, found {count}")
        shares = allot(self.weights, count)
        return [start + np.arange(share) % self.draws for start, share in zip(self._starts, shares, strict=True)]

    def samples(self, count: int) -> np.ndarray:
        """``(count, *shape)`` masks, shared among the hypotheses by weight, each cycling through its draws."""
        return self._kept[np.concatenate(self._slots(count))]

    def spread(self, count: int) -> tuple[float, float]:
        """The mean 1 - IoU between ``count`` samples, and between those of them that share a hypothesis."""
        groups = self._slots(count)
        matrix = distances(self._kept.reshape(len(self._kept), -1)[:, self._support])
        chosen = np.concatenate(groups)
        within = sum(matrix[np.ix_(group, group)].mean() * len(group) for group in groups if len(group)) / count
        return float(matrix[np.ix_(chosen, chosen)].mean()), float(within)


@dataclass(frozen=True)
class Result(Mapping[str, Prediction]):
    """An image's predictions, by structure. Its own maps have a first axis of structures if there are several."""

    structures: Mapping[str, Prediction]

    def __getitem__(self, structure: str) -> Prediction:
        return self.structures[structure]

    def __iter__(self) -> Iterator[str]:
        return iter(self.structures)

    def __len__(self) -> int:
        return len(self.structures)

    @staticmethod
    def _stacked(maps: list[np.ndarray]) -> np.ndarray:
        return maps[0] if len(maps) == 1 else np.stack(maps)

    @property
    def probability(self) -> np.ndarray:
        return self._stacked([prediction.probability for prediction in self.values()])

    @property
    def consensus(self) -> np.ndarray:
        return self._stacked([prediction.consensus for prediction in self.values()])

    @property
    def disagreement(self) -> np.ndarray:
        return self._stacked([prediction.disagreement for prediction in self.values()])

    @property
    def epistemic(self) -> np.ndarray:
        return self._stacked([prediction.epistemic for prediction in self.values()])
