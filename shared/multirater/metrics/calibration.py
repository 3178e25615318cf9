"""Whether probabilities, uncertainties and ranges of volumes mean what they say."""

from typing import Any

import numpy as np

BINS = 10
CURVE_POINTS = 100


def probability_bins(predicted: np.ndarray) -> np.ndarray:
    """The tenth in which each probability falls."""
    return (predicted * BINS).astype(int).clip(max=BINS - 1)


def calibration_sums(predicted: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """``(3, BINS)``: per bin of predicted probability, the count, the summed predictions and the summed outcomes."""
    bins = probability_bins(predicted)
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


def error_auc(uncertainty: np.ndarray, wrong: np.ndarray) -> float | None:
    """How often a wrong voxel is more uncertain than a right one, a tie counting half. None without both kinds."""
    if wrong.all() or not wrong.any():
        return None
    of_right = np.sort(uncertainty[~wrong])
    of_wrong = np.sort(uncertainty[wrong])
    below = sum(of_right.searchsorted(of_wrong, side).mean() for side in ("left", "right"))
    return float(below / 2 / len(of_right))


def crps(forecasts: np.ndarray, observed: np.ndarray) -> float:
    """The continuous ranked probability score of equally likely forecasts, in the mean over the observed values.

    It is E|x - y| - E|x - x'| / 2 (Gneiting and Raftery 2007), so a single forecast scores its absolute error.
    """
    count = len(forecasts)
    half_spread = np.sort(forecasts) @ (2 * np.arange(count) - count + 1) / count**2
    return float(np.abs(forecasts[:, None] - observed).mean() - half_spread)


def risk_coverage(confidence: np.ndarray, risk: np.ndarray) -> dict[str, Any]:
    """The mean risk of the most confident cases against their share, and the area under that curve.

    Cases of equal confidence share their mean risk. ``best`` is the curve of a perfect ranking.
    """
    _, groups, sizes = np.unique(-confidence, return_inverse=True, return_counts=True)
    kept = np.arange(1, len(risk) + 1)
    curve = np.repeat(np.bincount(groups, risk) / sizes, sizes).cumsum() / kept
    best = np.sort(risk).cumsum() / kept
    shown = np.unique(np.linspace(0, len(risk) - 1, CURVE_POINTS).round().astype(int))
    return {
        "area": float(curve.mean()),
        "best_area": float(best.mean()),
        "coverage": (kept[shown] / len(risk)).tolist(),
        "risk": curve[shown].tolist(),
        "best": best[shown].tolist(),
    }
