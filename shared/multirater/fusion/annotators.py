"""The confusion prior, and what annotators' confusion matrices show: their skills, and which labels to ask for next."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import betaincinv, entr

from ..data.votes import Votes
from ..errors import InputError, listed
from .em import FLOOR, Fused, confusions, estimate, normalised, posterior

PRIOR_LABELS = 20.0  # per class: what a stated skill is worth
SKILL_LABELS = 6.0  # what the crowd's skill is worth to a rater's
NEXT_GRADE = 0.25  # an error's odds against one that is a grade smaller
NETWORK_ERROR = 0.2  # of the items on which a known rater's labels name the classes
NAME_ODDS = 5.0  # for the crowd's name of a class, against all other names together
LEAST_INFORMATIVE = 0.05
WANTED = 200


@dataclass(frozen=True, eq=False)
class ConfusionPrior:
    """Each matrix is drawn towards the crowd's or, for a rater whose skill is known, towards that skill.

    Attributes:
        skills: per rater, the known share of right labels, or NaN.
        shrinkage: how many labels per class the crowd's matrix is worth.
        ordered: the classes are grades, so errors are mostly small.
    """

    skills: np.ndarray
    classes: int
    shrinkage: float
    ordered: bool = False

    @classmethod
    def from_skills(
        cls,
        raters: Sequence[str],
        classes: int,
        shrinkage: float,
        priors: Iterable[tuple[str, float]] | None = None,
        ordered: bool = False,
    ) -> ConfusionPrior:
        """From (rater, accuracy) pairs. An unknown rater is refused."""
        skills = np.full(len(raters), np.nan)
        for name, skill in priors or ():
            if name not in raters:
                raise InputError(f"--priors names {name!r}, who is no rater. Choose among {listed(raters, 20)}.")
            skills[list(raters).index(name)] = min(max(skill, 0.001), 0.999)
        return cls(skills, classes, shrinkage, ordered)

    @property
    def known(self) -> np.ndarray:
        """Which raters have a stated skill."""
        return ~np.isnan(self.skills)

    @property
    def stated(self) -> np.ndarray:
        """Their matrices."""
        return self._typical(self.skills[self.known, None, None])

    def _typical(self, skill: np.ndarray) -> np.ndarray:
        """A matrix whose errors are spread evenly or, for grades, fall off with their size."""
        steps = np.abs(np.subtract.outer(np.arange(self.classes), np.arange(self.classes)))
        errors = normalised((steps > 0) * (NEXT_GRADE if self.ordered else 1) ** steps)
        return np.where(steps == 0, skill, (1 - skill) * errors)

    def _crowd(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The crowd's skill, and its matrix drawn towards the typical one."""
        total = counts.sum(axis=0)
        skill = (total.trace() + 2) / (total.sum() + 3)
        return skill, normalised(total + (PRIOR_LABELS if self.ordered else self.classes) * self._typical(skill))

    def pseudo_counts(self, counts: np.ndarray) -> np.ndarray:
        """The labels that this prior adds to ``(raters, true, observed)`` counts."""
        crowd = self._crowd(counts)[1] if self.ordered else normalised(counts.sum(axis=0))
        added = np.broadcast_to(self.shrinkage * crowd, counts.shape).copy()
        added[self.known] = PRIOR_LABELS * self.stated
        return added

    def tilted_counts(self, counts: np.ndarray, strength: float) -> np.ndarray:
        """`pseudo_counts` of some strength, in which a rater has the crowd's kinds of error but their own skill."""
        usual, crowd = self._crowd(counts)
        skills = (counts.trace(axis1=1, axis2=2) + SKILL_LABELS * usual) / (counts.sum(axis=(1, 2)) + SKILL_LABELS)
        odds_ratios = skills / (1 - skills) * (1 - usual) / usual
        added = strength * normalised(crowd * np.where(np.eye(self.classes), odds_ratios[:, None, None], 1))
        added[self.known] = PRIOR_LABELS * self.stated
        return added

    def renaming(self, votes: Votes, probabilities: np.ndarray, matrices: np.ndarray, order: np.ndarray) -> np.ndarray:
        """Which of a network's classes each true class is, by the known raters' labels.

        The other raters' labels are just as likely under any renaming, so only these can tell. The crowd's own
        name for each class, its ``order``, stands against the odd image that the network gets wrong.
        """
        by_known = self.known[votes.rater]
        truth = posterior(votes.where(~by_known), matrices, probabilities)
        counts = confusions(votes.where(by_known), truth)[self.known]
        fit = np.einsum("rks,rcs->ck", counts, np.log((1 - NETWORK_ERROR) * self.stated + NETWORK_ERROR / self.classes))
        is_crowds_name = np.arange(self.classes)[:, None] == order
        return linear_sum_assignment(fit + np.log(NAME_ODDS * self.classes) * is_crowds_name, maximize=True)[1]

    def estimate(self, votes: Votes, probabilities: np.ndarray | None = None) -> Fused:
        """The true classes and the matrices, from the votes and any network's probabilities for each item."""
        return estimate(
            votes, probabilities, probabilities, pseudo_counts=self.pseudo_counts, tolerance=1e-4, iterations=100
        )


def interval(right: np.ndarray, tried: np.ndarray) -> np.ndarray:
    """A share, then the ends of its 95% Jeffreys interval, along a new first axis. NaN with less than half a try."""
    share = (right / np.maximum(tried, FLOOR)).clip(0, 1)
    low, high = (betaincinv(share * tried + 0.5, (1 - share) * tried + 0.5, tail) for tail in (0.025, 0.975))
    return np.where(tried >= 0.5, [share, np.minimum(low, share), np.maximum(high, share)], np.nan)


def skills(fused: Fused, votes: Votes) -> np.ndarray:
    """Per rater, the share of all items that they would label rightly, as an `interval`.

    A label counts only as far as its item's class is known (Louis 1982). All skills may also be off together, since
    each rests on the others, so the interval is widened by a part of the fused labels' expected error: the more so,
    the more of the labels are the rater's own.
    """
    right = fused.posterior[votes.item, votes.label]
    labels = np.maximum(votes.per_rater, 1)
    unknown = np.bincount(votes.rater, right * (1 - right), votes.raters) / labels
    informative = (1 - unknown / np.maximum(fused.skills * (1 - fused.skills), FLOOR)).clip(LEAST_INFORMATIVE, 1)
    effective = np.maximum(labels * informative, 1)
    skill, low, high = interval(fused.skills * effective, effective)
    weight = np.minimum(0.15 + 4 * (labels / labels.sum()) ** 2, 1.2)  # set so that simulated skills are covered
    margin = weight * (1 - fused.posterior.max(axis=1).mean())
    return np.where(votes.per_rater > 0, np.clip([skill, low - margin, high + margin], 0, 1), np.nan)


def entropy(probabilities: np.ndarray) -> np.ndarray:
    """The entropy in nats of probabilities along the last axis."""
    return entr(probabilities).sum(axis=-1)


def wanted_labels(fused: Fused, votes: Votes) -> list[tuple[int, int, float]]:
    """The (item, rater, gain) that would tell most, best first: the mutual information of a new label with the truth.

    Each item appears once, with the best rater who has not labelled it yet.
    """
    noise = entropy(fused.matrices)
    wanted = []
    open_to = np.bincount(votes.matrix.nonzero()[0], minlength=votes.items) < np.count_nonzero(votes.per_rater)
    for item in np.lexsort((-entropy(fused.posterior), ~open_to))[: 5 * WANTED]:
        probabilities = fused.posterior[item]
        gains = np.where(votes.per_rater > 0, entropy(probabilities @ fused.matrices) - noise @ probabilities, -np.inf)
        gains[votes.on_items(np.array([item])).rater] = -np.inf
        if gains.max() > -np.inf:
            wanted.append((int(item), int(gains.argmax()), max(float(gains.max()), 0.0)))
    return sorted(wanted, key=lambda row: -row[2])[:WANTED]
