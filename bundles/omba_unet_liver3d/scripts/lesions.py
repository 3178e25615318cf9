"""Augmentations for lesions within an organ. None of them reads a value from the batch, so none waits for a GPU."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from multirater.data.structures import is_inside, label_values
from multirater.planning.plan import Plan
from multirater.transforms.crop import foreground_voxels, unravelled

SHADES = (-0.9, 0.3)  # of intensities that span -1..1
DECOY_SHARE = 1 / 3  # of a patch's side
DECOY_TISSUE = (-0.6, 0.4)


def _healthy(image: Tensor, organ: Tensor, lesion: Tensor) -> Tensor:
    """Each channel's mean in the organ, outside its lesions."""
    weight = organ * (1 - lesion)
    return (image * weight).sum(dim=tuple(range(1, image.dim())), keepdim=True) / weight.sum().clamp(min=1)


def _whole_organs(masks: Tensor) -> Tensor:
    """The first structure with the last, whether or not it includes that."""
    return (masks[:, 0] + masks[:, -1]).clamp(max=1) if masks.shape[1] > 1 else masks[:, 0]


def _taken(maps: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """``(channels, *spatial)`` maps at some indices along each spatial axis. Beyond the maps they are 0."""
    maps = F.pad(maps, [0, 1] * len(indices))
    for axis, along in enumerate(indices, 1):
        last = maps.shape[axis] - 1
        maps = maps.index_select(axis, torch.where(along < 0, last, along.clamp(max=last)))
    return maps


def graft(batch: dict[str, Tensor], share: float, plan: Plan) -> dict[str, Tensor]:
    """Copy the next image's last structure to a random place inside the first structure of a share of the images.

    Lesions keep their contrast to the organ, give or take a third, and each rater's mask. Half of them
    are copied at half their size, since small ones are the most often missed.
    """
    members = list(plan.structures.values())
    if not share or len(members) < 2:
        return batch
    image, masks, present = batch["image"], batch["label"], batch["present"]
    images, labels = image.clone(), masks.clone()
    whole = _whole_organs(masks)
    organs, lesions = whole.amin(dim=1), masks[:, -1].amax(dim=1)
    for host in range(len(image)):
        donor = (host + 1) % len(image)
        if torch.rand(()) >= share:
            continue
        (source, target), has_any = foreground_voxels(torch.stack([masks[donor, -1:], masks[host, :1]]))
        same_raters = present[host].all() & present[donor].all() & (batch["rater"][host] == batch["rater"][donor]).all()
        step, gain = int(torch.randint(1, 3, ())), 1 + (torch.rand(()).item() * 2 - 1) / 3
        level, donor_level = (_healthy(image[k], organs[k], lesions[k]) for k in (host, donor))
        indices = [
            source[axis] + step * (torch.arange(size, device=image.device) - target[axis])
            for axis, size in enumerate(image.shape[2:])
        ]
        maps = torch.cat([image[donor] - donor_level, (lesions[donor] * organs[donor])[None], masks[donor, -1]])
        moved = _taken(maps, indices) * (same_raters & has_any.all())
        contrast, weight, grafted = moved.split([image.shape[1], 1, masks.shape[2]])
        images[host].lerp_(level + contrast * gain, weight * organs[host])
        labels[host, -1].clamp_(min=grafted.minimum(whole[host]))
        if not is_inside(members[-1], members[0]) and label_values(members[0]):
            labels[host, 0] = whole[host] - labels[host, -1]
    return batch | {"image": images, "label": labels}


def shade(batch: dict[str, Tensor], share: float) -> dict[str, Tensor]:
    """Darken or brighten the first structure and its lesions in a share of the images, as fat or contrast does."""
    if not share:
        return batch
    image = batch["image"]
    low, high = SHADES
    amounts = (torch.rand(len(image)) * (high - low) + low) * (torch.rand(len(image)) < share)
    organs = _whole_organs(batch["label"]).sum(dim=1, keepdim=True)
    amounts = amounts.to(image.device, non_blocking=True) / batch["present"][:, 0].sum(dim=1).clamp(min=1)
    return batch | {"image": image + amounts.view(-1, *[1] * (image.dim() - 1)) * organs}


def flatten(batch: dict[str, Tensor], share: float) -> dict[str, Tensor]:
    """Fade the texture of the first structure, outside its lesions, in a share of the images.

    Otherwise `decoy` teaches that an organ which shows no vessels is some other mass.
    """
    images, masks = batch["image"].clone(), batch["label"]
    organs, lesions = _whole_organs(masks).amin(dim=1), masks[:, -1].amax(dim=1)
    for index in (torch.rand(len(images)) < share).nonzero()[:, 0].tolist():
        image, organ, lesion = images[index], organs[index], lesions[index]
        image.lerp_(_healthy(image, organ, lesion), organ * (1 - lesion) * (1 - torch.rand(()).item() / 2))
    return batch | {"image": images}


def decoy(batch: dict[str, Tensor], share: float) -> dict[str, Tensor]:
    """Fill a share of the volumes with mirror images of some tissue beside their organ, and empty their masks.

    In scans of the organ alone, no other mass of soft tissue is as large, so a network would take any limb for it.
    """
    images, labels = batch["image"].clone(), batch["label"].clone()
    size = [math.ceil(side * DECOY_SHARE) for side in images.shape[2:]]
    for index in (torch.rand(len(images)) < share).nonzero()[:, 0].tolist():
        image, (low, high) = images[index], DECOY_TISSUE
        is_tissue = (low < image[0]) & (image[0] < high) & (image[0] != image[0].roll(1, 0))  # padding is flat
        maps = torch.stack([labels[index].amax(dim=(0, 1)), is_tissue.float()])
        organ, tissue = F.avg_pool3d(maps, size, stride=4)
        corner = 4 * unravelled(torch.where(organ > 0, -1, tissue).argmax(), organ.shape)
        part = _taken(image, [at + torch.arange(side, device=at.device) for at, side in zip(corner, size, strict=True)])
        reach = torch.eye(3) / DECOY_SHARE / (1 + torch.rand(()))
        mapping = torch.cat([reach, torch.rand(3, 1) * 2 - 1], dim=1).to(image.device, non_blocking=True)
        grid = F.affine_grid(mapping[None], [1, *image.shape], align_corners=False)
        mass = F.grid_sample(part[None], grid, padding_mode="reflection", align_corners=False)[0]
        has_room = organ.min() == 0
        images[index] = torch.where(has_room, mass, image)
        labels[index] *= ~has_room
    return batch | {"image": images, "label": labels}
