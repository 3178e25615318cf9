import numpy as np
import pytest
import torch

from multirater import metrics
from multirater.data.grid import Grid
from multirater.data.plan import Plan
from multirater.inference import inferer
from multirater.inference.prediction import Prediction, allot
from multirater.networks.bayesian import hold_draws
from multirater.networks.omba_unet import OMBAUNet


def test_samples_are_shared_out_by_weight():
    assert allot(np.array([1, 1, 1]) / 3, 100).tolist() == [34, 33, 33]
    assert allot(np.array([0.02, 0.88, 0.1]), 16).tolist() == [0, 14, 2]


@pytest.mark.parametrize("seed", range(6))
def test_streamed_statistics_equal_their_definitions(seed):
    rng = np.random.default_rng(seed)
    shape, draws, weights = (5, 4, 3)[: 2 + seed % 2], 4 + seed, rng.dirichlet(np.ones(3))
    masks = rng.random((draws, 3, *shape)) < rng.random((3, *shape)) - 0.2
    grid = Grid.plain(shape)
    prediction = Prediction(grid, weights, draws, max_samples=20)
    prediction.add(masks[:3], grid.field)
    prediction.add(masks[3:], grid.field, first_draw=3)

    p = np.tensordot(weights, masks.mean(axis=0), 1)
    np.testing.assert_allclose(prediction.probability, p, atol=1e-6)
    np.testing.assert_allclose(prediction.epistemic, np.tensordot(weights, masks.var(axis=0), 1), atol=1e-6)
    np.testing.assert_allclose(prediction.disagreement + prediction.epistemic, p * (1 - p), atol=1e-6)
    np.testing.assert_allclose(prediction.vote, np.tensordot(weights, prediction.hypotheses, 1), atol=1e-6)
    assert np.array_equal(prediction.hypotheses, masks.mean(axis=0) >= 0.5)
    groups = [masks[np.arange(count) % draws, k] for k, count in enumerate(allot(weights, 20)) if count]
    assert np.array_equal(prediction.samples(20), np.concatenate(groups))
    within = sum(metrics.diversity(group) * len(group) for group in groups) / 20
    assert prediction.spread(20) == pytest.approx((metrics.diversity(prediction.samples(20)), within))


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize("features_at_once", [1, 2**23])
def test_the_inferer_equals_a_loop_over_draws_and_encodes_once(monkeypatch, dims, features_at_once):
    monkeypatch.setattr(inferer, "FEATURES_AT_ONCE", features_at_once)
    network, image = OMBAUNet(dims, 1, 2, 3, channels=(4, 4)), torch.randn(1, 1, *(9, 7, 5)[:dims])
    for branch in network.branches:
        branch.head.bias.data.zero_()
        branch.head.rho.data.zero_()
    network.eval()
    votes = []
    for draw in range(5):
        with hold_draws(network, [draw]):
            votes.append(network(image)[0].unflatten(0, (2, 3)) > 0)
    passes = []
    network.trunks[0].register_forward_hook(lambda *_: passes.append(1))
    (result,) = inferer.HypothesisInferer(Plan(dims, 1, {"x": (), "y": ()}, "abc"), 5, amp=False)(image, network)
    np.testing.assert_allclose(result.probability, torch.stack(votes).float().mean(dim=(0, 2)), atol=1e-6)
    assert result["y"].epistemic.any()
    assert len(passes) == 1


@pytest.mark.parametrize(
    ("field", "first", "cut_off"), [(slice(2, 6), 0, True), (slice(2, 6), 1, False), (slice(0, 8), 0, False)]
)
def test_an_outline_at_the_edge_of_the_field_is_flagged(field, first, cut_off):
    prediction = Prediction(Grid((8, 8), None, (field, field), (4, 4)), np.ones(1), draws=1, max_samples=1)
    prediction.add(np.ones((1, 1, 2, 2), bool), (slice(first, first + 2),) * 2)
    assert prediction.is_cut_off == cut_off
