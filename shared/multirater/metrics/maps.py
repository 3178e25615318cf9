"""Maps of where samples vary and err (Baumgartner et al. 2019). Samples are masks or probabilities."""

from typing import Any

import numpy as np

from .arrays import as_masks, as_probabilities, as_stack

FLOOR = 1e-6  # the least probability that a sample gives either answer, so that hard masks give finite maps


def _cross_entropy(target: np.ndarray, samples: np.ndarray) -> np.ndarray:
    total = np.zeros(target.shape)
    for sample in samples:
        sample = sample.astype(float).clip(FLOOR, 1 - FLOOR)
        total -= target * np.log(sample) + (1 - target) * np.log1p(-sample)
    return total / len(samples)


def gamma_map(samples: Any) -> np.ndarray:
    """Per voxel, the mean over samples s of the cross-entropy CE(mean sample, s)."""
    stack = as_probabilities(as_stack(samples, "samples"), "samples")
    return _cross_entropy(stack.mean(axis=0, dtype=float), stack)


def error_map(samples: Any, raters: Any) -> np.ndarray:
    """Per voxel, the mean over samples s and raters y of the cross-entropy CE(y, s)."""
    stack = as_probabilities(as_stack(samples, "samples"), "samples")
    return _cross_entropy(as_masks(raters, "raters", stack.shape[1:]).mean(axis=0), stack)
