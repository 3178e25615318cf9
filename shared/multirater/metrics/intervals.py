"""Intervals that respect patients: two slices of one patient are not two pieces of evidence."""

import warnings
from collections.abc import Sequence

import numpy as np

RESAMPLES = 2000
AT_ONCE = 2**22


def ratio_intervals(numerators: np.ndarray, denominators: np.ndarray, patients: Sequence[str]) -> np.ndarray:
    """``(columns, 2)`` 95% intervals of the ratio of the sums over the rows, resampling whole patients.

    A column to which fewer than two patients contribute gets NaN.
    """
    names, groups = np.unique(np.array(patients, object), return_inverse=True)
    sums = np.zeros((2, len(names), numerators.shape[1]))
    for total, values in zip(sums, (numerators, denominators), strict=True):
        np.add.at(total, groups, values)
    rng = np.random.default_rng(0)
    even = np.ones(len(names)) / len(names)
    parts = np.array_split(np.arange(RESAMPLES), min(len(names) * RESAMPLES // AT_ONCE + 1, RESAMPLES))
    totals = np.concatenate([rng.multinomial(len(names), even, len(part)) @ sums for part in parts], axis=1)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a resample may miss a rare rater
        bounds = np.nanpercentile(totals[0] / totals[1], [2.5, 97.5], axis=0).T
    return np.where((sums[1] != 0).sum(axis=0)[:, None] > 1, bounds, np.nan)
