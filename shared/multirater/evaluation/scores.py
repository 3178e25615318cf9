"""Scoring one structure of one case, whether it was just predicted or was saved by any tool."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.cases import Case
from ..metrics.levels import LEVELS, level_table, q_score_from_table, qubiq_dice_from_table
from ..metrics.overlap import BLOCK, Overlaps, intersections, level_set_intersections

if TYPE_CHECKING:  # it imports torch
    from ..inference.prediction import Prediction

BINS = 10
METRICS = ["qubiq_dice", "q_score", "ged", "diversity", "similarity", "hungarian_iou"]
USES = {"trained_on": "train", "chosen_on": "val"}

LazyMap = Callable[[], np.ndarray]


@dataclass(frozen=True, eq=False)
class Estimate:
    """What is scored and shown of a structure, on the image's own grid.

    Attributes:
        vote: what the Q-score reads.
        bits: ``(samples, voxels)`` at the voxels with 0 < p < 1, first axis fastest. Elsewhere all samples agree.
        maps, rater_masks: by name, for figures alone, and built when they are asked for.
        levels: if the samples are the probability's level sets, their levels. ``bits`` then has no columns.
        postprocessed: the consensus, if it may be another than p ≥ 0.5.
    """

    probability: np.ndarray
    vote: np.ndarray
    bits: np.ndarray
    maps: Mapping[str, LazyMap] = field(default_factory=dict)
    rater_masks: Mapping[str, LazyMap] = field(default_factory=dict)
    levels: np.ndarray | None = None
    postprocessed: np.ndarray | None = None

    @classmethod
    def from_prediction(cls, prediction: Prediction, samples: int) -> Estimate:
        """From a network's prediction, with this many of its samples."""
        bits = np.unpackbits(prediction.sample_bits(samples), axis=0, count=samples).view(bool)
        maps = {name: partial(getattr, prediction, name) for name in ("disagreement", "epistemic")}
        raters = prediction.sampling.raters or ()
        rater_masks = {rater: partial(prediction.hypothesis, index) for index, rater in enumerate(raters)}
        if prediction.postprocessed is None:
            return cls(prediction.probability, prediction.vote, bits, maps, rater_masks)
        vote = weighted_vote(prediction.weights, map(prediction.hypothesis, range(len(prediction.weights))))
        return cls(prediction.probability, vote, bits, maps, rater_masks, postprocessed=prediction.consensus)

    @classmethod
    def from_samples(cls, samples: Sequence[np.ndarray] | np.ndarray) -> Estimate:
        """From masks of equal weight."""
        probability = np.zeros(samples[0].shape, np.float32, order="F")
        for sample in samples:
            probability += sample
        probability /= len(samples)
        varied = np.unravel_index(uncertain_voxels(probability), probability.shape, order="F")
        bits = np.array([sample[varied] for sample in samples])
        return cls(probability, probability, bits, {"disagreement": lambda: probability * (1 - probability)})

    @classmethod
    def from_probability(cls, probability: np.ndarray, samples: int) -> Estimate:
        """Its samples are its level sets. Values beyond the outermost levels count as 0 and 1."""
        levels = (np.arange(samples, dtype=np.float32) + 0.5) / samples
        edge = min(levels[0], 0.05)  # a sigmoid is nowhere quite 0
        snapped = np.array(probability, np.float32, order="F")
        snapped[probability < edge] = 0
        snapped[probability > 1 - edge] = 1
        return cls(snapped, snapped, np.zeros((samples, 0), bool), levels=levels)

    @cached_property
    def consensus(self) -> np.ndarray:
        """The post-processed mask if there is one, and otherwise p ≥ 0.5."""
        return self.probability >= 0.5 if self.postprocessed is None else self.postprocessed

    @cached_property
    def _varied(self) -> np.ndarray:
        return uncertain_voxels(self.probability)

    def samples_at(self, voxels: np.ndarray) -> np.ndarray:
        """``(samples, voxels)`` masks at some flat indices."""
        values = self.probability.ravel("F")[voxels]
        if self.levels is not None:
            return values >= self.levels[:, None]
        samples = np.tile(values >= 1, (len(self.bits), 1))
        varied = (values > 0) & (values < 1)
        samples[:, varied] = self.bits.take(self._varied.searchsorted(voxels[varied]), axis=1)
        return samples


def dice_from_counts(shared: int, total: int) -> float:
    """Dice from two masks' shared voxels and their summed sizes; 1 if both are empty."""
    return 2 * shared / total if total else 1.0


def calibration_sums(predicted: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """``(3, BINS)``: per bin of predicted probability, the count, the summed predictions and the summed outcomes."""
    bins = (predicted * BINS).astype(int).clip(max=BINS - 1)
    return np.array([np.bincount(bins, weights, BINS) for weights in (None, predicted, observed)])


def calibration_curve(sums: np.ndarray) -> dict[str, Any]:
    """The expected calibration error and each filled bin's means, from `calibration_sums`."""
    counts, predicted, voted = sums[:, sums[0] > 0]
    return {
        "error": float(np.abs(predicted - voted).sum() / counts.sum()) if counts.size else None,
        "predicted": (predicted / counts).tolist(),
        "voted": (voted / counts).tolist(),
        "voxels": counts.astype(int).tolist(),
    }


def weighted_vote(weights: Iterable[float], masks: Iterable[np.ndarray]) -> np.ndarray:
    """The summed weights of the masks that include each voxel. One mask is in memory at a time."""
    vote = None
    for weight, mask in zip(weights, masks, strict=True):
        vote = np.zeros_like(mask, float) if vote is None else vote
        vote[mask > 0] += weight
    return np.asarray(vote, np.float32)


def uncertain_voxels(probability: np.ndarray) -> np.ndarray:
    """The flat indices of the voxels with 0 < p < 1, first axis fastest."""
    flat = probability.ravel("F")
    return np.flatnonzero((flat > 0) & (flat < 1))


@dataclass(frozen=True, eq=False)
class Score:
    """The metrics of one structure in one case.

    Attributes:
        overlap: the voxels that the consensus shares with the raters' majority, and their summed sizes.
        calibration: per tenth of p, over voxels with p > 0: their count, their summed p and their summed vote.
    """

    case: str
    patient: str
    structure: str
    raters: int
    metrics: dict[str, float]
    overlap: tuple[int, int]
    calibration: np.ndarray


def score(case: Case, structure: str, estimate: Estimate, raters: Mapping[str, np.ndarray]) -> Score:
    """Score an estimate against the raters' masks, a block of voxels at a time so that memory stays small."""
    masks = [mask.ravel("F") for mask in raters.values()]
    probability, vote = estimate.probability.ravel("F"), estimate.vote.ravel("F")
    included = estimate.consensus.ravel("F")
    anywhere = (probability > 0) | (vote > 0)
    for mask in (included, *masks):
        anywhere |= mask
    used = np.flatnonzero(anywhere)
    samples = len(estimate.bits)
    calibration = np.zeros((3, BINS))
    overlap = np.zeros(2, int)
    tables = np.zeros((2, LEVELS, LEVELS), int)
    tables[:, 0, 0] = anywhere.size - len(used)
    if estimate.levels is None:
        shared = np.zeros((samples + len(masks),) * 2)
    else:
        shared = level_set_intersections(probability, estimate.levels, masks)
    for start in range(0, len(used), BLOCK):
        voxels = used[start : start + BLOCK]
        predicted = probability[voxels]
        drawn = np.array([mask[voxels] for mask in masks])
        tables += [level_table(predicted, drawn), level_table(vote[voxels], drawn)]
        voted = drawn.mean(axis=0)
        consensus, majority = included[voxels], voted >= 0.5
        overlap += [(consensus & majority).sum(), consensus.sum() + majority.sum()]
        calibration += calibration_sums(predicted[predicted > 0], voted[predicted > 0])
        if estimate.levels is None:
            disputed = (predicted < 1) | ~drawn.all(axis=0)
            shared += intersections(estimate.samples_at(voxels[disputed]), drawn[:, disputed]) + (~disputed).sum()
    overlaps = Overlaps.from_intersections(shared, np.ones(samples))
    level_scores = [qubiq_dice_from_table(tables[0]), q_score_from_table(tables[1])]
    metrics = dict(zip(METRICS, level_scores + [getattr(overlaps, name) for name in METRICS[2:]], strict=True))
    return Score(case.name, case.patient, structure, len(masks), metrics, tuple(overlap.tolist()), calibration)


@dataclass(frozen=True)
class ScoreCase:
    """The last step of an evaluation: the scores of an item's structures."""

    samples: int = 100

    def __call__(self, data: dict[str, Any]) -> list[Score]:
        estimates = ((name, Estimate.from_prediction(data["pred"][name], self.samples)) for name in data["masks"])
        return [score(data["case"], name, estimate, data["masks"][name]) for name, estimate in estimates]
