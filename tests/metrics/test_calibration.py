import numpy as np
import pytest
from scipy import integrate, stats

from multirater.metrics.calibration import calibration_curve, calibration_sums, crps, error_auc, risk_coverage


def test_calibration_error_weighs_each_bins_gap_by_its_size():
    sums = calibration_sums(np.array([0, 0, 0, 1.0]), np.array([0, 0, 0.6, 0.8]))
    assert calibration_curve(sums)["error"] == pytest.approx((0.6 + 0.2) / 4)


def test_error_auc_is_the_mann_whitney_statistic_with_ties():
    rng = np.random.default_rng(0)
    wrong = rng.random(500) < 0.2
    uncertainty = rng.integers(0, 5, 500) + wrong
    pairs_in_order = stats.mannwhitneyu(uncertainty[wrong], uncertainty[~wrong]).statistic
    assert error_auc(uncertainty, wrong) == pytest.approx(pairs_in_order / wrong.sum() / (~wrong).sum())
    assert error_auc(uncertainty, np.zeros(500, bool)) is None


def test_crps_is_the_integral_of_the_squared_gap_between_the_distributions():
    forecasts = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    below = integrate.quad(lambda x: stats.norm.cdf(x) ** 2, -9, 0.7)[0]
    above = integrate.quad(lambda x: stats.norm.sf(x) ** 2, 0.7, 9)[0]
    assert crps(forecasts[::-1], np.array([0.7])) == pytest.approx(below + above, abs=1e-4)
    assert crps(np.array([10.0]), np.array([7.0, 15.0])) == 4


def test_risk_coverage_keeps_the_most_confident_first_and_shares_out_ties():
    curve = risk_coverage(np.array([0.5, 0.9, 0.5, 0.1]), np.array([0.4, 0.1, 0.0, 0.7]))
    assert curve["coverage"] == [0.25, 0.5, 0.75, 1]
    assert curve["risk"] == pytest.approx([0.1, 0.3 / 2, 0.5 / 3, 0.3])
    assert curve["best"] == pytest.approx([0, 0.05, 0.5 / 3, 0.3])
    assert curve["area"] == pytest.approx(np.mean(curve["risk"]))
