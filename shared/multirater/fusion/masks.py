"""STAPLE (Warfield et al. 2004), for binary masks and for label maps."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import InputError
from ..metrics.arrays import as_masks, as_stack
from .em import Fused, estimate, normalised
from .patterns import Patterns

MAX_LABELS = 256


def fit(patterns: Patterns) -> Fused:
    """STAPLE on vote patterns. The classes' prior stays at their share of all votes, as in the paper and in ITK."""
    prior = normalised(patterns.counts @ patterns.votes.counts)
    return estimate(patterns.votes, prior=prior, weights=patterns.counts, tolerance=1e-6, extrapolate=True)


def most_probable(probabilities: np.ndarray) -> np.ndarray:
    """Each row's class. A tie goes to the highest of the tied, so a voxel that half would include is included."""
    return probabilities.shape[1] - 1 - probabilities.astype(np.float32)[:, ::-1].argmax(axis=1)


@dataclass(frozen=True, eq=False)
class Staple:
    """The probability that each voxel is truly inside, and each rater's sensitivity and specificity.

    A figure that the masks cannot tell is NaN: the sensitivity, if all are empty.
    """

    probability: np.ndarray
    sensitivity: np.ndarray
    specificity: np.ndarray

    @property
    def consensus(self) -> np.ndarray:
        """The voxels with a probability of at least one half."""
        return self.probability >= 0.5


def staple(masks: Any) -> Staple:
    """Fuse binary ``(raters, *spatial)`` masks.

    >>> result = staple(masks)
    >>> result.probability, result.sensitivity, result.specificity
    """
    patterns = Patterns.from_maps(list(as_masks(masks, "masks")), 2)
    fused = fit(patterns)
    seen = patterns.counts @ patterns.votes.counts > 0
    specificity, sensitivity = np.where(seen, fused.matrices.diagonal(axis1=1, axis2=2), np.nan).T
    return Staple(patterns.map(fused.posterior[:, 1].round(9).astype(np.float32)), sensitivity, specificity)


@dataclass(frozen=True, eq=False)
class MultiLabelStaple:
    """The label ``values`` that occur, from 0 up, and each rater's ``(true, observed)`` matrix over them."""

    values: np.ndarray
    matrices: np.ndarray
    _patterns: Patterns
    _posterior: np.ndarray

    @cached_property
    def consensus(self) -> np.ndarray:
        """Each voxel's most probable value."""
        return self._patterns.map(self.values[most_probable(self._posterior)])

    @cached_property
    def probability(self) -> np.ndarray:
        """``(values, *spatial)``."""
        return np.stack([self._patterns.map(probabilities) for probabilities in self._posterior.T.astype(np.float32)])


def multi_label_staple(labels: Any) -> MultiLabelStaple:
    """Fuse ``(raters, *spatial)`` label maps, in which 0 is background."""
    stack = as_stack(labels, "labels")
    flat = stack.ravel("K")
    values = np.union1d(flat[1:][flat[1:] != flat[:-1]], np.array([0, flat[0]], flat.dtype))
    if values[0] < 0 or (values % 1 != 0).any() or len(values) > MAX_LABELS:
        raise InputError(
            f"labels has {len(values)} values from {values[0]:g} to {values[-1]:g}. "
            f"Give up to {MAX_LABELS} whole values from 0 up."
        )
    numbered = stack if values[-1] == len(values) - 1 else values.searchsorted(stack)
    patterns = Patterns.from_maps(list(numbered), len(values))
    result = fit(patterns)
    return MultiLabelStaple(values, result.matrices, patterns, result.posterior)
