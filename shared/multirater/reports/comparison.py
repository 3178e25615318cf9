"""The files that the comparison of two sets of scores writes."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

from ..evaluation.comparison import Comparison
from ..io.tables import csv_bytes
from ..system.files import json_bytes
from .meanings import DIFFERENCE_COLUMNS, MEANINGS, PAIRED_METHOD, difference_cells, difference_text
from .page import Headline, Section, Table, report_files
from .score_charts import difference_chart, scatter_chart

logger = logging.getLogger(__name__)

LEADING = ("accuracy", "dice", "qubiq_dice", "ged", "calibration_error")
ALL_STRUCTURES = "all"


def _rows(structure: str, metrics: Mapping[str, Any]) -> list[list[Any]]:
    return [[structure, key, result["a"], result["b"], *difference_cells(result)] for key, result in metrics.items()]


def _findings(metrics: Mapping[str, Any]) -> Iterator[str]:
    for key in filter(metrics.__contains__, LEADING):
        result = metrics[key]
        yield (
            f"{MEANINGS[key][0]}: {result['verdict']}. A has {result['a']:.3f} and B {result['b']:.3f} "
            f"({difference_text(result)})."
        )


def _case_table(comparison: Comparison) -> Table:
    """Both sides' figures, with the largest difference in the first metric at the top."""
    pairs = comparison.pairs
    names = ["case", "patient"] if comparison.a.of_classes else ["case", "patient", "structure"]
    columns = {name: pairs[name] for name in names}
    for key in comparison.metrics:
        columns |= {f"{key}_a": pairs[f"{key}_a"], f"{key}_b": pairs[f"{key}_b"]}
        columns[f"{key}_difference"] = pairs[f"{key}_b"] - pairs[f"{key}_a"]
    header = list(columns)
    table = pairs.assign(**columns)[header]
    table = table.sort_values(f"{comparison.metrics[0]}_difference", key=abs, ascending=False, kind="stable")
    return Table(header, table.astype(object).to_numpy().tolist(), "differences.csv", header[: len(names) + 9])


def comparison_files(comparison: Comparison) -> dict[str, bytes]:
    """The differences as tables, as JSON and as a page."""
    summary = comparison.summary()
    metrics = summary["metrics"]
    header = ["structure", "metric", "a", "b", *DIFFERENCE_COLUMNS]
    overall = _rows(ALL_STRUCTURES, metrics)
    structures = summary["structures"] if len(summary["structures"]) > 1 else {}
    by_structure = [row for name, results in structures.items() for row in _rows(name, results)]
    first = next(iter(metrics))
    title = MEANINGS[first][0]
    named = {MEANINGS[key][0]: result for key, result in metrics.items()}
    sections = [
        Section(
            "Differences",
            "B less A, over the cases that both have. An interval that includes 0 does not show that the two are "
            "equal: its ends say how much they may differ.",
            [difference_chart(named, "B less A", "differences"), Table(header, overall, shown=header[1:])],
        )
    ]
    if structures:
        leading = {name: results[first] for name, results in structures.items() if first in results}
        chart = difference_chart(leading, f"{title}, B less A", "differences_by_structure")
        text = "Among many intervals, about one in twenty leaves out 0 by chance."
        sections.append(Section("By structure", text, [chart, Table(header, by_structure)]))
    labels = {f"{first}_a": f"{title} of A", f"{first}_b": f"{title} of B"}
    charts = [] if comparison.a.of_classes else [scatter_chart(comparison.pairs, labels, "cases")]
    sections.append(
        Section("All cases", f"The largest difference in {title} first.", [*charts, _case_table(comparison)])
    )
    headlines = [
        Headline(
            f"{MEANINGS[key][0]}, B less A", metrics[key]["difference"], MEANINGS[key][1], metrics[key]["interval"]
        )
        for key in filter(metrics.__contains__, LEADING)
    ]
    lead = (
        f"A is {summary['a']}, and B is {summary['b']}. They share {summary['cases']:,} case(s) of "
        f"{summary['patients']:,} patient(s)."
    )
    methods = (
        f"Two sets of scores were paired by case and structure, over {summary['cases']:,} case(s) of "
        f"{summary['patients']:,} patient(s). {PAIRED_METHOD} They are not adjusted for the number of comparisons, "
        "and do not include the variation between training runs."
    )
    findings = list(_findings(metrics))
    for warning in summary["warnings"]:
        logger.warning("%s", warning)
    for sentence in (lead, *findings):
        logger.info("%s", sentence)
    files = report_files("Comparison", lead, headlines, sections, summary["warnings"], findings, methods)
    return files | {"comparison.csv": csv_bytes(header, overall + by_structure), "comparison.json": json_bytes(summary)}
