"""What a bundle says of its network's input and output, in ``metadata.json``."""

from collections.abc import Iterable
from typing import Any

from ..planning.class_plan import ClassPlan
from ..planning.plan import Plan
from ..planning.stored import escape


def _tensor(kind: str, form: str, channels: int, shape: list[Any], names: Iterable[str]) -> dict[str, Any]:
    return {
        "type": kind,
        "format": form,
        "num_channels": channels,
        "spatial_shape": shape,
        "dtype": "float32",
        "value_range": [],
        "is_patch_data": False,
        "channel_def": {str(index): escape(name) for index, name in enumerate(names)},
    }


def _input(plan: Plan | ClassPlan, shape: list[Any], names: Iterable[str]) -> dict[str, Any]:
    image = _tensor("image", "hounsfield" if plan.is_ct else "magnitude", plan.channels, shape, names)
    return {"image": image | {"modality": "CT" if plan.is_ct else "n/a", "value_range": [-1, 1]}}


def network_data_format(plan: Plan | ClassPlan, network: Any) -> dict[str, Any]:
    """``pred`` describes the network's real channels.

    For masks, ``labels`` comes first and names the values of the label map that a viewer gets, since MONAI Label takes
    its label names from the first output.
    """
    numbered = [f"channel {index}" for index in range(plan.channels)] if plan.channels > 1 else ["image"]
    if isinstance(plan, ClassPlan):
        pred = _tensor("probabilities", "classes", len(plan.classes), [], plan.classes)
        return {"inputs": _input(plan, list(plan.size), numbered if plan.size else ()), "outputs": {"pred": pred}}
    shape = ["*"] * plan.spatial_dims
    named = plan.channel_names and all(plan.channel_names) and len(plan.channel_names) == plan.channels
    heads = [f"rater {name}" for name in plan.raters] if network.named else []
    heads += ["truth"] if network.has_truth else []
    heads = heads or [f"hypothesis {index}" for index in range(network.hypotheses)]
    logits = [f"{structure}, {head}" for structure in plan.structures for head in heads]
    labels = _tensor("image", "labels", 1, shape, ["background", *plan.structures])
    outputs = {
        "labels": labels | {"dtype": "uint8", "value_range": [0, len(plan.structures)]},
        "pred": _tensor("image", "logits", len(logits), shape, logits),
    }
    return {
        "inputs": _input(plan, shape, plan.channel_names if named and plan.channel_names else numbered),
        "outputs": outputs,
    }
