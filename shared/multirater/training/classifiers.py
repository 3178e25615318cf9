"""Validating a classifier on held-out labels, and starting one from an earlier one's weights."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..losses.confusion import label_likelihoods, label_losses
from ..planning.class_plan import ClassPlan
from .batches import Batch
from .finetuning import UNFIT
from .validation import Validator

PER_RATER = ("confusion", "sensitivity")


@torch.no_grad()
def predict_labels(network: Any, batch: Batch) -> tuple[Tensor, Tensor]:
    """The true classes' probabilities and the `label_likelihoods`, on the CPU, from a network in evaluation mode."""
    batch = {key: tensor.to(network.order.device) for key, tensor in batch.items()}
    output = network.forward_train(batch)
    return output["probabilities"].cpu(), label_likelihoods(output["matrices"], batch, output.get("shifts")).cpu()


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
