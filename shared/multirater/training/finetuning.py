"""Starting from an earlier network's weights."""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError, listed
from ..planning.plan import Plan

logger = logging.getLogger(__name__)

UNFIT = (
    "Only {} of network_def's {} tensors are in the weights to fine-tune. Keep its network, or leave out --finetune."
)
PER_RATER = re.compile(r"(branches|trunks)\.(\d+)\.")


def _by_rater(earlier: Tensor, fresh: Tensor, sources: Mapping[int, int]) -> Tensor:
    """Fresh embeddings, with the rows of the raters who have a source among the earlier ones."""
    rows = fresh.clone()
    if earlier.shape[1:] == fresh.shape[1:]:
        rows[list(sources)] = earlier[list(sources.values())].to(rows)
    return rows


def inherit(
    network: nn.Module, weights: Mapping[str, Tensor], earlier: Plan, plan: Plan, starts: Mapping[str, str]
) -> None:
    """Load what fits. A rater's decoder or embedding is that of the same name, or of the name in ``starts``.

    Other raters start from the first decoder, or from the group's embedding.
    """
    named = not (earlier.anonymous or plan.anonymous)
    numbers = {rater: number for number, rater in enumerate(earlier.raters)}
    origins = (starts.get(rater, rater) for rater in plan.raters)
    sources = {index: numbers[origin] for index, origin in enumerate(origins) if origin in numbers}
    state = network.state_dict()
    fresh = []
    for name, tensor in state.items():
        candidates = [name]
        if match := PER_RATER.match(name):
            index = sources.get(int(match[2]), 0) if named else match[2]
            candidates = [f"{match[1]}.{source}.{name[match.end() :]}" for source in (index, 0)]
        if name.endswith("embeddings") and name in weights:
            state[name] = _by_rater(weights[name], tensor, sources)
        elif name.startswith("reliability"):
            continue
        elif fitting := [key for key in candidates if key in weights and weights[key].shape == tensor.shape]:
            state[name] = weights[fitting[0]]
        else:
            fresh.append(name)
    if len(fresh) > len(state) / 2:
        raise InputError(UNFIT.format(len(state) - len(fresh), len(state)))
    network.load_state_dict(state)
    if named:
        logger.info("Raters that keep their heads: %s", listed(rater for rater in plan.raters if rater in numbers))
    if fresh:
        logger.info("Starting afresh, as their shapes differ: %s", ", ".join(fresh))


def hold_embeddings(network: Any, raters: Sequence[int]) -> None:
    """Keep some raters' embeddings as they are through training."""
    embeddings = network.get_parameter("branches.0.head.embeddings")
    numbers = torch.tensor(raters, dtype=torch.long, device=embeddings.device)
    embeddings.register_hook(lambda gradient: gradient.index_fill(0, numbers, 0))


def train_only_new(network: Any, known: int) -> None:
    """Freeze all but the output layers of the raters after the first so many. A whole decoder overfits three masks."""
    network.freeze()
    network.requires_grad_(False)
    if network.has_embeddings:
        network.get_parameter("branches.0.head.embeddings").requires_grad_()
        hold_embeddings(network, range(known))
    for branch in network.branches[known:]:
        branch.head.requires_grad_()
