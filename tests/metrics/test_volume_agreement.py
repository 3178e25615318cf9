import numpy as np
import pytest
from scipy import stats

from multirater.metrics.volumes import bland_altman, coefficient_of_variation, intraclass_correlation

# Shrout and Fleiss (1979), Table 2: six targets and four judges.
JUDGED = np.array([[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]], float)
PATIENTS = list("abcdef")


def test_icc_equals_shrout_and_fleisss_published_values():
    assert intraclass_correlation(JUDGED, PATIENTS)[0] == pytest.approx(0.29, abs=0.005)
    assert intraclass_correlation(JUDGED, PATIENTS, named=False)[0] == pytest.approx(0.17, abs=0.005)


def test_icc_recovers_the_share_of_variance_although_no_case_has_every_rater():
    rng = np.random.default_rng(0)
    habits = stats.zscore(rng.normal(size=30), ddof=1)
    volumes = 1e6 + 2 * stats.zscore(rng.normal(size=(300, 1))) + habits + rng.normal(size=(300, 30))
    volumes[rng.random(volumes.shape) < 0.6] = np.nan
    icc, low, high = intraclass_correlation(volumes, list(map(str, range(300))))
    assert icc == pytest.approx(4 / 6, abs=0.02)
    assert low < 4 / 6 < high


def test_the_coefficient_of_variation_is_the_mean_over_cases():
    assert coefficient_of_variation(JUDGED, PATIENTS)[0] == pytest.approx(stats.variation(JUDGED, 1, ddof=1).mean())


def test_bland_and_altmans_peak_flows_give_their_mean_difference_and_deviation():
    # Bland and Altman (1986): the large meter's first reading less the mini meter's, in l/min.
    differences = np.array([-18, -35, -4, 6, -24, -43, 49, 62, -8, -12, -15, 30, 7, 1, -81, 73, -24], float)
    bias, lower, upper = bland_altman(differences, list(map(str, range(17))))[:, 0]
    assert (bias, (upper - bias) / 1.96, (bias - lower) / 1.96) == pytest.approx((-2.1, 38.8, 38.8), abs=0.05)


def test_intervals_equal_scipys_bootstrap_of_patients_however_many_cases_each_has():
    differences = np.random.default_rng(0).normal(size=40)
    patients = list(map(str, range(40)))
    expected = stats.bootstrap([differences], np.mean, method="percentile", random_state=0).confidence_interval
    assert bland_altman(differences.repeat(9), np.repeat(patients, 9))[0, 1:] == pytest.approx(expected, abs=0.03)
    assert np.isnan(bland_altman(differences, ["one"] * 40)[:, 1:]).all()
