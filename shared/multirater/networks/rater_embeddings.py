"""Output layers that serve any number of raters from one decoder, at a cost that follows the masks asked for."""

import torch
from torch import Tensor, nn

from .bayesian import Conv, split_axis

INITIAL_SKILL = 5.0  # the logit of a rater's sensitivity and specificity


class EmbeddingHead(nn.Module):
    """The group's logits, plus each rater's own linear function of the decoder's features: their embedding.

    Attributes:
        embeddings: ``(raters, outputs, channels + 1)``. At 0, a rater draws as the group does.
        chosen: ``(1 or batch, hypotheses)``, the raters whose logits `forward` gives.
    """

    chosen: Tensor

    def __init__(self, group: Conv, raters: int, outputs: int) -> None:
        super().__init__()
        self.group = group
        self.embeddings = nn.Parameter(torch.zeros(raters, outputs, group.weight.shape[-1] + 1))
        self.register_buffer("chosen", torch.arange(raters)[None], persistent=False)

    def offsets(self, features: Tensor) -> Tensor:
        """``(draws, batch, *spatial, outputs, hypotheses)``, by which the chosen raters differ from the group."""
        embeddings = self.embeddings[self.chosen].permute(0, 3, 2, 1).flatten(2)
        offsets = features.flatten(2, -2) @ embeddings[:, :-1].to(features.dtype)
        offsets = offsets + embeddings[:, -1:].to(offsets.dtype)
        return offsets.reshape(list(features.shape[:-1]) + [self.embeddings.shape[1], self.chosen.shape[1]])

    def forward(self, features: Tensor) -> Tensor:
        """``(draws, batch, *spatial, structures * hypotheses)`` logits."""
        return (self.group(features).unsqueeze(-1) + self.offsets(features)).flatten(-2)


class ConfusionHead(EmbeddingHead):
    """A true mask, and for each rater and voxel a sensitivity and a specificity (after Zhang et al. 2020).

    The group's layer gives the truth and the usual errors, and the embeddings each rater's own. The truth is the last
    hypothesis, and learns nothing through the raters' masks, which could explain any truth away.
    """

    def __init__(self, group: Conv, raters: int, structures: int) -> None:
        super().__init__(group, raters, 2 * structures)
        with torch.no_grad():
            group.bias[structures:] = INITIAL_SKILL

    def forward(self, features: Tensor) -> Tensor:
        shared = split_axis(self.group(features).float(), features.dim() - 1, 3, -1).unsqueeze(-1)
        offsets = split_axis(self.offsets(features).float(), features.dim() - 1, 2, -1)
        truth, sensitivity, specificity = shared.unbind(-3)
        sensitivity, specificity = sensitivity + offsets.select(-3, 0), specificity + offsets.select(-3, 1)
        inside, outside = truth.detach().sigmoid(), (-truth.detach()).sigmoid()
        drawn = inside * sensitivity.sigmoid() + outside * (-specificity).sigmoid()
        left = inside * (-sensitivity).sigmoid() + outside * specificity.sigmoid()
        return torch.cat([(drawn + 1e-12).log() - (left + 1e-12).log(), truth], dim=-1).flatten(-2)
