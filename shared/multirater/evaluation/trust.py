"""Whether one case's uncertainty can be trusted: that of its voxels, and that of the case as a whole."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.special import ndtri

from ..io.boxes import bounding_box, grown
from ..io.image import Image
from ..metrics.calibration import BINS, calibration_curve, crps, error_auc, probability_bins
from ..metrics.overlap import BLOCK
from ..planning.grid import Grid
from .estimates import Estimate

REGION_MARGIN = 5  # voxels
CONFIDENT = 0.01
QUANTILES = (0.05, 0.95)
NORMAL_QUANTILES = ndtri((np.arange(1000) + 0.5) / 1000)


def voxel_figures(estimate: Estimate, masks: Sequence[np.ndarray]) -> tuple[dict[str, Any], np.ndarray]:
    """The figures of the region around what was predicted or drawn, and each rater's `calibration_sums` there."""
    marked = estimate.consensus | (estimate.probability >= 0.5)
    for mask in masks:
        marked |= mask
    box = grown(bounding_box(marked), REGION_MARGIN, REGION_MARGIN, marked.shape)
    region = ndimage.maximum_filter(marked[box].T, 2 * REGION_MARGIN + 1)  # transposed, to be in the order of memory

    def in_region(values: np.ndarray) -> np.ndarray:
        return values[box].T[region]

    probability = in_region(estimate.probability).clip(0, 1)
    drawn = np.array([in_region(mask) for mask in masks])
    sums = np.zeros((len(masks), 3, BINS))
    squared_error = 0.0
    wrong = in_region(estimate.consensus)
    for start in range(0, len(probability), BLOCK):
        block = slice(start, start + BLOCK)
        predicted = probability[block].astype(float)
        bins = probability_bins(probability[block])
        sums[:, :2] += [np.bincount(bins, weights, BINS) for weights in (None, predicted)]
        sums[:, 2] += [np.bincount(bins[mask], minlength=BINS) for mask in drawn[:, block]]
        voted = drawn[:, block].sum(axis=0, dtype=np.uint16) / len(masks)
        squared_error += (predicted * (predicted - 2 * voted) + voted).sum()
        wrong[block] ^= voted >= 0.5
    doubt = np.minimum(probability, 1 - probability)  # ranks voxels as their entropy does
    entropy_auc = error_auc(doubt, wrong)
    epistemic = estimate.maps.get("epistemic")
    figures = {
        "calibration_error": calibration_curve(sums.mean(axis=0))["error"],
        "brier": max(squared_error, 0) / len(probability) if len(probability) else None,
        "wrong_voxels": int(wrong.sum()),
        "confident_errors": float((doubt[wrong] < CONFIDENT).mean()) if wrong.any() else None,
        "error_auc": error_auc(in_region(epistemic()), wrong) if epistemic else entropy_auc,
        "entropy_auc": entropy_auc,
        "error_auc_source": "epistemic" if epistemic else "entropy",
    }
    return figures, sums


def _sample_source(estimate: Estimate) -> str | None:
    """What stands in for a figure that the prediction does not state. A single mask has no spread."""
    if estimate.samples == 1:
        return None
    return "level sets" if estimate.bits is None else "samples"


def volume_figures(estimate: Estimate, counts: np.ndarray, image: Image) -> dict[str, Any]:
    """The volume interval against the raters' volumes. ``counts`` are the voxels of each sample, then of each rater."""
    voxel_size = Grid.from_image(image).voxel_size
    size = voxel_size or 1.0
    forecasts, observed = np.split(counts * size, [estimate.samples])
    volume = observed.mean()
    low = high = None
    if stated := estimate.assessment.get("volume_interval"):
        source: str | None = "stated"
        low, high = stated
        forecasts = ((low + high) / 2 + (high - low) / 2 * NORMAL_QUANTILES / ndtri(QUANTILES[1])).clip(min=0)
    elif source := None if estimate.assessment.get("calibrated") else _sample_source(estimate):
        low, high = np.interp(QUANTILES, np.linspace(0, 1, len(forecasts)), np.sort(forecasts)).tolist()
    error = crps(forecasts, observed)
    figures = {
        "predicted_volume": np.count_nonzero(estimate.consensus) * size,
        "rater_volume": volume,
        "volume_low": low,
        "volume_high": high,
        "volume_unit": f"mm{image.spatial_dims}" if voxel_size else "voxels",
        "interval_coverage": None,
        "interval_width": None,
        "volume_crps": error,
        "relative_crps": error / volume if volume else None,
        "volume_interval_source": source,
    }
    if low is not None and high is not None:
        rounding = 1e-6 * size
        figures["interval_coverage"] = ((observed >= low - rounding) & (observed <= high + rounding)).mean()
        figures["interval_width"] = (high - low) / volume if volume else None
    return figures


def review_figures(estimate: Estimate, sample_dice: np.ndarray) -> dict[str, Any]:
    """The expected Dice and the review flag. ``sample_dice`` is the Dice of each pair of samples."""
    expected = estimate.assessment.get("expected_dice")
    source = _sample_source(estimate) if expected is None else "stated"
    if source and expected is None:
        expected = float(sample_dice.mean())
    return {"expected_dice": expected, "expected_dice_source": source, "review": estimate.assessment.get("review")}
