import pytest
import torch
from torch.distributions import Normal, kl_divergence
from torch.nn import functional as F

from multirater.bundle import PlainUNet
from multirater.networks.backbones import with_centre
from multirater.networks.bayesian import BayesianConv, Conv, gaussian_kl, hold_draws, to_draws, to_images, weight_kl
from multirater.networks.blocks import folded, join, upsample
from multirater.networks.omba_unet import OMBAUNet
from multirater.networks.rater_heads import StructureActivation

EVERYTHING = ["gates", "blocks", "heads"]


def network(dims=2, **settings):
    return OMBAUNet(dims, 2, structures=2, raters=3, **({"channels": (4, 6, 8)} | settings)).eval()


def test_kl_has_its_worked_value_and_agrees_with_torch():
    assert gaussian_kl(*torch.tensor([1.0, 1.0, 0.0, 1.0])) == 0.5
    layer = BayesianConv(2, 3, 4, 3)
    expected = kl_divergence(Normal(layer.weight, F.softplus(layer.rho)), Normal(0, 0.1)).sum()
    assert weight_kl(layer).item() == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize(("dims", "reference"), [(2, F.conv2d), (3, F.conv3d)])
@pytest.mark.parametrize("kernel", [1, 3])
def test_each_draw_is_a_plain_convolution_with_its_own_kernel(dims, reference, kernel):
    layer, image = BayesianConv(dims, 3, 4, kernel), torch.randn(2, 3, *(5, 6, 7)[:dims])
    torch.nn.init.normal_(layer.bias)
    with hold_draws(layer, range(3)):
        expected = [reference(image, own.movedim(-1, 1), layer.bias, padding="same") for own in layer.kernels()]
        torch.testing.assert_close(to_images(layer(to_draws(image, 1))), torch.cat(expected))


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize("parts", [["gates"], ["heads"], EVERYTHING])
def test_draws_differ_unless_held(dims, parts):
    net, image = network(dims, bayesian=parts), torch.randn(1, 2, *(9, 14, 5)[:dims])
    assert net(image).shape == (1, 6, *image.shape[2:])
    assert not torch.equal(net(image), net(image))
    with hold_draws(net, [4]):
        assert torch.equal(net(image), net(image))
    assert not torch.equal(net(image), net(image))


@pytest.mark.parametrize("dims", [2, 3])
def test_a_draw_is_the_same_alone_or_among_others(dims):
    net = network(dims, bayesian=EVERYTHING)
    features = net.encode(torch.randn(2, 2, *[8] * dims))
    with hold_draws(net, range(3), seed=5):
        together = net.decode(features)
    with hold_draws(net, [2], seed=5):
        torch.testing.assert_close(net.decode(features)[0], together[2])
    assert not torch.allclose(together[1], together[2])


def test_the_switches_make_a_deterministic_network_without_gates():
    net, image = network(attention=False, bayesian=[]), torch.randn(1, 2, 8, 8)
    assert torch.equal(net(image), net(image))
    assert weight_kl(net) == 0
    assert net.attention_maps(image) == [[], [], []]


@pytest.mark.parametrize("dims", [2, 3])
def test_folding_keeps_the_function_and_its_spread(dims):
    net, image = network(dims, bayesian=EVERYTHING).train(), torch.randn(4, 2, *[8] * dims)
    for _ in range(10):
        net(image * 3 + 1)
    tuned = folded(net)
    assert not any("BatchNorm" in type(module).__name__ for module in tuned.modules())
    with hold_draws(net.eval(), [0]), hold_draws(tuned, [0]):
        torch.testing.assert_close(tuned(image), net(image), atol=1e-4, rtol=1e-4)


def test_attention_is_read_out_per_rater_and_level():
    maps = network().attention_maps(torch.randn(1, 2, 8, 12))
    assert [[tuple(level.shape) for level in decoder] for decoder in maps] == [[(1, 4, 6), (1, 8, 12)]] * 3
    assert all(((level > 0) & (level < 1)).all() for decoder in maps for level in decoder)
    assert not torch.equal(maps[0][1], maps[1][1])


def test_an_ensemble_member_depends_on_its_own_encoder_alone():
    net = network(shared_encoder=False)
    net(torch.randn(1, 2, 8, 8))[:, 1].sum().backward()
    assert [bool(next(trunk.parameters()).grad.any()) for trunk in net.trunks] == [False, True, False]


def test_anonymous_weights_add_up_to_one_with_nothing_here():
    net = network(anonymous=True, decoders=2, heads=4)
    weights = net.weigh(net.encode(torch.randn(5, 2, 8, 8)))
    assert weights.shape == (5, 2, 9)
    torch.testing.assert_close(weights.sum(dim=2), torch.ones(5, 2))


def test_a_plain_unet_gives_the_level_sets_of_its_map():
    net = PlainUNet(spatial_dims=2, in_channels=1, structures=1, raters=4, channels=(4, 8)).eval()
    image = torch.randn(1, 1, 8, 8)
    levels = torch.tensor([1, 3, 5, 7]).view(4, 1, 1) / 8
    torch.testing.assert_close(net(image)[0], net.forward_train({"image": image})["logits"][0, 0] - levels.logit())


@pytest.mark.parametrize("dims", [2, 3])
def test_the_transposed_shortcut_equals_repeating_joining_and_convolving(dims):
    conv = Conv(dims, 5, 4, 3)
    coarse, fine = torch.randn(1, 2, *(3, 4, 2)[:dims], 2), torch.randn(3, 2, *(6, 8, 4)[:dims], 3)
    torch.testing.assert_close(
        conv.over_join(coarse, fine, [2] * (coarse.dim() - 3)), conv(join(upsample(coarse), fine))
    )


@pytest.mark.parametrize("linear", [False, True])
def test_a_box_of_a_network_with_a_stride_per_axis_equals_that_part_of_the_whole(linear):
    strides = [[2, 2, 1], [2, 1, 2]]
    net = OMBAUNet(3, 1, 2, 2, channels=(4, 4, 4), strides=strides, linear_upsampling=linear, bayesian=()).eval()
    features, box = net.encode(net.pad(torch.randn(1, 1, 27, 18, 9))), (slice(9, 14), slice(3, 9), slice(5, 8))
    assert [level.shape[2:5] for level in features[:3]] == [(28, 18, 10), (14, 9, 10), (7, 9, 5)]
    whole = net.decode(features)
    torch.testing.assert_close(net.decode_within(features, box), whole[..., *box])
    for level in net.branches[0].decoder.levels:
        level.shortcut = False
    torch.testing.assert_close(net.decode(features), whole)


def test_exclusive_structures_never_overlap_and_an_inner_one_stays_inside():
    logits = 3 * torch.randn(1, 1, 3, 2, 50)
    winners = torch.cat([torch.zeros(1, 1, 1, 2, 50), logits], dim=2).argmax(dim=2, keepdim=True)
    assert torch.equal(StructureActivation(softmax=True)(logits) > 0, winners == torch.arange(1, 4).view(3, 1, 1))
    nested = StructureActivation(nested=[[2, 0]])(logits) > 0
    assert torch.equal(nested[:, :, 2], (logits[:, :, 2] > 0) & (logits[:, :, 0] > 0))


def test_the_centre_channel_falls_to_zero_at_its_radius():
    channels = with_centre(torch.full((1, 1, 5, 7), 3.0), 2.0)[0]
    assert (channels[0] == 3).all()
    assert channels[1, 2].tolist() == [0, 0, 1, 2, 1, 0, 0]
    assert channels[1, :, 3].tolist() == [0, 1, 2, 1, 0]
