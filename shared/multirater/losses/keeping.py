"""A loss for fine-tuning on data that lacks some of a network's raters or structures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..system.devices import reduced_precision
from .segmentation import head_loss


def _imitation(logits: Tensor, targets: Tensor) -> Tensor:
    return head_loss(logits.contiguous(), targets.float().sigmoid(), logits.new_ones(logits.shape[:3]))


@dataclass
class KeepingLoss:
    """Adds to a loss, so that what no mask teaches does not decay as the shared layers change.

    An absent rater's decoder keeps its earlier difference from the other decoders, and so gains with them. A structure
    that nobody labelled keeps its earlier predictions.

    Attributes:
        earlier: the network as it was before fine-tuning, in evaluation mode.
        absent, unlabelled: the numbers of those decoders and structures.
    """

    loss: Callable[[dict[str, Any], dict[str, Tensor]], Tensor]
    earlier: Any
    absent: Sequence[int]
    unlabelled: Sequence[int]

    def __call__(self, output: dict[str, Any], batch: dict[str, Tensor]) -> Tensor:
        with torch.no_grad(), reduced_precision(batch["image"].device, output["logits"].dtype != torch.float32):
            before = self.earlier.forward_train(batch)
        logits, total = output["logits"].float(), self.loss(output, batch)
        if self.absent:
            others = [index for index in range(logits.shape[2]) if index not in self.absent]
            change = (logits.detach() - before["logits"])[:, :, others].mean(dim=2, keepdim=True)
            total = total + _imitation(logits[:, :, self.absent], before["logits"][:, :, self.absent] + change)
        for key in ("logits", "truth") if self.unlabelled else ():
            if key in output:
                total = total + _imitation(output[key].float()[:, self.unlabelled], before[key][:, self.unlabelled])
        return total
