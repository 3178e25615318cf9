"""The Probabilistic U-Net (Kohl et al. 2018), and the evidence lower bound that it and PHiSeg train on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from multirater.bundle import Conv, Decoder, Encoder, Segmenter, Stochastic, gaussian_kl, stack_heads

LOG_SCALE_BOUND = 7.0


def one_rater(batch: dict[str, Tensor]) -> dict[str, Tensor]:
    """The ``target`` masks of one rater per image, chosen at random among those who labelled it, and their flags."""
    label, present = batch["label"], batch["present"]
    priorities = present.any(dim=1) * (1 + torch.rand(present.shape[::2], device=present.device))
    images, raters = torch.arange(len(priorities)), priorities.argmax(dim=1)
    return {"target": (label[images, :, raters, None] >= 0.5).float(), "present": present[images, :, raters, None]}


@dataclass(frozen=True)
class ELBOLoss:
    """Cross-entropy summed over voxels, and over PHiSeg's levels, plus ``beta`` times the KL."""

    beta: float = 1.0

    def __call__(self, output: dict[str, Tensor], batch: dict[str, Tensor]) -> Tensor:
        logits = output["logits"].float()
        errors = F.binary_cross_entropy_with_logits(logits, output["target"].expand_as(logits), reduction="none")
        return (errors.flatten(3).sum(dim=3) * output["present"]).sum() / len(logits) + self.beta * output["kl"]


class GaussianEncoder(nn.Module):
    """Maps an image to the mean and scale of a diagonal Gaussian, each ``(batch, latents)``."""

    def __init__(self, spatial_dims: int, in_channels: int, channels: Sequence[int], convs: int, latents: int) -> None:
        super().__init__()
        self.encoder = Encoder(spatial_dims, in_channels, channels, convs)
        self.moments = nn.Linear(channels[-1], 2 * latents)
        self.bound = LOG_SCALE_BOUND

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_scale = self.moments(self.encoder(image)[-1][0].flatten(1, -2).mean(dim=1)).float().chunk(2, dim=1)
        return mean, (self.bound * torch.tanh(log_scale / self.bound)).exp()  # unbounded, it overflows


class Latent(Stochastic):
    """Turns a Gaussian into ``(draws, batch, latents)`` samples."""

    def __init__(self, latents: int) -> None:
        super().__init__()
        self.latents = latents

    def noise_size(self) -> int:
        return self.latents

    def forward(self, mean: Tensor, scale: Tensor) -> Tensor:
        return mean + scale * self.noise([1, self.latents], mean.device)


class ProbabilisticUNet(Segmenter):
    """A U-Net whose last features meet a latent sample in three 1×1 convolutions.

    The first of them is split into its share for the features and its share for the sample. That is the same as
    tiling and concatenating the sample, and lets all samples share the larger part.
    """

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        structures: int,
        channels: Sequence[int] = (32, 64, 128, 192, 192),
        convs: int = 3,
        latents: int = 6,
    ) -> None:
        super().__init__(len(channels), latent=True)
        self.structures = structures
        self.encoder = Encoder(spatial_dims, in_channels, channels, convs)
        self.decoder = Decoder(spatial_dims, channels, channels[:-1], convs, linear=True)
        self.prior = GaussianEncoder(spatial_dims, in_channels, channels, convs, latents)
        self.posterior = GaussianEncoder(spatial_dims, in_channels + structures, channels, convs, latents)
        self.sample = Latent(latents)
        self.from_features = Conv(spatial_dims, channels[0], channels[0], 1)
        self.from_latent = nn.Linear(latents, channels[0], bias=False)
        self.hidden = Conv(spatial_dims, channels[0], channels[0], 1)
        self.head = Conv(spatial_dims, channels[0], structures, 1)
        nn.init.constant_(self.head.bias, -3.0)

    def encode(self, image: Tensor) -> list[Tensor]:
        mean, scale = self.prior(image)
        return [self.from_features(self.decoder(self.encoder(image))), mean, scale]

    def _combine(self, features: Tensor, samples: Tensor) -> Tensor:
        shift = self.from_latent(samples)
        shift = shift.view(list(shift.shape[:2]) + [1] * (features.dim() - 3) + [-1])
        hidden = torch.relu_(self.hidden(torch.relu_(features + shift)))
        return stack_heads([self.head(hidden)], self.structures)

    def decode(self, features: list[Tensor]) -> Tensor:
        return self._combine(features[0], self.sample(features[1], features[2]))

    @torch.jit.unused
    def forward_train(self, batch: Any) -> Any:
        """A reconstruction of the one rater per image that the posterior saw. ``kl`` is the mean over images."""
        image, chosen = batch["image"], one_rater(batch)
        features, *prior = self.encode(image)
        mean, scale = self.posterior(torch.cat([image, chosen["target"][:, :, 0]], dim=1))
        logits = self._combine(features, (mean + scale * torch.randn_like(scale))[None])[0]
        return chosen | {"logits": logits, "kl": gaussian_kl(mean, scale, *prior).sum(dim=1).mean()}
