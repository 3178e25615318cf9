"""The paper's simplest baseline: a U-Net that predicts the raters' mean map."""

from typing import Any

import torch
from torch import Tensor

from multirater.bundle import OMBAUNet


class PlainUNet(OMBAUNet):
    """One deterministic decoder without gates. Its hypotheses are its map's level sets, as many as the raters.

    It takes the arguments of `OMBAUNet`, so that an overlay need only swap the class.
    """

    levels_at: Tensor

    def __init__(self, raters: int, **arguments: Any) -> None:
        plain: dict[str, Any] = {
            "anonymous": False,
            "decoders": 1,
            "rater_model": "decoders",
            "attention": False,
            "bayesian": (),
        }
        super().__init__(raters=raters, **(arguments | plain))
        self.named = False
        self.hypotheses = raters
        self.register_buffer("levels_at", ((torch.arange(raters) + 0.5) / raters).logit(), persistent=False)

    def decode(self, features: list[Tensor]) -> Tensor:
        logits = super().decode(features)
        return logits - self.levels_at.view(-1, *[1] * (logits.dim() - 4))

    @torch.jit.unused
    def decode_within(self, features: list[Tensor], box: Any) -> Tensor:
        return self.decode(features)[..., *box]

    @torch.jit.unused
    def forward_train(self, batch: Any) -> Any:
        return {"logits": super().decode(self.encode(batch["image"]))[0], "weights": None, "kl": 0}
