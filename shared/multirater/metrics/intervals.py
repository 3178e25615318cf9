"""Intervals that respect patients: two slices of one patient are not two pieces of evidence."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np

RESAMPLES = 2000
AT_ONCE = 2**22

Statistic = Callable[[np.ndarray], np.ndarray]
"""From ``(resamples, terms)`` sums over rows to ``(resamples, figures)``."""


def _by_patient(terms: np.ndarray, patients: Sequence[str]) -> np.ndarray:
    names, groups = np.unique(np.array(patients, object), return_inverse=True)
    sums = np.zeros((len(names), terms.shape[1]))
    np.add.at(sums, groups, terms)
    return sums


def _bounds(sums: np.ndarray, statistic: Statistic) -> np.ndarray:
    rng = np.random.default_rng(0)
    even = np.ones(len(sums)) / len(sums)
    parts = np.array_split(np.arange(RESAMPLES), min(len(sums) * RESAMPLES // AT_ONCE + 1, RESAMPLES))
    totals = np.concatenate([rng.multinomial(len(sums), even, len(part)) @ sums for part in parts])
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a resample may miss a rare rater
        return np.nanpercentile(statistic(totals), [2.5, 97.5], axis=0).T


def ratio_intervals(numerators: np.ndarray, denominators: np.ndarray, patients: Sequence[str]) -> np.ndarray:
    """``(columns, 2)`` 95% intervals of the ratio of the sums over the rows, resampling whole patients.

    A column to which fewer than two patients contribute gets NaN.
    """
    columns = numerators.shape[1]
    sums = _by_patient(np.hstack([numerators, denominators]), patients)
    bounds = _bounds(sums, lambda totals: totals[:, :columns] / totals[:, columns:])
    return np.where((sums[:, columns:] != 0).sum(axis=0)[:, None] > 1, bounds, np.nan)


def mean_estimates(values: np.ndarray, patients: Sequence[str]) -> np.ndarray:
    """``(columns, 3)``: each column's mean over the rows that are not NaN, and its `ratio_intervals`."""
    known = ~np.isnan(values)
    filled = np.where(known, values, 0)
    with np.errstate(invalid="ignore"):
        means = filled.sum(axis=0) / known.sum(axis=0)
    return np.column_stack([means, ratio_intervals(filled, known, patients)])


def estimates(terms: np.ndarray, patients: Sequence[str], statistic: Statistic) -> np.ndarray:
    """``(figures, 3)``: a statistic of the rows' summed terms, and its 95% interval if there are several patients."""
    sums = _by_patient(terms, patients)
    with np.errstate(invalid="ignore", divide="ignore"):
        (values,) = statistic(sums.sum(axis=0, keepdims=True))
    bounds = _bounds(sums, statistic) if len(sums) > 1 else np.full((len(values), 2), np.nan)
    return np.column_stack([values, bounds])
