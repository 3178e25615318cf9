"""A stock MONAI loss, applied to one rater's binary mask."""

import torch
from torch import Tensor, nn

from ..errors import InputError, refusing


class BinaryLoss:
    """Gives a loss the logits and target in the form that its options ask for.

    With ``softmax`` or ``to_onehot_y`` it gets a background channel. A part that names no activation gets the sigmoid.
    """

    def __init__(self, loss: nn.Module) -> None:
        if not isinstance(loss, nn.Module):
            raise InputError(f"loss#base is {loss!r}. Give a loss such as {{_target_: DiceCELoss}}.")
        self.loss = loss
        parts = list(loss.modules())
        self.takes_indices = any(getattr(part, "to_onehot_y", False) for part in parts)
        options = [getattr(part, name, False) for part in parts for name in ("softmax", "use_softmax")]
        self.has_softmax = any(option is True for option in options)
        self.has_background = self.takes_indices or self.has_softmax or isinstance(loss, nn.CrossEntropyLoss)
        for part in parts:
            has_activation = vars(part).get("softmax") or getattr(part, "other_act", None)
            if vars(part).get("sigmoid") is False and not has_activation:
                part.sigmoid = True  # type: ignore[assignment]

    def __call__(self, logits: Tensor, masks: Tensor) -> Tensor:
        """From ``(count, 1, *spatial)`` logits, and masks in 0..1."""
        if self.has_background:
            logits = torch.cat([-logits, logits], dim=1) / (2 if self.has_softmax else 1)
            masks = (masks >= 0.5).float() if self.takes_indices else torch.cat([1 - masks, masks], dim=1)
        with refusing("loss#base fails on one structure's logits", "Check its options."):
            return self.loss.to(logits.device)(logits, masks).mean()
