"""Losses for named and for anonymous raters. In each, a mask that nobody drew adds nothing."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from monai.losses import DiceLoss
from torch import Tensor
from torch.nn import functional as F

from ..networks.segmenter import Labels, Proposal

DICE = DiceLoss(batch=True, soft_label=True, smooth_nr=1, smooth_dr=1, reduction="none")
TINY = 1e-3  # makes two empty masks equal
SMALL_AREA = 20  # voxels; keeps the cross-entropy of tiny masks in bounds
COVERAGE = 0.6
BACKGROUND = 0.01
MAJORITY = 0.6


def head_loss(logits: Tensor, masks: Tensor, present: Tensor, cross_entropy: float = 1.0) -> Tensor:
    """Dice plus cross-entropy of head ``r`` against rater ``r``, over the masks that are present.

    Dice is taken over the batch, so that empty patches count in proportion. A single head answers for every rater.
    """
    logits, masks = (tensor.flatten(1, 2).flatten(2) for tensor in (logits.expand_as(masks), masks))
    drawn = present.flatten(1)[..., None]
    errors = F.binary_cross_entropy_with_logits(logits, masks, reduction="none").mean(dim=2, keepdim=True) * drawn
    dice = DICE(logits.sigmoid() * drawn, masks * drawn).sum() / drawn.any(dim=0).sum().clamp(min=1)
    return dice + cross_entropy * errors.sum() / drawn.sum().clamp(min=1)


def _distances(first: Tensor, second: Tensor) -> Tensor:
    """1 - IoU between the rows of ``(cases, count, voxels)`` masks."""
    shared = first @ second.mT
    return 1 - (shared + TINY) / (first.sum(-1)[..., None] + second.sum(-1)[:, None] - shared + TINY)


def set_loss(logits: Tensor, weights: Tensor, masks: Tensor, present: Tensor, repulsion: float = 1.0) -> Tensor:
    """A loss that ignores the raters' order and number.

    Its main term is the weighted GED of the thresholded hypotheses, less the raters' own diversity; gradients pass
    the threshold as if it were the sigmoid. Soft masks would earn diversity that thresholding takes away again.
    A second term draws the nearest hypothesis towards each mask, and a faint cross-entropy reaches the voxels that
    neither does. ``repulsion`` below 1 trades diversity among the outlines for their closeness to the raters.
    """
    scored = present.any(dim=-1)
    logits, weights, present = logits[scored].flatten(2), weights[scored], present[scored]
    masks = (masks[scored].flatten(2) >= 0.5).float()
    share = present / present.sum(dim=1, keepdim=True)
    outlined = share * masks.any(dim=2)
    soft = logits.sigmoid()
    hard = soft + ((logits > 0).float() - soft).detach()
    outlines, nothing = weights[:, :-1], weights[:, -1]

    # An outline counts as wrong wherever a rater drew nothing, so that the weight alone says "nothing here".
    missed = (_distances(hard, masks) * outlined[:, None]).sum(dim=2) + 1 - outlined.sum(dim=1, keepdim=True)
    across = (outlines * missed).sum(dim=1) + nothing * outlined.sum(dim=1)
    pairs = (outlines[:, :, None] * outlines[:, None] * _distances(hard, hard)).triu(diagonal=1).sum(dim=(1, 2))
    energy = 2 * (across - repulsion * pairs - nothing * (1 - nothing))

    errors = (F.softplus(logits).sum(dim=2)[..., None] - logits @ masks.mT) / (masks.sum(dim=2)[:, None] + SMALL_AREA)
    nearest = (_distances(soft, masks) + errors / 2).amin(dim=1)
    fit = ((COVERAGE * nearest + BACKGROUND * errors.mean(dim=1)) * outlined).sum(dim=1)
    return (energy + fit).sum() / scored.sum().clamp(min=1)


@dataclass(frozen=True)
class MultiRaterLoss:
    """`head_loss`, or `set_loss` if the network weighs its hypotheses, plus the KL of the Bayesian weights.

    The KL is spread over every voxel of the training set, so the size of a batch does not change its share.

    Attributes:
        cases: how many cases the training set has.
        shuffle: deal the raters out to the heads at random, as the paper does when they are anonymous.
        mean_map: fit one output to the mean of the raters.
    """

    cases: int
    kl_weight: float = 1.0
    cross_entropy: float = 1.0
    repulsion: float = 0.9
    shuffle: bool = False
    mean_map: bool = False

    def _targets(self, labels: Labels) -> tuple[Tensor, Tensor]:
        masks, present = labels.masks, labels.present
        spatial = (..., *[None] * (masks.dim() - 3))
        if self.mean_map:
            count = present.sum(dim=2, keepdim=True)
            return (masks * present[spatial]).sum(dim=2, keepdim=True) / count.clamp(min=1)[spatial], count > 0
        if self.shuffle:
            order = torch.rand(len(present), 1, present.shape[2]).argsort().to(present.device)
            return masks.take_along_dim(order[spatial], dim=2), present.take_along_dim(order, dim=2)
        return masks, present

    def __call__(self, proposal: Proposal, labels: Labels) -> Tensor:
        logits = proposal.logits.to(torch.float32, memory_format=torch.contiguous_format)
        if proposal.weights is None:
            fit = head_loss(logits, *self._targets(labels), self.cross_entropy)
        else:
            fit = set_loss(logits, proposal.weights, labels.masks, labels.present, self.repulsion)
        return fit + self.kl_weight * proposal.kl / (self.cases * math.prod(logits.shape[3:]))


class ConsensusLoss:
    """For one mask by nobody in particular. It fits the hypotheses' mean logit, so it asks none of them to agree.

    Where hypotheses have weights, it asks only that a clear majority sees something, or nothing, as the mask does.
    """

    def __call__(self, proposal: Proposal, labels: Labels) -> Tensor:
        logits = proposal.logits.float()
        if proposal.weights is None:
            return head_loss(logits.mean(dim=2, keepdim=True), labels.masks, labels.present)
        outlined = labels.masks.flatten(3).amax(dim=3) >= 0.5
        shares, nothing = F.normalize(proposal.weights[..., :-1].detach(), p=1, dim=2), proposal.weights[..., -1:]
        mean = torch.einsum("bsh,bsh...->bs...", shares, logits)[:, :, None]
        doubt = (math.log(MAJORITY) - torch.where(outlined, 1 - nothing, nothing).clamp(min=1e-6).log()).relu()
        return head_loss(mean, labels.masks, labels.present & outlined) + (doubt * labels.present).mean()
