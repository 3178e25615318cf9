"""The files of a classifier's predictions, and of scoring class labels against the truth."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..data.cases import Case
from ..data.label_set import LabelSet
from ..evaluation.accuracy import score_confidence, score_labels
from ..evaluation.scores import USES
from ..fusion.annotators import entropy
from ..io.tables import csv_bytes
from ..metrics.intervals import ratio_intervals
from ..system.files import json_bytes
from .charts import calibration_chart, confusion_chart
from .page import Headline, Section, Table, leakage_warnings, report_files


def predictions_csv(names: Sequence[str], classes: Sequence[str], probabilities: np.ndarray) -> bytes:
    """Each item's likeliest class, the entropy in nats, and every class's probability."""
    columns = zip(names, probabilities.argmax(axis=1), entropy(probabilities).tolist(), probabilities, strict=True)
    rows = ([name, classes[best], uncertainty, *row.tolist()] for name, best, uncertainty, row in columns)
    return csv_bytes(["image", "label", "entropy", *(f"p_{name}" for name in classes)], rows)


def _calibration_section(title: str, figures: dict[str, float], curve: dict[str, Any]) -> Section:
    text = (
        f"The likeliest class has a mean probability of {figures['confidence']:.3f}, which is off by "
        f"{figures['calibration_error']:.3f} on average."
    )
    return Section(title, text, [calibration_chart(curve, "Share that was right")])


def fused_label_parts(
    label_set: LabelSet, probabilities: np.ndarray, truth: np.ndarray, standard: str
) -> tuple[dict[str, Any], list[Headline], Section]:
    """How right and how well calibrated fused labels are, on the items that have a row in the one-hot ``truth``."""
    judged = np.flatnonzero(truth.any(axis=1))
    probabilities, counts, truth = probabilities[judged], label_set.votes.counts[judged], truth[judged]
    correct = truth[np.arange(len(judged)), probabilities.argmax(axis=1)].astype(float)
    patients = [label_set.cases[item].patient for item in judged.tolist()]
    (interval,) = ratio_intervals(correct[:, None], np.ones((len(judged), 1)), patients).tolist()
    majority = counts == counts.max(axis=1, keepdims=True)
    vote = float(np.mean((majority & truth).sum(axis=1) / majority.sum(axis=1)))
    figures, curve = score_confidence(probabilities, correct)
    meaning = f"The share of {len(judged):,} fused labels that agree with {standard}. The vote's is {vote:.3f}."
    headlines = [
        Headline("Fused accuracy", float(correct.mean()), meaning, None if np.isnan(interval[0]) else interval),
        Headline("Calibration error", figures["calibration_error"], "By how much their probabilities are off."),
    ]
    summary = {"cases": len(judged), "accuracy": float(correct.mean()), "vote_accuracy": vote, **figures}
    return summary, headlines, _calibration_section("Calibration of the fused labels", figures, curve)


def accuracy_files(
    items: Sequence[Case],
    labels: Sequence[str],
    split: str,
    probabilities: np.ndarray | None = None,
    uses: Sequence[str | None] = (),
    unfinished: bool = False,
    grades: Sequence[str] | None = None,
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The metrics, and the files that hold them. ``uses`` are the splits in which training met each item, if known."""
    summary, classes, matrix = score_labels(items, labels, grades)
    summary |= {"cases": len(items), "split": split, "unfinished_training": unfinished}
    for flag, wanted in USES.items():
        summary[flag] = [item.name for item, use in zip(items, uses, strict=True) if use == wanted] if uses else None
    chart = confusion_chart(matrix[None], [""], classes, "Predicted")
    sections = [Section("Confusion", "Each row adds up to 1.", [chart])]
    correct = np.array([str(item.truth) == label for item, label in zip(items, labels, strict=True)], int)
    entropies = np.full(len(items), np.nan) if probabilities is None else entropy(probabilities)
    if probabilities is not None:
        figures, curve = score_confidence(probabilities, correct)
        summary |= figures
        sections.append(_calibration_section("Calibration", figures, curve))
    order = np.lexsort((-entropies, correct))
    rows = [[items[k].name, str(items[k].truth), labels[k], int(correct[k]), entropies[k]] for k in order]
    table = Table(["image", "truth", "label", "correct", "entropy"], rows, "cases.csv")
    sections.append(Section("All images", "Mistakes first, then the most uncertain.", [table]))
    interval = summary["intervals"].get("accuracy")
    headlines = [
        Headline("Accuracy", summary["accuracy"], "The share of labels that are right.", interval),
        Headline("Balanced accuracy", summary["balanced_accuracy"], "The same, with every class counting equally."),
    ]
    if summary.get("weighted_kappa") is not None:
        meaning = "Agreement with the true grades beyond chance, with quadratic weights."
        interval = summary["intervals"].get("weighted_kappa")
        headlines.append(Headline("Weighted kappa", summary["weighted_kappa"], meaning, interval))
    lead = f"Split {split}: {len(items):,} image(s), scored against their true labels."
    files = report_files("Evaluation", lead, headlines, sections, leakage_warnings(summary))
    return summary, files | {"metrics.json": json_bytes(summary)}
