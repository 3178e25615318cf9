"""From an image's intensities to a network's, which span about -1..1."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..data.fingerprints import check_finite
from ..data.hounsfield import hounsfield_fault
from ..errors import InputError
from ..io.image import Image
from .grid import Grid

Window = Sequence[float] | None


def _usual_range(channel: np.ndarray) -> tuple[float, float]:
    """The 0.5th and 99.5th percentile or, if they are equal, the extremes."""
    ranked = channel.astype(np.promote_types(channel.dtype, np.int16), order="K").ravel("K")
    ranked.sort()
    tail = len(ranked) // 200
    low, high = ranked[[tail, -1 - tail]] if ranked[tail] < ranked[-1 - tail] else ranked[[0, -1]]
    return float(low), float(high)


def _normalised(channel: np.ndarray, window: Window, grid: Grid) -> Tensor:
    if channel.dtype.kind == "f" and not (finite := np.isfinite(channel)).all():
        channel = np.where(finite, channel, channel.min(where=finite, initial=np.inf))
    low, high = window or _usual_range(channel)
    limit = 1 if window else 5
    span = (high - low) or 1
    return grid.to_working(channel[None], lambda v: v.sub_(low).div_(span).mul_(2).sub_(1).clamp_(-limit, limit))


def network_input(image: Image, windows: Sequence[Window], grid: Grid, hounsfield: bool, rgb: bool = True) -> Tensor:
    """Check an image, and bring it to ``(channels, *working)`` values. What is not finite counts as darkest.

    Args:
        windows: per channel, the intensities that map to -1 and 1. None takes the image's own percentiles.
        hounsfield: channels with a window must be in Hounsfield units.
        rgb: three channels are colours, so a grey PNG, TIFF or DICOM image may stand for them.
    """
    check_finite(image)
    voxels = image.voxels
    if rgb and (len(voxels), len(windows)) == (1, 3) and (image.affine is None or image.format == "dicom"):
        voxels = voxels.repeat(3, axis=0)
    if len(voxels) != len(windows):
        raise InputError(
            f"{image.source} has {len(voxels)} channel(s), shape {(*image.shape, len(voxels))}, but the bundle needs "
            f"{len(windows)}, shape {(*image.shape, len(windows))}. Give the channels that it was trained on."
        )
    for index, window in enumerate(windows[: len(image.voxels)]):
        if hounsfield and window and (fault := hounsfield_fault(image, index)):
            raise fault
    return torch.cat([_normalised(channel, window, grid) for channel, window in zip(voxels, windows, strict=True)])
