"""An augmentation for very small data sets, such as the kidneys' thirteen slices."""

import torch
from torch import Tensor
from torch.nn import functional as F

SHIFT = 0.1


def _spread(region: Tensor, size: int) -> Tensor:
    """The mean over a box around each voxel."""
    return (F.avg_pool2d if region.dim() == 3 else F.avg_pool3d)(region, size, stride=1, padding=size // 2)


def _foreground(masks: Tensor) -> Tensor:
    """What any rater marked, and one voxel more: ``(1, *spatial)``."""
    return (_spread(masks.flatten(0, 1).amax(dim=0, keepdim=True), 3) > 0.05).float()


def transplant(batch: dict[str, Tensor], share: float) -> dict[str, Tensor]:
    """Give a share of a batch's images the next image's surroundings, shifted a little. The masks stay right.

    That image's own foreground is painted out with the median of its border, so it must have every structure
    marked. With few cases this stops a network from leaning on neighbours that happen never to touch the structure.
    """
    if not share:
        return batch
    image, masks, present = batch["image"], batch["label"], batch["present"]
    result = image.clone()
    for index in range(len(image)):
        host = (index + 1) % len(image)
        if torch.rand(()) >= share:
            continue
        hole = _foreground(masks[host])
        border = (_spread(hole, 5) > 0) & (hole == 0)
        filling = image[host].where(border, torch.nan).flatten(1).nanmedian(dim=1).values
        filling = filling.view(-1, *[1] * (hole.dim() - 1))
        shifts = ((torch.rand(hole.dim() - 1) * 2 - 1) * SHIFT * torch.tensor(hole.shape[1:])).int().tolist()
        surroundings = image[host].lerp(filling, hole).roll(shifts, list(range(1, hole.dim())))
        moved = surroundings.lerp(image[index], _spread(_foreground(masks[index]), 3))
        result[index] = torch.where(border.any() & present[host].any(dim=1).all(), moved, image[index])
    return batch | {"image": result}
