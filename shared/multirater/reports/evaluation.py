"""The files that an evaluation of masks writes."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from ..errors import InputError
from ..evaluation.scores import METRICS, Score
from ..evaluation.summary import case_table, summarise
from ..io.tables import csv_bytes
from ..system.files import json_bytes
from .charts import calibration_chart
from .drawing import stacked
from .figures import CaseView, attention_figures, case_figure, samples_figure
from .page import Figure, Headline, Section, Table, leakage_warnings, report_files

logger = logging.getLogger(__name__)

WORST = 3
MEANINGS = {
    "qubiq_dice": ("QUBIQ Dice", "Overlap of the probability map with the raters' vote, over nine levels. 1 is best."),
    "ged": ("GED", "How far the samples, as a set, are from the raters' masks. 0 is best."),
    "hungarian_iou": ("Hungarian IoU", "Overlap when samples and raters are matched one to one. 1 is best."),
    "dice": ("Dice", "Overlap of the consensus with the raters' majority. 1 is best."),
    "similarity": ("Similarity", "Mean overlap of a sample with a rater. Raters who differ keep it below 1."),
    "diversity": ("Diversity", "How much the samples differ from each other. Neither end is best."),
    "q_score": ("Q-score", "Overlap within ten bands of the vote. Even a blank map scores well on it."),
}


def _examples(worst_first: pd.DataFrame, view_of: Callable[[str, str], CaseView], named: bool) -> list[list[Figure]]:
    """Of the median case and the worst: the cases, their samples, and the first one's attention."""
    cases: list[Figure] = []
    samples: list[Figure] = []
    for rank in dict.fromkeys([len(worst_first) // 2, *range(min(WORST, len(worst_first)))]):
        row = worst_first.iloc[rank]
        place = f"rank {rank + 1} from the worst" if cases else "the median"
        view = view_of(row["case"], row["structure"])
        view = replace(view, title=f"{view.title}: GED {row['ged']:.3f}, {place}")
        if not cases:
            attention = attention_figures(view)
        if view.estimate.samples > 1 and len(samples) < 2:
            samples.append(samples_figure(view))
        cases.append(case_figure(view, named))
    return [cases, samples, attention]


def evaluation_files(
    scores: Sequence[Score],
    setup: Mapping[str, Any],
    view_of: Callable[[str, str], CaseView],
    named: bool,
    seen: Mapping[str, str | None] | None = None,
    extra: Sequence[Section] = (),
) -> dict[str, bytes]:
    """The table of cases, their figures, the page and the metrics.

    Args:
        view_of: what to draw of a case's structure. It is called for a few cases only.
        seen: by case, the split in which training saw its image, if that is known.
        extra: more sections, which come before the tables of all metrics and cases.
    """
    if not scores:
        raise InputError("No mask shows a structure that was predicted. Say which does with --structures.")
    table = case_table(scores, seen or {})
    summary = summarise(scores, table, named) | dict(setup)
    worst_first = table.sort_values("ged", ascending=False, kind="stable")
    cases, samples, attention = _examples(worst_first, view_of, named)
    calibration = summary["calibration"]
    chart = calibration_chart(calibration, "Share of raters who included the voxel")
    intervals, structures = summary["intervals"], summary["structures"]
    rows = [[name, summary[key], *intervals.get(key, [None, None]), text] for key, (name, text) in MEANINGS.items()]
    tables = [Table(["metric", "mean", "low", "high", "meaning"], rows)]
    if len(structures) > 1:
        header = ["structure", *next(iter(structures.values()))]
        tables.append(Table(header, [[name, *means.values()] for name, means in structures.items()]))
    sections = [
        Section(
            "A typical case, and the worst",
            "Disagreement is where raters are expected to differ: more training will not remove it. Epistemic is where "
            "the model itself is uncertain. Of a volume, each plane shows its most disputed slice.",
            cases,
        ),
        Section(
            "Samples",
            "Each sample is one mask that a rater might draw. The gamma map shows where the samples differ from "
            "each other, and the error map where they differ from the raters. In a good model the two look alike.",
            samples,
        ),
        Section("Attention", "How much of the encoder's features each decoder lets through at each level.", attention),
        Section(
            "Calibration",
            f"Around the masks, the probability is off from the raters' vote by {calibration['error'] or 0:.3f} on "
            "average. The dotted line is a perfect match.",
            [chart] if calibration["voxels"] else [],
        ),
        *extra,
        Section("All metrics", "Means over cases, with 95% intervals from resampling whole patients.", tables),
        Section("All cases", "Worst first.", [Table(list(table), worst_first.astype(object).to_numpy().tolist())]),
    ]
    headlines = [Headline(name, summary[key], text, intervals.get(key)) for key, (name, text) in MEANINGS.items()]
    lead = (
        f"Split {summary['split']}: {summary['cases']:,} case(s) of {summary['patients']:,} patient(s), scored against "
        f"every rater with {summary['samples']} sample(s) each."
    )
    files = report_files("Evaluation", lead, headlines[:4], sections, leakage_warnings(summary))
    means = ", ".join(f"{name} {summary[name]:.4f}" for name in METRICS)
    logger.info("Split %s, %d case(s): %s", summary["split"], summary["cases"], means)
    files["metrics.json"] = json_bytes(summary)
    sheet = stacked([figure.png for figure in cases])
    return {"cases.csv": csv_bytes(list(table), table.itertuples(index=False)), "cases.png": sheet, **files}
