"""Choosing where in an image to train."""

import math

import numpy as np
import torch
from torch import Tensor

from ..io.boxes import cut

FOREGROUND_SHARE = 2 / 3
MOST_CANDIDATES = 2**18  # voxels among which a region's centre is chosen


def foreground_voxel(masks: Tensor) -> Tensor | None:
    """A random voxel of a random structure in ``(structures, raters, *spatial)`` masks; None if all are empty."""
    for structure in torch.randperm(len(masks)).tolist() if len(masks) > 1 else [0]:
        voxels = masks[structure].amax(dim=0).nonzero().cpu()
        if len(voxels):
            return voxels[torch.randint(len(voxels), ())]
    return None


def crop_region(example: dict[str, np.ndarray], size: int) -> dict[str, np.ndarray]:
    """A random cube of an example, mostly around a foreground voxel. Of an example on disk, little else is read."""
    shape = np.array(example["image"].shape[1:])
    centre = torch.rand(len(shape)).numpy() * shape
    if torch.rand(()) < FOREGROUND_SHARE:
        step = math.ceil((shape.prod() / MOST_CANDIDATES) ** (1 / len(shape)))
        first = torch.randint(step, shape.shape).numpy()
        sparse = np.array(cut(example["label"], (slice(start, None, step) for start in first)))
        if sparse.size and (voxel := foreground_voxel(torch.from_numpy(sparse))) is not None:
            centre = first + voxel.numpy() * step
    box = [slice(start, start + size) for start in np.minimum(centre - size / 2, shape - size).clip(0).astype(int)]
    return example | {key: cut(example[key], box) for key in ("image", "label")}
