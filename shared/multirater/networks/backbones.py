"""Backbones: the part of a network that all raters and draws share.

Each maps ``(batch, channels, *spatial)`` to a list of ``(1, batch, *spatial, channels)`` features: what the rater head
decodes, finest first, and then as many that a gating network may pool.
"""

from collections.abc import Sequence

import torch
from monai.inferers import sliding_window_inference
from torch import Tensor, nn

from .bayesian import to_draws
from .blocks import ConvUnit, Encoder, Strides, crop_to, pad_to_multiple


def with_centre(image: Tensor, radius: float) -> Tensor:
    """Add a channel that falls from 2 at the image's centre to 0 at a distance of ``radius`` voxels."""
    squares = torch.zeros_like(image[:, :1])
    for axis in range(2, image.dim()):
        offsets = torch.arange(image.shape[axis], device=image.device).to(image.dtype)
        squares = squares + (offsets - offsets.mean()).square().view([-1] + [1] * (image.dim() - 1 - axis))
    return torch.cat([image, 2 * (1 - squares.sqrt() / radius).relu()], dim=1)


class UNetEncoder(nn.Module):
    """OMBA-UNet's backbone: an encoder, and the layers that narrow its levels into skips."""

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        channels: Sequence[int],
        skip_channels: Sequence[int],
        strides: Strides,
        centre_radius: float = 0.0,
    ) -> None:
        super().__init__()
        self.centre_radius = float(centre_radius)
        self.encoder = Encoder(spatial_dims, in_channels + (centre_radius > 0), channels, strides=strides)
        self.narrow = nn.ModuleList(
            nn.Identity() if wide == narrow else ConvUnit(spatial_dims, wide, narrow, kernel_size=1)
            for wide, narrow in zip(channels, skip_channels, strict=True)
        )

    def forward(self, image: Tensor) -> list[Tensor]:
        levels = self.encoder(with_centre(image, self.centre_radius) if self.centre_radius > 0 else image)
        return [narrow(levels[index]) for index, narrow in enumerate(self.narrow)] + levels


class WindowedBackbone(nn.Module):
    """Any network from channels-first images to feature maps of the same size, such as MONAI's.

    It gets only inputs of the size ``window``, in training and in prediction, because instance and group normalisation
    make its output depend on that size. An export cannot slide windows, and pads to a multiple of it.
    """

    def __init__(self, network: nn.Module, window: Sequence[int]) -> None:
        super().__init__()
        self.network = network
        self.window = list(window)

    def _features(self, image: Tensor) -> Tensor:
        """Of several outputs, as from deep supervision, the first."""
        output = self.network(image)
        first = output if isinstance(output, Tensor) else output[0]
        return first[:, 0] if first.dim() > image.dim() else first

    @torch.jit.unused
    def _sliding_window(self, image: Tensor) -> Tensor:
        multiples = [size if size > n else 1 for size, n in zip(self.window, image.shape[2:], strict=True)]
        padded = pad_to_multiple(image, multiples)
        if list(padded.shape[2:]) == self.window:
            return self._features(padded)
        return sliding_window_inference(padded, self.window, max(len(image), 2), self._features, mode="gaussian")  # type: ignore[return-value]

    def forward(self, image: Tensor) -> list[Tensor]:
        if torch.jit.is_scripting() or torch.jit.is_tracing():
            features = self._features(pad_to_multiple(image, self.window))
        else:
            features = self._sliding_window(image)
        features = to_draws(crop_to(features, image), 1).contiguous()
        return [features, features]
