"""Starting from an earlier network's weights."""

import logging
import re
from collections.abc import Mapping

from torch import Tensor, nn

from ..errors import InputError
from ..planning.plan import Plan

logger = logging.getLogger(__name__)

UNFIT = (
    "Only {} of network_def's {} tensors are in the weights to fine-tune. Keep its network, or leave out --finetune."
)
PER_RATER = re.compile(r"(branches|trunks)\.(\d+)\.")


def inherit(network: nn.Module, weights: Mapping[str, Tensor], earlier: Plan, plan: Plan) -> None:
    """Load what fits. A rater's decoder is taken from the same name, and a new rater's from the first decoder."""
    named = not (earlier.anonymous or plan.anonymous)
    sources = {index: earlier.raters.index(rater) for index, rater in enumerate(plan.raters) if rater in earlier.raters}
    state = network.state_dict()
    fresh = []
    for name, tensor in state.items():
        candidates = [name]
        if match := PER_RATER.match(name):
            index = sources.get(int(match[2]), 0) if named else match[2]
            candidates = [f"{match[1]}.{source}.{name[match.end() :]}" for source in (index, 0)]
        if fitting := [key for key in candidates if key in weights and weights[key].shape == tensor.shape]:
            state[name] = weights[fitting[0]]
        else:
            fresh.append(name)
    if len(fresh) > len(state) / 2:
        raise InputError(UNFIT.format(len(state) - len(fresh), len(state)))
    network.load_state_dict(state)
    if named:
        logger.info("Raters that keep their decoders: %s", ", ".join(plan.raters[k] for k in sources) or "none")
    if fresh:
        logger.info("Starting afresh, as their shapes differ: %s", ", ".join(fresh))
