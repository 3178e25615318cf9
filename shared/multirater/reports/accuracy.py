"""The files of a classifier's predictions, and of scoring class labels against the truth."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..data.cases import Case
from ..errors import InputError, listed
from ..evaluation.scores import BINS, USES
from ..fusion.annotators import entropy
from ..io.names import natural_key
from ..io.tables import csv_bytes
from ..metrics.intervals import ratio_intervals
from ..system.files import json_bytes
from .charts import calibration_chart, confusion_chart
from .page import Headline, Section, Table, leakage_warnings, report_files


def predictions_csv(names: Sequence[str], classes: Sequence[str], probabilities: np.ndarray) -> bytes:
    """Each item's likeliest class, the entropy in nats, and every class's probability."""
    columns = zip(
        names, probabilities.argmax(axis=1), entropy(probabilities).tolist(), probabilities.tolist(), strict=True
    )
    rows = ([name, classes[best], hardness, *own] for name, best, hardness, own in columns)
    return csv_bytes(["image", "label", "entropy", *(f"p_{name}" for name in classes)], rows)


def with_truth(items: Sequence[Case], source: object) -> list[Case]:
    """The items that can be scored."""
    if not (known := [item for item in items if item.truth is not None]):
        raise InputError(f"{source} has no true labels to score against. Add them in a column called truth.")
    return known


def _calibration(sureness: np.ndarray, right: np.ndarray) -> Section:
    bins = (sureness * BINS).astype(int).clip(max=BINS - 1)
    counts, predicted, observed = (np.bincount(bins, own)[np.unique(bins)] for own in (None, sureness, right))
    chart = calibration_chart(predicted / counts, observed / counts, "Share that was right")
    error = np.abs(predicted - observed).sum() / counts.sum()
    return Section("Calibration", f"The likeliest class's probability is off by {error:.3f} on average.", [chart])


def accuracy_files(
    items: Sequence[Case],
    labels: Sequence[str],
    split: str,
    probabilities: np.ndarray | None = None,
    uses: Sequence[str | None] = (),
    unfinished: bool = False,
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The figures, and the files that hold them. ``uses`` are the splits in which training met each item, if known."""
    truths = [str(item.truth) for item in items]
    if set(truths).isdisjoint(labels):
        raise InputError(
            f"The true classes ({listed(sorted(set(truths)))}) share none with the predicted ones "
            f"({listed(sorted(set(labels)))}). Use the same names in the column truth."
        )
    numbers = {name: number for number, name in enumerate(sorted({*truths, *labels}, key=natural_key))}
    true, said = (np.array([numbers[name] for name in own]) for own in (truths, labels))
    counts = np.bincount(true * len(numbers) + said, minlength=len(numbers) ** 2).reshape(len(numbers), -1)
    with np.errstate(invalid="ignore"):
        matrix = counts / counts.sum(axis=1, keepdims=True)
    right = (true == said).astype(float)
    (interval,) = ratio_intervals(right[:, None], np.ones((len(items), 1)), [item.patient for item in items]).tolist()
    summary: dict[str, Any] = {
        "accuracy": float(right.mean()),
        "balanced_accuracy": float(np.nanmean(matrix.diagonal())),
        "intervals": {} if np.isnan(interval[0]) else {"accuracy": interval},
        "cases": len(items),
        "split": split,
        "unfinished_training": unfinished,
    }
    for flag, wanted in USES.items():
        summary[flag] = [own.name for own, use in zip(items, uses, strict=True) if use == wanted] if uses else None
    hardness = np.full(len(items), np.nan) if probabilities is None else entropy(probabilities)
    rows = [[items[k].name, truths[k], labels[k], int(right[k]), hardness[k]] for k in np.lexsort((-hardness, right))]
    sections = [
        Section(
            "Confusion", "Each row adds up to 1.", [confusion_chart(matrix[None], [""], list(numbers), "Predicted")]
        ),
        *([] if probabilities is None else [_calibration(probabilities.max(axis=1), right)]),
        Section(
            "All images",
            "Mistakes first, then the hardest.",
            [Table(["image", "truth", "label", "correct", "entropy"], rows, "cases.csv")],
        ),
    ]
    headlines = [
        Headline(
            "Accuracy", summary["accuracy"], "The share of labels that are right.", summary["intervals"].get("accuracy")
        ),
        Headline("Balanced accuracy", summary["balanced_accuracy"], "The same, with every class counting equally."),
    ]
    lead = f"Split {split}: {len(items):,} image(s), scored against their true labels."
    files = report_files("Evaluation", lead, headlines, sections, leakage_warnings(summary))
    return summary, files | {"metrics.json": json_bytes(summary)}
