"""OMBA-UNet: one encoder, many Bayesian decoders, attention (Hu et al. 2023, arXiv:2306.16556)."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from torch import nn

from ..errors import InputError
from .backbones import UNetEncoder, WindowedBackbone
from .bayesian import Conv
from .blocks import Decoder, Strides, convolution, level_strides
from .rater_embeddings import ConfusionHead, EmbeddingHead
from .rater_heads import DecoderPerRater, GatingNetwork, RaterDecoder, StructureActivation
from .reliability import RaterReliability

PARTS = ("gates", "blocks", "heads")
RATER_MODELS = ("decoders", "embedding", "confusion")
INITIAL_LOGIT = -3.0  # most of an image is background


def _head(convolve: Callable[[int, int], Conv], rater_model: str, structures: int, heads: int) -> nn.Module:
    layer = convolve(structures * {"decoders": heads, "embedding": 1, "confusion": 3}[rater_model], 1)
    nn.init.constant_(layer.bias, INITIAL_LOGIT)
    if rater_model == "confusion":
        return ConfusionHead(layer, heads - 1, structures)
    return EmbeddingHead(layer, heads, structures) if rater_model == "embedding" else layer


class OMBAUNet(DecoderPerRater):
    """A U-Net with one decoder per rater, in 2D or 3D.

    >>> network = OMBAUNet(spatial_dims=2, in_channels=1, structures=1, raters=3)
    >>> network(torch.zeros(1, 1, 50, 70)).shape
    torch.Size([1, 3, 50, 70])

    Args:
        structures: how many structures each hypothesis segments. They may overlap.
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
        strides: between each two levels, 1 or 2 for each axis; by default, 2.
        rater_model: for named raters, ``decoders`` as in the paper, or one decoder under an `EmbeddingHead`
            (``embedding``) or a `ConfusionHead` (``confusion``).
        softmax, nested: as in `StructureActivation`.
        centre_radius: for crops that are centred on their structure: the encoder is told which voxels are within this
            distance of the centre.
        backbone: a whole segmentation network in place of the U-Net. Each decoder is then only its output layer, on
            the ``backbone_channels`` maps that this network gives for inputs of the size ``backbone_window``.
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
        backbone: nn.Module | None = None,
        backbone_channels: int = 16,
        backbone_window: Sequence[int] | None = None,
        strides: Strides = None,
        rater_model: str = "decoders",
        softmax: bool = False,
        nested: Sequence[Sequence[int]] = (),
        centre_radius: float = 0.0,
    ) -> None:
        if rater_model not in RATER_MODELS:
            raise InputError(f"network_def#rater_model is {rater_model!r}. Give one of {', '.join(RATER_MODELS)}.")
        if anonymous and rater_model != "decoders":
            raise InputError(f"--rater_model {rater_model} needs named raters. Pass --raters named, or leave it out.")
        if not anonymous:
            decoders = 1 if decoders == 1 or rater_model != "decoders" else raters
            heads = {"decoders": 1, "embedding": raters, "confusion": raters + 1}[rater_model]
        decoders = decoders or raters
        if isinstance(bayesian, str) or not set(bayesian) <= set(PARTS):
            raise InputError(f"network_def#bayesian is {bayesian!r}. Give a list drawn from {list(PARTS)}.")
        if backbone is not None:
            channels = [backbone_channels]
            skip_channels = decoder_channels = strides = None
        skips = skip_channels or channels
        widths = decoder_channels or skips[:-1]
        if not len(channels) == len(skips) == len(widths) + 1:
            raise InputError(
                f"network_def has the channels {list(channels)}, skip_channels {list(skips)} and decoder_channels "
                f"{list(widths)}. Give as many skip_channels as channels, and one fewer decoder_channels."
            )
        strides = level_strides(strides, spatial_dims, len(channels))
        if len(strides) != len(widths) or any(len(each) != spatial_dims or set(each) - {1, 2} for each in strides):
            raise InputError(f"network_def#strides is {strides}. Give {len(widths)} lists with 1 or 2 for each axis.")
        backbones: list[nn.Module]
        if backbone is None:
            encoders = 1 if shared_encoder else decoders
            backbones = [
                UNetEncoder(spatial_dims, in_channels, channels, skips, strides, centre_radius) for _ in range(encoders)
            ]
        else:
            backbones = [WindowedBackbone(backbone, backbone_window or [64] * spatial_dims)]
        rater_decoders = [
            RaterDecoder(
                Decoder(spatial_dims, skips, widths, decoder_convs, attention, bayesian, linear_upsampling, strides),
                _head(
                    partial(convolution("heads" in bayesian), spatial_dims, (widths or skips)[0]),
                    rater_model,
                    structures,
                    heads,
                ),
            )
            for _ in range(decoders)
        ]
        gating = GatingNetwork(spatial_dims, channels[-2:], structures, decoders * heads) if anonymous else None
        named = not anonymous and decoders * heads >= raters
        super().__init__(
            backbones,
            rater_decoders,
            gating,
            len(channels),
            structures,
            heads,
            named,
            StructureActivation(softmax, nested),
            RaterReliability(raters, structures) if rater_model == "confusion" else None,
        )
        self.divisors = np.prod([[1] * spatial_dims, *strides], axis=0).tolist()
