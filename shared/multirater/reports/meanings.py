"""What each score is called on a page, and what it means."""

from collections.abc import Mapping
from typing import Any

OVERLAP = {
    "qubiq_dice": ("QUBIQ Dice", "Overlap of the probability map with the raters' vote, over nine levels. 1 is best."),
    "ged": ("GED", "How far the samples, as a set, are from the raters' masks. 0 is best."),
    "hungarian_iou": ("Hungarian IoU", "Overlap when samples and raters are matched one to one. 1 is best."),
    "dice": ("Dice", "Overlap of the consensus with the raters' majority, or with the reference. 1 is best."),
    "truth_dice": ("Dice of the true mask", "Overlap of the estimated true mask with the reference. 1 is best."),
    "similarity": ("Similarity", "Mean overlap of a sample with a rater. Raters who differ keep it below 1."),
    "diversity": ("Diversity", "How much the samples differ from each other. Neither end is best."),
    "q_score": ("Q-score", "Overlap within ten bands of the vote. Even a blank map scores well on it."),
}
UNCERTAINTY = {
    "calibration_error": ("Calibration error", "How far a case's probabilities are from the raters' vote. 0 is best."),
    "brier": ("Brier score", "Squared error of the probability against each rater. Raters who differ keep it above 0."),
    "confident_errors": ("Confident errors", "Share of wrong voxels with a probability below 0.01 or above 0.99."),
    "error_auc": ("Error AUC", "How well uncertainty tells wrong voxels from right ones. 0.5 is chance, 1 is best."),
    "entropy_auc": ("Error AUC of entropy", "The same, for the entropy of the probability."),
    "interval_coverage": ("Interval coverage", "Share of the raters' volumes in the volume interval. 0.9 is the aim."),
    "interval_width": ("Interval width", "As a share of the raters' mean volume. Narrow is good if coverage holds."),
    "volume_crps": ("Volume CRPS", "Error of the predicted range of volumes, in their unit. 0 is best."),
    "relative_crps": ("Relative volume CRPS", "The same, as a share of the raters' mean volume."),
    "expected_dice": ("Expected Dice", "The Dice that the prediction expects of itself."),
    "expected_dice_correlation": ("Rank correlation", "Spearman's, of expected Dice with Dice. 1 is best."),
    "review": ("Flagged for review", "Share of cases that the prediction flags."),
}
MEANINGS = OVERLAP | UNCERTAINTY | {"accuracy": ("Accuracy", "The share of labels that are right.")}
DIFFERENCE_COLUMNS = ["difference", "difference_low", "difference_high", "patients", "verdict"]
PAIRED_METHOD = "Paired differences have 95% Student's t intervals, with standard errors clustered by patient."


def difference_text(result: Mapping[str, Any]) -> str:
    """A `paired_difference`, for a sentence."""
    if not result["interval"]:
        return f"{result['difference']:+.3f}; one patient gives no interval"
    low, high = result["interval"]
    return f"{result['difference']:+.3f}, 95% interval {low:+.3f} to {high:+.3f}"


def difference_cells(result: Mapping[str, Any]) -> list[Any]:
    """The same, for a table's `DIFFERENCE_COLUMNS`."""
    return [result["difference"], *(result["interval"] or [None, None]), result["patients"], result["verdict"]]
