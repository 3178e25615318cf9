"""The loss for class labels that may be wrong (Tanno et al. 2019)."""

from typing import Any

import torch
from torch import Tensor

from ..fusion.annotators import ConfusionPrior

TINY = 1e-8


def label_losses(probabilities: Tensor, matrices: Tensor, batch: dict[str, Tensor]) -> Tensor:
    """The negative log-likelihood of each observed label, as ``(batch, annotations)``; 0 where there is none."""
    likelihoods = (probabilities[:, None] * matrices[batch["rater"], :, batch["label"]]).sum(dim=2)
    return -(likelihoods + TINY).log() * batch["present"]


class ConfusionLoss:
    """The cross-entropy of every label, per image, plus ``trace`` times the trace of the raters' mean matrix.

    That mean weighs raters by their labels. The prior's pseudo-counts are spread over the training set.

    The matrices learn from the network's probabilities raised to the power ``sharpening``. At 1, as in the paper, the
    network may take mistakes that all raters share for an ambiguous image. Above 1, it takes ambiguity for mistakes.
    """

    def __init__(self, dataset: Any, prior: ConfusionPrior, trace: float = 0.01, sharpening: float = 1.0) -> None:
        self.dataset = dataset
        self.prior = prior
        self.trace = trace
        self.sharpening = sharpening

    def __call__(self, output: dict[str, Tensor], batch: dict[str, Tensor]) -> Tensor:
        probabilities, matrices = output["probabilities"], output["matrices"]
        labels = self.dataset.cases.votes.per_rater
        mean = torch.einsum("r,rts->ts", matrices.new_tensor(labels / labels.sum()), matrices)
        trace = mean.gather(1, output["order"][:, None]).sum()  # the diagonal from before any renaming
        pseudo_counts = self.prior.pseudo_counts(matrices.detach().cpu().numpy() * labels[:, None, None])
        prior = -(matrices.new_tensor(pseudo_counts) * (matrices + TINY).log()).sum() / len(self.dataset)
        sharpened = (self.sharpening * probabilities.detach().log()).softmax(dim=1)
        of_network = label_losses(probabilities, matrices.detach(), batch).sum()
        of_matrices = label_losses(sharpened, matrices, batch).sum()
        return (of_network + of_matrices - of_matrices.detach()) / len(probabilities) + self.trace * trace + prior
