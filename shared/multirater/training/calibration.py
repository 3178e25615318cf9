"""Fitting one structure's calibration to held-out cases."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import optimize, stats

from ..inference.assessment import LEAST_PATIENTS, expected_dice, uncertain_volume
from ..inference.calibration import KNOTS, FeatureRange, StructureCalibration
from ..inference.probabilities import LEVELS, pooled_probability
from ..metrics.overlap import Overlaps

NEAR = 6.0  # logits
USUAL_SLOPES = np.array([0.3, 0.3, 0.45, 0.6, 0.7, 0.7, 0.7, 0.7, 0.6, 0.45, 0.3, 0.3])  # between the knots
SLOPE_SPREAD = 0.5  # of their logarithms
PATIENT_EVIDENCE = 30.0  # nats; a patient's voxels are far from independent
TAIL = ([-8, -5.7, -2.5, 2.5, 5.7, 8], [-6.9, -4.6, -2.5, 2.5, 4.6, 6.9])
SAMPLE_SPREADS = (0.1, 0.4, 0.7, 1.0)
SAMPLES = 32
WORTH_SPREADING = 1.03  # on the GED
COVERAGE = 0.9
MOST_RATER_SHARE = 0.9
FALSE_ALARMS = 0.01  # of sound cases, for each reason to review
SMALLEST = 1e-3


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A sample of the voxels of one structure in one case.

    Attributes:
        logits, masks: ``(hypotheses, voxels)`` and ``(raters, voxels)``.
        counts: how many voxels of the network's grid each stands for.
    """

    patient: str
    weights: np.ndarray
    logits: np.ndarray
    masks: np.ndarray
    counts: np.ndarray

    def thinned(self, most: int) -> "HeldOut":
        """With up to this many of the doubtful or wrong voxels, and a quarter as many of each certain kind."""
        inside = (self.logits.min(axis=0) > NEAR) & self.masks.all(axis=0)
        outside = (self.logits.max(axis=0) < -NEAR) & ~self.masks.any(axis=0)
        rng, kept, counts = np.random.default_rng(0), [], []
        for kind, limit in ((~(inside | outside), most), (inside, most // 4), (outside, most // 4)):
            voxels = np.flatnonzero(kind)
            kept.append(rng.choice(voxels, min(limit, len(voxels)), replace=False))
            counts.append(self.counts[kept[-1]] * max(len(voxels) / limit, 1))
        chosen = np.concatenate(kept)
        return replace(self, logits=self.logits[:, chosen], masks=self.masks[:, chosen], counts=np.concatenate(counts))

    def overlaps(self, samples: np.ndarray, weights: np.ndarray) -> Overlaps:
        """Of some weighted masks with the raters'."""
        masks = torch.from_numpy(np.concatenate([samples, self.masks])).float()
        return Overlaps.from_intersections(
            ((masks * torch.from_numpy(self.counts)) @ masks.T).double().numpy(), weights
        )


def _heights(log_slopes: torch.Tensor) -> torch.Tensor:
    """At the knots, of the curve through 0 that has these slopes between them."""
    heights = torch.cat([torch.zeros(1), (log_slopes.exp() * torch.from_numpy(np.diff(KNOTS))).cumsum(0)])
    return (heights - heights[len(KNOTS) // 2]).float()


def fit_curve(cases: Sequence[HeldOut]) -> list[float]:
    """The curve under which the raters' votes are likeliest, drawn towards the usual one if there are few patients.

    Rare errors are mostly missing from a few cases, so odds beyond 12 to 1 are then cut by up to a factor of 3.
    """
    logits = np.hstack([case.logits for case in cases])
    shares = np.hstack([case.weights[: len(logits), None].repeat(len(case.counts), axis=1) for case in cases])
    place = torch.from_numpy(np.interp(logits, KNOTS, np.arange(len(KNOTS)))).float()
    segment = place.long().clamp(max=len(KNOTS) - 2)
    fraction, weights = place - segment, torch.from_numpy(shares).float()
    empty = (1 - weights.sum(dim=0)).clamp(min=0)
    votes = torch.from_numpy(np.concatenate([case.masks.mean(axis=0) for case in cases])).float()
    counts = torch.from_numpy(np.concatenate([case.counts for case in cases]))
    prior = torch.from_numpy(np.log(USUAL_SLOPES))

    def negative_log_likelihood(log_slopes: torch.Tensor) -> torch.Tensor:
        heights = _heights(log_slopes)
        calibrated = heights.take(segment) + heights.diff().take(segment) * fraction
        inside, outside = (calibrated.sigmoid() * weights).sum(0), ((-calibrated).sigmoid() * weights).sum(0) + empty
        return -(counts * (votes * (inside + 1e-6).log() + (1 - votes) * (outside + 1e-6).log())).sum()

    scale = PATIENT_EVIDENCE * len({case.patient for case in cases}) / max(negative_log_likelihood(prior).item(), 1)

    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        log_slopes = torch.tensor(values, requires_grad=True)
        loss = scale * negative_log_likelihood(log_slopes) + ((log_slopes - prior) / SLOPE_SPREAD).square().sum() / 2
        return loss.item(), torch.autograd.grad(loss, log_slopes)[0].numpy()

    bounds = [(-4, 3)] * len(prior)
    with torch.enable_grad():
        best = optimize.minimize(objective, prior.numpy(), jac=True, bounds=bounds, tol=1e-4).x
    heights = _heights(torch.from_numpy(best)).double().numpy()
    return (heights - np.interp(heights, TAIL[0], np.subtract(*TAIL))).tolist()


def _sample_spread(cases: Sequence[HeldOut], calibration: StructureCalibration) -> float:
    """The narrowest whose GED is about the best."""
    scores = np.zeros(len(SAMPLE_SPREADS))
    for case in cases:
        logits = calibration.calibrated(case.logits)
        levels = LEVELS[: 2 ** max(round(math.log2(SAMPLES / len(logits))), 2) - 1]
        empty = case.weights[len(logits) :]
        weights = np.append(case.weights[: len(logits)].repeat(len(levels)) / len(levels), empty)
        for index, spread in enumerate(SAMPLE_SPREADS):
            samples = (logits[:, None] > spread * levels[:, None]).reshape(-1, logits.shape[1])
            scores[index] += case.overlaps(np.pad(samples, [(0, len(empty)), (0, 0)]), weights).ged
    return SAMPLE_SPREADS[int(np.argmax(scores <= WORTH_SPREADING * scores.min()))]


def conformal_factor(scores: Sequence[np.ndarray], patients: Sequence[str]) -> float | None:
    """The score that a new patient's stays within nine times in ten, from each case's raters'. Patients count equally.

    None if they are too few to promise that.
    """
    cases = Counter(patients)
    if len(cases) < LEAST_PATIENTS:
        return None
    shares = [
        np.full(len(each), 1 / len(each) / cases[patient]) for each, patient in zip(scores, patients, strict=True)
    ]
    order = np.argsort(np.concatenate(scores))
    rank = np.concatenate(shares)[order].cumsum().searchsorted(COVERAGE * (len(cases) + 1) - 1e-6)
    return float(np.concatenate(scores)[order[rank]])


def usual_range(values: Sequence[float] | np.ndarray, least_spread: float) -> tuple[float, float]:
    """What a further positive value falls below or above only rarely, if their logarithms are about normal.

    Their spread is taken halfway to a robust one, so that one odd case does not make everything usual.
    """
    logs = np.log(np.maximum(values, SMALLEST))
    spread = max((logs.std(ddof=1) + stats.median_abs_deviation(logs, scale="normal")) / 2, least_spread)
    reach = min(stats.t.isf(FALSE_ALARMS, len(logs) - 1) * spread * math.sqrt(1 + 1 / len(logs)), 30)
    return math.exp(np.median(logs) - reach), math.exp(np.median(logs) + reach)


def usual_volumes(volumes: np.ndarray) -> list[float] | None:
    """From the mean volume of each case's masks. A structure that some lack, or that few show, may be absent."""
    drawn = volumes[volumes > 0]
    if len(drawn) < 3:
        return None
    low, high = usual_range(drawn, 0.3)
    return [low if len(drawn) == len(volumes) >= LEAST_PATIENTS else 0.0, high]


def fit_structure(cases: Sequence[HeldOut]) -> StructureCalibration:
    """All but the usual volumes, which training cases tell too. Without cases, the curve is the usual one."""
    if not cases:
        return StructureCalibration(_heights(torch.from_numpy(np.log(USUAL_SLOPES))).tolist())
    calibration = StructureCalibration(fit_curve(cases))
    scatter, within = 0.0, 0.0
    expected, reached, scales, errors = [], [], [], []
    for case in cases:
        probability, between, _ = pooled_probability(calibration.calibrated(case.logits), case.weights)
        probability[case.logits.max(axis=0) <= calibration.certain[0]] = 0
        votes, raters = case.masks.mean(axis=0), len(case.masks)
        scales.append(uncertain_volume(probability, case.counts))
        if raters > 1:
            scatter += uncertain_volume(votes, case.counts) - (between * case.counts).sum()
            within += scales[-1] - (between * case.counts).sum()
        majority = replace(case, masks=(votes >= 0.5)[None]).overlaps((probability >= 0.5)[None], np.ones(1))
        expected.append(expected_dice(probability, case.counts))
        reached.append(2 * majority.similarity / (1 + majority.similarity))
        volume = case.weights[: len(case.logits)] @ ((case.logits > 0) * case.counts).sum(axis=1)
        errors.append(np.abs((case.masks * case.counts).sum(axis=1) - volume))
    floor = max(0.25 * float(np.median(scales)), 1.0)
    scores = [error / (scale + floor) for error, scale in zip(errors, scales, strict=True)]
    power = optimize.minimize_scalar(
        lambda power: abs(np.mean(np.power(expected, power)) - np.mean(reached)), bounds=(0.1, 10)
    ).x
    doubts = 1 - np.power(expected, power)
    return replace(
        calibration,
        rater_share=float(np.clip(scatter / max(within, SMALLEST), 0, MOST_RATER_SHARE)),
        sample_spread=_sample_spread(cases, calibration),
        volume_factor=conformal_factor(scores, [case.patient for case in cases]),
        volume_floor=floor,
        dice_power=float(power),
        least_dice=max(1 - usual_range(doubts, 0.25)[1], 0.0) if len(cases) > 2 else 0.0,
    )


def fit_features(features: np.ndarray, patients: Sequence[str]) -> FeatureRange | None:
    """From ``(cases, channels)`` features. The limit comes from each patient's distance from all the others."""
    if len(set(patients)) < 4:
        return None

    def described(rows: np.ndarray) -> FeatureRange:
        spread = rows.std(axis=0, ddof=1)
        return FeatureRange(rows.mean(axis=0).tolist(), np.hypot(spread, max(np.median(spread) / 2, 1e-6)).tolist())

    names = np.array(patients)
    distances = [described(features[names != name]).novelty(row) for row, name in zip(features, names, strict=True)]
    return replace(described(features), limit=usual_range(distances, 0.15)[1])
