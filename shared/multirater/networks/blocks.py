"""The parts of a U-Net, in 2D and 3D. Features are ``(draws, batch, *spatial, channels)`` throughout."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..io.boxes import Box, grown, relative
from .bayesian import BayesianConv, Conv, split_axis, to_draws, to_images

Strides = Sequence[Sequence[int]] | None


def convolution(bayesian: bool) -> type[Conv]:
    """The kind of convolution for a part that is, or is not, Bayesian."""
    return BayesianConv if bayesian else Conv


def pad_to_multiple(tensor: Tensor, multiples: list[int]) -> Tensor:
    """Extend the far ends of the last axes with zeros, each to a multiple of its number."""
    padding: list[int] = []
    for index, multiple in enumerate(multiples):
        padding = [0, -tensor.shape[tensor.dim() - len(multiples) + index] % multiple] + padding
    return F.pad(tensor, padding)


def crop_to(maps: Tensor, image: Tensor) -> Tensor:
    """Undo `pad_to_multiple` on channels-first maps of a padded image."""
    for axis in range(2, image.dim()):
        maps = maps.narrow(axis, 0, image.shape[axis])
    return maps


def pool(features: Tensor, stride: list[int]) -> Tensor:
    """Halve each spatial axis whose stride is 2, by averaging."""
    count = 1
    for index, step in enumerate(stride):  # on CPUs, avg_pool3d has no bfloat16 and takes ten times as long
        if step > 1:
            even, odd = split_axis(features, index + 2, -1, 2).unbind(index + 3)
            features = even + odd
            count *= 2
    return features / count


def upsample(features: Tensor, linear: bool = False, stride: list[int] | None = None) -> Tensor:
    """Undo the size that `pool` gives. Without a stride, every spatial axis is doubled."""
    images = to_images(features)
    mode = ("bilinear" if images.dim() == 4 else "trilinear") if linear else "nearest"
    factors = [2.0] * (images.dim() - 2) if stride is None else [float(step) for step in stride]
    return to_draws(F.interpolate(images, scale_factor=factors, mode=mode), features.shape[0])


def level_strides(strides: Strides, spatial_dims: int, levels: int) -> list[list[int]]:
    """Between each two levels, 1 or 2 for each axis; by default, 2."""
    return [list(stride) for stride in strides or [[2] * spatial_dims] * (levels - 1)]


def join(first: Tensor, second: Tensor) -> Tensor:
    """Concatenate channels, repeating the side that does not depend on the draw."""
    shape = [max(first.shape[0], second.shape[0])] + [-1] * (first.dim() - 1)
    return torch.cat([first.expand(shape), second.to(first.dtype).expand(shape)], dim=-1)


class ConvUnit(nn.Module):
    """Convolution, batch normalisation, ReLU."""

    def __init__(
        self, spatial_dims: int, in_channels: int, out_channels: int, kernel_size: int = 3, bayesian: bool = False
    ) -> None:
        super().__init__()
        self.conv = convolution(bayesian)(spatial_dims, in_channels, out_channels, kernel_size)
        self.norm: nn.Module = (nn.BatchNorm2d if spatial_dims == 2 else nn.BatchNorm3d)(out_channels)

    def forward(self, features: Tensor) -> Tensor:
        return self._activated(self.conv(features))

    def over_join(self, coarse: Tensor, fine: Tensor, stride: list[int]) -> Tensor:
        """The unit with `Conv.over_join` as its convolution."""
        return self._activated(self.conv.over_join(coarse, fine, stride))

    def _activated(self, features: Tensor) -> Tensor:
        return to_draws(torch.relu_(self.norm(to_images(features))), features.shape[0])

    def fold(self) -> None:
        """Move the normalisation's running statistics into the convolution."""
        norm = self.norm
        if isinstance(norm, nn.BatchNorm2d | nn.BatchNorm3d):
            assert norm.running_var is not None
            assert norm.running_mean is not None
            scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
            self.conv.rescale(scale, norm.bias - norm.running_mean * scale)
            self.norm = nn.Identity()


def folded[Network: nn.Module](network: Network) -> Network:
    """A copy for inference, with every normalisation folded into its convolution.

    Activations that a network keeps from training, as DynUNet does, are detached, since they cannot be copied.
    """
    attributes = [value for module in network.modules() for value in vars(module).values()]
    kept = [each for value in attributes for each in (value if isinstance(value, list) else [value])]
    activations = {id(each): each.detach() for each in kept if isinstance(each, Tensor) and not each.is_leaf}
    network = copy.deepcopy(network, activations).eval().requires_grad_(False)
    for unit in [module for module in network.modules() if isinstance(module, ConvUnit)]:
        unit.fold()
    return network


def conv_block(
    spatial_dims: int, in_channels: int, out_channels: int, convs: int, bayesian: bool = False
) -> nn.Sequential:
    """``convs`` units in a row."""
    widths = [in_channels] + [out_channels] * (convs - 1)
    return nn.Sequential(*(ConvUnit(spatial_dims, width, out_channels, bayesian=bayesian) for width in widths))


class Encoder(nn.Module):
    """Maps ``(batch, in_channels, *spatial)`` to the features of each level, finest first."""

    def __init__(
        self, spatial_dims: int, in_channels: int, channels: Sequence[int], convs: int = 2, strides: Strides = None
    ) -> None:
        super().__init__()
        self.strides = [[1] * spatial_dims, *level_strides(strides, spatial_dims, len(channels))]
        widths = zip([in_channels, *channels[:-1]], channels, strict=True)
        self.levels = nn.ModuleList(conv_block(spatial_dims, before, after, convs) for before, after in widths)

    def forward(self, image: Tensor) -> list[Tensor]:
        features = to_draws(image, 1).contiguous()
        levels: list[Tensor] = []
        for index, level in enumerate(self.levels):
            features = level(pool(features, self.strides[index]) if index > 0 else features)
            levels.append(features)
        return levels


class AttentionGate(nn.Module):
    """One coefficient in 0..1 per voxel of a skip, computed on the coarser grid as in Oktay et al. (2018)."""

    def __init__(self, stride: list[int], skip_channels: int, coarse_channels: int, bayesian: bool) -> None:
        super().__init__()
        self.stride = stride
        spatial_dims = len(stride)
        conv = convolution(bayesian)
        hidden = max(skip_channels // 2, 1)
        self.skip = conv(spatial_dims, skip_channels, hidden, 1)
        self.coarse = conv(spatial_dims, coarse_channels, hidden, 1)
        self.score = conv(spatial_dims, hidden, 1, 1)

    def forward(self, skip: Tensor, coarse: Tensor) -> Tensor:
        hidden = torch.relu_(self.skip(pool(skip, self.stride)) + self.coarse(coarse))
        return upsample(torch.sigmoid(self.score(hidden)), True, self.stride)


class DecoderLevel(nn.Module):
    """Upsamples, joins the skip (gated, if there is a gate) and convolves."""

    def __init__(self, block: nn.Sequential, gate: AttentionGate | None, linear: bool, stride: list[int]) -> None:
        super().__init__()
        self.stride = stride
        self.gate = gate
        self.block = block
        self.linear = linear
        self.shortcut = not linear and not any(isinstance(part, BayesianConv) for part in block.modules())

    def forward(self, skip: Tensor, coarse: Tensor) -> Tensor:
        if self.gate is not None:
            gate = self.gate(skip, coarse)
            skip = skip * gate.expand(gate.shape[:-1] + skip.shape[-1:]).contiguous()  # broadcasting is slower
        if not self.shortcut:
            return self.block(join(upsample(coarse, self.linear, self.stride), skip))
        for index, unit in enumerate(self.block):
            skip = unit(skip) if index > 0 else unit.over_join(coarse, skip, self.stride)  # type: ignore[operator]
        return skip


class Decoder(nn.Module):
    """Maps an encoder's levels to features at full resolution.

    Args:
        skip_channels: the width of each level of the encoder, finest first.
        channels: the width of each level of the decoder, finest first; one fewer.
        bayesian: which parts are Bayesian, of ``"gates"`` and ``"blocks"``.
    """

    def __init__(
        self,
        spatial_dims: int,
        skip_channels: Sequence[int],
        channels: Sequence[int],
        convs: int,
        attention: bool = False,
        bayesian: Sequence[str] = (),
        linear: bool = False,
        strides: Strides = None,
    ) -> None:
        super().__init__()
        self.halo = convs + 1  # how far a level's output depends on the edge of its input
        self.levels = nn.ModuleList()
        coarse = skip_channels[-1]
        self.strides = level_strides(strides, spatial_dims, len(skip_channels))
        for skip, width, stride in zip(skip_channels[-2::-1], channels[::-1], self.strides[::-1], strict=True):
            gate = AttentionGate(stride, skip, coarse, "gates" in bayesian) if attention else None
            block = conv_block(spatial_dims, skip + coarse, width, convs, "blocks" in bayesian)
            self.levels.append(DecoderLevel(block, gate, linear, stride))
            coarse = width

    def forward(self, skips: list[Tensor]) -> Tensor:
        features = skips[-1]
        for index, level in enumerate(self.levels):
            features = level(skips[-2 - index], features)
        return features

    @torch.jit.unused
    def around(self, skips: list[Tensor], box: Box, depth: int = 0) -> tuple[Tensor, Box]:
        """Features around a box, and the box within them. Inside it they equal what `forward` gives."""
        if depth == len(self.levels):
            return skips[depth], box
        wide = grown(box, self.halo, self.halo, skips[depth].shape[2:-1], step=2)
        pooled = tuple(
            slice(side.start // n, side.stop // n) for side, n in zip(wide, self.strides[depth], strict=True)
        )
        coarse, part = self.around(skips, pooled, depth + 1)
        inputs = skips[depth][:, :, *wide].contiguous(), coarse[:, :, *part].contiguous()
        return self.levels[-1 - depth](*inputs), relative(box, wide)
