"""How far raters agree with each other, on masks and on classes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial import KDTree
from scipy.spatial.distance import squareform

from ..data.votes import Votes

CLEAR_GROUPS = 0.3  # the least mean silhouette
MOST_GROUPS = 8


def surface(mask: np.ndarray, spacing: Sequence[float], axes: Sequence[int]) -> KDTree:
    """The centres of a mask's voxels that have a neighbour outside it along one of these axes."""
    interior, padded = mask.copy(order="K"), np.pad(mask, 1)
    for axis in axes:
        for start in (0, 2):
            interior &= padded[
                *(slice(start, start + n) if k == axis else slice(1, -1) for k, n in enumerate(mask.shape))
            ]
    return KDTree(np.argwhere(mask & ~interior) * np.array(spacing), balanced_tree=False)


def surface_distances(first: KDTree, second: KDTree) -> tuple[float, float]:
    """The mean distance from either `surface` to the other, and the larger 95th percentile. NaN if one is empty."""
    if not (first.n and second.n):
        return np.nan, np.nan
    there, back = second.query(first.data)[0], first.query(second.data)[0]
    return float(np.concatenate([there, back]).mean()), float(max(np.percentile(own, 95) for own in (there, back)))


def alpha_terms(votes: Votes) -> tuple[np.ndarray, np.ndarray]:
    """Per item, the disagreement that its labels show, and that which chance would give so many labels."""
    tally = votes.counts * (votes.counts.sum(axis=1, keepdims=True) > 1)
    labels, shares = tally.sum(axis=1), tally.sum(axis=0).astype(float)
    by_chance = (shares.sum() ** 2 - shares @ shares) / max(shares.sum() * (shares.sum() - 1), 1)
    return (labels**2 - (tally**2).sum(axis=1)) / np.maximum(labels - 1, 1), labels * by_chance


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
        ones, shape = np.ones(len(votes.item)), (votes.items * votes.classes, votes.raters)
        said, saw = (
            sparse.csr_array((ones, (rows, votes.rater)), shape)
            for rows in (votes.item * votes.classes + votes.label, votes.item)
        )
        shared = sparse.triu(saw.T @ saw, 1).tocsr().tocoo()
        alike = (said.T @ said).tocsr()[shared.row, shared.col] if shared.nnz else np.zeros(0)
        return cls(shared.row, shared.col, shared.data.astype(int), alike / shared.data)


def _silhouette(distances: np.ndarray, groups: np.ndarray) -> float:
    """The mean over raters who are in a group, of how much nearer it is than the next; those alone count as 0."""
    members = groups[:, None] == np.unique(groups)
    sums, size = distances @ members, (members @ members.sum(axis=0))
    own = sums[members] / np.maximum(size - 1, 1)
    other = np.where(members, np.inf, sums / members.sum(axis=0)).min(axis=1)
    return float(np.mean((other - own) / np.maximum(np.maximum(own, other), 1e-12) * (size > 1)))


def rater_clusters(distances: np.ndarray) -> np.ndarray:
    """A group's number for each rater, from 1, by average linkage. All get 1 unless some split is clear.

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
