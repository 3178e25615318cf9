"""The members of a cross-validation, as one network."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..io.weights import watch_loading
from .bayesian import split_axis
from .segmenter import Segmenter


class Ensemble(nn.Module):
    """``count`` networks like ``member``. Prediction shares its draws out among them.

    A named rater is one hypothesis in all members. Anonymous hypotheses do not correspond, so each member adds its own.
    """

    def __init__(self, member: Segmenter, count: int) -> None:
        super().__init__()
        self.members = nn.ModuleList(copy.deepcopy(member) for _ in range(count))
        self.named = member.named
        self.latent = member.latent
        self.has_embeddings = member.has_embeddings
        self.has_truth = member.has_truth
        self.divisors = member.divisors
        self.each = member.hypotheses
        self.hypotheses = member.hypotheses * (1 if member.named else count)
        watch_loading(self)

    @torch.jit.unused
    def freeze(self) -> None:
        """As `Segmenter.freeze`."""
        members: Any = self.members
        for member in members:
            member.freeze()

    @torch.jit.unused
    def forward_train(self, batch: Any) -> Any:
        """A training pass of one member, chosen at random."""
        member: Any = self.members[int(torch.randint(len(self.members), ()))]
        return member.forward_train(batch)

    def forward(self, image: Tensor) -> Tensor:
        """As `Segmenter.forward`: the members' mean logits for named raters, and else all of them."""
        logits = [member(image) for member in self.members]
        if self.named:
            return torch.stack(logits).mean(dim=0)
        return torch.cat([split_axis(each, 1, -1, self.each) for each in logits], dim=2).flatten(1, 2)


def _is_kernel(name: str, tensor: Tensor) -> bool:
    """The raters' reliability counts voxels, which are too many for 16 bits."""
    return tensor.dim() > 2 and tensor.is_floating_point() and not name.startswith("reliability")


def ensemble_weights(members: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """An `Ensemble`'s state from its members'. Kernels take 16 bits, to stay within the Model Zoo's limit on a file."""
    return {
        f"members.{number}.{name}": tensor.half() if _is_kernel(name, tensor) else tensor
        for number, state in enumerate(members)
        for name, tensor in state.items()
    }


def member_weights(weights: Mapping[str, Tensor], number: int) -> Mapping[str, Tensor]:
    """One network's state, from its own or from an `Ensemble`'s."""
    prefix = f"members.{number}."
    return {name.removeprefix(prefix): tensor for name, tensor in weights.items() if name.startswith(prefix)} or weights
