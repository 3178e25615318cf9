"""Probabilities of the true classes that do not take an item's votes for independent evidence."""

import numpy as np
from scipy.special import logsumexp, softmax

from ..data.votes import Votes
from .annotators import ConfusionPrior
from .em import FLOOR, Fused, confusions, normalised
from .pooled import pooled_fusion

POWERS = (1.0, 2.0, 0.5, 0.0)  # of the matrices' rows, for an item that is usual, easy, hard or guessed at
FIRST_SHARES = (0.85, 0.05, 0.05, 0.05)
SHARE_STEPS = 30
STRENGTH = 10.0  # labels per class that the prior is worth in judging an item
MISLEADING = 0.25  # of a rater's errors, the share on which every other rater would be misled too
STEPS = 3
AT_ONCE = 2**21  # votes times classes
LEAD = 1e-4  # of a label that is given, over the next class


def _log_likelihoods(votes: Votes, counts: np.ndarray, posterior: np.ndarray) -> np.ndarray:
    """``(items, classes)``, with each item judged by the counts that it did not contribute to."""
    totals = counts.sum(axis=2)
    logs = np.zeros_like(posterior)
    for part in np.array_split(np.arange(len(votes.item)), len(votes.item) * votes.classes // AT_ONCE + 1):
        item, rater = votes.item[part], votes.rater[part]
        left_out = posterior[item]
        shares = (counts[rater, :, votes.label[part]] - left_out) / (totals[rater] - left_out)
        items, starts = np.unique(item, return_index=True)
        logs[items] += np.add.reduceat(np.log(np.maximum(shares, FLOOR)), starts)
    return logs


def _over_difficulties(votes: Votes, logs: np.ndarray, matrices: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
    """The log-likelihoods under a mixture of `POWERS`, in the shares that best explain the votes."""
    raters = votes.as_one_class().matrix
    levels = np.array([power * logs - raters @ np.log((matrices**power).sum(axis=2)) for power in POWERS])
    evidence = softmax(logsumexp(levels + log_prior, axis=2), axis=0)
    shares = np.array(FIRST_SHARES)
    for _ in range(SHARE_STEPS):
        shares *= (evidence / (shares @ evidence)).mean(axis=1)
    return logsumexp(levels, axis=0, b=shares[:, None, None])


def _with_misleading_items(votes: Votes, logs: np.ndarray, fused: Fused) -> np.ndarray:
    """Votes cannot show an item that looks like another class to all. So their evidence is bounded.

    The bound goes by the harmonic mean of its raters' errors, which one expert among them lowers.
    """
    inverses = votes.as_one_class().matrix @ (1 / np.maximum(1 - fused.skills, FLOOR))
    errors = votes.counts.sum(axis=1) / np.maximum(inverses, 1)
    mistaken_for = normalised(np.einsum("r,rts->ts", votes.per_rater, fused.matrices) * (1 - np.eye(votes.classes)))
    likelihoods = softmax(logs, axis=1)
    return np.maximum(likelihoods, MISLEADING * errors[:, None] * (likelihoods @ mistaken_for.T))


def calibrated_fusion(
    votes: Votes, start: np.ndarray, prior: ConfusionPrior, probabilities: np.ndarray | None = None
) -> Fused:
    """The classes and the matrices, allowing for raters with few labels, for hard items and for misleading ones.

    Args:
        start: a first estimate of the posterior.
        probabilities: a network's for each item, in place of the classes' shares.
    """
    posterior = start
    for _ in range(STEPS):
        counts = confusions(votes, posterior)
        class_prior = normalised(posterior.sum(axis=0) + 1 if probabilities is None else probabilities)
        shrunk = counts + prior.tilted_counts(counts, STRENGTH)
        logs = _log_likelihoods(votes, shrunk, posterior)
        logs = _over_difficulties(votes, logs, normalised(shrunk), np.log(class_prior))
        posterior = softmax(logs + np.log(class_prior), axis=1)
    counts = confusions(votes, posterior)
    fused = Fused(posterior, normalised(counts + prior.tilted_counts(counts, prior.shrinkage)))
    joint = _with_misleading_items(votes, logs, fused) * class_prior
    return Fused(joint / joint.sum(axis=1, keepdims=True), fused.matrices)


def calibrated_pooled_fusion(votes: Votes) -> Fused:
    """The labels of `pooled_fusion`, with calibrated probabilities. A grade may also lie between those given."""
    pooled = pooled_fusion(votes).posterior
    prior = ConfusionPrior(np.full(votes.raters, np.nan), votes.classes, 1.0, votes.ordered)
    fused = calibrated_fusion(votes, pooled, prior)
    return fused if votes.ordered else Fused(_led_by(fused.posterior, pooled.argmax(axis=1)), fused.matrices)


def _led_by(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The same probabilities, but where another class beats an item's label, it is cut to just below that label."""
    items = np.arange(len(labels))
    of_labels = probabilities[items, labels]
    capped = np.minimum(probabilities, of_labels[:, None] * (1 - LEAD))
    capped[items, labels] = of_labels
    return capped / capped.sum(axis=1, keepdims=True)
