import itertools
import math

import numpy as np
import pytest
import torch

from files import square
from multirater import metrics
from multirater.errors import InputError
from multirater.metrics import cumulative, generalized_energy_distance, hungarian_iou, q_score, qubiq_dice

A, E = square(2, 9), square(0, 0)


@pytest.mark.parametrize("convert", [np.array, lambda masks: torch.tensor(np.array(masks))[..., None].float()])
@pytest.mark.parametrize(
    ("samples", "ged", "hungarian"), [([A, A, E, E], 0, 1), ([A], 0.5, 0.5), ([A] * 14 + [E] * 2, 0.28125, 0.625)]
)
def test_worked_values_in_2d_and_3d(convert, samples, ged, hungarian):
    raters = convert([A, A, E, E])
    assert generalized_energy_distance(convert(samples), raters) == pytest.approx(ged)
    assert hungarian_iou(convert(samples), raters) == pytest.approx(hungarian)


def test_weights_act_as_repeats():
    assert generalized_energy_distance([A, E], [A, A, E, E], weights=[14, 2]) == pytest.approx(0.28125)


def distance(first, second):
    union = (first | second).sum()
    return 1 - (first & second).sum() / union if union else 0


def dice(first, second):
    total = first.sum() + second.sum()
    return 2 * (first & second).sum() / total if total else 1


@pytest.mark.parametrize("seed", range(12))
def test_metrics_equal_their_definitions(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(2, 6, rng.integers(2, 4))
    samples, raters = (np.array([rng.random(shape) < rng.choice([0, 0.3, 0.8]) for _ in range(n)]) for n in (6, 3))

    def mean(first, second):
        return np.mean([distance(a, b) for a in first for b in second])

    expected = 2 * mean(samples, raters) - mean(samples, samples) - mean(raters, raters)
    assert generalized_energy_distance(samples, raters) == pytest.approx(expected)
    assert metrics.diversity(samples) == pytest.approx(mean(samples, samples))
    assert metrics.similarity(samples, raters) == pytest.approx(1 - mean(samples, raters))
    orders = set(itertools.permutations([0, 0, 1, 1, 2, 2]))
    best = min(np.mean(list(map(distance, samples, raters[list(order)]))) for order in orders)
    assert hungarian_iou(samples, raters) == pytest.approx(1 - best)
    p, vote = rng.random(shape), raters.mean(axis=0)
    assert qubiq_dice(p, raters) == pytest.approx(np.mean([dice(p >= k / 10, vote >= k / 10) for k in range(1, 10)]))
    bands = [dice((p * 10).astype(int) == k, (vote * 10).astype(int).clip(max=9) == k) for k in range(10)]
    assert q_score(p, raters) == pytest.approx(np.mean(bands))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_vote_of_k_in_ten_reaches_its_level(dtype):
    raters = np.arange(10)[:, None] < np.arange(11)
    assert qubiq_dice((np.arange(11) / 10).astype(dtype), raters) == 1
    assert q_score((np.arange(11) / 10).astype(dtype), raters) == 1


@pytest.mark.parametrize(("raters", "score"), [(3, 0.7), (4, 0.6)])
def test_a_blank_map_earns_the_empty_bands_of_the_q_score(raters, score):
    masks = [square(0, 2 + k, size=200) for k in range(raters)]
    assert q_score(np.zeros((200, 200)), masks) == pytest.approx(score, abs=1e-3)


def test_an_empty_reference_counts():
    assert qubiq_dice(np.ones(E.shape), [E]) == hungarian_iou([np.ones(E.shape)], [E]) == 0
    assert qubiq_dice(E, [E]) == hungarian_iou([E], [E]) == 1


def test_counts_are_exact_beyond_float32():
    full = np.ones((1, 300, 300, 300), bool)
    lacking = full.copy()
    lacking[0, 0, 0, 0] = False
    assert 1 - metrics.similarity(full, lacking) == pytest.approx(1 / 300**3, rel=1e-6)


def test_gamma_and_error_maps():
    samples = [[0.5, 0.9], [0.5, 0.1]]
    mixed = -(math.log(0.9) + math.log(0.1)) / 2
    assert metrics.gamma_map(samples) == pytest.approx([math.log(2), mixed])
    assert metrics.error_map([[0.5, 0.9]], [[1, 1], [0, 1]]) == pytest.approx([math.log(2), -math.log(0.9)])
    assert np.isfinite(metrics.error_map([A], [E])).all()


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (hungarian_iou, ([A], [A[1:]]), r"raters.*\(16, 16\).*\(1, 15, 16\)"),
        (hungarian_iou, ([A * 0.3], [A]), "samples has values from 0.3.*binary"),
        (hungarian_iou, (np.zeros((0, 16, 16)), [A]), "samples must be a stack.*at least one"),
        (qubiq_dice, (A * 255, [A]), "probability has values from 0 to 255"),
        (qubiq_dice, (A * np.nan, [A]), "probability"),
    ],
)
def test_wrong_arguments_are_named(function, arguments, message):
    with pytest.raises(InputError, match=message):
        function(*arguments)


@pytest.mark.parametrize(
    ("wrapper", "prediction", "mean"),
    [
        (cumulative.GEDMetric, [A], 1),
        (cumulative.HungarianIoUMetric, [A], 0.5),
        (cumulative.SimilarityMetric, [A], 0.5),
        (cumulative.QubiqDiceMetric, A, 0.5),
        (cumulative.QScoreMetric, A, (1 + (8 + 2 * 207 / (207 + 256)) / 10) / 2),
    ],
)
def test_monai_wrappers_average_over_batches(wrapper, prediction, mean):
    metric = wrapper()
    for rater in (A, E):
        metric(y_pred=torch.tensor(np.array([prediction])), y=torch.tensor(np.array([[rater]])))
    assert metric.aggregate().item() == pytest.approx(mean)
