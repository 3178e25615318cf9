"""Learning from class labels that may be wrong: the loss, the score that chooses the epoch, and known experts."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from torch import Tensor

from ..data.votes import Votes
from ..fusion.annotators import Beliefs
from ..inference.classes import ClassInferer
from ..networks.blocks import folded
from ..networks.confusion import ConfusionClassifier, Opinion
from ..planning.class_plan import ClassPlan
from ..system import processes
from .annotated import VotedImages
from .validation import Validator

logger = logging.getLogger(__name__)

TINY = 1e-8
LOOKED_AT = 2000  # items, at most, that settle the classes' names


def beliefs(plan: ClassPlan, shrinkage: float, priors: Iterable[tuple[str, float]] | None = None) -> Beliefs:
    """What is believed of a plan's raters."""
    return Beliefs.of(plan.raters, len(plan.classes), shrinkage, priors)


def surprise(chances: Tensor, matrices: Tensor, votes: Votes) -> Tensor:
    """Each vote's negative log-likelihood."""
    return -((chances[votes.item] * matrices[votes.rater, :, votes.label]).sum(dim=1) + TINY).log()


class ConfusionLoss:
    """The cross-entropy of every vote, per image, plus ``trace`` times the trace of the raters' mean matrix.

    That mean weighs raters by their labels. The beliefs count as imagined labels, spread over the training set.

    The matrices learn from the network's chances raised to the power ``sharpening``. At 1, as in the paper, the
    network may take mistakes that all raters share for doubt about the image. Above 1, it takes doubt for mistakes.
    """

    def __init__(self, dataset: VotedImages, beliefs: Beliefs, trace: float = 0.01, sharpening: float = 1.0) -> None:
        self.labels = dataset.votes.per_rater
        self.images = len(dataset)
        self.beliefs = beliefs
        self.trace = trace
        self.sharpening = sharpening

    def __call__(self, opinion: Opinion, votes: Votes) -> Tensor:
        matrices = opinion.matrices
        mean = torch.einsum("r,rts->ts", matrices.new_tensor(self.labels / self.labels.sum()), matrices)
        trace = mean.gather(1, opinion.order[:, None]).sum()  # the diagonal from before any renaming
        imagined = self.beliefs.imagined(matrices.detach().cpu().numpy() * self.labels[:, None, None])
        prior = -(matrices.new_tensor(imagined) * (matrices + TINY).log()).sum() / self.images
        sharp = (self.sharpening * opinion.chances.detach().log()).softmax(dim=1)
        of_network, of_matrices = surprise(opinion.chances, matrices.detach(), votes), surprise(sharp, matrices, votes)
        return (of_network + of_matrices - of_matrices.detach()).sum() / votes.items + self.trace * trace + prior


class VoteValidator(Validator):
    """Measures how surprising the held-out votes are. It needs no true label."""

    metric, title = "val_surprise", "surprise"

    def _measure(self, batch: Any) -> list[float]:
        image, votes = batch
        chances = torch.from_numpy(self.inferer(image, self.tuned))
        return surprise(chances, self.tuned.matrices().cpu(), votes).tolist()


class AlignClasses:
    """After each epoch, renames the network's classes to agree with the raters whose skill is known.

    Where the crowd is wrong more often than right, training finds the classes under each other's names, and no small
    step of the weights leads from there to the right ones.
    """

    def __init__(self, network: ConfusionClassifier, dataset: VotedImages, beliefs: Beliefs, inferer: ClassInferer):
        self.network = network
        self.dataset = dataset
        self.beliefs = beliefs
        self.inferer = inferer

    def attach(self, engine: Engine) -> None:
        if self.beliefs.known.any():
            engine.add_event_handler(Events.EPOCH_COMPLETED, self._align)

    def _align(self) -> None:
        votes, network = self.dataset.votes, self.network
        if not len(items := np.unique(votes.item[self.beliefs.known[votes.rater]])):
            return
        image, votes = self.dataset[items[:: len(items) // LOOKED_AT + 1]]
        chances, matrices = self.inferer(image, folded(network)), network.matrices().detach().cpu().numpy()
        renaming = processes.gather(self.beliefs.renaming(votes, chances, matrices))[0]
        if (renaming != np.arange(len(renaming))).any():
            logger.info("Renaming the network's classes to agree with the known raters")
            network.rename(torch.from_numpy(renaming).to(network.order.device))
            if len(network.confusion) == network.raters:
                network.set_matrices(self.beliefs.known, torch.from_numpy(self.beliefs.stated))
