"""Checking what is passed to a metric."""

from typing import Any

import numpy as np

from ..errors import InputError


def as_array(values: Any) -> np.ndarray:
    """A NumPy array from an array, a tensor on any device, or a list of either."""
    if isinstance(values, list | tuple):
        return np.array([as_array(value) for value in values])
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        return (values.float() if values.is_floating_point() and values.element_size() < 4 else values).numpy()
    return np.asarray(values)


def as_stack(values: Any, name: str, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """At least one map, as ``(count, *shape)``."""
    stack = as_array(values)
    if stack.ndim < 2 or not len(stack) or shape not in (None, stack.shape[1:]):
        raise InputError(
            f"{name} must be a stack of maps of shape {shape or '(x, y, ...)'}, but has the shape {stack.shape}. "
            "Give at least one, along the first axis."
        )
    return stack


def as_masks(values: Any, name: str, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """Boolean ``(count, *shape)`` masks, from 0 and one whole number such as 1 or 255."""
    stack = as_stack(values, name, shape)
    if stack.dtype == bool:
        return stack
    masks = stack != 0
    if stack.dtype.kind == "u" and stack.max(initial=0) <= 1:
        return masks
    for values, mask in zip(stack, masks, strict=True):
        if (inside := values[mask]).size and (inside.min() != inside.max() or inside[0] % 1 or inside[0] < 0):
            raise InputError(f"{name} has values from {inside.min():g} to {inside.max():g}. Give binary masks.")
    return masks


def as_probabilities(values: np.ndarray, name: str) -> np.ndarray:
    """The values, if they are in 0..1 but for rounding."""
    if values.size and not (values.min() >= -1e-4 and values.max() <= 1 + 1e-4):
        raise InputError(
            f"{name} has values from {values.min():g} to {values.max():g}. "
            "Give probabilities from 0 to 1: logits need a sigmoid or a softmax first."
        )
    return values
