"""From an image's channels and intensities to a network's, which span about -1..1."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from .grid import Grid
from .image import Image

AIR_HU = -900


def looks_like_ct(image: Image) -> bool:
    """From the header if it says; else whether there is air, in Hounsfield units, and nothing far beyond them."""
    if image.modality:
        return image.modality == "CT"
    voxels = image.voxels
    return voxels.dtype.kind in "if" and bool((voxels < AIR_HU).mean() > 0.001 and (voxels > 4000).mean() < 0.01)


def usual_channels(counts: list[int]) -> int:
    """How many channels a data set has. Grey pictures may lie among coloured ones."""
    return 3 if set(counts) == {1, 3} else max(counts, key=counts.count)


def _usual_range(channel: np.ndarray) -> tuple[float, float]:
    """The 0.5th and 99.5th percentile or, if they are equal, the extremes."""
    ranked = channel.astype(np.promote_types(channel.dtype, np.int16), order="K").ravel("K")
    ranked.sort()
    tail = len(ranked) // 200
    low, high = ranked[[tail, -1 - tail]] if ranked[tail] < ranked[-1 - tail] else ranked[[0, -1]]
    return float(low), float(high)


def _scaled(channel: np.ndarray, window: Sequence[float] | None, grid: Grid, source: str) -> Tensor:
    if channel.dtype.kind == "f" and not (finite := np.isfinite(channel)).all():
        if not finite.any():
            raise InputError(f"{source}: expected numbers, found only NaN or infinity")
        channel = np.where(finite, channel, channel.min(where=finite, initial=np.inf))
    (low, high), reach = (window, 1) if window is not None else (_usual_range(channel), 5)
    span = (high - low) or 1
    return grid.to_working(channel[None], lambda v: v.sub_(low).div_(span).mul_(2).sub_(1).clamp_(-reach, reach))


def network_input(image: Image, channels: int, window: Sequence[float] | None, grid: Grid) -> Tensor:
    """``(channels, *working)`` values, by a window or the image's own percentiles. What is not finite is darkest."""
    voxels = image.voxels
    if len(voxels) == 1 and channels == 3 and image.affine is None:
        voxels = voxels.repeat(3, axis=0)
    if len(voxels) != channels:
        raise InputError(
            f"{image.source}: expected {channels} channel(s), shape {(*image.shape, channels)}, "
            f"found {len(voxels)}, shape {(*image.shape, len(voxels))}"
        )
    return torch.cat([_scaled(channel, window, grid, image.source) for channel in voxels])
