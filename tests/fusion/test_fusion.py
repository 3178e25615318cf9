from functools import partial

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from files import rows
from multirater.cli import main
from multirater.data.votes import Votes
from multirater.fusion import dawid_skene, multi_label_staple, staple
from multirater.fusion.em import estimate
from multirater.fusion.patterns import Patterns
from multirater.metrics.agreement import Pairs, krippendorff_alpha, rater_clusters


def noisy_raters(rng, truth, raters, classes):
    errors = rng.uniform(0.03, 0.25, (raters, *[1] * truth.ndim))
    return np.where(
        rng.random((raters, *truth.shape)) < errors, rng.integers(classes, size=(raters, *truth.shape)), truth
    ).astype(np.uint8)


def votes_of(table, classes):
    """From (items, raters) labels, with -1 for none."""
    item, rater = np.nonzero(np.array(table) >= 0)
    return Votes(item, rater, np.array(table)[item, rater], *np.shape(table), classes)


@pytest.mark.parametrize(("raters", "classes"), [(1, 2), (4, 2), (8, 2), (9, 2), (17, 2), (70, 2), (5, 7), (30, 65)])
@pytest.mark.parametrize("fill", [0, 0.3, 1])
def test_patterns_give_back_every_vote(raters, classes, fill):
    rng = np.random.default_rng(raters)
    maps = rng.integers(1, classes, (raters, 6, 7)) * (rng.random((raters, 6, 7)) < fill)
    patterns = Patterns.from_maps(list(maps), classes)
    assert np.array_equal([patterns.map(label_map) for label_map in patterns.labels.T], maps)
    assert (patterns.counts.sum(), patterns.labels[0].any()) == (42, False)
    assert np.array_equal(patterns.counts @ patterns.labels, maps.sum(axis=(1, 2)))


@pytest.mark.parametrize("seed", range(6))
def test_staple_equals_itks(seed):
    rng = np.random.default_rng(seed)
    truth = rng.random((20, 18, 9)[: 2 + seed % 2]) < 0.3
    masks = np.pad(noisy_raters(rng, truth, 3 + seed, 2), [(0, 0)] + [(2, 3)] * truth.ndim)
    reference = sitk.STAPLEImageFilter()
    probability = sitk.GetArrayFromImage(reference.Execute([sitk.GetImageFromArray(mask) for mask in masks]))
    fused = staple(torch.from_numpy(masks * 255))
    np.testing.assert_allclose(fused.probability, probability, atol=1e-3)
    np.testing.assert_allclose(
        [fused.sensitivity, fused.specificity], [reference.GetSensitivity(), reference.GetSpecificity()], atol=1e-3
    )


@pytest.mark.parametrize("seed", range(3))
def test_multi_label_staple_equals_itks(seed):
    rng = np.random.default_rng(seed)
    labels = noisy_raters(rng, rng.integers(4, size=(30, 30, 10)), 5, 4)
    reference = sitk.MultiLabelSTAPLEImageFilter()
    consensus = sitk.GetArrayFromImage(reference.Execute([sitk.GetImageFromArray(label_map) for label_map in labels]))
    fused = multi_label_staple(labels * 3)
    assert np.mean(fused.consensus == consensus * 3) > 0.999
    np.testing.assert_allclose(fused.matrices[0], np.reshape(reference.GetConfusionMatrix(0), (5, 4))[:4].T, atol=1e-3)
    np.testing.assert_allclose(fused.probability.sum(axis=0), 1, atol=1e-6)


def test_staple_of_empty_equal_and_opposed_masks():
    empty = staple(np.zeros((3, 4, 4)))
    assert (empty.probability.any(), np.isnan(empty.sensitivity).all(), empty.specificity.round(6).tolist()) == (
        False,
        True,
        [1] * 3,
    )
    assert staple([[1, 0, 0]] * 2).probability.tolist() == [1, 0, 0]
    assert staple(np.ones((2, 3))).consensus.all()


def test_dawid_skene_hears_a_rater_who_is_reliably_wrong():
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=600)
    table = np.column_stack(
        [*np.where(rng.random((3, 600)) < 0.7, truth, rng.integers(3, size=(3, 600))), (truth + 1) % 3]
    )
    fused = dawid_skene(votes_of(np.where(rng.random(table.shape) < [0.2, 0.2, 0.2, 0], -1, table), 3))
    assert np.mean(fused.posterior.argmax(axis=1) == truth) > 0.99
    np.testing.assert_allclose(fused.matrices[3], np.roll(np.eye(3), 1, axis=1), atol=0.05)


@pytest.mark.parametrize(("method", "accuracy"), [("dawid-skene", 0.843), ("pooled", 0.841)])
def test_accuracy_on_real_crowd_labels(real_data, tmp_path, method, accuracy):
    truth = {row["question"]: row["truth"] for row in rows(real_data / "crowd/dog/truth.csv")}
    main(["fuse", str(real_data / "crowd/dog/answer.csv"), "--method", method, "--output_dir", str(tmp_path)])
    right = [truth[row["image"]] == row["label"] for row in rows(tmp_path / "labels.csv")]
    assert round(np.mean(right), 3) == accuracy


def test_alpha_of_krippendorffs_own_example():
    """From "Computing Krippendorff's Alpha-Reliability" (2011): four observers, twelve units, nominal, with gaps."""
    observers = ["123321412...", "1233224125.3", ".3332342251.", "12332441251."]
    table = [[-1 if value == "." else int(value) - 1 for value in unit] for unit in zip(*observers, strict=True)]
    assert krippendorff_alpha(votes_of(table, 5)) == pytest.approx(0.743, abs=5e-4)


def test_pairs_count_what_both_labelled():
    pairs = Pairs.from_votes(votes_of([[0, 0, -1], [1, 0, -1], [1, 1, -1], [-1, 1, 0]], 2))
    assert np.column_stack([pairs.first, pairs.second, pairs.shared, pairs.agreement]).tolist() == [
        [0, 1, 3, 2 / 3],
        [1, 2, 1, 0],
    ]


def test_rater_clusters_are_found_only_where_there_are_some():
    rng = np.random.default_rng(0)
    noise = rng.uniform(0.045, 0.055, (6, 6))
    assert rater_clusters(noise + noise.T).tolist() == [1] * 6
    side = np.arange(6) % 2
    clusters = rater_clusters(noise + noise.T + 0.1 * (side[:, None] != side))
    assert (clusters == clusters[0]).tolist() == [True, False] * 3


def test_extrapolation_ends_where_plain_iteration_does_and_sooner():
    rng, errors = np.random.default_rng(0), []
    for raters in range(4, 9):
        masks = (rng.random(2000) < 0.3) ^ (rng.random((raters, 2000)) < rng.uniform(0.05, 0.4, (raters, 1)))
        patterns = Patterns.from_maps(list(masks), 2)
        fit = partial(estimate, patterns.votes, prior=np.array([0.7, 0.3]), weights=patterns.counts, tolerance=1e-10)
        exact = fit(iterations=5000).posterior
        np.testing.assert_allclose(fit(extrapolate=True, iterations=5000).posterior, exact, atol=1e-6)
        errors.append([np.abs(fit(extrapolate=each, iterations=25).posterior - exact).max() for each in (True, False)])
    sooner, plain = np.sum(errors, axis=0)
    assert sooner < plain / 2
