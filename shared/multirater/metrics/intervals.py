"""Intervals that respect patients: two slices of one patient are not two pieces of evidence."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import numpy as np

RESAMPLES = 2000
AT_ONCE = 2**22


def ratio_intervals(above: np.ndarray, below: np.ndarray, patients: Sequence[str]) -> np.ndarray:
    """``(columns, 2)`` 95% intervals of sum(above) / sum(below) over the rows, resampling whole patients.

    A column to which fewer than two patients contribute gets NaN.
    """
    names, groups = np.unique(np.array(patients, object), return_inverse=True)
    sums = np.zeros((2, len(names), above.shape[1]))
    for own, values in zip(sums, (above, below), strict=True):
        np.add.at(own, groups, values)
    rng, even = np.random.default_rng(0), np.ones(len(names)) / len(names)
    parts = np.array_split(np.arange(RESAMPLES), min(len(names) * RESAMPLES // AT_ONCE + 1, RESAMPLES))
    totals = np.concatenate([rng.multinomial(len(names), even, len(part)) @ sums for part in parts], axis=1)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a resample may miss a rare rater
        bounds = np.nanpercentile(totals[0] / totals[1], [2.5, 97.5], axis=0).T
    return np.where((sums[1] != 0).sum(axis=0)[:, None] > 1, bounds, np.nan)
