"""Scoring one structure of one case."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.cases import Case
from ..io.image import Image
from ..metrics.levels import LEVELS, level_table, q_score_from_table, qubiq_dice_from_table
from ..metrics.overlap import BLOCK, Overlaps, dice_from_intersections, intersections, level_set_intersections
from .estimates import Estimate
from .trust import review_figures, volume_figures, voxel_figures

METRICS = ["qubiq_dice", "q_score", "ged", "diversity", "similarity", "hungarian_iou"]
USES = {"trained_on": "train", "chosen_on": "val"}


def dice_from_counts(shared: int, total: int) -> float:
    """Dice from two masks' shared voxels and their summed sizes; 1 if both are empty."""
    return 2 * shared / total if total else 1.0


@dataclass(frozen=True, eq=False)
class RaterScore:
    """One rater's part in a `Score`.

    Attributes:
        overlap: the voxels that the consensus shares with this rater's mask, and their summed sizes.
        dice: by name, each other rater's Dice with this one.
        truth_dice: that of the model's estimate of the true mask, if it has one.
        calibration: the `calibration_sums` of the probability against this rater's mask.
    """

    overlap: tuple[int, int]
    dice: Mapping[str, float]
    truth_dice: float | None
    calibration: np.ndarray


@dataclass(frozen=True, eq=False)
class Score:
    """The metrics of one structure in one case.

    Attributes:
        overlap: the voxels that the consensus shares with the raters' majority, and their summed sizes.
        trust: the figures of its uncertainty, with None for those that it does not have.
    """

    case: str
    patient: str
    structure: str
    raters: Mapping[str, RaterScore]
    metrics: dict[str, float]
    overlap: tuple[int, int]
    trust: dict[str, Any]


def _overlap(first: np.ndarray, second: np.ndarray) -> tuple[int, int]:
    return int(np.count_nonzero(first & second)), int(np.count_nonzero(first) + np.count_nonzero(second))


def _disputed(estimate: Estimate, masks: Sequence[np.ndarray]) -> tuple[np.ndarray, int]:
    """The flat indices of the voxels on which not all maps, samples and raters agree, and how many all include."""
    some, every = estimate.sample_bounds()
    for values in (estimate.probability, estimate.vote):
        some |= values.ravel("F") >= 0.5 / LEVELS
        every &= values.ravel("F") >= 1 - 0.5 / LEVELS
    for mask in (estimate.consensus.ravel("F"), *masks):
        some |= mask
        every &= mask
    some ^= every
    return np.flatnonzero(some), int(np.count_nonzero(every))


def score(case: Case, structure: str, estimate: Estimate, raters: Mapping[str, np.ndarray], image: Image) -> Score:
    """Score an estimate against the raters' masks, a block of voxels at a time so that memory stays small."""
    masks = [mask.ravel("F") for mask in raters.values()]
    probability = estimate.probability.ravel("F")
    vote = estimate.vote.ravel("F")
    included = estimate.consensus.ravel("F")
    disputed, unanimous = _disputed(estimate, masks)
    samples = estimate.samples
    overlaps = np.tile([unanimous, 2 * unanimous], (1 + len(masks), 1))
    tables = np.zeros((2, LEVELS, LEVELS), int)
    tables[:, 0, 0] = probability.size - len(disputed) - unanimous
    tables[:, -1, -1] = unanimous
    shared = np.full((samples + len(masks),) * 2, float(unanimous))
    if estimate.bits is None:
        shared += level_set_intersections(probability[disputed], estimate.levels, [mask[disputed] for mask in masks])
    for start in range(0, len(disputed), BLOCK):
        voxels = disputed[start : start + BLOCK]
        drawn = np.array([mask[voxels] for mask in masks])
        table = level_table(probability[voxels], drawn)
        tables += [table, table if estimate.vote is estimate.probability else level_table(vote[voxels], drawn)]
        consensus = included[voxels]
        overlaps += [_overlap(consensus, mask) for mask in (drawn.mean(axis=0) >= 0.5, *drawn)]
        if estimate.bits is not None:
            shared += intersections(estimate.samples_at(voxels), drawn)
    distances = Overlaps.from_intersections(shared, np.ones(samples))
    level_scores = [qubiq_dice_from_table(tables[0]), q_score_from_table(tables[1])]
    metrics = dict(zip(METRICS, level_scores + [getattr(distances, name) for name in METRICS[2:]], strict=True))
    dice = dice_from_intersections(shared)
    trust, calibrations = voxel_figures(estimate, list(raters.values()))
    trust |= volume_figures(estimate, shared.diagonal(), image) | review_figures(estimate, dice[:samples, :samples])
    majority_overlap, *rater_overlaps = map(tuple, overlaps.tolist())
    by_rater = {}
    for index, (name, mask) in enumerate(raters.items()):
        with_others = dict(zip(raters, dice[samples + index, samples:].tolist(), strict=True))
        del with_others[name]
        truth_dice = None if estimate.truth is None else dice_from_counts(*_overlap(estimate.truth, mask))
        by_rater[name] = RaterScore(rater_overlaps[index], with_others, truth_dice, calibrations[index])
    return Score(case.name, case.patient, structure, by_rater, metrics, majority_overlap, trust)


@dataclass(frozen=True)
class ScoreCase:
    """The last step of an evaluation: the scores of an item's structures."""

    samples: int = 100

    def __call__(self, data: dict[str, Any]) -> list[Score]:
        return [
            score(data["case"], name, Estimate.from_prediction(data["pred"][name], self.samples), masks, data["source"])
            for name, masks in data["masks"].items()
        ]
