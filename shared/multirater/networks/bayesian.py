"""Bayes-by-Backprop convolutions (Blundell et al. 2015), and holding their draws fixed.

Whatever may depend on the draw is laid out as ``(draws, batch, *spatial, channels)``. The first axis has length 1
until a random layer is passed, so broadcasting does all the work before that layer once.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F


def split_axis(tensor: Tensor, axis: int, outer: int, inner: int) -> Tensor:
    """``unflatten``, which an ONNX export would tie to the size of its example."""
    return tensor.reshape(list(tensor.shape[:axis]) + [outer, inner] + list(tensor.shape[axis + 1 :]))


def to_images(features: Tensor) -> Tensor:
    """View ``(draws, batch, *spatial, channels)`` as a channels-last ``(draws * batch, channels, *spatial)``."""
    return features.flatten(0, 1).movedim(features.dim() - 2, 1)  # ONNX takes no negative axis here


def to_draws(images: Tensor, draws: int) -> Tensor:
    """The inverse of `to_images`."""
    return split_axis(images.movedim(1, images.dim() - 1), 0, draws, -1)


class Stochastic(nn.Module):
    """A layer that turns standard normal noise into a draw: fresh on every call, unless `hold_draws` fixes it."""

    def __init__(self) -> None:
        super().__init__()
        self.held = torch.empty(0)

    def noise(self, shape: list[int], device: torch.device) -> Tensor:
        """Noise of ``(draws, *shape)``."""
        if self.held.numel() == 0:
            return torch.randn([1] + shape, device=device)
        return self.held.to(device).reshape([self.held.shape[0]] + shape)

    def noise_size(self) -> int:
        """How many numbers one draw takes."""
        raise NotImplementedError


_LAYERS: WeakKeyDictionary[nn.Module, list[Stochastic]] = WeakKeyDictionary()


def _stochastic_layers(network: nn.Module) -> list[Stochastic]:
    """Kept, since searching for them at each pass takes a tenth of a slice's prediction."""
    if network not in _LAYERS:
        _LAYERS[network] = [layer for layer in network.modules() if isinstance(layer, Stochastic)]
    return _LAYERS[network]


def noise_size(network: nn.Module) -> int:
    """How many random numbers one draw of a network takes."""
    return sum(layer.noise_size() for layer in _stochastic_layers(network))


def _noise(seed: int, draw: int, size: int) -> np.ndarray:
    return np.random.default_rng([seed, draw]).standard_normal(size, np.float32)


_recent_noise = lru_cache(maxsize=64)(_noise)  # every box of every image uses the same draws


@contextmanager
def hold_draws(network: nn.Module, draws: Sequence[int], seed: int = 0) -> Iterator[None]:
    """Fix the numbered draws for every call in the block, such as all windows of one image.

    Draw ``k`` of a seed is the same whichever draws are held beside it, on any device.

    >>> with hold_draws(network, [0]):
    ...     assert torch.equal(network(image), network(image))
    """
    layers = _stochastic_layers(network)
    sizes = [layer.noise_size() for layer in layers]
    make_noise = _recent_noise if sum(sizes) < 2**21 else _noise
    noise = np.stack([make_noise(seed, draw, sum(sizes)) for draw in draws])
    before = [layer.held for layer in layers]
    for layer, part in zip(layers, torch.from_numpy(noise).split(sizes, dim=1), strict=True):
        layer.held = part
    try:
        yield
    finally:
        for layer, part in zip(layers, before, strict=True):
            layer.held = part


def gaussian_kl(mean: Tensor, std: Tensor, prior_mean: Tensor | float, prior_std: Tensor | float) -> Tensor:
    """KL(N(mean, std²) || N(prior_mean, prior_std²)), element by element."""
    ratio = std / prior_std
    return (ratio.square() + ((mean - prior_mean) / prior_std).square() - 1) / 2 - ratio.log()


class Conv(nn.Module):
    """A size-keeping convolution over ``(draws, batch, *spatial, channels)``."""

    def __init__(self, spatial_dims: int, in_channels: int, out_channels: int, kernel_size: int) -> None:
        super().__init__()
        bound = 1 / math.sqrt(in_channels * kernel_size**spatial_dims)
        shape = (out_channels, *[kernel_size] * spatial_dims, in_channels)
        self.weight = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(out_channels))

    def kernels(self) -> Tensor:
        """One kernel per draw: ``(draws, out_channels, *kernel, in_channels)``."""
        return self.weight[None]

    def forward(self, features: Tensor) -> Tensor:
        kernels = self.kernels()
        draws = kernels.shape[0]
        if draws == 1:
            return self._convolve(features, kernels[0])
        if kernels.shape[2] == 1:
            matrices = kernels.flatten(2).transpose(1, 2)
            result = torch.baddbmm(self.bias, features.flatten(1, -2).expand(draws, -1, -1), matrices)
            return result.unflatten(1, features.shape[1:-1])
        return torch.cat([self._convolve(features[k % features.shape[0]][None], kernels[k]) for k in range(draws)])

    def over_join(self, coarse: Tensor, fine: Tensor, stride: list[int]) -> Tensor:
        """What a kernel of size 3 gives on coarse features with voxels repeated by ``stride``, joined with fine ones.

        Repeating and then convolving is one transposed convolution, at 4/9 of the work in 2D and 8/27 in 3D.
        """
        kernel = self.weight
        width = coarse.shape[-1]
        spread = kernel[..., :width].transpose(0, kernel.dim() - 1)
        for axis in range(1, kernel.dim() - 1):
            first, middle, last = spread.unbind(axis)
            taps = [last, middle + last, first + middle, first] if stride[axis - 1] > 1 else [last, middle, first]
            spread = torch.stack(taps, dim=axis)
        images, weight = to_images(coarse), spread.movedim(kernel.dim() - 1, 1)
        if images.dim() == 4:
            images = F.conv_transpose2d(images, weight, stride=stride, padding=1)
        else:
            images = F.conv_transpose3d(images, weight, stride=stride, padding=1)
        return self._convolve(fine, kernel[..., width:].contiguous()) + to_draws(images, coarse.shape[0])

    def _convolve(self, features: Tensor, kernel: Tensor) -> Tensor:
        images, weight = to_images(features), kernel.movedim(kernel.dim() - 1, 1)
        padding = kernel.shape[1] // 2
        if images.dim() == 4:
            return to_draws(F.conv2d(images, weight, self.bias, padding=padding), features.shape[0])
        return to_draws(F.conv3d(images, weight, self.bias, padding=padding), features.shape[0])

    @torch.no_grad()
    def rescale(self, scale: Tensor, shift: Tensor) -> None:
        """Absorb ``output * scale + shift``, per output channel."""
        self.weight.movedim(0, -1).mul_(scale)
        self.bias.mul_(scale).add_(shift)


class BayesianConv(Conv, Stochastic):
    """A convolution whose kernel is N(weight, softplus(rho)²), with the prior N(0, prior_std²).

    It draws in evaluation mode too. The bias is not random.
    """

    def __init__(
        self, spatial_dims: int, in_channels: int, out_channels: int, kernel_size: int, prior_std: float = 0.1
    ) -> None:
        super().__init__(spatial_dims, in_channels, out_channels, kernel_size)
        self.rho = nn.Parameter(torch.full_like(self.weight, -5.0))
        self.prior_std = prior_std

    def noise_size(self) -> int:
        return self.weight.numel()

    def kernels(self) -> Tensor:
        return self.weight + F.softplus(self.rho) * self.noise(list(self.weight.shape), self.weight.device)

    def kl(self) -> Tensor:
        """The closed-form divergence of the kernel's distribution from its prior."""
        return gaussian_kl(self.weight, F.softplus(self.rho), 0.0, self.prior_std).sum()

    @torch.no_grad()
    def rescale(self, scale: Tensor, shift: Tensor) -> None:
        super().rescale(scale, shift)
        std = (F.softplus(self.rho).movedim(0, -1) * scale.abs()).movedim(-1, 0)
        self.rho.copy_(std + torch.log(-torch.expm1(-std)))


def weight_kl(network: nn.Module) -> Tensor:
    """The summed KL of a network's Bayesian layers; 0 if it has none."""
    return sum(
        (layer.kl() for layer in _stochastic_layers(network) if isinstance(layer, BayesianConv)), torch.zeros(())
    )
