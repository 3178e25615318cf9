import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from label_files import crowd, misled
from multirater.fusion import dawid_skene, pooled_fusion


def accuracy(scores, truth):
    """A tie counts as a fair draw."""
    best = scores == scores.max(axis=1, keepdims=True)
    return np.mean(best[np.arange(len(truth)), truth] / best.sum(axis=1))


def gain(*shape, **kind):
    crowds = [crowd(seed, *shape, **kind) for seed in range(3)]
    return np.mean([accuracy(pooled_fusion(v).posterior, truth) - accuracy(v.counts, truth) for v, truth in crowds])


@pytest.mark.parametrize("kind", [{}, {"imbalance": 3}, {"hard": 0.3}, {"imbalance": 3, "hard": 0.3}], ids=str)
@pytest.mark.parametrize(
    "shape", [(1000, 100, 50, 3), (1000, 300, 10, 3), (1000, 3, 2, 3), (1000, 5, 5, 5), (1000, 10, 3, 2), (40, 3, 3, 3)]
)
def test_equal_raters_are_fused_as_well_as_by_the_vote(shape, kind):
    is_often_tied = shape[3] == 2  # breaking those ties at random has a standard deviation of 0.006
    assert gain(*shape, **kind) > (-0.015 if is_often_tied else -0.005)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("skills", [(0.95, 0.95), (0.75, 0.99)], ids=["equal", "unequal"])
@pytest.mark.parametrize("shape", [(2000, 10, 2, 9), (2000, 5, 2, 5), (2000, 30, 3, 9), (2000, 100, 5, 7)], ids=str)
def test_misleading_items_are_not_taken_for_a_rare_class(shape, skills, seed):
    votes, truth = crowd(seed, *shape, skills=skills, imbalance=4)
    votes = misled(votes, truth, items=0.3, labels=0.45)
    assert accuracy(pooled_fusion(votes).posterior, truth) > accuracy(votes.counts, truth) - 0.005


def test_a_class_that_all_raters_favour_does_not_overrule_majorities():
    votes, truth = crowd(0, 2000, 5, 2, 5, skills=(0.65, 0.65))
    favoured = np.random.default_rng(1).random(len(votes.item)) < 0.25
    votes = replace(votes, label=np.where(favoured, 0, votes.label))
    assert accuracy(pooled_fusion(votes).posterior, truth) > accuracy(votes.counts, truth) - 0.005


@pytest.mark.parametrize(
    ("shape", "kind"),
    [
        ((1000, 5, 2, 5), {"skills": (0.5, 0.95)}),
        ((1000, 50, 10, 3), {"skills": (0.2, 0.95)}),
        ((1000, 6, 4, 3), {"confused": 0.5}),
    ],
)
def test_unequal_or_confused_raters_are_fused_better_than_by_the_vote(shape, kind):
    assert gain(*shape, **kind) > 0.04


@pytest.mark.parametrize("seed", range(12))
def test_unanimous_and_single_labels_stand_and_results_repeat(seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 40, 300]), rng.choice([4, 100]), rng.choice([2, 7, 50]), rng.integers(1, 5)
    votes, _ = crowd(seed, *shape, skills=(0.1, 1), imbalance=4)
    votes = votes.where(rng.random(len(votes.item)) < 0.8)
    fused, unanimous = pooled_fusion(votes), np.count_nonzero(votes.counts, axis=1) == 1
    assert np.array_equal(fused.posterior.argmax(axis=1)[unanimous], votes.counts.argmax(axis=1)[unanimous])
    assert np.array_equal(fused.posterior, pooled_fusion(votes).posterior)
    np.testing.assert_allclose(fused.posterior.sum(axis=1), 1, atol=1e-6)
    np.testing.assert_allclose(fused.matrices.sum(axis=2), 1)


def test_a_sparse_table_of_right_votes_misleads_only_plain_dawid_skene():
    votes, truth = crowd(0, 1000, 100, 50, 3, skills=(1, 1))
    assert accuracy(pooled_fusion(votes).posterior, truth) == 1
    assert accuracy(dawid_skene(votes).posterior, truth) < 0.9


@pytest.mark.parametrize("shape", [(500, 2, 3, 2), (20, 5, 3, 5)], ids=["two raters", "few items"])
def test_the_vote_stands_where_raters_cannot_be_told_apart(shape):
    votes, _ = crowd(0, *shape, skills=(0.5, 0.95), confused=0.3)
    np.testing.assert_allclose(pooled_fusion(votes).posterior, votes.counts / shape[3], atol=1e-9)


def test_the_vote_stands_where_the_crowd_is_near_chance():
    votes, _ = crowd(0, 2000, 10, 2, 6, skills=(0.45, 0.75))
    np.testing.assert_allclose(pooled_fusion(votes).posterior, votes.counts / 6, atol=1e-9)


def test_the_matrices_show_a_raters_confusion():
    votes, _ = crowd(0, 3000, 6, 4, 6, skills=(1, 1), confused=0.4)
    np.testing.assert_allclose(pooled_fusion(votes).matrices[0, :2], [[0.6, 0.4, 0, 0], [0, 1, 0, 0]], atol=0.05)


def test_memory_does_not_grow_with_labels_times_classes():
    votes, _ = crowd(0, 1000, 20, 100, 20, skills=(0.9, 1))
    tracemalloc.start()
    pooled_fusion(votes)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(votes.item) * votes.classes


@pytest.mark.parametrize("seed", range(3))
def test_equal_raters_and_even_classes_leave_ties_to_the_votes_rule(seed):
    votes, _ = crowd(seed, 1000, 100, 8, 3)
    assert np.array_equal(pooled_fusion(votes).posterior.argmax(axis=1), votes.counts.argmax(axis=1))
