"""The way from an image's own grid to the one that a network works on, and back."""

from __future__ import annotations

import math
from dataclasses import dataclass

import nibabel as nib
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from .images import Image, is_placed
from .labels import bounding_box


def _orientation(affine: np.ndarray | None) -> tuple[list[int], list[int]]:
    """The stored axes in the order of R, A and S, and those that run the other way."""
    if affine is None:
        return [0, 1, 2], []
    towards, sense = nib.io_orientation(affine).T
    return np.argsort(towards).tolist(), np.flatnonzero(sense < 0).tolist()


def upright_axes(image: Image) -> tuple[tuple[int, ...], tuple[float, ...] | None]:
    """An image's shape and spacing with its axes towards R, A and S, less a 2D image's flat one."""
    shape = image.voxels.shape[1:]
    axes = [axis for axis in _orientation(image.affine)[0] if shape[axis] > 1]
    spacing = None if image.affine is None else tuple(nib.affines.voxel_sizes(image.affine)[axes].tolist())
    return tuple(shape[axis] for axis in axes), spacing


def _interpolation(stored: int, working: int) -> Tensor:
    """The ``(stored, working)`` matrix of linear interpolation between voxel centres."""
    at = ((torch.arange(stored) + 0.5) * (working / stored) - 0.5).clamp(0, working - 1)
    return (1 - (at[:, None] - torch.arange(working)).abs()).clamp(min=0)


@dataclass(frozen=True, eq=False)
class Grid:
    """An image is turned upright, cut to ``field`` and resampled to ``working``.

    Attributes:
        shape, affine: as the image's file has them.
    """

    shape: tuple[int, ...]
    affine: np.ndarray | None
    field: tuple[slice, ...]
    working: tuple[int, ...]

    @classmethod
    def plain(cls, shape: tuple[int, ...]) -> Grid:
        """The grid of a tensor that is used as it is."""
        return cls(shape, None, tuple(slice(0, size) for size in shape), shape)

    @property
    def voxel_size(self) -> float | None:
        """A voxel's volume in mm³ or, in 2D, its area in mm². None if the image has no geometry."""
        if self.affine is None or not is_placed(self.affine):
            return None
        edges = self.affine[:3, [axis for axis, size in enumerate(self.shape) if size > 1]]
        return math.sqrt(np.linalg.det(edges.T @ edges))

    def view(self, stored: np.ndarray) -> np.ndarray:
        """A writable, upright view of the field in a ``(count, *shape)`` array."""
        order, backwards = _orientation(self.affine)
        stored = stored if stored.ndim == 4 else stored[..., None]
        upright = np.flip(stored, tuple(axis + 1 for axis in backwards)).transpose(0, *(axis + 1 for axis in order))
        return upright.squeeze(tuple(axis for axis in (1, 2, 3) if upright.shape[axis] == 1))[:, *self.field]

    def to_working(self, stored: np.ndarray) -> Tensor:
        """Resample ``(count, *shape)`` values to float ``(count, *working)``."""
        values = torch.from_numpy(self.view(stored).astype(np.float32, order="C"))
        if values.shape[1:] == self.working:
            return values
        flat = len(self.working) == 2
        return F.interpolate(values[None], self.working, mode="bilinear" if flat else "trilinear", antialias=flat)[0]

    def to_masks(self, logits: Tensor) -> tuple[tuple[slice, ...], np.ndarray]:
        """Interpolate ``(count, *working)`` logits to the field and threshold them: a box in `view`, and its masks.

        Nothing is positive beyond the positive logits' neighbours, so only that box is computed, with no loss.
        """
        box = list(bounding_box((logits.amax(dim=0) > 0).cpu().numpy()))
        for axis, (inside, field) in enumerate(zip(box, self.field, strict=True)):
            stored, working = field.stop - field.start, self.working[axis]
            if stored == working or inside.start == inside.stop:
                logits = logits.narrow(axis + 1, inside.start, inside.stop - inside.start)
                continue
            matrix = _interpolation(stored, working)
            (box[axis],) = bounding_box(matrix[:, inside].any(dim=1).numpy())
            (reach,) = bounding_box(matrix[box[axis]].any(dim=0).numpy())
            near = logits.movedim(axis + 1, -1)[..., reach].float()
            logits = (near @ matrix[box[axis], reach].T.to(near.device)).movedim(-1, axis + 1)
        return tuple(box), (logits > 0).cpu().numpy()
