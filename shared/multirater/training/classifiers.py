"""Validating a classifier on held-out labels, and starting one from an earlier one's weights."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..errors import InputError
from ..losses.confusion import label_likelihoods, label_losses
from ..planning.class_plan import ClassPlan
from .batches import Batch, collate
from .cache import Example
from .finetuning import UNFIT
from .validation import Validator

PER_RATER = ("confusion", "sensitivity")
AT_ONCE = 64


def _forward(network: Any, batch: Batch) -> Batch:
    output = network.forward_train({key: tensor.to(network.order.device) for key, tensor in batch.items()})
    return {key: tensor.cpu() for key, tensor in output.items()}


@torch.no_grad()
def predict_labels(network: Any, batch: Batch) -> tuple[Tensor, Tensor]:
    """The true classes' probabilities and the `label_likelihoods`, on the CPU, from a network in evaluation mode."""
    output = _forward(network, batch)
    return output["probabilities"], label_likelihoods(output["matrices"], batch, output.get("shifts"))


def in_batches(examples: Iterable[Example]) -> Iterator[Batch]:
    """Examples for prediction, of which only a batch is in memory at a time."""
    remaining = iter(examples)
    while some := list(islice(remaining, AT_ONCE)):
        yield collate(some)


@torch.no_grad()
def image_skills(network: Any, examples: Iterable[Example]) -> np.ndarray:
    """Per label, the probability that its rater is right on its image, by an `ImageConfusionClassifier`."""
    skills = []
    for batch in in_batches(examples):
        output = _forward(network, batch)
        recalls = output["matrices"].diagonal(dim1=1, dim2=2)[batch["rater"]]
        shifted = (recalls.logit() + output["shifts"][..., None]).sigmoid()
        skills.append((shifted * output["probabilities"][:, None]).sum(dim=2)[batch["present"]])
    return torch.cat(skills).numpy()


class VoteValidator(Validator):
    """Measures the negative log-likelihood of the held-out class labels. It needs no true label."""

    metric, title = "val_nll", "negative log-likelihood"

    def _measure(self, batch: Any) -> list[float]:
        return label_losses(*predict_labels(self.folded, batch), batch["present"])[batch["present"]].tolist()


def inherit_classifier(network: nn.Module, weights: Mapping[str, Tensor], earlier: ClassPlan, plan: ClassPlan) -> None:
    """Load the classifier's layers that fit. With the same classes, raters of the same name keep their matrices."""
    state = network.state_dict()
    fitting = {name: tensor for name, tensor in weights.items() if name in state and tensor.shape == state[name].shape}
    if len(fitting) < len(state) / 2:
        raise InputError(UNFIT.format(len(fitting), len(state)))
    has_same_classes = list(earlier.classes) == list(plan.classes)
    if not has_same_classes:
        fitting.pop("order", None)
    for name in (name for name in PER_RATER if name in state and name in weights):
        fitting.pop(name, None)
        if has_same_classes and (len(weights[name]), len(state[name])) == (len(earlier.raters), len(plan.raters)):
            known = dict(zip(earlier.raters, weights[name], strict=True))
            initial = zip(plan.raters, state[name].cpu(), strict=True)
            fitting[name] = torch.stack([known.get(rater, values) for rater, values in initial])
    network.load_state_dict(state | fitting)
