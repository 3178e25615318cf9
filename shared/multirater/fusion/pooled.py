"""Dawid-Skene with partial pooling, which estimates only as much about each rater as the labels support.

A rater's matrix is shrunk towards the crowd's, tilted by that rater's one skill. The skills are shrunk towards their
mean, and the crowd's matrix towards evenly spread errors. The strengths are those that best predict held-out votes,
and no item is judged by counts that it contributed to.

An item is of a class that somebody gave it, so unanimous labels stand, or else it is too hard, and votes are guesses.
Hard items can still pass for a rare class. Random errors make classes look more even than they are, so a fit that evens
them out further is distrusted, and the vote stands. It also stands with two raters or few items. A class may look
common only because raters favour it, so the classes' shares help to fit the raters, but in the result only break ties,
and only if they differ beyond chance.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import rel_entr

from ..data.votes import Votes
from .em import FLOOR, Fused, confusions, normalised

STRENGTHS = (1e15, 200.0, 40.0, 2.0)  # in labels; the first pools completely
EVIDENCE = 8.0  # nats of held-out likelihood that less than complete pooling must gain
HELD_OUT = 20_000  # votes, roughly, that choose the strengths
MOST_HARD = 0.2  # of the items; with few votes an item, the likelihood cannot tell hard items from poor raters
FEWEST_ITEMS = 30  # below this, the vote stands
MOST_FLATTENING = 0.003  # by which the share of an item's class, as the vote has it, may fall on average
LEAST_SKILL = 0.4  # the crowd's accuracy, from chance (0) to perfect (1), below which the vote stands
TIE_BREAK = 0.001  # nats for a class that has all the items
ARGMAX = 1e9  # scores times this give a posterior that is all on the best candidates
STEPS = 20  # of expectation-maximisation
RETUNED = (1, 6, 11)  # the steps before which the strengths are chosen


class Strengths(NamedTuple):
    """How many labels the prior is worth for a rater's skill, a row of the crowd's matrix and a row of a rater's."""

    skill: float = STRENGTHS[0]
    crowd: float = STRENGTHS[0]
    rater: float = STRENGTHS[0]


class Counts(NamedTuple):
    """Expected counts from the other items, for some pairs of a vote and a true class."""

    agrees: np.ndarray
    rater_right: np.ndarray
    rater_total: np.ndarray
    crowd_cell: np.ndarray
    crowd_right: np.ndarray
    crowd_row: np.ndarray
    rater_cell: np.ndarray
    rater_row: np.ndarray
    accuracy: float
    classes: int

    def likelihood(self, strengths: Strengths) -> np.ndarray:
        """The probability of each vote, if its pair's class is true."""
        even = np.where(self.agrees, self.accuracy, (1 - self.accuracy) / (self.classes - 1))
        crowd = _shrunk(self.crowd_cell, self.crowd_row, even, strengths.crowd)
        recall = _shrunk(self.crowd_right, self.crowd_row, self.accuracy, strengths.crowd)
        skill = _shrunk(self.rater_right, self.rater_total, self.accuracy, strengths.skill)
        odds_ratio = skill / (1 - skill) * (1 - self.accuracy) / self.accuracy
        tilted = crowd * np.where(self.agrees, odds_ratio, 1) / (1 + recall * (odds_ratio - 1))
        return np.maximum(_shrunk(self.rater_cell, self.rater_row, tilted, strengths.rater), FLOOR)


def _shrunk(count: np.ndarray, total: np.ndarray | float, prior: np.ndarray | float, strength: float) -> np.ndarray:
    return (count + strength * prior) / (total + strength)


class Model:
    """The candidates, each an item with a class that it was given, and the pairs of a vote and its item's candidate."""

    def __init__(self, votes: Votes) -> None:
        self.votes = votes
        keys, self.voted = np.unique(votes.item * votes.classes + votes.label, return_inverse=True)
        self.item, self.label = np.divmod(keys, votes.classes)
        self.given = np.bincount(self.voted)
        self.per_item = np.bincount(votes.item)
        self.first = self.item.searchsorted(np.arange(votes.items))
        choices = np.bincount(self.item)[votes.item]
        self.vote = np.repeat(np.arange(len(choices)), choices)
        self.candidate = np.arange(len(self.vote)) + (self.first[votes.item] - choices.cumsum() + choices)[self.vote]
        self.rater = votes.rater[self.vote].astype(np.int64)
        self.true = self.label[self.candidate]
        self.agrees = self.voted[self.vote] == self.candidate
        self.cell = self.true * votes.classes + votes.label[self.vote]
        self.rater_row = self.rater * votes.classes + self.true
        self.rater_cell = np.unique(self.rater * votes.classes**2 + self.cell, return_inverse=True)[1]

    def counts(self, posterior: np.ndarray) -> Counts:
        """The M step, from each candidate's probability."""
        votes, weight = self.votes, posterior[self.candidate]

        def others(keys: np.ndarray, each: np.ndarray, left_out: np.ndarray) -> np.ndarray:
            return np.bincount(keys, each)[keys] - left_out

        right, total = posterior[self.voted], np.bincount(self.item, posterior)[votes.item]
        agreeing, cast = posterior * self.given, posterior * self.per_item[self.item]
        return Counts(
            self.agrees,
            rater_right=others(votes.rater, right, right)[self.vote],
            rater_total=others(votes.rater, total, total)[self.vote],
            crowd_cell=others(self.cell, weight, weight * self.given[self.voted][self.vote]),
            crowd_right=others(self.label, agreeing, agreeing)[self.candidate],
            crowd_row=others(self.label, cast, cast)[self.candidate],
            rater_cell=others(self.rater_cell, weight, weight),
            rater_row=others(self.rater_row, weight, weight),
            accuracy=(right.sum() + 2) / (total.sum() + 3),
            classes=votes.classes,
        )

    def log_joint(self, posterior: np.ndarray, likelihood: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of an item's votes with each of its candidates, and with its being too hard."""
        items, classes = self.votes.items, self.votes.classes
        sizes = np.bincount(self.label, posterior, classes)
        hard = min((items - sizes.sum() + 1) / (items + 2), MOST_HARD)
        shares = _shrunk(sizes[self.label] - posterior, sizes.sum(), 1 / classes, classes)
        joint = np.bincount(self.candidate, np.log(likelihood)) + np.log(shares * (1 - hard))
        return joint, np.log(hard) - self.per_item * np.log(classes)

    def posterior(self, joint: np.ndarray, hard: np.ndarray | float = -np.inf) -> np.ndarray:
        """The E step. What an item's candidates lack of 1 is the probability that it is too hard."""
        return np.exp(joint - np.logaddexp(np.logaddexp.reduceat(joint, self.first), hard)[self.item])

    def best_strengths(self, posterior: np.ndarray, strengths: Strengths) -> Strengths:
        """Those under which each vote is best predicted from its item's other votes and the other items' counts."""
        counts = self.counts(posterior)
        likelihood = counts.likelihood(strengths)
        joint, hard = self.log_joint(posterior, likelihood)
        held = np.random.default_rng(0).random(len(self.votes.item)) < HELD_OUT / len(self.votes.item)
        pairs = np.flatnonzero(held[self.vote])
        _, first, vote = np.unique(self.vote[pairs], return_index=True, return_inverse=True)
        joint = joint[self.candidate[pairs]] - np.log(likelihood[pairs])
        hard = hard[self.votes.item[held]]
        most = np.maximum(np.maximum.reduceat(joint, first), hard)
        weights, guessed = np.exp(joint - most[vote]), np.exp(hard - most)
        counts = Counts._make(np.take(field, pairs) if np.ndim(field) else field for field in counts)

        def fit(tried: Strengths) -> float:
            predicted = np.bincount(vote, weights * counts.likelihood(tried)) + guessed
            return np.log(predicted).sum() + EVIDENCE * tried.count(STRENGTHS[0])

        for name in Strengths._fields:
            strengths = max((strengths._replace(**{name: value}) for value in STRENGTHS), key=fit)
        return strengths


def _informative(votes: Votes) -> np.ndarray:
    """The items with several votes, in groups of at least three linked raters. Of two, either may be the right one."""
    nodes = votes.raters + votes.items
    links = sparse.coo_array((np.ones(len(votes.item)), (votes.rater, votes.raters + votes.item)), (nodes, nodes))
    groups, group = connected_components(links, directed=False)
    raters = np.bincount(group[: votes.raters], minlength=groups)[group[votes.raters :]]
    return np.flatnonzero((raters > 2) & (votes.counts.sum(axis=1) > 1))


def pooled_fusion(votes: Votes) -> Fused:
    """The classes, and the matrices that go with them. Only classes that an item was given have any probability."""
    probabilities = normalised(votes.counts)
    shared = _informative(votes)
    if len(shared) >= FEWEST_ITEMS and votes.classes > 1:
        model = Model(votes.on_items(shared))
        strengths = Strengths()
        majority = model.posterior(ARGMAX * model.given)
        posterior = 0.9 * majority
        for step in range(STEPS):
            if step in RETUNED:
                strengths = model.best_strengths(posterior, strengths)
            expected = model.counts(posterior)
            likelihood = expected.likelihood(strengths)
            posterior = model.posterior(*model.log_joint(posterior, likelihood))
        sizes = np.bincount(model.label, majority, votes.classes)
        shares = sizes[model.label] / len(shared)
        is_uneven = rel_entr(sizes, sizes.mean()).sum() > EVIDENCE + votes.classes / 2  # chance gives the second term
        scores = np.bincount(model.candidate, np.log(likelihood)) + is_uneven * TIE_BREAK * shares
        flattening = (majority - model.posterior(ARGMAX * scores)) @ shares / len(shared)
        if flattening < MOST_FLATTENING and expected.accuracy > LEAST_SKILL + (1 - LEAST_SKILL) / votes.classes:
            probabilities[shared[model.item], model.label] = model.posterior(scores).round(9)
    counts = confusions(votes, probabilities)
    return Fused(probabilities, normalised(counts + normalised(counts.sum(axis=0))))
