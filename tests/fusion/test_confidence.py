from dataclasses import replace

import numpy as np
import pytest

from label_files import crowd, misled
from multirater.data.votes import Votes
from multirater.fusion import confidence, pooled_fusion
from multirater.fusion.annotators import ConfusionPrior, skills
from multirater.fusion.confidence import calibrated_fusion, calibrated_pooled_fusion


@pytest.mark.parametrize("hard", [0, 0.3])
@pytest.mark.parametrize("shape", [(1000, 5, 3, 3), (1000, 300, 10, 3), (1000, 20, 4, 5)], ids=str)
def test_confidence_is_near_accuracy_and_the_labels_are_the_pooled_ones(shape, hard):
    votes, truth = crowd(0, *shape, skills=(0.65, 0.95), hard=hard)
    probabilities = calibrated_pooled_fusion(votes).posterior
    assert np.array_equal(probabilities.argmax(axis=1), pooled_fusion(votes).posterior.argmax(axis=1))
    assert probabilities.max(axis=1).mean() == pytest.approx(np.mean(probabilities.argmax(axis=1) == truth), abs=0.08)


def test_items_that_mislead_most_raters_are_not_certain():
    votes, truth = crowd(0, 1000, 10, 4, 9, skills=(0.8, 0.95))
    probabilities = calibrated_pooled_fusion(misled(votes, truth, items=0.3, labels=0.6)).posterior
    assert np.mean(probabilities.max(axis=1)[probabilities.argmax(axis=1) != truth] > 0.99) < 0.1


def test_the_size_of_a_block_of_votes_changes_nothing(monkeypatch):
    votes, _ = crowd(0, 100, 6, 3, 4)
    whole = calibrated_pooled_fusion(votes).posterior
    monkeypatch.setattr(confidence, "AT_ONCE", 50)
    np.testing.assert_allclose(calibrated_pooled_fusion(votes).posterior, whole)


@pytest.mark.parametrize("shape", [(300, 2, 3, 2), (600, 3, 2, 3), (300, 40, 4, 3)], ids=str)
def test_intervals_hold_the_true_skill_nine_times_in_ten(shape):
    held = []
    for seed in range(10):
        votes, _ = crowd(seed, *shape, skills=(0.6, 0.9))
        prior = ConfusionPrior(np.full(votes.raters, np.nan), votes.classes, 2)
        _, low, high = skills(calibrated_fusion(votes, prior.estimate(votes).posterior, prior), votes)
        true = np.linspace(0.6, 0.9, votes.raters)
        held += list((low <= true) & (true <= high))
    assert np.mean(held) >= 0.9


def test_known_grades_make_fusion_more_accurate():
    votes, truth = crowd(0, 200, 5, 7, 3)
    noise = np.random.default_rng(1).normal(0, 0.9, len(votes.item))
    votes = replace(votes, label=(truth[votes.item] + noise).round().clip(0, 6).astype(int))
    plain, graded = (calibrated_pooled_fusion(replace(votes, ordered=known)).posterior for known in (False, True))
    assert np.mean(graded.argmax(axis=1) == truth) > np.mean(plain.argmax(axis=1) == truth) + 0.02


def test_a_known_raters_errors_fall_off_with_the_grades_between():
    (stated,) = ConfusionPrior.from_skills(["a"], 3, 1, [("a", 0.75)], ordered=True).stated
    np.testing.assert_allclose(stated[:2], [[0.75, 0.2, 0.05], [0.125, 0.75, 0.125]], atol=1e-8)


@pytest.mark.parametrize(("labels", "expected"), [(1, [0, 1, 2]), (6, [1, 0, 2])])
def test_one_trusted_label_on_a_misread_image_renames_no_class_but_several_do(labels, expected):
    prior = ConfusionPrior.from_skills(["expert"], 3, 1, [("expert", 1.0)])
    votes = Votes(np.arange(labels), np.zeros(labels, int), np.zeros(labels, int), labels, 1, 3)
    probabilities = np.tile([0.0, 1.0, 0.0], (labels, 1))
    assert prior.renaming(votes, probabilities, prior.stated, np.arange(3)).tolist() == expected
