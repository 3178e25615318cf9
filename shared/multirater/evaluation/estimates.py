"""One structure of one case in the form that is scored, whether it was just predicted or was saved by any tool."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:  # it imports torch
    from ..inference.prediction import Prediction

LazyMap = Callable[[], np.ndarray]


def weighted_vote(weights: Iterable[float], masks: Iterable[np.ndarray]) -> np.ndarray:
    """The summed weights of the masks that include each voxel. One mask is in memory at a time."""
    vote = None
    for weight, mask in zip(weights, masks, strict=True):
        vote = np.zeros(mask.shape, np.float32, order="F") if vote is None else vote
        vote.ravel("F")[np.flatnonzero(mask.ravel("F") > 0)] += weight
    return np.asarray(vote)


def uncertain_voxels(probability: np.ndarray) -> np.ndarray:
    """The flat indices of the voxels with 0 < p < 1, first axis fastest."""
    flat = probability.ravel("F")
    return np.flatnonzero((flat > 0) & (flat < 1))


@dataclass(frozen=True, eq=False)
class Estimate:
    """What is scored and shown of a structure, on the image's own grid.

    Attributes:
        vote: what the Q-score reads.
        bits: the samples at the `uncertain_voxels`, eight to a row. Elsewhere all samples agree. None if the samples
            are the probability's level sets.
        maps, rater_masks: by name, and built when they are asked for.
        postprocessed: the consensus, if it may be another than p ≥ 0.5.
        assessment: what the prediction says of itself, by the keys of ``summary.json``.
        truth: the estimated true mask, if the model tells that from what raters would draw.
    """

    probability: np.ndarray
    vote: np.ndarray
    samples: int
    bits: np.ndarray | None = None
    maps: Mapping[str, LazyMap] = field(default_factory=dict)
    rater_masks: Mapping[str, LazyMap] = field(default_factory=dict)
    postprocessed: np.ndarray | None = None
    assessment: Mapping[str, Any] = field(default_factory=dict)
    truth: np.ndarray | None = None

    @classmethod
    def from_prediction(cls, prediction: Prediction, samples: int) -> Estimate:
        """From a network's prediction, with this many of its samples."""
        raters = prediction.sampling.raters or ()
        if prediction.postprocessed is None:
            vote = prediction.vote
        else:
            vote = weighted_vote(prediction.weights, map(prediction.hypothesis, range(len(prediction.weights))))
        return cls(
            prediction.probability,
            vote,
            samples,
            prediction.sample_bits(samples),
            maps={name: partial(getattr, prediction, name) for name in ("disagreement", "epistemic")},
            rater_masks={rater: partial(prediction.hypothesis, index) for index, rater in enumerate(raters)},
            postprocessed=prediction.consensus,
            assessment=prediction.assessment,
            truth=prediction.truth,
        )

    @classmethod
    def from_samples(cls, samples: Sequence[np.ndarray] | np.ndarray) -> Estimate:
        """From masks of equal weight."""
        probability = np.zeros(samples[0].shape, np.float32, order="F")
        for sample in samples:
            probability += sample
        probability /= len(samples)
        varied = np.unravel_index(uncertain_voxels(probability), probability.shape, order="F")
        bits = np.packbits([sample[varied] for sample in samples], axis=0)
        maps = {"disagreement": lambda: probability * (1 - probability)}
        return cls(probability, probability, len(samples), bits, maps)

    @classmethod
    def from_probability(cls, probability: np.ndarray, samples: int) -> Estimate:
        """Its samples are its level sets."""
        probability = np.asfortranarray(probability, np.float32)
        return cls(probability, probability, samples)

    @property
    def levels(self) -> np.ndarray:
        """The middles of as many equal steps from 0 to 1 as there are samples."""
        return (np.arange(self.samples, dtype=np.float32) + 0.5) / self.samples

    @cached_property
    def consensus(self) -> np.ndarray:
        """The post-processed mask if there is one, and otherwise p ≥ 0.5."""
        return self.probability >= 0.5 if self.postprocessed is None else self.postprocessed

    @cached_property
    def varied(self) -> np.ndarray:
        """The voxel of each column of ``bits``."""
        return uncertain_voxels(self.probability)

    def sample_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Flat masks of the voxels that some sample includes, and of those that all do."""
        flat = self.probability.ravel("F")
        if self.bits is None:
            return flat >= self.levels[0], flat >= self.levels[-1]
        some = flat >= 1
        every = some.copy()
        some[self.varied] = self.bits.any(axis=0)
        every[self.varied] = (self.bits == np.packbits(np.ones((self.samples, 1), bool), axis=0)).all(axis=0)
        return some, every

    def samples_at(self, voxels: np.ndarray) -> np.ndarray:
        """``(samples, voxels)`` masks at some flat indices."""
        values = self.probability.ravel("F")[voxels]
        if self.bits is None:
            return values >= self.levels[:, None]
        packed = np.tile((values >= 1) * np.uint8(255), (len(self.bits), 1))
        varied = (values > 0) & (values < 1)
        packed[:, varied] = self.bits.take(self.varied.searchsorted(voxels[varied]), axis=1)
        shifts = np.arange(self.samples, dtype=np.uint16)[:, None] % 8
        return packed.repeat(8, axis=0)[: self.samples] & (128 >> shifts).astype(np.uint8) > 0
