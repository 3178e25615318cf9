"""What an evaluation's page says on whether to trust a model: beside the raters, and in its uncertainty."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from ..evaluation.experts import COLUMNS, MARGIN
from ..evaluation.trust import REGION_MARGIN
from .charts import calibration_chart
from .meanings import DIFFERENCE_COLUMNS, PAIRED_METHOD, difference_cells, difference_text
from .page import Figure, Section, Table
from .score_charts import MOST_INTERVALS, difference_chart, interval_chart, risk_coverage_chart, scatter_chart

Summary = Mapping[str, Any]

VERDICTS = {
    "better": "The model agrees with {masks} better than {experts}.",
    "as good": f"The model is as good as another expert, to within {MARGIN} of Dice.",
    "worse": "The model is not as good as another expert: it agrees with {masks} less than {experts}.",
    "undecided": "These cases cannot tell whether the model is as good as another expert.",
}
SOURCES = {
    "stated": "the prediction's summary.json",
    "samples": "the samples",
    "level sets": "the probability's level sets",
    "epistemic": "the epistemic map",
    "entropy": "the probability's entropy",
}


def _source(summary: Summary, figure: str) -> str:
    return " or ".join(SOURCES[name] for name in summary["sources"][figure].split(", "))


def expert_finding(summary: Summary) -> str:
    """The verdict, with its figures."""
    experts = summary["experts"]
    if experts is None:
        return "No case has two raters to compare, so the model cannot be set beside another expert."
    if reference := summary.get("reference"):
        words = {"masks": f"the reference, {reference},", "experts": "the other raters do"}
    else:
        words = {"masks": "the raters", "experts": "they agree with each other"}
    return (
        f"{VERDICTS[experts['verdict']].format(**words)} Its Dice with {words['masks']} is "
        f"{experts['model_rater_dice']:.3f}, where a rater's is {experts['inter_rater_dice']:.3f} "
        f"({difference_text(experts)})."
    )


def uncertainty_findings(summary: Summary) -> Iterator[str]:
    """A sentence on each kind of uncertainty that the predictions have."""
    if summary["calibration_error"] is not None:
        yield (
            f"Around the masks, a case's probabilities are off from the raters' vote by "
            f"{summary['calibration_error']:.3f} on average."
        )
    if summary["confident_errors"] is not None:
        sentence = f"{summary['confident_errors']:.0%} of the wrong voxels have a probability below 0.01 or above 0.99."
        if summary["error_auc"] is not None:
            sentence += (
                f" By {_source(summary, 'error_auc')}, they are found with an AUC of {summary['error_auc']:.2f}."
            )
        yield sentence
    if summary["interval_coverage"] is not None:
        width = summary["interval_width"]
        yield (
            f"The 90% volume interval, from {_source(summary, 'volume_interval')}, holds "
            f"{summary['interval_coverage']:.0%} of the raters' volumes"
            + ("." if width is None else f", and is {width:.0%} of the volume wide.")
        )
    if summary["expected_dice_correlation"] is not None:
        yield (
            f"The expected Dice, from {_source(summary, 'expected_dice')}, ranks the {summary['cases']:,} cases with a "
            f"Spearman correlation of {summary['expected_dice_correlation']:.2f}."
        )
    if summary["review"] is not None:
        yield f"{summary['review']:.0%} of the cases are flagged for review."


def expert_section(summary: Summary, table: pd.DataFrame) -> Section:
    """The model beside the raters, by case, structure and rater."""
    experts = summary["experts"]
    masks = "the reference" if summary.get("reference") else "the others"
    parts: list[Figure | Table] = []
    if experts:
        labels = dict(zip(COLUMNS, [f"A rater's Dice with {masks}", f"The model's Dice with {masks}"], strict=True))
        parts.append(scatter_chart(table, labels, "model_and_raters"))
        groups = {kind: {k: v for k, v in experts[f"{kind}s"].items() if v} for kind in ("structure", "rater")}
        groups = {kind: results for kind, results in groups.items() if len(results) > 1}
        for kind, results in groups.items():
            parts.append(difference_chart(results, f"The model's Dice less a rater's, by {kind}", f"model_by_{kind}"))
        for kind, results in groups.items():
            rows = [[name, *map(result.get, COLUMNS), *difference_cells(result)] for name, result in results.items()]
            parts.append(Table([kind, "rater's Dice", "model's Dice", *DIFFERENCE_COLUMNS], rows))
    text = (
        f"The model's consensus takes each rater's place in turn, and both are measured against {masks}. "
        "In a case above the dotted line, the model is the closer."
    )
    return Section("Is the model as good as another expert?", text, parts)


def uncertainty_sections(summary: Summary, table: pd.DataFrame) -> list[Section]:
    """Calibration, the volume intervals and the ranking of cases."""
    calibration = summary["calibration"]
    curves: list[Figure | Table] = []
    if calibration["voxels"]:
        curves.append(calibration_chart(calibration, "Share of raters who included the voxel"))
    if curves and len(calibration["raters"]) > 1:
        rows = [[name, curve["error"]] for name, curve in calibration["raters"].items()]
        curves.append(Table(["rater", "calibration_error"], rows))
    ranking = []
    if summary["expected_dice_correlation"] is not None:
        ranking.append(risk_coverage_chart(summary["risk_coverage"]))
        ranking.append(scatter_chart(table, {"expected_dice": "Expected Dice", "dice": "Dice"}, "expected_dice"))
    return [
        Section(
            "Calibration",
            f"With the voxels of all cases together, the error is {calibration['error'] or 0:.3f}. The dotted line is "
            "a perfect match. Against one rater, the error includes how that rater differs from the others.",
            curves,
        ),
        Section(
            "Volume intervals",
            "Each bar is meant to hold a rater's volume nine times in ten. The dashed line is the raters' mean. "
            f"At most {MOST_INTERVALS} cases are shown, spread evenly over the volumes.",
            interval_chart(table),
        ),
        Section(
            "Which cases to check",
            "If the cases with the lowest expected Dice are checked by hand, the curve gives the error of the rest.",
            ranking,
        ),
    ]


def trust_methods(summary: Summary) -> str:
    """The definitions behind these sections."""
    text = (
        "Calibration error (ten equal bins), Brier score and error-detection AUC were measured per case, in the union "
        f"of the predicted and drawn masks dilated by {REGION_MARGIN} voxels. A voxel was wrong where the consensus "
        f"differed from the raters' majority, and was ranked by {_source(summary, 'error_auc')}."
    )
    for figure, subject in (("volume_interval", "The 90% volume interval"), ("expected_dice", "The expected Dice")):
        if summary["sources"][figure]:
            text += f" {subject} came from {_source(summary, figure)}."
    if summary["experts"]:
        masks = "the reference" if summary.get("reference") else "each other rater"
        text += (
            f" The consensus took each rater's place in turn, and its Dice with {masks} was compared with that "
            f"rater's, with a non-inferiority margin of {MARGIN}. {PAIRED_METHOD}"
        )
    return text
