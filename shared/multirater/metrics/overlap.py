"""Metrics on the distance 1 - IoU between masks. Two empty masks are at distance 0, and self-pairs count."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..errors import InputError
from .arrays import as_array, as_masks

BLOCK = 2**16  # voxels per matrix product: float32 counts stay exact, and memory stays small
FEW_MASKS = 12


def _products(masks: np.ndarray) -> np.ndarray:
    """NumPy's matrix product is avoided, since its threads would fight the network's for the cores."""
    if len(masks) <= FEW_MASKS:
        numbers = masks.astype(np.float32)
        return np.einsum("iv,jv->ij", numbers, numbers)
    import torch  # it takes a second, which few masks need not pay

    tensor = torch.from_numpy(masks).float()
    return (tensor @ tensor.T).numpy()


def intersections(*stacks: np.ndarray) -> np.ndarray:
    """How many voxels each pair shares, of the boolean masks in some ``(count, *spatial)`` stacks, taken in turn."""
    flat = [stack.reshape(len(stack), stack[0].size) for stack in stacks]
    count = sum(map(len, flat))
    shared = np.zeros((count, count))
    for start in range(0, flat[0].shape[1], BLOCK):
        block = np.concatenate([masks[:, start : start + BLOCK] for masks in flat])
        shared += _products(block.compress(block.any(axis=0), axis=1))
    return shared


def level_set_intersections(values: np.ndarray, levels: np.ndarray, raters: Sequence[np.ndarray]) -> np.ndarray:
    """The `intersections` of the masks ``values >= level`` and then the raters', all flat, without making the former.

    The levels rise, so the masks are nested, and a histogram of the values gives every count.
    """
    histograms = np.zeros((1 + len(raters), len(levels) + 1))
    among_raters = np.zeros((len(raters), len(raters)))
    for start in range(0, len(values), BLOCK):
        reached = levels.searchsorted(values[start : start + BLOCK], side="right")
        masks = np.array([mask[start : start + BLOCK] for mask in raters])
        histograms += [np.bincount(reached[where], minlength=len(levels) + 1) for where in (slice(None), *masks)]
        among_raters += intersections(masks)
    above = histograms[:, :0:-1].cumsum(axis=1)[:, ::-1]
    return np.block([[np.minimum.outer(above[0], above[0]), above[1:].T], [above[1:], among_raters]])


def distances_from(shared: np.ndarray) -> np.ndarray:
    """1 - IoU between all pairs, from their `intersections`."""
    union = shared.diagonal()[:, None] + shared.diagonal() - shared
    return np.divide(union - shared, union, out=np.zeros_like(union), where=union > 0)


def dice_from_intersections(shared: np.ndarray) -> np.ndarray:
    """The Dice of all pairs, from their `intersections`."""
    total = shared.diagonal()[:, None] + shared.diagonal()
    return np.divide(2 * shared, total, out=np.ones_like(total), where=total > 0)


@dataclass(frozen=True, eq=False)
class Overlaps:
    """The distances of one case, measured once, and the metrics that read them.

    >>> overlaps = Overlaps.between(samples, raters)
    >>> overlaps.ged, overlaps.hungarian_iou
    """

    among_samples: np.ndarray
    across: np.ndarray
    among_raters: np.ndarray
    weights: np.ndarray

    @classmethod
    def between(cls, samples: Any, raters: Any, weights: Any = None) -> Overlaps:
        """From two ``(count, *spatial)`` stacks of binary masks, and the samples' weights if they differ."""
        samples = as_masks(samples, "samples")
        count = len(samples)
        shares = np.ones(count) if weights is None else as_array(weights).astype(float)
        if shares.shape != (count,) or not (shares.min() >= 0 and shares.sum() > 0):
            raise InputError(f"weights is {shares}. Give {count} numbers that are neither negative nor all 0.")
        shared = intersections(samples, as_masks(raters, "raters", samples.shape[1:]))
        return cls.from_intersections(shared, shares)

    @classmethod
    def from_intersections(cls, shared: np.ndarray, weights: np.ndarray) -> Overlaps:
        """From the `intersections` of the samples and then the raters, and a weight for each sample."""
        matrix, count = distances_from(shared), len(weights)
        return cls(matrix[:count, :count], matrix[:count, count:], matrix[count:, count:], weights / weights.sum())

    @property
    def diversity(self) -> float:
        """The weighted mean 1 - IoU between two samples."""
        return float((self.among_samples * self.weights * self.weights[:, None]).sum())

    @property
    def similarity(self) -> float:
        """The weighted mean IoU between a sample and a rater."""
        return float(1 - self.weights @ self.across.mean(axis=1))

    @property
    def ged(self) -> float:
        """The squared generalized energy distance. Rounding could take it below 0."""
        return max(2 * (1 - self.similarity) - self.diversity - float(self.among_raters.mean()), 0.0)

    @property
    def hungarian_iou(self) -> float:
        """Reads the samples as equals, whatever their weights."""
        samples, raters = self.across.shape
        size = math.lcm(samples, raters)
        cost = self.across.repeat(size // samples, axis=0).repeat(size // raters, axis=1)
        return float(1 - cost[linear_sum_assignment(cost)].mean())


def generalized_energy_distance(samples: Any, raters: Any, weights: Any = None) -> float:
    """The squared GED, 2 d(s, y) - d(s, s') - d(y, y') in the mean (Kohl et al. 2018). 0 is best.

    >>> generalized_energy_distance([[1, 0]], [[1, 0], [0, 0]])
    0.5
    """
    return Overlaps.between(samples, raters, weights).ged


def hungarian_iou(samples: Any, raters: Any) -> float:
    """The mean IoU of the best one-to-one matching, once both sets are repeated to a common length. 1 is best."""
    return Overlaps.between(samples, raters).hungarian_iou


def similarity(samples: Any, raters: Any) -> float:
    """The mean IoU between a sample and a rater. Both are ``(count, *spatial)`` binary masks. 1 is best."""
    return Overlaps.between(samples, raters).similarity


def diversity(samples: Any) -> float:
    """The mean 1 - IoU between two of the ``(count, *spatial)`` binary masks. 0 if all are equal."""
    return float(distances_from(intersections(as_masks(samples, "samples"))).mean())
