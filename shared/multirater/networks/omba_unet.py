"""OMBA-UNet: one encoder, many Bayesian decoders, attention (Hu et al. 2023, arXiv:2306.16556)."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..io.boxes import Box
from .bayesian import Conv
from .blocks import ConvUnit, Decoder, Encoder, convolution
from .segmenter import Segmenter, stack_heads

PARTS = ("gates", "blocks", "heads")
RARE = -3.0  # the logit that heads start at: most of an image is background


class Weigher(nn.Module):
    """Predicts the weight of each hypothesis, and of "nothing here", from attention-pooled features."""

    def __init__(self, spatial_dims: int, channels: Sequence[int], structures: int, hypotheses: int) -> None:
        super().__init__()
        self.structures = structures
        self.focus = nn.ModuleList(Conv(spatial_dims, width, 1, 1) for width in channels)
        self.score = nn.Sequential(
            nn.Linear(sum(channels), 128), nn.ReLU(), nn.Linear(128, structures * (hypotheses + 1))
        )

    def forward(self, levels: list[Tensor]) -> Tensor:
        pooled: list[Tensor] = []
        for index, focus in enumerate(self.focus):
            where = focus(levels[index])[0].flatten(1).softmax(dim=1)
            pooled.append((where[:, None].to(levels[index].dtype) @ levels[index][0].flatten(1, -2))[:, 0])
        scores = self.score(torch.cat(pooled, dim=1)).float().unflatten(1, (self.structures, -1))
        nothing = scores[..., -1:].sigmoid()
        return torch.cat([scores[..., :-1].softmax(dim=-1) * (1 - nothing), nothing], dim=-1)


class Branch(nn.Module):
    """One decoder and its output layer."""

    def __init__(self, decoder: Decoder, head: Conv) -> None:
        super().__init__()
        self.decoder = decoder
        self.head = head
        nn.init.constant_(head.bias, RARE)

    def forward(self, skips: list[Tensor]) -> Tensor:
        return self.head(self.decoder(skips))

    @torch.jit.unused
    def within(self, skips: list[Tensor], box: Box) -> Tensor:
        features, part = self.decoder.around(skips, box)
        return self.head(features)[:, :, *part]


class Trunk(nn.Module):
    """An encoder, and the layers that narrow its levels into skips. Returns the skips, then the levels."""

    def __init__(
        self, spatial_dims: int, in_channels: int, channels: Sequence[int], skip_channels: Sequence[int]
    ) -> None:
        super().__init__()
        self.encoder = Encoder(spatial_dims, in_channels, channels)
        self.narrow = nn.ModuleList(
            nn.Identity() if wide == narrow else ConvUnit(spatial_dims, wide, narrow, kernel_size=1)
            for wide, narrow in zip(channels, skip_channels, strict=True)
        )

    def forward(self, image: Tensor) -> list[Tensor]:
        levels = self.encoder(image)
        return [narrow(levels[index]) for index, narrow in enumerate(self.narrow)] + levels


class OMBAUNet(Segmenter):
    """A U-Net with one decoder per rater, in 2D or 3D.

    >>> network = OMBAUNet(spatial_dims=2, in_channels=1, structures=1, raters=3)
    >>> network(torch.zeros(1, 1, 50, 70)).shape
    torch.Size([1, 3, 50, 70])

    Args:
        structures: how many structures each hypothesis outlines. They may overlap.
        raters: how many raters there are; if they are anonymous, the most that one case has.
        anonymous: hypotheses stand for no one rater, and have weights predicted from the image.
        decoders: how many, when raters are anonymous. Named raters get one each, unless this is 1.
        heads: hypotheses per decoder, when raters are anonymous.
        channels: the encoder's widths, finest level first.
        skip_channels: the widths that the decoders see of each level; by default, all of it.
        decoder_channels: each decoder's widths, finest first, one level fewer; by default those of the skips.
        decoder_convs: convolutions per decoder level. The encoder has two.
        attention: gate each skip, separately in each decoder.
        bayesian: the parts of each decoder that are Bayesian, of ``gates``, ``blocks`` and ``heads``.
        shared_encoder: False gives each decoder an encoder of its own: an ensemble of U-Nets.
        linear_upsampling: interpolate linearly, rather than repeat voxels.
    """

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        structures: int,
        raters: int,
        anonymous: bool = False,
        decoders: int | None = None,
        heads: int = 1,
        channels: Sequence[int] = (16, 32, 48, 64),
        skip_channels: Sequence[int] | None = None,
        decoder_channels: Sequence[int] | None = None,
        decoder_convs: int = 1,
        attention: bool = True,
        bayesian: Sequence[str] = ("gates", "heads"),
        shared_encoder: bool = True,
        linear_upsampling: bool = False,
    ) -> None:
        if not anonymous:
            decoders, heads = 1 if decoders == 1 else raters, 1
        decoders = decoders or raters
        super().__init__(len(channels), named=not anonymous and decoders == raters, hypotheses=decoders * heads)
        if isinstance(bayesian, str) or not set(bayesian) <= set(PARTS):
            raise InputError(f"bayesian: expected a list drawn from {list(PARTS)}, found {bayesian!r}")
        skips = skip_channels or channels
        widths = decoder_channels or skips[:-1]
        if not len(channels) == len(skips) == len(widths) + 1:
            raise InputError(
                f"channels: expected as many skip_channels and one fewer decoder_channels as {list(channels)}, "
                f"found {list(skips)} and {list(widths)}"
            )
        self.structures = structures
        self.levels = len(channels)
        self.trunks = nn.ModuleList(
            Trunk(spatial_dims, in_channels, channels, skips) for _ in range(1 if shared_encoder else decoders)
        )
        self.branches = nn.ModuleList(
            Branch(
                Decoder(spatial_dims, skips, widths, decoder_convs, attention, bayesian, linear_upsampling),
                convolution("heads" in bayesian)(spatial_dims, widths[0], structures * heads, 1),
            )
            for _ in range(decoders)
        )
        self.weigher = Weigher(spatial_dims, channels[-2:], structures, decoders * heads) if anonymous else None

    @torch.jit.unused
    def freeze(self) -> None:
        super().freeze()
        self.branches.requires_grad_(False)

    def encode(self, image: Tensor) -> list[Tensor]:
        features: list[Tensor] = []
        for trunk in self.trunks:
            features += trunk(image)
        return features

    def _skips(self, features: list[Tensor], branch: int) -> list[Tensor]:
        start = 2 * self.levels * branch % len(features)
        return features[start : start + self.levels]

    def decode(self, features: list[Tensor]) -> Tensor:
        heads = [branch(self._skips(features, index)) for index, branch in enumerate(self.branches)]
        return stack_heads(heads, self.structures)

    @torch.jit.unused
    def decode_within(self, features: list[Tensor], box: Box) -> Tensor:
        branches: Iterable[Any] = self.branches
        heads = [branch.within(self._skips(features, index), box) for index, branch in enumerate(branches)]
        return stack_heads(heads, self.structures)

    def weigh(self, features: list[Tensor]) -> Tensor | None:
        return None if self.weigher is None else self.weigher(features[-2:])

    @torch.no_grad()
    def attention_maps(self, image: Tensor) -> list[list[Tensor]]:
        """The gates' coefficients under one draw: per decoder, per level from the coarsest, ``(batch, *spatial)``.

        They cover the image as `pad` extends it. Without attention the lists are empty.
        """
        features = self.encode(self.pad(image))
        maps: list[list[Tensor]] = []
        for index, branch in enumerate(self.branches):
            *skips, coarse = self._skips(features, index)
            maps.append([])
            for skip, level in zip(skips[::-1], branch.get_submodule("decoder.levels").children(), strict=True):
                if isinstance(gate := level.gate, nn.Module):
                    maps[-1].append(gate(skip, coarse)[0, ..., 0])
                coarse = level(skip, coarse)
        return maps
