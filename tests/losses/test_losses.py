import numpy as np
import pytest
import torch

from files import square
from multirater.losses.segmentation import MultiRaterLoss, head_loss, set_loss


def batch(cases=2, raters=3, hypotheses=3):
    masks = (torch.rand(cases, 2, raters, 6, 6) < torch.rand(cases, 2, raters, 1, 1) - 0.2).float()
    weights = torch.rand(cases, 2, hypotheses + 1).softmax(dim=2)
    return torch.randn(cases, 2, hypotheses, 6, 6), weights, masks, torch.ones(cases, 2, raters, dtype=torch.bool)


def output(logits, weights=None, kl=0.0):
    return {"logits": logits, "weights": weights, "kl": kl}


def labels(masks, present):
    return {"label": masks, "present": present, "rater": torch.arange(masks.shape[2]).expand(len(masks), -1)}


def test_a_batch_without_the_absent_raters_has_the_same_loss():
    logits, _, masks, present = batch()
    present[0, :, 1] = present[1, :, 0] = False
    rater = torch.tensor([[2, 0], [1, 2]])
    sparse = {"label": torch.stack([masks[k][:, rater[k]] for k in (0, 1)]), "present": torch.ones(2, 2, 2) > 0}
    loss = MultiRaterLoss(1)(output(logits), sparse | {"rater": rater})
    assert loss.item() == pytest.approx(head_loss(logits, masks, present).item())


def test_an_absent_rater_adds_nothing():
    logits, _, masks, present = batch()
    present[:, :, 1] = False
    present[0, 1, 2] = False
    loss = head_loss(logits.requires_grad_(), masks, present)
    loss.backward()
    assert torch.equal(logits.grad.flatten(3).any(dim=3), present)
    assert loss.item() == pytest.approx(head_loss(logits[:, :, ::2], masks[:, :, ::2], present[:, :, ::2]).item())


def test_an_empty_mask_is_an_opinion():
    logits, _, masks, present = batch()
    head_loss(logits.requires_grad_(), masks * 0, present).backward()
    assert (logits.grad > 0).all()


@pytest.mark.parametrize("seed", range(5))
def test_the_set_loss_ignores_the_raters_order_and_number(seed):
    torch.manual_seed(seed)
    logits, weights, masks, present = batch(hypotheses=5)
    expected = pytest.approx(set_loss(logits, weights, masks, present).item(), rel=1e-5)
    assert set_loss(logits, weights, masks[:, :, torch.randperm(3)], present).item() == expected
    twice = masks.repeat(1, 1, 2, 1, 1)
    assert set_loss(logits, weights, twice, present.repeat(1, 1, 2)).item() == expected
    twice[:, :, 3:] = 1
    assert set_loss(logits, weights, twice, torch.cat([present, ~present], dim=2)).item() == expected


@pytest.mark.parametrize(("nothing", "ged"), [(0.5, 0), (0, 0.5), (0.125, 0.28125)])
def test_the_set_loss_of_exact_outlines_is_the_ged_plus_the_raters_diversity(nothing, ged):
    masks = torch.tensor(np.array([[[square(2, 9)] * 2 + [square(0, 0)] * 2]])).float()
    weights, present = torch.tensor([[[1 - nothing, nothing]]]), torch.ones(1, 1, 4, dtype=torch.bool)
    assert set_loss(masks[:, :, :1] * 80 - 40, weights, masks, present).item() == pytest.approx(ged + 0.5, abs=1e-4)


@pytest.mark.parametrize("anonymous", [False, True])
def test_the_batch_size_does_not_change_the_share_of_the_kl(anonymous):
    logits, weights, masks, present = batch()

    def terms(repeats):
        own = [torch.cat([tensor] * repeats) for tensor in (logits, weights, masks, present)]
        proposals = [output(own[0], own[1] if anonymous else None, torch.tensor(kl)) for kl in (0.0, 360.0)]
        fit, total = (MultiRaterLoss(cases=10)(proposal, labels(*own[2:])).item() for proposal in proposals)
        return fit, total - fit

    assert terms(4) == pytest.approx(terms(1), rel=0.03)
    assert terms(1)[1] == pytest.approx(360 / (10 * 36))


def test_the_mean_map_is_what_a_plain_unet_should_predict():
    _, _, masks, present = batch()
    present[:, :, 2] = False
    best = masks[:, :, :2].mean(dim=2, keepdim=True).logit(1e-6)
    loss = MultiRaterLoss(cases=1, mean_map=True, cross_entropy=0)
    assert loss(output(best), labels(masks, present)) < 1e-3


def test_shuffling_deals_every_rater_to_every_head():
    masks = torch.eye(2).view(1, 1, 2, 2, 1).expand(400, -1, -1, -1, -1)
    exact, dealt = output(masks * 80 - 40), labels(masks, torch.ones(400, 1, 2).bool())
    assert MultiRaterLoss(1, cross_entropy=0)(exact, dealt) == pytest.approx(0)
    assert MultiRaterLoss(1, cross_entropy=0, shuffle=True)(exact, dealt) == pytest.approx(0.5, abs=0.08)
