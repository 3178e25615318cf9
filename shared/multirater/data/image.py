"""An image in memory, and where it lies."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import InputError

MAX_VOXELS = 2**30
MAX_CHANNELS = 16
LPS = np.diag([-1.0, -1.0, 1.0, 1.0])  # turns DICOM's and ITK's coordinates into RAS, and back


@dataclass(frozen=True, eq=False)
class Image:
    """An image and where it lies.

    Attributes:
        voxels: ``(channels, x, y, z)``. A 2D image has one axis of length 1.
        affine: from voxel indices to RAS millimetres. None for pictures and bare arrays, which have no geometry.
        shape: the spatial shape as the file has it, which outputs repeat.
        spatial_dims: 2 or 3. A stack of slices is a volume even if it has only one.
        modality: as a DICOM header states it.
        headers, frames: for DICOM, the header of the file that holds each slice, and the slice's place in it.
    """

    voxels: np.ndarray
    affine: np.ndarray | None
    shape: tuple[int, ...]
    spatial_dims: int
    source: str
    modality: str | None = None
    headers: tuple[Any, ...] = ()
    frames: tuple[int, ...] = ()

    def fingerprint(self) -> str:
        """Tells this image from others by its voxels, whatever its file's name or number type."""
        digest = hashlib.blake2b(digest_size=8)
        for channel in self.voxels:
            for slab in np.array_split(channel, min(channel.size // 2**22 + 1, len(channel))):
                digest.update(slab.copy(order="K").astype(np.float32, order="C").data)
        return digest.hexdigest()


def is_placed(affine: np.ndarray | None) -> bool:
    """Whether an affine says where an image lies. The identity is what tools write when they do not know."""
    return affine is not None and not np.allclose(affine, np.eye(4))


def check_size(shape: Sequence[int], source: object) -> None:
    """Refuse from its header what is too large to read."""
    if math.prod(map(int, shape)) > MAX_VOXELS:
        found = tuple(map(int, shape))
        raise InputError(f"{source}: expected at most {MAX_VOXELS:,} voxels, found a header that claims {found}")


def from_array(array: np.ndarray, spatial_dims: int, affine: np.ndarray | None = None, source: str = "image") -> Image:
    """An image from its spatial axes, then any channels. In 2D, a third axis of up to 16 holds channels."""
    found = array.shape
    if array.ndim == 5 and found[3] == 1:  # NIfTI keeps the fourth axis for time
        array = array[:, :, :, 0]
    if array.dtype.kind not in "biuf" or array.size == 0 or not 2 <= array.ndim <= 4:
        raise InputError(f"{source}: expected a {spatial_dims}D image of numbers, found {array.dtype} of shape {found}")
    shape = array.shape[:3]
    if spatial_dims == 2 and array.ndim == 3 and min(shape) > 1 and shape[2] <= MAX_CHANNELS:
        array, shape = array[:, :, None], shape[:2]
    voxels = np.moveaxis(array.reshape(array.shape + (1,) * (4 - array.ndim)), -1, 0)
    if sum(size > 1 for size in shape) != spatial_dims:
        expected = "(x, y)" if spatial_dims == 2 else "(x, y, z)"
        raise InputError(f"{source}: expected a {spatial_dims}D image of shape {expected}, found shape {found}")
    if affine is not None and np.linalg.matrix_rank(affine[:3, :3]) < 3:  # a slice with no thickness
        affine = affine.copy()
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal / np.linalg.norm(normal)
    return Image(voxels, affine, shape, spatial_dims, source)
