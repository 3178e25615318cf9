import importlib

import pytest
import torch

from files import PROB
from multirater.networks.bayesian import hold_draws


@pytest.fixture
def scripts(monkeypatch):
    monkeypatch.syspath_prepend(PROB)
    return [importlib.import_module(f"scripts.{name}") for name in ("probabilistic_unet", "phiseg")]


@pytest.fixture(params=["probabilistic", "phiseg"])
def network(request, scripts):
    if request.param == "phiseg":
        return scripts[1].PHiSeg(2, 1, 2, channels=(4, 4, 4, 4), convs=1, latent_levels=3)
    return scripts[0].ProbabilisticUNet(2, 1, 2, channels=(8, 8), convs=1)


@pytest.mark.parametrize("extreme", [0, 1e4, -1e4])
def test_the_loss_stays_finite_with_empty_masks_and_extreme_scales(scripts, network, extreme):
    for name, parameter in network.named_parameters():
        if name.endswith("moments.bias"):
            parameter.data[len(parameter) // 2 :] = extreme if "prior" in name else -extreme
    batch = {
        "image": torch.randn(2, 1, 16, 16),
        "label": torch.zeros(2, 2, 3, 16, 16),
        "present": torch.ones(2, 2, 3) > 0,
    }
    loss = scripts[0].ELBOLoss()(network.forward_train(batch), batch)
    loss.backward()
    assert loss.isfinite()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_latent_samples_differ_and_can_be_held(network):
    features = network.encode(torch.randn(2, 1, 16, 16))
    network.eval()
    with hold_draws(network, range(3)):
        together = network.decode(features)
    with hold_draws(network, [1]):
        torch.testing.assert_close(network.decode(features)[0], together[1])
    assert together.shape == (3, 2, 2, 1, 16, 16)
    assert not torch.equal(together[0], together[1])


def test_the_posterior_sees_each_present_rater_and_no_other(scripts):
    masks = torch.eye(3).view(1, 1, 3, 3, 1).expand(200, -1, -1, -1, -1)
    chosen = scripts[0].one_rater({"label": masks, "present": torch.tensor([True, False, True]).expand(200, 1, 3)})
    assert chosen["target"].mean(dim=0).flatten().tolist() == pytest.approx([0.5, 0, 0.5], abs=0.1)
    assert chosen["present"].all()
