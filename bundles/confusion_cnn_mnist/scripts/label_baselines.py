"""The methods that the talk compares with."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from torch import Tensor, nn

from multirater.bundle import Beliefs, ClassInferer, ConfusionClassifier, Opinion, VotedImages, Votes, folded, posterior

TINY = 1e-8


def _cross_entropy(opinion: Opinion, targets: Tensor) -> Tensor:
    unused = 0 * opinion.matrices.sum()  # several processes wait for a gradient of every parameter
    return -(targets * (opinion.chances + TINY).log()).sum(dim=1).mean() + unused


@dataclass(frozen=True)
class VoteLoss:
    """Cross-entropy with the majority's label, a tie being split.

    With ``beta`` below 1, the rest of the target is the network's own prediction: Reed et al.'s soft bootstrap.
    """

    beta: float = 1.0

    def __call__(self, opinion: Opinion, votes: Votes) -> Tensor:
        tally = opinion.chances.new_tensor(votes.counts)
        majority = (tally == tally.amax(dim=1, keepdim=True)).float()
        return _cross_entropy(
            opinion, torch.lerp(opinion.chances, majority / majority.sum(dim=1, keepdim=True), self.beta)
        )


@dataclass(frozen=True, eq=False)
class Panel(Opinion):
    """Also each rater's own head: ``(batch, raters, classes)`` log-probabilities."""

    heads: Tensor


class DoctorNet(ConfusionClassifier):
    """Weighted Doctor Net (Guan et al. 2018): a head per rater, and learned weights that average them."""

    def __init__(self, classifier: nn.Module, classes: int, raters: int, shared: bool = False) -> None:
        super().__init__(classifier, classes, raters, shared)
        self.trust = nn.Parameter(torch.zeros(raters))

    @staticmethod
    def width(classes: int, raters: int) -> int:
        return classes * raters

    def _heads(self, outputs: Tensor) -> Tensor:
        return outputs.unflatten(1, (self.raters, -1)).log_softmax(dim=2)

    def _averaged(self, heads: Tensor) -> Tensor:
        return (heads + self.trust.log_softmax(dim=0)[:, None]).logsumexp(dim=1)

    def interpret(self, outputs: Tensor) -> Tensor:
        return self._averaged(self._heads(outputs))

    @torch.jit.unused
    def propose(self, image: Tensor, votes: Any) -> Any:
        heads = self._heads(self.classifier(image).float())
        return Panel(self._averaged(heads.detach()).exp(), self.matrices(), self.order, heads)


class DoctorLoss:
    """Each head learns its own rater. The weights learn the raters' mean vote, and send no gradient to the heads."""

    def __call__(self, panel: Panel, votes: Votes) -> Tensor:
        tally = panel.chances.new_tensor(votes.counts)
        own = -panel.heads[votes.item, votes.rater, votes.label].sum() / votes.items
        return own + _cross_entropy(panel, tally / tally.sum(dim=1, keepdim=True))


class RaykarEM:
    """Raykar et al.'s EM with the network as its classifier. It is the loss, and a handler.

    Each step trains towards the posterior. After each epoch the matrices are estimated anew, in closed form.
    """

    def __init__(
        self, network: ConfusionClassifier, dataset: VotedImages, beliefs: Beliefs, inferer: ClassInferer
    ) -> None:
        self.network = network
        self.dataset = dataset
        self.beliefs = beliefs
        self.inferer = inferer
        self.engine: Engine | None = None

    def attach(self, engine: Engine) -> None:
        self.engine = engine
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._maximise)

    def _maximise(self) -> None:
        chances = self.inferer(torch.from_numpy(np.asarray(self.dataset.images)), folded(self.network))
        self.network.set_matrices(
            slice(None), torch.from_numpy(self.beliefs.estimate(self.dataset.votes, chances).matrices)
        )

    def __call__(self, opinion: Opinion, votes: Votes) -> Tensor:
        if self.engine is None or self.engine.state.epoch == 1:  # EM starts from the shares of the vote
            targets = votes.counts / votes.counts.sum(axis=1, keepdims=True)
        else:
            targets = posterior(votes, *(own.detach().cpu().numpy() for own in (opinion.matrices, opinion.chances)))
        return _cross_entropy(opinion, opinion.chances.new_tensor(targets))
