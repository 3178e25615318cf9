"""Using raters whose skill is known to settle which of a classifier's outputs is which class."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from ignite.engine import Engine, Events

from ..fusion.annotators import ConfusionPrior
from ..inference.classes import ClassInferer
from ..networks.blocks import folded
from ..networks.confusion import ConfusionClassifier
from ..planning.class_plan import ClassPlan
from ..system import processes
from .cache import ExampleCache

logger = logging.getLogger(__name__)

MOST_ITEMS = 2000  # that settle the classes' names


def confusion_prior(
    plan: ClassPlan, shrinkage: float, priors: Iterable[tuple[str, float]] | None = None
) -> ConfusionPrior:
    """The prior on the confusion matrices of a plan's raters."""
    return ConfusionPrior.from_skills(plan.raters, len(plan.classes), shrinkage, priors, plan.ordered)


@dataclass
class AlignClasses:
    """After each epoch, renames the network's classes to agree with the raters whose skill is known.

    Where the crowd is wrong more often than right, training finds the classes under each other's names, and no small
    step of the weights leads from there to the right ones.
    """

    network: ConfusionClassifier
    dataset: ExampleCache
    prior: ConfusionPrior
    inferer: ClassInferer

    def attach(self, engine: Engine) -> None:
        if self.prior.known.any():
            engine.add_event_handler(Events.EPOCH_COMPLETED, self._align)

    def _align(self) -> None:
        votes, network = self.dataset.cases.votes, self.network
        items = np.unique(votes.item[self.prior.known[votes.rater]])
        if not len(items):
            return
        items = items[:: len(items) // MOST_ITEMS + 1]
        probabilities = self.inferer.over_examples((self.dataset[item] for item in items.tolist()), folded(network))
        matrices = network.matrices().detach().cpu().numpy()
        order = network.order.cpu().numpy()
        renaming = processes.gather(self.prior.renaming(votes.on_items(items), probabilities, matrices, order))[0]
        if (renaming != np.arange(len(renaming))).any():
            logger.info("Renaming the network's classes to agree with the known raters")
            network.rename(torch.from_numpy(renaming).to(network.order.device))
            if len(network.confusion) == network.raters:
                network.set_matrices(self.prior.known, torch.from_numpy(self.prior.stated))
