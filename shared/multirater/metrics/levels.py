"""Metrics that compare a probability map with the raters' vote, level by level. Two empty sets have Dice 1."""

from typing import Any

import numpy as np

from .arrays import as_array, as_masks, as_probabilities

LEVELS = 10
ROUNDING = 1e-5  # of a level: 7 votes of 10 reach 0.7 even in float32


def level_table(probability: Any, raters: Any) -> np.ndarray:
    """How many voxels are in each tenth of the prediction (rows) and of the raters' vote (columns)."""
    probability = as_probabilities(as_array(probability), "probability")
    masks = as_masks(raters, "raters", probability.shape)
    used = (probability > 0) | masks.any(axis=0)
    predicted = (probability[used].astype(float) * LEVELS + ROUNDING).astype(int).clip(0, LEVELS - 1)
    voted = (masks[:, used].sum(axis=0) * LEVELS // len(masks)).clip(0, LEVELS - 1)
    table = np.bincount(predicted * LEVELS + voted, minlength=LEVELS**2).reshape(LEVELS, LEVELS)
    table[0, 0] += used.size - len(voted)
    return table


def _mean_dice(table: np.ndarray, bands: np.ndarray) -> float:
    """Each row of ``bands`` marks the tenths that make up one mask."""
    shared = (bands @ table * bands).sum(axis=1)
    total = bands @ (table.sum(axis=0) + table.sum(axis=1))
    return float(np.divide(2 * shared, total, out=np.ones(len(bands)), where=total > 0).mean())


def qubiq_dice_from_table(table: np.ndarray) -> float:
    """`qubiq_dice` of a `level_table`. The tables of an image's parts add up to the whole's."""
    return _mean_dice(table, np.tri(LEVELS, dtype=int).T[1:])


def q_score_from_table(table: np.ndarray) -> float:
    """`q_score` of a `level_table`."""
    return _mean_dice(table, np.eye(LEVELS, dtype=int))


def qubiq_dice(probability: Any, raters: Any) -> float:
    """The QUBIQ challenge's score: the mean Dice of both maps thresholded at 0.1, 0.2, ... 0.9. 1 is best.

    >>> qubiq_dice([1.0, 0.5], [[1, 1], [1, 0]])
    1.0
    """
    return qubiq_dice_from_table(level_table(probability, raters))


def q_score(probability: Any, raters: Any) -> float:
    """The mean Dice within ten disjoint bands, background included (Hu et al. 2023, eq. 11 and 12).

    Few raters leave most bands empty, so a blank map scores about 0.7 against three. Choose no model by it.
    """
    return q_score_from_table(level_table(probability, raters))
