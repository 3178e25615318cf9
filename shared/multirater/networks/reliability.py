"""How far the true mask should follow each rater, learned as it trains."""

import torch
from torch import Tensor, nn

TOLERANCE = 1.3  # times the careful raters' error
POWER = 6
LEAST_ERROR = 0.02
HORIZON = 50  # steps
PRIOR_MASKS = 2.0
TRUSTED = 0.9  # a stated skill
UNKNOWN = -1.0


def careful_error(errors: Tensor, trusted: Tensor) -> Tensor:
    """By structure, the trusted raters' mean of ``(raters, structures)`` errors or, with none, the lower quartile.

    That is never the lowest error, or the truth could drift to one rater and then confirm them.
    """
    quartile = errors.sort(dim=0).values[min(max((len(errors) - 1) // 4, 1), len(errors) - 1)]
    anchored = (errors * trusted[:, None]).sum(dim=0) / trusted.sum().clamp(min=1)
    return torch.where(trusted.any(), anchored, quartile).clamp(min=LEAST_ERROR)


class RaterReliability(nn.Module):
    """Keeps each rater's recent 1 - Dice with the estimated truth, and weighs down those with far more than others.

    Attributes:
        sums: ``(3, raters, structures)``, the voxels that differ, the two masks' sizes, and the number of masks.
        skills: those that the user stated, from 0 to 1, and else `UNKNOWN`.
    """

    sums: Tensor
    skills: Tensor

    def __init__(self, raters: int, structures: int) -> None:
        super().__init__()
        self.register_buffer("sums", torch.zeros(3, raters, structures))
        self.register_buffer("skills", torch.full([raters], UNKNOWN), persistent=False)

    @torch.jit.unused
    def weights(self) -> Tensor:
        """``(raters, structures)`` from 0 to 1. Trusted raters together outweigh the rest two to one."""
        totals = self.sums.sum(dim=1, keepdim=True)
        differing, sizes, _ = self.sums + PRIOR_MASKS * totals / totals[2].clamp(min=1)
        errors, trusted = differing / sizes.clamp(min=1), self.skills >= TRUSTED
        weights = (TOLERANCE * careful_error(errors, trusted) / errors.clamp(min=1e-6)).clamp(max=1) ** POWER
        stated = ((1 - TRUSTED) / (1 - self.skills.clamp(max=TRUSTED))).square()
        weights = torch.where(self.skills[:, None] == UNKNOWN, weights, stated[:, None])
        votes = weights * self.sums[2]
        anchors, others = ((votes * group[:, None]).sum(dim=0) for group in (trusted, ~trusted))
        limit = torch.where(anchors > 0, anchors / (2 * others).clamp(min=1e-6), 1).clamp(max=1)
        return torch.where(trusted[:, None], weights, weights * limit)

    @torch.jit.unused
    @torch.no_grad()
    def update(self, truth: Tensor, batch: dict[str, Tensor]) -> Tensor:
        """Take in a batch and its ``(batch, structures, 1, *spatial)`` logits. Returns the weight of each mask."""
        truth, masks = (truth.flatten(3) > 0).float(), batch["label"].flatten(3)
        sizes = truth.sum(dim=3) + masks.sum(dim=3)
        terms = torch.stack([(truth - masks).abs().sum(dim=3), sizes, torch.ones_like(sizes)]) * batch["present"]
        self.sums *= 1 - 1 / max(HORIZON, len(self.skills))
        self.sums.index_add_(1, batch["rater"].flatten(), terms.mT.flatten(1, 2))
        return self.weights()[batch["rater"]].mT * batch["present"]
