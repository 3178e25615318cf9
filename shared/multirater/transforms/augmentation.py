"""Random changes to a whole batch at once, on its device. One sample at a time, they cost as much as the network."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from monai.utils import ensure_tuple
from torch import Tensor
from torch.nn import functional as F

from .crop import foreground_voxels


def _uniform(*shape: int) -> Tensor:
    return torch.rand(shape) * 2 - 1


@dataclass(frozen=True)
class Augmentation:
    """Largest random changes. Rotation and mirroring act in the plane of the first two axes.

    Attributes:
        patch: cut out this many voxels along each longer axis, or a number per axis.
        foreground: the share of patches that hold a foreground voxel, of each structure equally often.
        rotation: in degrees.
        scale: the logarithm of the factor by which size changes.
        stretch: the same for each axis, on top of that.
        shift: a share of the patch's size.
        warp: a smooth deformation, as a share of the patch's size.
        mirror: also flip and swap the axes. Wrong where the side of the body matters.
        flip: an axis, or several, each flipped in half of the images, for when mirroring would be wrong.
        contrast: the change in gain and offset of intensities, which span about -1..1.
        share: how many images are moved off their grid; the rest keep their voxels, which keeps thin structures sharp.
    """

    patch: int | Sequence[int] | None = None
    rotation: float = 0.0
    scale: float = 0.0
    stretch: float = 0.0
    shift: float = 0.0
    warp: float = 0.0
    mirror: bool = False
    flip: int | Sequence[int] | None = None
    contrast: float = 0.0
    share: float = 1.0
    foreground: float = 0.5

    def _centres(self, masks: Tensor, size: Tensor, patch: Tensor) -> Tensor:
        """Each patch's centre, in voxels from the image's, such that its voxels fall on the image's."""
        count, dims = len(masks), len(size)
        to_device = partial(Tensor.to, device=masks.device, non_blocking=True)
        corners = to_device(torch.rand(count, dims) * size - patch / 2)
        if (patch < size).any():
            voxels, has_any = foreground_voxels(masks)
            seeks = to_device(torch.rand(count) < self.foreground) & has_any
            corners = torch.where(
                seeks[:, None], voxels + to_device((_uniform(count, dims) / 3 - 0.5) * patch), corners
            )
        corners = corners.clamp(min=0).minimum(to_device(size - patch))
        return (corners + to_device(_uniform(count, dims) * self.shift * patch)).round() + to_device((patch - size) / 2)

    def _matrices(self, moved: Tensor, patch: Tensor) -> Tensor:
        count, dims = len(moved), len(patch)
        angle = _uniform(count) * moved * math.radians(self.rotation)
        matrices = torch.eye(dims).repeat(count, 1, 1)
        matrices[:, :2, :2] = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(-1, 2, 2)
        zoom = _uniform(count, 1, 1) * self.scale + _uniform(count, 1, dims) * self.stretch
        matrices *= (zoom * moved[:, None, None]).exp()
        for axis in () if self.flip is None else ensure_tuple(self.flip):
            matrices[:, :, axis] *= torch.randint(2, (count, 1)) * 2 - 1
        if self.mirror:
            matrices[:, :, :2] *= torch.randint(2, (count, 1, 2)) * 2 - 1
            if patch[0] == patch[1]:
                swapped = torch.rand(count) < 0.5
                matrices[swapped, :, :2] = matrices[swapped, :, :2].flip(-1)
        return matrices

    def _grid(self, masks: Tensor) -> Tensor:
        """Where each voxel is taken from, as `grid_sample` reads it: axes in reverse order, from -1 to 1."""
        size = torch.tensor(masks.shape[3:], dtype=torch.float32)
        patch = size.minimum(torch.tensor(self.patch)) if self.patch else size
        count, dims = len(masks), len(size)
        shape = patch.int().tolist()
        moved = (torch.rand(count) < self.share).float()
        to_device = partial(Tensor.to, device=masks.device, non_blocking=True)
        matrices = to_device(self._matrices(moved, patch) * patch / size[:, None]).flip(1, 2)
        offsets = (self._centres(masks, size, patch) * to_device(2 / size)).flip(1)
        grid = F.affine_grid(torch.cat([matrices, offsets[..., None]], dim=2), [count, 1, *shape], align_corners=False)
        if self.warp:
            reach = (moved[:, None] * 2 * self.warp * (patch / size).flip(0)).view(count, dims, *[1] * dims)
            knots = to_device(_uniform(count, dims, *[4] * dims) * reach)
            grid += F.interpolate(
                knots, shape, mode="bilinear" if dims == 2 else "trilinear", align_corners=True
            ).movedim(1, -1)
        return grid

    def __call__(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Move a batch's ``image`` and, if its ``label`` holds masks, those alike. Feature vectors stay as they are."""
        image, label = batch["image"], batch["label"]
        if image.dim() == 2:
            return batch
        has_masks = label.dim() > image.dim()
        masks = label if has_masks else image.new_zeros(()).expand(len(image), 1, 1, *image.shape[2:])
        grid = self._grid(masks)
        image = F.grid_sample(image, grid, padding_mode="zeros" if has_masks else "border", align_corners=False)
        if has_masks:
            label = F.grid_sample(label.flatten(1, 2), grid, align_corners=False).unflatten(1, label.shape[1:3])
        gain, offset = (_uniform(2, *image.shape[:2], *[1] * (image.dim() - 2)) * self.contrast).to(
            image.device, non_blocking=True
        )
        return batch | {"image": image * (1 + gain) + offset, "label": label}
