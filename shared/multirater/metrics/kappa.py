"""Cohen's, Fleiss' and weighted kappa, for class labels with any gaps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ..data.votes import Votes

Z_95 = 1.959963984540054


def disagreements(classes: int, weighted: bool) -> np.ndarray:
    """What two labels' difference counts: 1, or if ``weighted`` the square of the grades between them."""
    steps = np.subtract.outer(np.arange(classes), np.arange(classes))
    return (steps**2 if weighted else steps != 0).astype(float)


def kappa_terms(votes: Votes, weighted: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Per item, the disagreement that its labels show and that expected by chance. Kappa is 1 minus the sums' ratio.

    Chance goes by each rater's own shares of the classes: Cohen's kappa, and for more raters Conger's (1980). Votes
    `as_one_rater` give Fleiss'. The second term includes each item's effect on those shares, for resampling.
    """
    costs = disagreements(votes.classes, weighted)
    labels = votes.counts.sum(axis=1)
    votes = votes.where(labels[votes.item] > 1)
    if not len(votes.item):
        return np.zeros(votes.items), np.zeros(votes.items)
    pairs = np.maximum(labels * (labels - 1), 1)
    shares = np.zeros((votes.raters, votes.classes))
    np.add.at(shares, (votes.rater, votes.label), 1 / votes.per_rater[votes.rater])
    raters = votes.as_one_class().matrix
    summed, by_chance = raters @ shares, shares @ costs
    observed = (votes.counts @ costs * votes.counts).sum(axis=1) / pairs
    expected = ((summed @ costs * summed).sum(axis=1) - raters @ (by_chance * shares).sum(axis=1)) / pairs
    crossed = ((summed @ costs * votes.counts).sum(axis=1) - votes.matrix @ by_chance.ravel()) / pairs
    effects = 2 * (crossed - expected)
    return observed, expected + np.where(labels > 1, effects - effects[labels > 1].mean(), 0)


def kappa(votes: Votes, weighted: bool = False) -> float:
    """From `kappa_terms`: 1 is full agreement and 0 is chance. NaN if no two labels could differ."""
    observed, expected = (term.sum() for term in kappa_terms(votes, weighted))
    return float(1 - observed / expected) if expected > 1e-9 else np.nan


@dataclass(frozen=True, eq=False)
class PairTables:
    """The filled cells of the contingency table of each pair of raters, in the order of `Pairs`."""

    pair: np.ndarray
    labels: tuple[np.ndarray, np.ndarray]
    count: np.ndarray

    @classmethod
    def from_votes(cls, votes: Votes) -> PairTables:
        """Pairs that share no item are left out."""
        matrix = sparse.csr_array(votes.matrix)
        cells = (matrix.T @ matrix).tocoo()
        first, first_label = np.divmod(cells.row.astype(np.int64), votes.classes)
        second, second_label = np.divmod(cells.col.astype(np.int64), votes.classes)
        kept = first < second
        pair = np.unique((first * votes.raters + second)[kept], return_inverse=True)[1]
        return cls(pair, (first_label[kept], second_label[kept]), cells.data[kept])

    def _mean(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.pair, values * self.count) / np.bincount(self.pair, self.count)

    def _chance(self, label: np.ndarray, other: np.ndarray, weighted: bool) -> np.ndarray:
        """Per cell, the mean disagreement of its one label with all that the other rater gave."""
        if weighted:
            return label**2 - 2 * label * self._mean(other)[self.pair] + self._mean(other**2)[self.pair]
        keys = np.concatenate([other, label]) * len(self.pair) + np.tile(self.pair, 2)
        of_other, of_label = np.split(np.unique(keys, return_inverse=True)[1], 2)
        alike = np.bincount(of_other, self.count, len(keys))[of_label]
        return 1 - alike / np.bincount(self.pair, self.count)[self.pair]

    def kappas(self, weighted: bool = False) -> np.ndarray:
        """``(3, pairs)``: Cohen's kappa and its large-sample 95% interval (Fleiss, Cohen and Everitt 1969)."""
        first, second = self.labels
        costs = (first - second) ** 2 if weighted else first != second
        across, down = self._chance(first, second, weighted), self._chance(second, first, weighted)
        expected = self._mean(across)
        expected = np.where(expected > 1e-9, expected, np.nan)
        ratio = self._mean(costs) / expected
        effects = costs - ratio[self.pair] * (across + down - expected[self.pair])
        margin = Z_95 * np.sqrt(self._mean(effects**2) / np.bincount(self.pair, self.count)) / expected
        return np.array([1 - ratio, 1 - ratio - margin, np.minimum(1 - ratio + margin, 1)])
