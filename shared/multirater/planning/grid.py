"""The way from an image's own grid to the one that a network works on, and back."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import nibabel as nib
import numpy as np

from ..io.boxes import sizes, whole
from ..io.image import Image, has_geometry

if TYPE_CHECKING:  # figures need a grid's geometry, and not the second that importing torch takes
    from torch import Tensor

SLAB = 2**22  # voxels of a volume that are held as floats at once


def _orientation(affine: np.ndarray | None, facing: str = "RAS") -> tuple[list[int], list[int]]:
    """The stored axes in the order of R, A and S, and those that run against ``facing``."""
    if affine is None:
        return [0, 1, 2], []
    towards, sense = nib.io_orientation(affine).T
    sense *= [1 if facing[int(axis)] in "RAS" else -1 for axis in towards]
    return np.argsort(towards).tolist(), np.flatnonzero(sense < 0).tolist()


def canonical_order(image: Image) -> list[int]:
    """An image's axes in the order of R, A and S, less a 2D image's flat one."""
    shape = image.voxels.shape[1:]
    return [axis for axis in _orientation(image.affine)[0] if shape[axis] > 1 or image.spatial_dims == 3]


def canonical_axes(image: Image) -> tuple[tuple[int, ...], tuple[float, ...] | None]:
    """An image's shape and spacing with its axes towards R, A and S, less a 2D image's flat one."""
    shape = image.voxels.shape[1:]
    axes = canonical_order(image)
    spacing = None if image.affine is None else tuple(nib.affines.voxel_sizes(image.affine)[axes].tolist())
    return tuple(shape[axis] for axis in axes), spacing


def _resized(planes: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Linear interpolation that averages where it shrinks, so that a finer scan looks like a coarser one."""
    from torch.nn import functional as F

    return (
        planes if planes.shape[1:] == shape else F.interpolate(planes[None], shape, mode="bilinear", antialias=True)[0]
    )


@dataclass(frozen=True, eq=False)
class Grid:
    """An image is turned upright, cut to ``field`` and resampled to ``working``.

    Attributes:
        shape, affine: as the image's file has them.
        facing: the side of the patient towards which each upright axis runs.
        source: the image without its voxels, whose header outputs repeat.
    """

    shape: tuple[int, ...]
    affine: np.ndarray | None
    field: tuple[slice, ...]
    working: tuple[int, ...]
    facing: str = "RAS"
    source: Image | None = None

    @classmethod
    def plain(cls, shape: tuple[int, ...]) -> Grid:
        """The grid of a tensor that is used as it is."""
        return cls(shape, None, whole(shape), shape)

    @classmethod
    def from_image(cls, image: Image) -> Grid:
        """All of an image, upright, at its own resolution."""
        shape = canonical_axes(image)[0]
        return cls(image.shape, image.affine, whole(shape), shape, source=image.without_voxels())

    def canonical_index(self, voxel: np.ndarray) -> np.ndarray:
        """The place of a volume's stored voxel in `view`."""
        order, backwards = _orientation(self.affine, self.facing)
        along = [self.shape[axis] - 1 - voxel[axis] if axis in backwards else voxel[axis] for axis in order]
        return np.array(along) - [side.start for side in self.field]

    @property
    def voxel_size(self) -> float | None:
        """A voxel's volume in mm³ or, in 2D, its area in mm². None if the image has no geometry."""
        if self.affine is None or not has_geometry(self.affine):
            return None
        edges = self.affine[:3, [axis for axis, size in enumerate(self.shape) if size > 1]]
        return math.sqrt(np.linalg.det(edges.T @ edges))

    @property
    def zoom(self) -> float:
        """The network's voxels in one of the image's."""
        return math.prod(self.working) / math.prod(sizes(self.field))

    def view(self, stored: np.ndarray) -> np.ndarray:
        """A writable, upright view of the field in a ``(count, *shape)`` array."""
        order, backwards = _orientation(self.affine, self.facing)
        stored = stored if stored.ndim == 4 else stored[..., None]
        upright = np.flip(stored, tuple(axis + 1 for axis in backwards)).transpose(0, *(axis + 1 for axis in order))
        return (upright.squeeze(upright.shape.index(1, 1)) if len(self.field) == 2 else upright)[:, *self.field]

    def flat_indices(self, coordinates: Sequence[np.ndarray]) -> np.ndarray:
        """Where voxels of `view` lie in the stored array, laid out with its first axis fastest as NIfTI has it."""
        order, backwards = _orientation(self.affine, self.facing)
        shape = (*self.shape, 1)[:3]
        axes = [axis for axis in order if shape[axis] > 1 or len(self.field) == 3]
        flat = np.zeros((), np.int32)
        for axis, along, side in zip(axes, coordinates, self.field, strict=True):
            at = along.astype(np.int32) + side.start
            flat = flat + (shape[axis] - 1 - at if axis in backwards else at) * math.prod(shape[:axis])
        return flat

    def to_working(self, stored: np.ndarray, scale: Callable[[Tensor], Tensor] = lambda values: values) -> Tensor:
        """Resample ``(count, *shape)`` values to float ``(count, *working)``, after ``scale`` has met each voxel."""
        import torch

        view = self.view(stored)
        if len(self.working) == 2:
            return _resized(scale(torch.from_numpy(view.astype(np.float32, order="C"))), self.working)
        width, height, depth = self.working
        volumes = []
        for volume in view:
            slabs = np.array_split(volume.T, min(math.ceil(volume.size / SLAB), len(volume.T)))
            floats = (scale(torch.from_numpy(slab.astype(np.float32, order="C"))) for slab in slabs)
            slices = torch.cat([_resized(slab, (height, width)) for slab in floats]).flatten(1)
            volumes.append(_resized(slices[None], (depth, height * width)).view(depth, height, width).permute(2, 1, 0))
        return torch.stack(volumes).contiguous()
