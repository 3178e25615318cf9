import numpy as np
import pytest

from files import dice, square
from multirater.fusion.masks import most_probable
from multirater.fusion.patterns import Patterns
from multirater.fusion.weighted import rater_variances, rater_weights, weighted_vote

X, Y = np.indices((48, 48)) - 23.5


def disc(radius, shift=0):
    return np.hypot(X - shift, Y) < radius


def fused(maps, spacing=None, classes=2):
    patterns = Patterns.from_maps(maps, classes)
    weights = rater_weights(patterns, list(map(str, range(len(maps)))), {})
    patterns, probabilities = weighted_vote(patterns, weights, spacing or [1] * maps[0].ndim)
    assert probabilities.sum(axis=1) == pytest.approx(1)
    return patterns.map(most_probable(probabilities))


def test_variances_follow_from_three_distances():
    masks = [np.arange(12) < 3, np.arange(12) < 0, np.arange(12) >= 8]  # 3, 4 and 7 apart
    expected = np.array([9 + 49 - 16, 9 + 16 - 49, 16 + 49 - 9]) / 2 / 16
    assert rater_variances(Patterns.from_maps(masks, 2)) == pytest.approx(expected)


def test_two_raters_meet_halfway():
    assert dice(fused([disc(10), disc(16)]) == 1, disc(13)) > 0.95


def test_distances_are_in_millimetres():
    coarse = fused([disc(10)[:, ::3], disc(16)[:, ::3]], [1, 3])
    assert dice(coarse == 1, disc(13)[:, ::3]) > 0.95


def test_three_careful_raters_outweigh_four_careless_ones():
    careless = [disc(12, shift) for shift in (-9, 6, 9)] + [disc(20)]
    masks = [disc(11.7), disc(12), disc(12.3), *careless]
    assert dice(fused(masks) == 1, disc(12)) > 0.99 > dice(np.mean(masks, axis=0) >= 0.5, disc(12))


def test_a_clear_majority_keeps_its_corners_and_thin_lines():
    lined = square(4, 10) | np.eye(16, dtype=np.uint8)
    assert np.array_equal(fused([square(5, 9), lined, lined | square(3, 11)]), lined)


def test_a_second_lesion_that_half_of_the_raters_drew_is_kept():
    both = square(2, 7) + square(10, 14)
    assert np.array_equal(fused([square(2, 7), both]), both)


def test_the_images_edge_is_no_border_of_a_structure():
    assert np.array_equal(fused([X < -4, X < 4]) == 1, X < 0)


def test_every_voxel_gets_a_label_that_a_rater_gave_it():
    maps = np.random.default_rng(0).integers(0, 5, (4, 9, 8, 7))
    assert (fused(list(maps), classes=5) == maps).any(axis=0).all()


@pytest.mark.parametrize("mask", [square(0, 0), square(3, 9), square(0, 16)])
def test_unanimous_masks_stand(mask):
    assert np.array_equal(fused([mask] * 3), mask)
