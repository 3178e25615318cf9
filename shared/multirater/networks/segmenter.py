"""What every segmentation network offers: weighted hypotheses."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from ..io.boxes import Box, cut
from ..io.weights import watch_loading
from .bayesian import split_axis, weight_kl
from .blocks import crop_to, pad_to_multiple


class Segmenter(nn.Module):
    """A backbone (`encode`) and a rater head (`decode`), so that many draws share one pass of the backbone.

    Attributes:
        named: hypothesis ``k`` stands for rater ``k``.
        latent: each draw is a hypothesis of its own (a latent sample), rather than a draw of the weights.
        hypotheses: how many one draw gives for each structure.
        has_embeddings: it offers ``styles`` and ``for_raters``, so that only some raters need be predicted.
        has_truth: its last hypothesis is no rater's, but the estimated true mask.
        divisors: the spatial sizes given to `encode` must be multiples of these, for x, y and any z.
    """

    def __init__(self, levels: int, named: bool = False, latent: bool = False, hypotheses: int = 1) -> None:
        super().__init__()
        self.divisors = [2 ** (levels - 1)] * 3
        self.named = named
        self.latent = latent
        self.hypotheses = hypotheses
        self.has_embeddings = False
        self.has_truth = False
        self.frozen = False
        watch_loading(self)

    @torch.jit.unused
    def freeze(self) -> None:
        """Keep what sets the hypotheses apart, and the statistics of normalisation, as they are through training."""
        self.frozen = True

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)

    def encode(self, image: Tensor) -> list[Tensor]:
        """All that does not depend on the draw, from ``(batch, channels, *spatial)``."""
        raise NotImplementedError

    def decode(self, features: list[Tensor]) -> Tensor:
        """Logits of ``(draws, batch, structures, hypotheses, *spatial)``, for the held draws or one fresh draw."""
        raise NotImplementedError

    @torch.jit.unused
    def decode_within(self, features: list[Tensor], box: Box) -> Tensor:
        """`decode`, cut to a box. A network may save the work outside it."""
        return cut(self.decode(features), box)

    def weigh(self, features: list[Tensor]) -> Tensor | None:
        """Weights of ``(batch, structures, hypotheses + 1)``, the last for "nothing here"; None if all are equal."""
        return None

    @torch.jit.unused
    def forward_train(self, batch: Any) -> Any:
        """One training pass over a padded batch, under a fresh draw.

        Returns:
            ``logits`` of ``(batch, structures, hypotheses, *spatial)``, ``weights`` as `weigh` gives them, and ``kl``,
            the divergence of whatever is random from its prior.
        """
        features = self.encode(batch["image"])
        return {"logits": self.decode(features)[0], "weights": self.weigh(features), "kl": weight_kl(self)}

    def pad(self, image: Tensor) -> Tensor:
        """Extend the far end of each spatial axis with zeros, to a multiple of its divisor."""
        return pad_to_multiple(image, self.divisors[: image.dim() - 2])

    def forward(self, image: Tensor) -> Tensor:
        """Logits of ``(batch, structures * hypotheses, *spatial)`` under one draw, for an image of any size."""
        return crop_to(self.decode(self.encode(self.pad(image)))[0].flatten(1, 2), image)


def stack_heads(heads: list[Tensor], structures: int) -> Tensor:
    """Arrange ``(draws, batch, *spatial, structures * hypotheses)`` outputs as `Segmenter.decode` returns them."""
    return torch.cat([split_axis(head.movedim(head.dim() - 1, 2), 2, structures, -1) for head in heads], dim=3)
