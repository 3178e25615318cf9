"""The files of a classifier's predictions, and of scoring class labels against the truth."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..data.cases import Case
from ..evaluation.accuracy import score_labels
from ..evaluation.scores import USES, calibration_curve, calibration_sums
from ..fusion.annotators import entropy
from ..io.tables import csv_bytes
from ..system.files import json_bytes
from .charts import calibration_chart, confusion_chart
from .page import Headline, Section, Table, leakage_warnings, report_files


def predictions_csv(names: Sequence[str], classes: Sequence[str], probabilities: np.ndarray) -> bytes:
    """Each item's likeliest class, the entropy in nats, and every class's probability."""
    columns = zip(names, probabilities.argmax(axis=1), entropy(probabilities).tolist(), probabilities, strict=True)
    rows = ([name, classes[best], uncertainty, *row.tolist()] for name, best, uncertainty, row in columns)
    return csv_bytes(["image", "label", "entropy", *(f"p_{name}" for name in classes)], rows)


def accuracy_files(
    items: Sequence[Case],
    labels: Sequence[str],
    split: str,
    probabilities: np.ndarray | None = None,
    uses: Sequence[str | None] = (),
    unfinished: bool = False,
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The metrics, and the files that hold them. ``uses`` are the splits in which training met each item, if known."""
    summary, classes, matrix = score_labels(items, labels)
    summary |= {"cases": len(items), "split": split, "unfinished_training": unfinished}
    for flag, wanted in USES.items():
        summary[flag] = [item.name for item, use in zip(items, uses, strict=True) if use == wanted] if uses else None
    chart = confusion_chart(matrix[None], [""], classes, "Predicted")
    sections = [Section("Confusion", "Each row adds up to 1.", [chart])]
    correct = np.array([str(item.truth) == label for item, label in zip(items, labels, strict=True)], int)
    entropies = np.full(len(items), np.nan) if probabilities is None else entropy(probabilities)
    if probabilities is not None:
        curve = calibration_curve(calibration_sums(probabilities.max(axis=1), correct))
        text = f"The likeliest class's probability is off by {curve['error']:.3f} on average."
        sections.append(Section("Calibration", text, [calibration_chart(curve, "Share that was right")]))
    order = np.lexsort((-entropies, correct))
    rows = [[items[k].name, str(items[k].truth), labels[k], int(correct[k]), entropies[k]] for k in order]
    table = Table(["image", "truth", "label", "correct", "entropy"], rows, "cases.csv")
    sections.append(Section("All images", "Mistakes first, then the most uncertain.", [table]))
    interval = summary["intervals"].get("accuracy")
    headlines = [
        Headline("Accuracy", summary["accuracy"], "The share of labels that are right.", interval),
        Headline("Balanced accuracy", summary["balanced_accuracy"], "The same, with every class counting equally."),
    ]
    lead = f"Split {split}: {len(items):,} image(s), scored against their true labels."
    files = report_files("Evaluation", lead, headlines, sections, leakage_warnings(summary))
    return summary, files | {"metrics.json": json_bytes(summary)}
