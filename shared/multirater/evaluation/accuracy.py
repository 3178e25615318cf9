"""Scoring class labels against the truth."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..data.cases import Case
from ..errors import InputError, listed
from ..io.names import natural_key
from ..metrics.intervals import ratio_intervals


def with_truth(items: Sequence[Case], source: object) -> list[Case]:
    """The items that have a true label. If none has, an `InputError` names the ``source``."""
    if not (known := [item for item in items if item.truth is not None]):
        raise InputError(f"{source} has no true labels to score against. Add them in a column called truth.")
    return known


def score_labels(items: Sequence[Case], labels: Sequence[str]) -> tuple[dict[str, Any], list[str], np.ndarray]:
    """The accuracies, the classes that occur, and the ``(true, predicted)`` matrix, in which each row adds up to 1."""
    truths = [str(item.truth) for item in items]
    if set(truths).isdisjoint(labels):
        raise InputError(
            f"The true classes ({listed(sorted(set(truths)))}) share none with the predicted ones "
            f"({listed(sorted(set(labels)))}). Use the same names in the column truth."
        )
    numbers = {name: number for number, name in enumerate(sorted({*truths, *labels}, key=natural_key))}
    true, predicted = (np.array([numbers[name] for name in names]) for names in (truths, labels))
    counts = np.bincount(true * len(numbers) + predicted, minlength=len(numbers) ** 2).reshape(len(numbers), -1)
    with np.errstate(invalid="ignore"):
        matrix = counts / counts.sum(axis=1, keepdims=True)
    correct = (true == predicted).astype(float)[:, None]
    (interval,) = ratio_intervals(correct, np.ones_like(correct), [item.patient for item in items]).tolist()
    accuracies = {
        "accuracy": float(correct.mean()),
        "balanced_accuracy": float(np.nanmean(matrix.diagonal())),
        "intervals": {} if np.isnan(interval[0]) else {"accuracy": interval},
    }
    return accuracies, list(numbers), matrix
