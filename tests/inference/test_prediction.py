import numpy as np
import pytest
import torch
from torch.nn import functional as F

from files import tallied
from multirater import metrics
from multirater.inference import accumulator as tally
from multirater.inference import inferer, regions
from multirater.inference.assessment import Assessor
from multirater.inference.calibration import KNOTS, StructureCalibration
from multirater.inference.prediction import allot
from multirater.io.boxes import whole
from multirater.networks.bayesian import hold_draws
from multirater.networks.omba_unet import OMBAUNet
from multirater.planning.grid import Grid
from multirater.planning.plan import Plan


def test_samples_are_shared_out_by_weight():
    assert allot(np.array([1, 1, 1]) / 3, 100).tolist() == [34, 33, 33]
    assert allot(np.array([0.02, 0.88, 0.1]), 16).tolist() == [0, 14, 2]


@pytest.mark.parametrize("seed", range(16))
def test_streamed_statistics_equal_those_of_every_draw_interpolated_whole(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(tally, "TILE", 100)
    shape, working = (tuple(rng.integers(3, 14, 2 + seed % 2).tolist()) for _ in range(2))
    draws, weights = 4 + seed, rng.dirichlet(np.ones(3))
    logits = 2 * torch.randn(working) + torch.randn(3, *working) + torch.randn(draws, 3, *working) / 2 - seed / 4
    masks = F.interpolate(logits, shape, mode="trilinear" if seed % 2 else "bilinear").numpy() > 0
    prediction = tallied(logits, Grid(shape, None, whole(shape), working), weights)

    p = np.tensordot(weights, masks.mean(axis=0), 1)
    np.testing.assert_allclose(prediction.probability, p, atol=1e-6)
    np.testing.assert_allclose(prediction.epistemic, np.tensordot(weights, masks.var(axis=0), 1), atol=1e-6)
    np.testing.assert_allclose(prediction.disagreement + prediction.epistemic, p * (1 - p), atol=1e-6)
    np.testing.assert_allclose(prediction.vote, np.tensordot(weights, prediction.hypotheses, 1), atol=1e-6)
    assert np.array_equal(prediction.hypotheses, masks.mean(axis=0) >= 0.5)
    groups = [masks[np.arange(count) % draws, k] for k, count in enumerate(allot(weights, 20)) if count]
    assert np.array_equal(prediction.samples(20), np.concatenate(groups))
    in_file_order = [mask.ravel("F") for mask in (prediction.probability, *np.concatenate(groups))]
    between = np.array(in_file_order[1:])[:, (in_file_order[0] > 0) & (in_file_order[0] < 1)]
    assert np.array_equal(prediction.sample_bits(20), np.packbits(between, axis=0))
    within = sum(metrics.diversity(group) * len(group) for group in groups) / 20
    assert prediction.spread(20) == pytest.approx((metrics.diversity(prediction.samples(20)), within))


def test_a_share_of_the_voxels_gives_the_spread_of_all(monkeypatch):
    logits = torch.linspace(-6, 6, 200)[:, None] + torch.randn(8, 2, 200, 200)
    prediction = tallied(logits, Grid.plain((200, 200)), np.ones(2) / 2)
    exact = prediction.spread(16)
    monkeypatch.setattr("multirater.inference.prediction.MOST_COMPARED", 3000)
    assert exact != prediction.spread(16) == pytest.approx(exact, rel=0.03)


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize("features_at_once", [1, 2**23])
def test_the_inferer_equals_a_loop_over_draws_and_encodes_once(monkeypatch, dims, features_at_once):
    monkeypatch.setattr("multirater.inference.passes.FEATURES_AT_ONCE", features_at_once)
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
    logits = -torch.ones(1, 1, 4, 4)
    logits[..., first : first + 2, first : first + 2] = 1
    assert tallied(logits, Grid((8, 8), None, (field, field), (4, 4))).is_cut_off == cut_off


def restless_network(dims):
    network = OMBAUNet(
        dims, 1, 1, 2, channels=(4, 4, 4), decoder_convs=1 + dims % 2, linear_upsampling=dims == 2
    ).eval()
    for name, parameter in network.named_parameters():
        if name.endswith("rho"):
            parameter.data.fill_(-2)
    for branch in network.branches:
        branch.head.bias.data.zero_()
    return network


@pytest.mark.parametrize("seed", range(6))
def test_decoding_a_box_equals_cutting_it_out(seed):
    rng, dims = np.random.default_rng(seed), 2 + seed % 2
    network = restless_network(dims)
    box = tuple(slice(start, start + int(rng.integers(1, 9))) for start in rng.integers(0, 24, dims).tolist())
    with torch.no_grad(), hold_draws(network, [0, 1]):
        features = network.encode(torch.randn(1, 1, *[32] * dims))
        torch.testing.assert_close(network.decode_within(features, box), network.decode(features)[..., *box])


@pytest.mark.parametrize("shape", [(150, 61), (90, 13, 70)])
def test_windows_hold_each_draw_so_the_maps_have_no_seams(shape, monkeypatch):
    network, image = restless_network(len(shape)), torch.randn(1, 1, *shape)
    grid = Grid(stored := tuple(size + 7 for size in shape), None, whole(stored), shape)
    predict = inferer.HypothesisInferer(Plan(len(shape), 1, {"x": ()}, "ab"), 4, amp=False)
    (entire,) = predict(image, network, [grid])
    monkeypatch.setattr(regions, "MARGINS", {2: 24, 3: 24})
    monkeypatch.setattr(regions, "WINDOW", int(np.prod(shape) * 0.75))
    assert len(regions.windows(shape, max(network.divisors))) > 1
    (windowed,) = predict(image, network, [grid])
    assert entire.epistemic.any()
    for name in ("probability", "epistemic"):
        assert np.abs(getattr(windowed, name) - getattr(entire, name)).sum() < 1e-3 * getattr(entire, name).sum()


def test_doubtful_boxes_are_separate_and_widen_where_draws_differ():
    probes = torch.full((2, 1, 96, 96), -9.0)
    probes[:, :, 10, 10], probes[0, :, 90, 90], probes[:, :, 30, 30] = 1, -6, -3
    assert regions.uncertain_boxes([probes], whole((96, 96))) == [(slice(7, 12),) * 2, (slice(87, 92),) * 2]


def test_anonymous_hypotheses_have_one_set_of_weights_over_all_windows(monkeypatch):
    network = OMBAUNet(2, 1, 1, 2, anonymous=True, channels=(4, 4)).eval()
    monkeypatch.setattr(regions, "MARGINS", {2: 8})
    monkeypatch.setattr(regions, "WINDOW", 40 * 16)
    by_window = iter([[0.01, 0.01, 0.98], [0.6, 0.2, 0.2]])
    monkeypatch.setattr(network, "weigh", lambda _: torch.tensor([[next(by_window)]]))
    plan = Plan(2, 1, {"x": ()}, "ab", anonymous=True)
    (result,) = inferer.HypothesisInferer(plan, 2)(torch.randn(1, 1, 48, 16), network)
    assert result["x"].weights == pytest.approx([0.8 * 0.61 / 0.82, 0.8 * 0.21 / 0.82, 0.2])


@pytest.mark.parametrize(("dice_power", "flagged"), [(1, False), (8, True)])
def test_a_mask_that_is_expected_to_be_mostly_wrong_is_flagged_whatever_the_held_out_cases_were(dice_power, flagged):
    half = tallied(torch.tensor([1.0, -1.0]).view(2, 1, 1, 1).expand(2, 1, 4, 4), Grid.plain((4, 4)), np.ones(1))
    figures = Assessor(StructureCalibration(KNOTS, dice_power=dice_power))(half)
    assert (figures["expected_dice"], figures["review"]) == (pytest.approx((2 / 3) ** dice_power), flagged)
