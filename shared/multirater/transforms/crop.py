"""Choosing where in an image to train."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..io.boxes import cut

FOREGROUND_SHARE = 2 / 3
MOST_CANDIDATES = 2**18  # voxels among which a region's centre is chosen


def unravelled(flat: Tensor, shape: Sequence[int]) -> Tensor:
    """The coordinates of flat indices, along a new last axis. ``torch.unravel_index`` would wait for a GPU."""
    return torch.stack([flat // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)], dim=-1)


def foreground_voxels(masks: Tensor) -> tuple[Tensor, Tensor]:
    """A random voxel of a random structure for each image, and whether the image has one.

    The masks are ``(batch, structures, raters, *spatial)``. Nothing here waits for their device.
    """
    drawn = masks.amax(dim=2).flatten(2) > 0
    lots = drawn.any(dim=2) * (1 + torch.rand(drawn.shape[:2], device=masks.device))
    counts = drawn.take_along_dim(lots.argmax(dim=1)[:, None, None], dim=1)[:, 0].cumsum(dim=1, dtype=torch.int32)
    ranks = (torch.rand(len(masks), 1, device=masks.device) * counts[:, -1:]).int()
    return unravelled((counts <= ranks).sum(dim=1), masks.shape[3:]), counts[:, -1] > 0


def crop_region(example: dict[str, np.ndarray], size: int) -> dict[str, np.ndarray]:
    """A random cube of an example, mostly around a foreground voxel. Of an example on disk, little else is read."""
    shape = np.array(example["image"].shape[1:])
    centre = torch.rand(len(shape)).numpy() * shape
    if torch.rand(()) < FOREGROUND_SHARE:
        step = math.ceil((shape.prod() / MOST_CANDIDATES) ** (1 / len(shape)))
        first = torch.randint(step, shape.shape).numpy()
        sparse = np.array(cut(example["label"], (slice(start, None, step) for start in first)))
        if sparse.any():
            centre = first + foreground_voxels(torch.from_numpy(sparse)[None])[0][0].numpy() * step
    box = [slice(start, start + size) for start in np.minimum(centre - size / 2, shape - size).clip(0).astype(int)]
    return example | {key: cut(example[key], box) for key in ("image", "label")}
