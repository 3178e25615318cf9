"""Expectation-maximisation over raters' confusion matrices: STAPLE, Dawid-Skene and Raykar's method are all this."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..data.votes import Votes

FLOOR = 1e-10  # the least count or probability, so that one vote cannot rule a class out for good
SETTLING = 3e-3  # the most that a matrix entry moves in a step that may be extrapolated


@dataclass(frozen=True, eq=False)
class Fused:
    """The estimated true classes and confusion matrices.

    Attributes:
        posterior: ``(items, classes)``, the probability of each true class.
        matrices: ``(raters, classes, classes)``, the probability of the column's label when the row's class is true.
    """

    posterior: np.ndarray
    matrices: np.ndarray

    @property
    def skills(self) -> np.ndarray:
        """Per rater, the share of all items that they would label rightly."""
        return self.matrices.diagonal(axis1=1, axis2=2) @ self.posterior.mean(axis=0)


def normalised(counts: np.ndarray) -> np.ndarray:
    """Counts scaled to sum to 1 along the last axis. A row of zeros becomes uniform."""
    counts = np.maximum(counts, FLOOR)
    return counts / counts.sum(axis=-1, keepdims=True)


def confusions(votes: Votes, truth: np.ndarray) -> np.ndarray:
    """``(raters, true, observed)`` counts, given how much of each item is of each class."""
    return (votes.matrix.T @ truth).reshape(votes.raters, votes.classes, -1).swapaxes(1, 2)


def posterior(votes: Votes, matrices: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """``(items, classes)`` probabilities, from a prior for all items or for each."""
    logs = votes.matrix @ np.log(matrices).swapaxes(1, 2).reshape(-1, votes.classes) + np.log(np.maximum(prior, FLOOR))
    probabilities = np.exp(logs - logs.max(axis=1, keepdims=True))
    return probabilities / probabilities.sum(axis=1, keepdims=True)


def _remaining_steps(change: np.ndarray, earlier: np.ndarray) -> float:
    """Aitken's sum of all later changes, as a multiple of this one, if it is a shrunken copy of the earlier; else 0."""
    along, size = np.vdot(change, earlier), np.vdot(change, change)
    ratio = along / np.vdot(earlier, earlier)
    return float(ratio / (1 - ratio)) if 0 < ratio < 0.95 and size < 1.01 * ratio * along else 0.0


def estimate(
    votes: Votes,
    start: np.ndarray | None = None,
    prior: np.ndarray | None = None,
    weights: np.ndarray | None = None,
    pseudo_counts: Callable[[np.ndarray], np.ndarray] | None = None,
    tolerance: float = 1e-7,
    iterations: int = 1000,
    extrapolate: bool = False,
) -> Fused:
    """Alternate between the raters' matrices and the items' classes, until no matrix entry moves by the tolerance.

    Args:
        start: the first guess at the posterior; by default, the shares of the vote.
        prior: the classes' shares, overall or for each item; by default they are estimated along the way.
        weights: how many items each stands for.
        pseudo_counts: from the observed `confusions` to counts that are added to them, as a prior.
        extrapolate: skip ahead once the matrices settle at a steady rate.
    """
    probabilities = normalised(votes.counts) if start is None else start
    matrices = np.zeros((votes.raters, votes.classes, votes.classes))
    earlier = None
    for _ in range(iterations):
        truth = probabilities if weights is None else probabilities * weights[:, None]
        counts = confusions(votes, truth)
        before, matrices = matrices, normalised(counts + pseudo_counts(counts) if pseudo_counts else counts)
        change = matrices - before
        largest = np.abs(change).max()
        if extrapolate and earlier is not None and largest < SETTLING and (steps := _remaining_steps(change, earlier)):
            matrices, earlier = normalised(np.maximum(matrices + steps * change, matrices / 10)), None
        else:
            earlier = change
        probabilities = posterior(votes, matrices, normalised(truth.sum(axis=0)) if prior is None else prior)
        if largest < tolerance:
            break
    return Fused(probabilities, matrices)


def dawid_skene(votes: Votes) -> Fused:
    """The maximum-likelihood classes and matrices (Dawid and Skene 1979)."""
    return estimate(votes, tolerance=1e-4, iterations=100)
