"""How far raters agree on volumes. Each figure comes as its value and its 95% interval over patients."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from .intervals import estimates, mean_estimates

LIMIT = 1.96  # standard deviations to a limit of agreement


def _icc(totals: np.ndarray, named: bool) -> np.ndarray:
    """Henderson's variance components, which for a full table are those of the analysis of variance."""
    cases, squares, case_squares, squared_counts = totals[:, :4].T
    rater_counts, rater_sums = np.split(totals[:, 4:], 2, axis=1)
    count = rater_counts.sum(axis=1)
    spread = squares - rater_sums.sum(axis=1) ** 2 / count
    within_cases = (squares - case_squares) / (count - cases)  # the raters' variance and the residual
    case_weight = count - squared_counts / count
    if named:
        rater_squares = (rater_sums**2 / np.maximum(rater_counts, 1)).sum(axis=1)
        within_raters = (squares - rater_squares) / (count - np.count_nonzero(rater_counts, axis=1))
        rater_weight = count - (rater_counts**2).sum(axis=1) / count
        residual = case_weight * within_raters + rater_weight * within_cases - spread
        between_cases = within_raters - residual / (case_weight + rater_weight - count + 1)
    else:
        between_cases = (spread - (count - 1) * within_cases) / case_weight
    icc = between_cases / (between_cases + within_cases)
    return np.where(cases > 1, icc, np.nan)[:, None]


def intraclass_correlation(volumes: np.ndarray, patients: Sequence[str], named: bool = True) -> np.ndarray:
    """Shrout and Fleiss's ICC(2,1) of ``(cases, raters)`` volumes, of which missing ones are NaN.

    Args:
        named: a column is one person. Otherwise the result is ICC(1,1), which their order does not change.
    """
    known = ~np.isnan(volumes)
    centred = np.where(known, volumes - np.nanmean(volumes), 0)
    counts = known.sum(axis=1)
    by_case = [np.ones(len(counts)), (centred**2).sum(axis=1), centred.sum(axis=1) ** 2 / counts, counts**2]
    return estimates(np.column_stack([*by_case, known, centred]), patients, partial(_icc, named=named))[0]


def coefficient_of_variation(volumes: np.ndarray, patients: Sequence[str]) -> np.ndarray:
    """The mean over cases of the raters' sample standard deviation over their mean. Each case needs two volumes."""
    with np.errstate(invalid="ignore"):
        ratios = np.nanstd(volumes, axis=1, ddof=1) / np.nanmean(volumes, axis=1)
    return mean_estimates(ratios[:, None], patients)[0]


def _limits(totals: np.ndarray) -> np.ndarray:
    count, total, squares = totals.T
    bias = total / count
    deviation = np.sqrt(np.maximum(squares - count * bias**2, 0) / (count - 1))
    return np.column_stack([bias, bias - LIMIT * deviation, bias + LIMIT * deviation])


def bland_altman(differences: np.ndarray, patients: Sequence[str]) -> np.ndarray:
    """``(3, 3)``: the mean difference, and the lower and upper limits of agreement."""
    return estimates(np.column_stack([np.ones(len(differences)), differences, differences**2]), patients, _limits)
