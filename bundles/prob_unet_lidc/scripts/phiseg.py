"""PHiSeg (Baumgartner et al. 2019): a hierarchy of latent maps, each conditioned on the coarser sample."""

from collections.abc import Sequence
from typing import Any

import torch
from scripts.probabilistic_unet import one_rater
from torch import Tensor, nn
from torch.nn import functional as F

from multirater.bundle import (
    Conv,
    ConvUnit,
    Encoder,
    Segmenter,
    Stochastic,
    conv_block,
    gaussian_kl,
    join,
    stack_heads,
    upsample,
)

LEAST_SCALE = 1e-4


class LatentLevel(nn.Module):
    """The Gaussian of one level, from the image's features there and the coarser level's sample."""

    def __init__(self, spatial_dims: int, width: int, latents: int, top: bool) -> None:
        super().__init__()
        carried = 0 if top else 8 * latents
        self.carry = None if top else conv_block(spatial_dims, latents, carried, 2)
        self.block = conv_block(spatial_dims, width + carried, width, 2)
        self.moments = Conv(spatial_dims, width, 2 * latents, 1)

    def forward(self, features: Tensor, coarser: Tensor | None) -> tuple[Tensor, Tensor]:
        if self.carry is not None and coarser is not None:
            features = join(self.carry(upsample(coarser, linear=True)), features)
        mean, raw = self.moments(self.block(features)).float().chunk(2, dim=-1)
        return mean, F.softplus(raw) + LEAST_SCALE


class LikelihoodLevel(nn.Module):
    """Decodes one level's sample ``lift`` resolutions finer, beside the coarser level's features."""

    def __init__(self, spatial_dims: int, width: int, coarser: int, latents: int, lift: int, structures: int) -> None:
        super().__init__()
        self.read = conv_block(spatial_dims, latents, width, 2)
        self.lifts = nn.ModuleList(ConvUnit(spatial_dims, width, width) for _ in range(lift))
        self.merge = conv_block(spatial_dims, width + coarser, width, 2) if coarser else None
        self.head = Conv(spatial_dims, width, structures, 1)

    def forward(self, sample: Tensor, coarser: Tensor | None) -> tuple[Tensor, Tensor]:
        features = self.read(sample)
        for unit in self.lifts:
            features = unit(upsample(features))
        if self.merge is not None and coarser is not None:
            features = self.merge(join(features, upsample(coarser)))
        return features, self.head(features).float()


class MapNoise(Stochastic):
    """Noise for maps of any size: a held draw's one number seeds them."""

    def noise_size(self) -> int:
        return 1

    def forward(self, shapes: list[torch.Size], device: torch.device) -> list[Tensor]:
        seeds = self.noise([1], device).view(torch.int32).flatten().tolist()
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        return [torch.stack([torch.randn(1, *shape, generator=g) for g in generators]).to(device) for shape in shapes]


class PHiSeg(Segmenter):
    """The decoder sees only the latents, and adds its levels' logits up from coarse to fine.

    Args:
        channels: a width per resolution. The coarsest ``latent_levels`` of them have latents.
    """

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        structures: int,
        channels: Sequence[int] = (32, 64, 128, 192, 192, 192, 192),
        convs: int = 3,
        latents: int = 2,
        latent_levels: int = 5,
    ) -> None:
        super().__init__(len(channels), latent=True)
        self.structures = structures
        self.latents = latents
        self.prior_encoder = Encoder(spatial_dims, in_channels, channels, convs)
        self.posterior_encoder = Encoder(spatial_dims, in_channels + structures, channels, convs)
        deep, shallow = channels[::-1][:latent_levels], channels[:latent_levels][::-1]
        self.priors, self.posteriors = (
            nn.ModuleList(LatentLevel(spatial_dims, width, latents, top=not k) for k, width in enumerate(deep))
            for _ in range(2)
        )
        self.likelihoods = nn.ModuleList(
            LikelihoodLevel(spatial_dims, width, coarser, latents, len(channels) - latent_levels, structures)
            for width, coarser in zip(shallow, [0, *shallow[:-1]], strict=True)
        )
        self.map_noise = MapNoise()

    def encode(self, image: Tensor) -> list[Tensor]:
        return self.prior_encoder(image)

    def _partial_sums(self, samples: list[Tensor]) -> list[Tensor]:
        features = None
        sums: list[Tensor] = []
        for sample, level in zip(samples, self.likelihoods, strict=True):
            features, logits = level(sample, features)
            sums = [upsample(earlier) for earlier in sums]
            sums.append(logits + (sums[-1] if sums else -3.0))
        return sums

    def decode(self, features: list[Tensor]) -> Tensor:
        levels = features[::-1][: len(self.priors)]
        noises = self.map_noise([(*level.shape[2:-1], self.latents) for level in levels], features[0].device)
        samples: list[Tensor] = []
        for prior, level, noise in zip(self.priors, levels, noises, strict=True):
            mean, scale = prior(level, samples[-1] if samples else None)
            samples.append(mean + scale * noise)
        return stack_heads(self._partial_sums(samples)[-1:], self.structures)

    def forward_train(self, batch: Any) -> Any:
        image, chosen = batch["image"], one_rater(batch)
        prior_levels = self.encode(image)
        posterior_levels = self.posterior_encoder(torch.cat([image, chosen["target"][:, :, 0]], dim=1))
        samples: list[Tensor] = []
        kl = image.new_zeros(())
        for prior, posterior in zip(self.priors, self.posteriors, strict=True):
            coarser = samples[-1] if samples else None
            mean, scale = posterior(posterior_levels.pop(), coarser)
            prior_moments = prior(prior_levels.pop(), coarser)
            kl = 4 * kl + gaussian_kl(mean, scale, *prior_moments).sum()  # level l weighs 4^l
            samples.append(mean + scale * torch.randn_like(scale))
        logits = stack_heads(self._partial_sums(samples), self.structures)[0]
        return chosen | {"logits": logits, "kl": kl / len(image)}
