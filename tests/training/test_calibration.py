import numpy as np
import pytest
from scipy.special import expit

from multirater.inference.assessment import expected_dice
from multirater.inference.calibration import KNOTS, StructureCalibration
from multirater.inference.prediction import Sampling, Voxels
from multirater.inference.probabilities import LEVELS, calibrated_voxels, pooled_probability
from multirater.training.calibration import HeldOut, conformal_factor, fit_features, fit_structure, usual_volumes


def held_out(rng, patient, temperature, raters=1):
    logits = rng.normal(0, 7, (1, 3000)).astype(np.float32)
    masks = rng.random((raters, 3000)) < expit(logits / temperature)
    return HeldOut(str(patient), np.ones(1), logits, masks, np.ones(3000, np.float32))


@pytest.mark.parametrize("temperature", [1, 3])
def test_the_curve_finds_the_temperature_of_simulated_votes(temperature):
    rng = np.random.default_rng(0)
    calibration = fit_structure([held_out(rng, patient, temperature) for patient in range(20)])
    assert calibration.calibrated(np.array([-2.0, 0, 2])) == pytest.approx(np.array([-2, 0, 2]) / temperature, abs=0.15)
    assert (np.diff(calibration.curve) > 0).all()
    assert calibration.rater_share == 0


def test_raters_who_draw_independently_from_the_probability_explain_most_of_it():
    rng = np.random.default_rng(0)
    calibration = fit_structure([held_out(rng, patient, 2, raters=4) for patient in range(10)])
    assert calibration.rater_share == pytest.approx(3 / 4, abs=0.06)


def test_thinning_keeps_the_volume_and_every_wrong_voxel():
    logits = np.where(np.arange(10_000) < 3000, 9, -9).astype(np.float32)[None]
    case = HeldOut("a", np.ones(1), logits, (np.arange(10_000) < 3050)[None], np.ones(10_000, np.float32)).thinned(100)
    assert len(case.counts) == 100
    assert (case.counts.sum(), case.counts[case.masks[0]].sum()) == (10_000, 3050)


def test_the_conformal_factor_counts_patients_and_needs_nine():
    scores = [np.array([float(k)]) for k in range(1, 20)]
    assert conformal_factor(scores, list(map(str, range(19)))) == 18
    assert conformal_factor(scores[:9], list("abcdefghi")) == 9
    assert conformal_factor(scores, [str(k % 8) for k in range(19)]) is None


def test_the_conformal_factor_covers_new_patients_nine_times_in_ten():
    draws = np.abs(np.random.default_rng(0).standard_t(3, (1500, 20, 1)))
    covered = [each[-1, 0] <= conformal_factor(each[:-1], list(map(str, range(19)))) for each in draws]
    assert np.mean(covered) == pytest.approx(0.9, abs=0.025)


def test_new_features_of_the_same_kind_are_rarely_novel_and_shifted_ones_are():
    rng = np.random.default_rng(0)
    usual = fit_features(rng.normal(size=(30, 40)), list(map(str, range(30))))
    assert np.mean([usual.novelty(each) > 1 for each in rng.normal(size=(200, 40))]) < 0.05
    assert all(usual.novelty(each) > 1 for each in rng.normal(2, 1, (50, 40)))
    assert fit_features(rng.normal(size=(30, 40)), list("abc") * 10) is None


def test_a_structure_that_some_cases_lack_may_be_absent():
    low, high = usual_volumes(np.linspace(80, 120, 20))
    assert 30 < low < 80 < 120 < high < 300
    assert usual_volumes(np.append(np.linspace(80, 120, 20), 0))[0] == 0


def test_the_expected_dice_of_worked_cases():
    assert expected_dice(np.array([1, 0.8, 0.2]), np.array([1, 5, 5])) == pytest.approx(2 * 5 / (6 + 6))
    assert expected_dice(np.array([0.3, 1]), np.array([4, 0])) == pytest.approx(0.7)


@pytest.mark.parametrize("seed", range(6))
def test_calibrated_maps_keep_the_votes_consensus_and_samples_that_average_to_p(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 5)
    weights = rng.dirichlet(np.ones(count + seed % 2)) if seed > 1 else np.ones(count) / count
    logits = rng.normal(0, 6, (count, 500)).astype(np.float32)
    sampling = Sampling(weights, 1, 200, levels=len(LEVELS))
    calibration = StructureCalibration(KNOTS / 2, rater_share=0.4)
    voxels = Voxels.joined(sampling, list(calibrated_voxels([(np.arange(500), logits)], sampling, calibration, 0)))
    logits = logits[:, voxels.varied]
    probability, disagreement, epistemic, vote = voxels.values
    assert np.array_equal(probability >= 0.5, weights[:count] @ (logits > 0) >= 0.5)
    assert disagreement + epistemic == pytest.approx(probability * (1 - probability), abs=1e-6)
    assert min(disagreement.min(), epistemic.min()) >= 0
    samples = voxels.draws(np.concatenate(sampling.places(200)))
    assert samples.mean(axis=0) == pytest.approx(weights[:count] @ expit(logits / 2), abs=0.05)


def test_a_tie_of_two_raters_stays_in_the_consensus():
    probability, between, vote = pooled_probability(np.array([[1.0], [-9.0]], np.float32), np.array([0.5, 0.5]))
    assert (probability[0], vote[0]) == (0.5, 0.5)
    assert between[0] == pytest.approx((expit(1) / 2) ** 2, abs=1e-3)
