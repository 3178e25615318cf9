"""Augmentations for very small data sets, which change the outlined tissue or its surroundings."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from ..io.boxes import cut
from .augmentation import outlined_voxel

SHIFT = 0.1
SHADES = (-0.9, 0.3)  # of intensities that span -1..1


def _spread(region: Tensor, size: int) -> Tensor:
    """The mean over a box round each voxel."""
    return (F.avg_pool2d if region.dim() == 3 else F.avg_pool3d)(region, size, stride=1, padding=size // 2)


def _outlined(masks: Tensor) -> Tensor:
    """What any rater outlined, and one voxel more: ``(1, *spatial)``."""
    return (_spread(masks.flatten(0, 1).amax(dim=0, keepdim=True), 3) > 0.05).float()


def transplant(image: Tensor, masks: Tensor, present: Tensor, share: float) -> Tensor:
    """Give a share of a batch's images the next image's surroundings, shifted a little. The masks stay right.

    That image's own outlined tissue is painted out with the median of its border, so it must have every structure
    outlined. With few cases this stops a network from leaning on neighbours that happen never to touch the structure.
    """
    result = image.clone()
    for index in range(len(image)):
        host = (index + 1) % len(image)
        if torch.rand(()) >= share or not present[host].any(dim=1).all():
            continue
        hole = _outlined(masks[host])
        border = (_spread(hole, 5) > 0) & (hole == 0)
        if not border.any():
            continue
        filling = image[host][:, border[0]].median(dim=1).values.view(-1, *[1] * (hole.dim() - 1))
        shifts = ((torch.rand(hole.dim() - 1) * 2 - 1) * SHIFT * torch.tensor(hole.shape[1:])).int().tolist()
        surroundings = image[host].lerp(filling, hole).roll(shifts, list(range(1, hole.dim())))
        result[index] = surroundings.lerp(image[index], _spread(_outlined(masks[index]), 3))
    return result


def _healthy(image: Tensor, organ: Tensor, lesion: Tensor) -> Tensor:
    """Each channel's mean in the organ, outside its lesions."""
    weight = organ * (1 - lesion)
    return (image * weight).sum(dim=tuple(range(1, image.dim())), keepdim=True) / weight.sum().clamp(min=1)


def graft(image: Tensor, masks: Tensor, present: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """Copy the next image's last structure to a random place inside the first structure of a share of the images.

    This is for lesions within an organ. They keep their contrast to it, give or take a third, and each rater's outline.
    """
    images, outlines = image.clone(), masks.clone()
    organs, lesions = masks[:, 0].amin(dim=1), masks[:, -1].amax(dim=1)
    for host in range(len(image)):
        donor = (host + 1) % len(image)
        if torch.rand(()) >= share or not present[[host, donor]].all():
            continue
        source, target = outlined_voxel(masks[donor, -1:]), outlined_voxel(masks[host, :1])
        if source is None or target is None:
            continue
        level, donor_level = (_healthy(image[k], organs[k], lesions[k]) for k in (host, donor))
        shifts = list(zip((target - source).tolist(), image.shape[2:], strict=True))
        to = [slice(max(shift, 0), size + min(shift, 0)) for shift, size in shifts]
        of = [slice(max(-shift, 0), size - max(shift, 0)) for shift, size in shifts]
        tissue = level + (cut(image[donor], of) - donor_level) * (1 + (torch.rand(()).item() * 2 - 1) / 3)
        cut(images[host], to).lerp_(tissue, cut(lesions[donor] * organs[donor], of) * cut(organs[host], to))
        cut(outlines[host, -1], to).clamp_(min=cut(masks[donor, -1], of).minimum(cut(masks[host, 0], to)))
    return images, outlines


def shade(image: Tensor, masks: Tensor, share: float) -> Tensor:
    """Darken or brighten the first structure alone in a share of the images, as fat or a contrast agent does."""
    low, high = SHADES
    amounts = (torch.rand(len(image)) * (high - low) + low) * (torch.rand(len(image)) < share)
    return image + amounts.to(image.device).view(-1, *[1] * (image.dim() - 1)) * masks[:, 0].mean(dim=1, keepdim=True)
