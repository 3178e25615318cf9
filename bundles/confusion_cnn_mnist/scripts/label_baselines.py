"""The methods that the talk compares with."""

from dataclasses import dataclass
from typing import Any

import torch
from ignite.engine import Engine, Events
from torch import Tensor, nn

from multirater.bundle import ClassInferer, ConfusionClassifier, ExampleCache, folded

TINY = 1e-8
Tensors = dict[str, Tensor]


def _cross_entropy(output: Tensors, targets: Tensor) -> Tensor:
    unused = 0 * output["matrices"].sum()  # several processes wait for a gradient of every parameter
    return -(targets * (output["probabilities"] + TINY).log()).sum(dim=1).mean() + unused


def _vote_shares(output: Tensors, batch: Tensors) -> Tensor:
    counts = torch.zeros_like(output["probabilities"]).scatter_add(1, batch["label"], batch["present"].float())
    return counts / counts.sum(dim=1, keepdim=True)


@dataclass(frozen=True)
class VoteLoss:
    """Cross-entropy with the majority's label, a tie being split.

    With ``beta`` below 1, the rest of the target is the network's own prediction: Reed et al.'s soft bootstrap.
    """

    beta: float = 1.0

    def __call__(self, output: Tensors, batch: Tensors) -> Tensor:
        shares = _vote_shares(output, batch)
        majority = (shares == shares.amax(dim=1, keepdim=True)).float()
        majority /= majority.sum(dim=1, keepdim=True)
        return _cross_entropy(output, output["probabilities"].lerp(majority, self.beta))


class DoctorNet(ConfusionClassifier):
    """Weighted Doctor Net (Guan et al. 2018): a head per rater, and learned weights that average them."""

    def __init__(self, classifier: nn.Module, classes: int, raters: int, **options: Any) -> None:
        super().__init__(classifier, classes, raters, **options)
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
    def forward_train(self, batch: Any) -> Any:
        """Also each rater's own ``heads``: ``(batch, raters, classes)`` log-probabilities."""
        heads = self._heads(self.outputs(batch["image"]))
        return {"probabilities": self._averaged(heads.detach()).exp(), "matrices": self.matrices(), "heads": heads}


class DoctorLoss:
    """Each head learns its own rater. The weights learn the raters' mean vote, and send no gradient to the heads."""

    def __call__(self, output: Tensors, batch: Tensors) -> Tensor:
        heads = output["heads"]
        observed = heads[torch.arange(len(heads))[:, None], batch["rater"], batch["label"]]
        return -(observed * batch["present"]).sum() / len(heads) + _cross_entropy(output, _vote_shares(output, batch))


class RaykarEM:
    """Raykar et al.'s EM with the network as its classifier. It is the loss, and a handler.

    Each step trains towards the posterior. After each epoch the matrices are estimated anew, in closed form.
    """

    def __init__(self, network: ConfusionClassifier, dataset: ExampleCache, prior: Any, inferer: ClassInferer) -> None:
        self.network = network
        self.dataset = dataset
        self.prior = prior
        self.inferer = inferer
        self.engine: Engine | None = None

    def attach(self, engine: Engine) -> None:
        self.engine = engine
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._maximise)

    def _maximise(self) -> None:
        probabilities = self.inferer.over_examples(self.dataset, folded(self.network))  # type: ignore[arg-type]
        matrices = self.prior.estimate(self.dataset.cases.votes, probabilities).matrices
        self.network.set_matrices(slice(None), torch.from_numpy(matrices))

    def __call__(self, output: Tensors, batch: Tensors) -> Tensor:
        if self.engine is None or self.engine.state.epoch == 1:  # EM starts from the shares of the vote
            return _cross_entropy(output, _vote_shares(output, batch))
        likelihoods = output["matrices"][batch["rater"], :, batch["label"]].log() * batch["present"][..., None]
        posterior = (likelihoods.sum(dim=1) + (output["probabilities"] + TINY).log()).softmax(dim=1)
        return _cross_entropy(output, posterior.detach())
