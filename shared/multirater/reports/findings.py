"""What an audit finds, whether of masks or of class labels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .charts import MOST_NAMES, agreement_chart
from .page import Headline, Picture, Section


@dataclass(frozen=True)
class Findings:
    """An audit's content.

    Attributes:
        faults: what would stop training.
        notes: what is allowed, and may still be a slip.
        figures: the content of ``audit.json``.
    """

    lead: str
    faults: list[str]
    notes: list[str]
    headlines: list[Headline] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    figures: dict[str, Any] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)


def members(groups: np.ndarray, raters: Sequence[str]) -> list[list[str]]:
    """Each school's raters, the largest first."""
    found = [[raters[k] for k in np.flatnonzero(groups == group).tolist()] for group in np.unique(groups)]
    return sorted(found, key=lambda names: (-len(names), names))


def schools_in_words(schools: Sequence[Sequence[str]]) -> str:
    """For the page."""
    if len(schools) < 2:
        return "no clear groups" if sum(map(len, schools)) >= 4 else "too few raters to tell"
    return "; ".join(", ".join(names) + " (alone)" * (len(names) == 1) for names in schools)


def matrix_picture(
    matrix: np.ndarray, raters: Sequence[str], work: np.ndarray, groups: np.ndarray, title: str
) -> Picture:
    """The agreement of those who did most work, with each school together."""
    busiest = np.sort(np.argsort(-work, kind="stable")[:MOST_NAMES])
    order = busiest[np.argsort(groups[busiest], kind="stable")]
    return agreement_chart(matrix[np.ix_(order, order)], [raters[k] for k in order], title)
