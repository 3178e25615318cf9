"""Each rater's masks against a network's estimate of the truth."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from ..metrics.intervals import ratio_intervals
from ..networks.reliability import careful_error

COLUMNS = [
    *["structure", "rater", "masks", "careless"],
    *(f"{metric}{end}" for metric in ("dice", "sensitivity", "specificity") for end in ("", "_low", "_high")),
]
CARELESS, LEAST_GAP = 1.6, 0.03  # times, and more than, the careful raters' 1 - Dice


def confusion_counts(truth: np.ndarray, mask: np.ndarray) -> list[int]:
    """The numerators of Dice, sensitivity and specificity, and then their denominators."""
    shared, true, drawn = (int(np.count_nonzero(each)) for each in (truth & mask, truth, mask))
    return [2 * shared, shared, truth.size - true - drawn + shared, true + drawn, true, truth.size - true]


def skill_rows(structure: str, masks: Iterable[tuple[str, str, list[int]]], trusted: Sequence[str]) -> list[list[Any]]:
    """Rows of `COLUMNS`, the best rater first, from each mask's rater, patient and `confusion_counts`."""
    by_rater: dict[str, list[tuple[str, list[int]]]] = {}
    for rater, patient, counts in masks:
        by_rater.setdefault(rater, []).append((patient, counts))
    figures = {}
    for rater, members in by_rater.items():
        parts, wholes = np.hsplit(np.array([counts for _, counts in members], float), 2)
        ratios = np.divide(parts.sum(axis=0), wholes.sum(axis=0), np.ones(3), where=wholes.any(axis=0))
        figures[rater] = np.column_stack([ratios, ratio_intervals(parts, wholes, [each for each, _ in members])])
    if not figures:
        return []
    errors = torch.tensor([[1 - each[0, 0]] for each in figures.values()])
    usual = careful_error(errors, torch.tensor([rater in trusted for rater in figures])).item()
    limit = max(CARELESS * usual, usual + LEAST_GAP)
    return [
        [structure, rater, len(by_rater[rater]), bool(1 - each[0, 0] > limit), *each.ravel().tolist()]
        for rater, each in sorted(figures.items(), key=lambda item: -item[1][0, 0])
    ]
