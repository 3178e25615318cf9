"""The files that an evaluation of masks writes."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from .. import __version__
from ..errors import InputError, listed
from ..evaluation.scores import METRICS, Score
from ..evaluation.summary import case_table, summarise
from ..io.tables import csv_bytes
from ..metrics.intervals import RESAMPLES
from ..system.files import json_bytes
from .drawing import stacked
from .figures import CaseView, attention_figures, case_figure, samples_figure
from .meanings import MEANINGS, OVERLAP, UNCERTAINTY
from .page import Figure, Headline, Section, Table, leakage_warnings, report_files
from .trust import expert_finding, expert_section, trust_methods, uncertainty_findings, uncertainty_sections
from .viewer import Viewer, case_slices

logger = logging.getLogger(__name__)

WORST = 3
MOST_VIEWS = 20
VIEWED_VOXELS = 2**22  # each view is predicted or read again, so large images get no more than the figures need
HEADLINES = ("qubiq_dice", "ged", "hungarian_iou", "dice")
SHOWN = [
    *["case", "structure", "raters", "dice", "qubiq_dice", "ged", "hungarian_iou", "calibration_error"],
    *["interval_coverage", "expected_dice", "review", "trained_on", "chosen_on"],
]


def _case_sections(worst_first: pd.DataFrame, view_of: Callable[[str, str], CaseView], named: bool) -> list[Section]:
    """Figures of the median case and the worst, their samples, the first one's attention, and then the viewer."""
    cases: list[Figure] = []
    samples: list[Figure] = []
    slices = {}
    voxels = 0
    median = len(worst_first) // 2
    for rank in dict.fromkeys([median, *range(min(MOST_VIEWS, len(worst_first)))]):
        is_figure = rank == median or rank < WORST
        if not is_figure and voxels > VIEWED_VOXELS:
            break
        row = worst_first.iloc[rank]
        view = view_of(row["case"], row["structure"])
        voxels += view.estimate.consensus.size
        masks = {**view.raters, "predicted consensus": view.estimate.consensus}
        slices[rank] = case_slices(row["case"], row["structure"], view.image, masks)
        place = f"rank {rank + 1} from the worst" if cases else "the median"
        view = replace(view, title=f"{view.title}: GED {row['ged']:.3f}, {place}")
        name = f"worst_{rank + 1}" if cases else "median"
        if not cases:
            attention = attention_figures(view)
        if view.estimate.samples > 1 and len(samples) < 2:
            samples.append(replace(samples_figure(view), name=f"samples_{name}"))
        if is_figure:
            cases.append(replace(case_figure(view, named), name=f"case_{name}"))
        del view, masks  # or two cases' maps would be in memory at once
    shown = [name for name in SHOWN if worst_first[name].notna().any()]
    table = Table(shown, worst_first[shown].astype(object).to_numpy().tolist())
    viewer = Viewer.from_views((slices[rank] for rank in sorted(slices)), len(worst_first))
    return [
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
        Section("All cases", "The highest GED first. cases.csv has more columns.", [viewer, table]),
    ]


def _metric_section(summary: Mapping[str, Any]) -> Section:
    intervals = summary["intervals"]
    structures = summary["structures"]
    groups = [[key for key in group if summary.get(key) is not None] for group in (OVERLAP, UNCERTAINTY)]
    rows = [
        [MEANINGS[key][0], summary[key], *intervals.get(key, [None, None]), MEANINGS[key][1]]
        for keys in groups
        for key in keys
    ]
    tables = [Table(["metric", "mean", "mean_low", "mean_high", "meaning"], rows)]
    if len(structures) > 1:
        for keys in ([*groups[0], "pooled_dice"], groups[1]):
            tables.append(Table(["structure", *keys], [[name, *map(m.get, keys)] for name, m in structures.items()]))
    return Section("All metrics", "Means over cases, with 95% intervals from resampling whole patients.", tables)


def _target(summary: Mapping[str, Any]) -> str:
    return f"the reference, {summary['reference']}," if summary.get("reference") else "the raters' majority"


def _findings(summary: Mapping[str, Any]) -> list[str]:
    dice = f"The Dice of the consensus with {_target(summary)} is {summary['dice']:.3f}"
    if interval := summary["intervals"].get("dice"):
        dice += f" (95% interval {interval[0]:.3f} to {interval[1]:.3f})"
    if summary.get("truth_dice") is not None:
        dice += f", and that of the estimated true mask {summary['truth_dice']:.3f}"
    return [f"{dice}.", expert_finding(summary), *uncertainty_findings(summary)]


def _methods(summary: Mapping[str, Any]) -> str:
    return (
        f"Predictions for {summary['cases']:,} case(s) of {summary['patients']:,} patient(s) were scored against every "
        f"rater with multirater {__version__}. Dice compared {_target(summary)} with the predicted consensus; ties "
        "were included in a mask, and two empty masks scored 1. QUBIQ Dice is the mean over the levels 0.1 to 0.9. The "
        f"squared generalized energy distance (GED) used 1 - IoU and {summary['samples']} sample(s). Means are over "
        f"cases and structures, with 95% percentile intervals from {RESAMPLES:,} resamples of whole patients. "
        + trust_methods(summary)
    )


def _reference_warnings(table: pd.DataFrame, reference: str | None) -> list[str]:
    lacking = table.loc[table["dice"].isna(), "case"].unique()
    if table["dice"].isna().all():
        raise InputError(f"--reference {reference} has no mask in the cases that are scored. Choose another --split.")
    if not len(lacking):
        return []
    warning = f"{reference} lacks a mask in {len(lacking)} case(s), so they have no Dice: {listed(lacking, 5)}."
    logger.warning("%s", warning)
    return [warning]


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
        setup: more keys for ``metrics.json``: the ``split``, the ``samples`` and any ``reference``, at least.
        view_of: what to draw of a case's structure. It is called for a few cases only.
        seen: by case, the split in which training saw its image, if that is known.
        extra: more sections, which come before the tables of all metrics and cases.
    """
    if not scores:
        raise InputError("No mask shows a structure that was predicted. Say which does with --structures.")
    reference = setup.get("reference")
    table = case_table(scores, seen or {}, reference)
    warnings = _reference_warnings(table, reference)
    summary = summarise(scores, table, named, reference) | dict(setup)
    warnings += leakage_warnings(summary)
    *figures, all_cases = _case_sections(table.sort_values("ged", ascending=False, kind="stable"), view_of, named)
    sections = [expert_section(summary, table), *uncertainty_sections(summary, table), *figures, *extra]
    sections += [_metric_section(summary), all_cases]
    headlines = [Headline(MEANINGS[k][0], summary[k], MEANINGS[k][1], summary["intervals"].get(k)) for k in HEADLINES]
    lead = (
        f"Split {summary['split']}: {summary['cases']:,} case(s) of {summary['patients']:,} patient(s), scored against "
        f"every rater with {summary['samples']} sample(s) each."
    )
    files = report_files("Evaluation", lead, headlines, sections, warnings, _findings(summary), _methods(summary))
    means = ", ".join(f"{name} {summary[name]:.4f}" for name in METRICS)
    logger.info("Split %s, %d case(s): %s", summary["split"], summary["cases"], means)
    if summary["experts"]:
        logger.info("%s", expert_finding(summary))
    files["metrics.json"] = json_bytes(summary)
    sheet = stacked([part.png for part in figures[0].parts if isinstance(part, Figure)])
    return {"cases.csv": csv_bytes(list(table), table.itertuples(index=False)), "cases.png": sheet, **files}
