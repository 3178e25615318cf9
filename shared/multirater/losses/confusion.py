"""The loss for class labels that may be wrong (Tanno et al. 2019)."""

import math
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.optim.lr_scheduler import LRScheduler

from ..errors import InputError
from ..fusion.annotators import ConfusionPrior, entropy
from ..fusion.em import normalised

TINY = 1e-8
MOST_SHIFT = 10.0
PASSES = 12  # over the training set, after which anchors count no more than other images
NEARLY_EVEN = 0.05  # the labels' entropy falls short of its most by about this share
IN_A_BATCH = 12  # items per class, for a batch to show the classes' shares


def label_likelihoods(matrices: Tensor, batch: dict[str, Tensor], shifts: Tensor | None = None) -> Tensor:
    """``(batch, annotations, true)`` probabilities of the observed labels.

    Args:
        shifts: per annotation, added to the log-odds that its rater is right.
    """
    likelihoods = matrices[batch["rater"], :, batch["label"]]
    if shifts is None:
        return likelihoods
    gain = shifts.clamp(-MOST_SHIFT, MOST_SHIFT).expm1()[..., None]
    is_right = F.one_hot(batch["label"], matrices.shape[1])
    return likelihoods * (1 + gain * is_right) / (1 + gain * matrices.diagonal(dim1=1, dim2=2)[batch["rater"]])


def label_losses(probabilities: Tensor, likelihoods: Tensor, present: Tensor) -> Tensor:
    """The negative log-likelihood of each observed label, as ``(batch, annotations)``; 0 where there is none."""
    return -((probabilities[:, None] * likelihoods).sum(dim=2) + TINY).log() * present


def anchor_points(probabilities: Tensor, share: float, clarity: Tensor | None = None) -> Tensor:
    """Which items are among that share of their likeliest class with the highest probability, rounding at random.

    Where confusion depends on the ``clarity``, the images above and below its mean each need their own.
    """
    confidence, likeliest = probabilities.max(dim=1)
    alike = likeliest[:, None] == likeliest
    if clarity is not None:
        alike &= (clarity[:, None] > 0) == (clarity > 0)
    ranks = (alike & (confidence > confidence[:, None])).sum(dim=1)
    return ranks + torch.rand_like(confidence) < share * alike.sum(dim=1)


class ConfusionLoss:
    """The cross-entropy of every label, per image, plus ``trace`` times the trace of the raters' mean matrix.

    That mean weighs raters by their labels. The prior's pseudo-counts are spread over the training set.

    The likelihood cannot tell a mistake that all raters share from an ambiguous image. Anchor points settle it: the
    clearest images of each class are taken to be unambiguous, so what raters get wrong on those is confusion.

    Args:
        sharpening: on anchors, the matrices learn from the network's probabilities raised to this power. The paper's
            loss has 1.
        anchors: their share of each class's images in a batch.
        balance: a prior of so many items per class that the classes are equally common. It fades where the labels are
            too uneven for raters' preferences to be the cause.
        schedule: it counts the steps.
    """

    def __init__(
        self,
        dataset: Any,
        prior: ConfusionPrior,
        trace: float = 0.01,
        sharpening: float = 1.0,
        anchors: float = 1.0,
        balance: float = 0.0,
        schedule: LRScheduler | None = None,
    ) -> None:
        if not 0 < anchors <= 1:
            raise InputError(f"loss#anchors is {anchors}. Give a share above 0, and at most 1.")
        self.dataset = dataset
        self.prior = prior
        self.trace = trace
        self.sharpening = sharpening
        self.anchors = anchors
        self.balance = balance
        self.schedule = schedule

    @cached_property
    def _balance_weight(self) -> float:
        votes = self.dataset.cases.votes
        unevenness = 1 - entropy(normalised(votes.counts.sum(axis=0))) / math.log(votes.classes)
        return min(self.balance * votes.classes / votes.items * math.exp(-unevenness / NEARLY_EVEN), 1.0)

    def _imbalance(self, probabilities: Tensor) -> Tensor:
        items, classes = probabilities.shape
        weight = self._balance_weight * min(items / (IN_A_BATCH * classes), 1) ** 2
        return -weight * (classes * probabilities.mean(dim=0) + 0.1).log().mean()

    def _of_matrices(self, output: dict[str, Tensor], likelihoods: Tensor, present: Tensor) -> Tensor:
        """At first only anchors count. Others join as the network comes to know the anchors' labels by heart."""
        probabilities = output["probabilities"].detach()
        if self.sharpening == 1:
            return label_losses(probabilities, likelihoods, present).sum()
        is_anchor = anchor_points(probabilities, self.anchors, output.get("clarity"))[:, None]
        sharpened = (torch.where(is_anchor, self.sharpening, 1.0) * probabilities.log()).softmax(dim=1)
        passes = self.schedule.last_epoch * len(probabilities) / len(self.dataset) if self.schedule else math.inf
        of_others = min(passes / PASSES, 1)
        of_anchors = (1 - of_others * (1 - self.anchors)) / self.anchors
        return label_losses(sharpened, likelihoods, present * torch.where(is_anchor, of_anchors, of_others)).sum()

    def __call__(self, output: dict[str, Tensor], batch: dict[str, Tensor]) -> Tensor:
        probabilities, matrices = output["probabilities"], output["matrices"]
        labels = self.dataset.cases.votes.per_rater
        mean = torch.einsum("r,rts->ts", matrices.new_tensor(labels / labels.sum()), matrices)
        trace = mean.gather(1, output["order"][:, None]).sum()  # the diagonal from before any renaming
        pseudo_counts = self.prior.pseudo_counts(matrices.detach().cpu().numpy() * labels[:, None, None])
        pseudo_counts[labels == 0] = 0  # a rater who is absent from a fine-tuning keeps their matrix
        prior = -(matrices.new_tensor(pseudo_counts) * (matrices + TINY).log()).sum() / len(self.dataset)
        likelihoods = label_likelihoods(matrices, batch, output.get("shifts"))
        of_network = label_losses(probabilities, likelihoods.detach(), batch["present"]).sum()
        of_matrices = self._of_matrices(output, likelihoods, batch["present"])
        cross_entropy = (of_network + of_matrices - of_matrices.detach()) / len(probabilities)
        return cross_entropy + self.trace * trace + prior + self._imbalance(probabilities)
