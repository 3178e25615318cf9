"""Metrics on the distance 1 - IoU between masks. Two empty masks are at distance 0, and self-pairs count."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from ..errors import InputError
from .arrays import as_array, as_masks

BLOCK = 2**16  # voxels per matrix product: float32 counts stay exact, and memory stays small


def intersections(*stacks: np.ndarray) -> np.ndarray:
    """How many voxels each pair shares, of the boolean masks in some ``(count, *spatial)`` stacks, taken in turn."""
    flat = [stack.reshape(len(stack), stack[0].size) for stack in stacks]
    count = sum(map(len, flat))
    shared = np.zeros((count, count))
    for start in range(0, flat[0].shape[1], BLOCK):
        block = np.concatenate([masks[:, start : start + BLOCK] for masks in flat])
        used = torch.from_numpy(block.compress(block.any(axis=0), axis=1)).float()
        shared += (used @ used.T).numpy()  # NumPy's own threads would fight the network's for the cores
    return shared


def distances_from(shared: np.ndarray) -> np.ndarray:
    """1 - IoU between all pairs, from their `intersections`."""
    union = shared.diagonal()[:, None] + shared.diagonal() - shared
    return np.divide(union - shared, union, out=np.zeros_like(union), where=union > 0)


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
    def between(cls, samples: Any, raters: Any, weights: Any = None, common: int = 0) -> Overlaps:
        """From two stacks of masks, the samples' weights if they differ, and how many more voxels all masks share."""
        samples = as_masks(samples, "samples")
        count = len(samples)
        shares = np.ones(count) if weights is None else as_array(weights).astype(float)
        if shares.shape != (count,) or not (shares.min() >= 0 and shares.sum() > 0):
            raise InputError(f"weights: expected {count} that are not negative or all 0, found {shares}")
        matrix = distances_from(intersections(samples, as_masks(raters, "raters", samples.shape[1:])) + common)
        return cls(matrix[:count, :count], matrix[:count, count:], matrix[count:, count:], shares / shares.sum())

    @property
    def diversity(self) -> float:
        return float((self.among_samples * self.weights * self.weights[:, None]).sum())

    @property
    def similarity(self) -> float:
        return float(1 - self.weights @ self.across.mean(axis=1))

    @property
    def ged(self) -> float:
        return max(
            2 * (1 - self.similarity) - self.diversity - float(self.among_raters.mean()), 0.0
        )  # but for rounding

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
    """The mean IoU between a sample and a rater."""
    return Overlaps.between(samples, raters).similarity


def diversity(samples: Any) -> float:
    """The mean 1 - IoU between two samples."""
    return float(distances_from(intersections(as_masks(samples, "samples"))).mean())
