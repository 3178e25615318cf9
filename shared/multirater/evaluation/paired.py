"""The difference between two sets of figures of the same cases."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

ROUNDING = 1e-9  # a difference that is smaller is none


def paired_difference(
    first: pd.Series, second: pd.Series, patients: pd.Series, weights: tuple[pd.Series, pd.Series] | None = None
) -> dict[str, Any] | None:
    """Both means, the second less the first, and that difference's 95% interval. None if no row has both figures.

    The interval is Student's, with the errors summed by patient: resampling a few patients would give too narrow a one.
    One patient gives none.

    Args:
        weights: for each side's rows. A row without weight needs no figure.
    """
    values = np.array([first, second], float)
    shares = np.ones_like(values) if weights is None else np.array(weights, float)
    values[shares == 0] = 0
    known = np.isfinite(values * shares).all(axis=0)
    values = values[:, known]
    shares = shares[:, known]
    if not shares.sum(axis=1).all():
        return None
    totals = shares.sum(axis=1, keepdims=True)
    means = (values * shares).sum(axis=1, keepdims=True) / totals
    first_errors, second_errors = (values - means) * shares / totals
    errors = np.bincount(pd.factorize(patients[known])[0], second_errors - first_errors)
    count = len(errors)
    first_mean, second_mean = means.ravel().tolist()
    difference = second_mean - first_mean
    interval = None
    if count > 1:
        half_width = float(stdtrit(count - 1, 0.975) * np.sqrt(errors @ errors * count / (count - 1)))
        interval = [difference - half_width, difference + half_width]
    return {
        "first": first_mean,
        "second": second_mean,
        "difference": difference,
        "interval": interval,
        "rows": int(known.sum()),
        "patients": count,
    }
