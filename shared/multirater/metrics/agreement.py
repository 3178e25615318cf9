"""How far raters agree with each other, on masks and on classes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from ..data.votes import Votes

CLEAR_GROUPS = 0.3  # the least mean silhouette
MOST_GROUPS = 8


def alpha_terms(votes: Votes) -> tuple[np.ndarray, np.ndarray]:
    """Per item, the disagreement that its labels show, and that which chance would give so many labels."""
    counts = votes.counts * (votes.counts.sum(axis=1, keepdims=True) > 1)
    labels, shares = counts.sum(axis=1), counts.sum(axis=0).astype(float)
    by_chance = (shares.sum() ** 2 - shares @ shares) / max(shares.sum() * (shares.sum() - 1), 1)
    return (labels**2 - (counts**2).sum(axis=1)) / np.maximum(labels - 1, 1), labels * by_chance


def krippendorff_alpha(votes: Votes) -> float:
    """For nominal classes, with any gaps: 1 is full agreement and 0 is chance. NaN if no two labels could differ."""
    observed, expected = (term.sum() for term in alpha_terms(votes))
    return float(1 - observed / expected) if expected else np.nan


@dataclass(frozen=True, eq=False)
class Pairs:
    """The pairs of raters who labelled some item alike or not, each with ``first < second``."""

    first: np.ndarray
    second: np.ndarray
    shared: np.ndarray
    agreement: np.ndarray

    @classmethod
    def from_votes(cls, votes: Votes) -> Pairs:
        """With how many items each pair shares, and its share of equal labels. Pairs that share none are left out."""
        ones = np.ones(len(votes.item))
        shape = (votes.items * votes.classes, votes.raters)
        by_label = sparse.csr_array((ones, (votes.item * votes.classes + votes.label, votes.rater)), shape)
        by_item = sparse.csr_array((ones, (votes.item, votes.rater)), shape)
        shared = sparse.triu(by_item.T @ by_item, 1).tocsr().tocoo()
        alike = (by_label.T @ by_label).tocsr()[shared.row, shared.col] if shared.nnz else np.zeros(0)
        return cls(shared.row, shared.col, shared.data.astype(int), alike / shared.data)


def _silhouette(distances: np.ndarray, groups: np.ndarray) -> float:
    """The mean over raters who are in a group, of how much nearer it is than the next; those alone count as 0."""
    members = groups[:, None] == np.unique(groups)
    sums, size = distances @ members, (members @ members.sum(axis=0))
    within = sums[members] / np.maximum(size - 1, 1)
    other = np.where(members, np.inf, sums / members.sum(axis=0)).min(axis=1)
    return float(np.mean((other - within) / np.maximum(np.maximum(within, other), 1e-12) * (size > 1)))


def rater_clusters(distances: np.ndarray) -> np.ndarray:
    """A cluster's number for each rater, from 1, by average linkage. All get 1 unless some split is clear.

    Pairs with no distance count as the mean. Fewer than four raters are never split.
    """
    count = len(distances)
    off = ~np.eye(count, dtype=bool)
    if count < 4 or np.isnan(distances[off]).all():
        return np.ones(count, int)
    distances = np.where(np.isnan(distances), np.nanmean(distances[off]), distances) * off
    tree = hierarchy.linkage(squareform(distances, checks=False), "average")
    cuts = [hierarchy.fcluster(tree, groups, "maxclust") for groups in range(2, min(count - 1, MOST_GROUPS) + 1)]
    clear = [(_silhouette(distances, cut), cut) for cut in cuts if cut.max() > 1]
    score, best = max(clear, key=lambda pair: pair[0], default=(0.0, np.ones(count, int)))
    return best if score >= CLEAR_GROUPS else np.ones(count, int)
