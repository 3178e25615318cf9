"""Scoring class labels against the truth."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..data.cases import Case
from ..data.votes import Votes
from ..errors import InputError, listed
from ..io.names import natural_key
from ..metrics.calibration import calibration_curve, calibration_sums
from ..metrics.intervals import ratio_intervals
from ..metrics.kappa import kappa, kappa_terms


def with_truth(items: Sequence[Case], source: object) -> list[Case]:
    """The items that have a true label. If none has, an `InputError` names the ``source``."""
    if not (known := [item for item in items if item.truth is not None]):
        raise InputError(f"{source} has no true labels to score against. Add them in a column called truth.")
    return known


def score_confidence(probabilities: np.ndarray, correct: np.ndarray) -> tuple[dict[str, float], dict[str, Any]]:
    """The likeliest class's mean probability and its expected calibration error, and the `calibration_curve`."""
    confidence = probabilities.max(axis=1)
    curve = calibration_curve(calibration_sums(confidence, correct))
    return {"confidence": float(confidence.mean()), "calibration_error": curve["error"]}, curve


def score_labels(
    items: Sequence[Case], labels: Sequence[str], grades: Sequence[str] | None = None
) -> tuple[dict[str, Any], list[str], np.ndarray]:
    """The accuracies, the classes that occur, and the ``(true, predicted)`` matrix, in which each row adds up to 1.

    Args:
        grades: the classes in order, if they have one. The weighted kappa is then scored too.
    """
    truths = [str(item.truth) for item in items]
    if set(truths).isdisjoint(labels):
        raise InputError(
            f"The true classes ({listed(sorted(set(truths)))}) share none with the predicted ones "
            f"({listed(sorted(set(labels)))}). Use the same names in the column truth."
        )
    classes = sorted({*truths, *labels}, key=natural_key)
    if grades and (others := [name for name in classes if name not in grades]):
        raise InputError(f"The class {others[0]!r} is not among the grades {listed(grades)}. Give all with --order.")
    numbers = {name: number for number, name in enumerate(grades or classes)}
    true, predicted = (np.array([numbers[name] for name in names]) for names in (truths, labels))
    counts = np.bincount(true * len(numbers) + predicted, minlength=len(numbers) ** 2).reshape(len(numbers), -1)
    with np.errstate(invalid="ignore"):
        matrix = counts / counts.sum(axis=1, keepdims=True)
    correct = (true == predicted).astype(float)[:, None]
    patients = [item.patient for item in items]
    (interval,) = ratio_intervals(correct, np.ones_like(correct), patients).tolist()
    accuracies: dict[str, Any] = {
        "accuracy": float(correct.mean()),
        "balanced_accuracy": float(np.nanmean(matrix.diagonal())),
        "intervals": {} if np.isnan(interval[0]) else {"accuracy": interval},
    }
    if grades:
        item, rater = np.divmod(np.arange(2 * len(items)), 2)
        votes = Votes(item, rater, np.column_stack([true, predicted]).ravel(), len(items), 2, len(numbers))
        weighted = kappa(votes, weighted=True)
        accuracies["weighted_kappa"] = None if np.isnan(weighted) else weighted
        observed, expected = kappa_terms(votes, weighted=True)
        (bounds,) = 1 - ratio_intervals(observed[:, None], expected[:, None], patients)
        if np.isfinite(bounds).all():
            accuracies["intervals"]["weighted_kappa"] = bounds[::-1].tolist()
    return accuracies, list(numbers), matrix
