"""Losses for named and for anonymous raters. In each, a mask that nobody drew adds nothing."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from monai.losses import DiceLoss
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import InputError
from .stock import BinaryLoss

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


def stock_head_loss(base: BinaryLoss, logits: Tensor, masks: Tensor, present: Tensor) -> Tensor:
    """The mean of a stock loss over structures and raters, each on the images of the batch that have that mask."""
    logits = logits.expand_as(masks)
    terms = [
        base(*(maps[present[:, structure, rater], structure, rater, None] for maps in (logits, masks)))
        for structure, rater in present.any(dim=0).nonzero().tolist()
    ]
    return sum(terms, 0 * logits.sum()) / max(len(terms), 1)


def _distances(first: Tensor, second: Tensor) -> Tensor:
    """1 - IoU between the rows of ``(cases, count, voxels)`` masks."""
    shared = first @ second.mT
    return 1 - (shared + TINY) / (first.sum(-1)[..., None] + second.sum(-1)[:, None] - shared + TINY)


def set_loss(
    logits: Tensor,
    weights: Tensor,
    masks: Tensor,
    present: Tensor,
    repulsion: float = 1.0,
    base: BinaryLoss | None = None,
) -> Tensor:
    """A loss that ignores the raters' order and number.

    Its main term is the weighted GED of the thresholded hypotheses, less the raters' own diversity; gradients pass
    the threshold as if it were the sigmoid. Soft masks would earn diversity that thresholding takes away again.
    A second term draws the nearest hypothesis towards each mask, and a faint cross-entropy reaches the voxels that
    neither does. ``repulsion`` below 1 trades diversity among the masks for their closeness to the raters.
    A ``base`` loss takes the place of the second term.
    """
    scored = present.any(dim=-1)
    shape = (-1, 1, *logits.shape[3:])
    logits, weights, present = logits.flatten(3).flatten(0, 1), weights.flatten(0, 1), present.flatten(0, 1)
    masks = (masks.flatten(3).flatten(0, 1) >= 0.5).float()
    share = present / present.sum(dim=1, keepdim=True).clamp(min=1)
    drawn = share * masks.any(dim=2)
    soft = logits.sigmoid()
    hard = soft + ((logits > 0).float() - soft).detach()
    non_empty, nothing = weights[:, :-1], weights[:, -1]

    # A hypothesis counts as wrong wherever a rater drew nothing, so that the weight alone says "nothing here".
    missed = (_distances(hard, masks) * drawn[:, None]).sum(dim=2) + 1 - drawn.sum(dim=1, keepdim=True)
    across = (non_empty * missed).sum(dim=1) + nothing * drawn.sum(dim=1)
    pairs = (non_empty[:, :, None] * non_empty[:, None] * _distances(hard, hard)).triu(diagonal=1).sum(dim=(1, 2))
    energy = 2 * (across - repulsion * pairs - nothing * (1 - nothing))

    errors = (F.softplus(logits).sum(dim=2)[..., None] - logits @ masks.mT) / (masks.sum(dim=2)[:, None] + SMALL_AREA)
    nearest, chosen = (_distances(soft, masks) + errors / 2).min(dim=1)
    if base and drawn.any():
        case, rater = drawn.nonzero().T
        nearest = base(logits[case, chosen[case, rater]].view(shape), masks[case, rater].view(shape))
    fit = ((COVERAGE * nearest + BACKGROUND * errors.mean(dim=1)) * drawn).sum(dim=1)
    return ((energy + fit) * scored.flatten()).sum() / scored.sum().clamp(min=1)


@dataclass
class MultiRaterLoss:
    """`head_loss`, or `set_loss` if the network weighs its hypotheses, plus the KL of the Bayesian weights.

    The KL is spread over every voxel of the training set, so the size of a batch does not change its share.

    Attributes:
        cases: how many cases the training set has.
        embedding_decay: draws each rater's embedding towards the group's, as strongly for any number of their masks.
        base: any MONAI loss on logits and a target, in place of Dice plus cross-entropy.
        shuffle: assign the raters to the heads at random, as the paper does when they are anonymous.
        mean_map: fit one output to the mean of the raters.
    """

    cases: int
    kl_weight: float = 1.0
    cross_entropy: float = 1.0
    repulsion: float = 0.9
    shuffle: bool = False
    mean_map: bool = False
    base: nn.Module | None = None
    embedding_decay: float = 0.01

    def __post_init__(self) -> None:
        if self.base is not None and self.cross_entropy != 1:
            raise InputError("loss#cross_entropy belongs to the loss that loss#base replaces. Give only one of them.")
        self.stock = None if self.base is None else BinaryLoss(self.base)

    def _targets(self, batch: dict[str, Tensor], heads: int) -> tuple[Tensor, Tensor]:
        """The masks and their flags, with each rater's at the place of their head."""
        masks, present = batch["label"], batch["present"]
        spatial = (..., *[None] * (masks.dim() - 3))
        if self.mean_map:
            count = present.sum(dim=2, keepdim=True)
            return (masks * present[spatial]).sum(dim=2, keepdim=True) / count.clamp(min=1)[spatial], count > 0
        if heads == 1:
            return masks, present
        places = batch["rater"]
        if self.shuffle:
            places = torch.rand(len(places), heads, device=places.device).argsort().gather(1, places)
        assignment = (
            ((places[..., None] == torch.arange(heads, device=places.device))[:, None] * present[..., None])
            .to(masks.dtype)
            .mT
        )
        return (assignment @ masks.flatten(3)).unflatten(3, masks.shape[3:]), assignment.any(dim=3)

    def _fit(self, logits: Tensor, masks: Tensor, present: Tensor) -> Tensor:
        if self.stock:
            return stock_head_loss(self.stock, logits, masks, present)
        return head_loss(logits, masks, present, self.cross_entropy)

    def _truth_loss(self, output: dict[str, Any], masks: Tensor) -> Tensor:
        """The truth follows the raters by their reliability. An image that only the unreliable drew counts for less."""
        weights = output["reliability"]
        total = weights.sum(dim=2, keepdim=True)
        target = torch.einsum("bsr,bsr...->bs...", weights / total.clamp(min=1e-12), masks)[:, :, None]
        trust = weights.amax(dim=2, keepdim=True)
        return head_loss(output["truth"].float().contiguous(), target, trust, self.cross_entropy)

    def __call__(self, output: dict[str, Any], batch: dict[str, Tensor]) -> Tensor:
        logits = output["logits"].to(torch.float32, memory_format=torch.contiguous_format)
        if output["weights"] is not None:
            fit = set_loss(logits, output["weights"], batch["label"], batch["present"], self.repulsion, self.stock)
        elif "embeddings" in output:
            masks = self.cases * batch["present"].sum().clamp(min=1) / len(logits)
            prior = self.embedding_decay * output["embeddings"].square().sum() / masks
            fit = self._fit(logits, batch["label"], batch["present"]) + prior
        else:
            fit = self._fit(logits, *self._targets(batch, logits.shape[2]))
        if "truth" in output:
            fit = fit + self._truth_loss(output, batch["label"])
        return fit + self.kl_weight * output["kl"] / (self.cases * math.prod(logits.shape[3:]))


class ConsensusLoss:
    """For one mask by nobody in particular. It fits the hypotheses' mean logit, so it asks none of them to agree.

    Where hypotheses have weights, it asks only that a clear majority sees something, or nothing, as the mask does.
    An estimated truth fits the mask too.
    """

    def __call__(self, output: dict[str, Any], batch: dict[str, Tensor]) -> Tensor:
        logits, weights = output["logits"].float(), output["weights"]
        masks, present = batch["label"], batch["present"]
        if weights is None:
            fit = head_loss(logits.mean(dim=2, keepdim=True), masks, present)
            return fit + head_loss(output["truth"].float(), masks, present) if "truth" in output else fit
        drawn = masks.flatten(3).amax(dim=3) >= 0.5
        shares = F.normalize(weights[..., :-1].detach(), p=1, dim=2)
        nothing = weights[..., -1:]
        mean = torch.einsum("bsh,bsh...->bs...", shares, logits)[:, :, None]
        shortfall = (math.log(MAJORITY) - torch.where(drawn, 1 - nothing, nothing).clamp(min=1e-6).log()).relu()
        return head_loss(mean, masks, present & drawn) + (shortfall * present).mean()
