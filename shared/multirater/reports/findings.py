"""What an audit finds, whether of masks or of class labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .charts import MOST_NAMES, agreement_chart
from .page import Figure, Headline, Section


@dataclass(frozen=True)
class Findings:
    """An audit's content.

    Attributes:
        faults: what would stop training.
        notes: what is allowed, and may still be a mistake.
        summary: the content of ``audit.json``.
        sentences, methods: the page's opening findings, and its paragraph on definitions and settings.
    """

    lead: str
    faults: list[str]
    notes: list[str]
    headlines: list[Headline] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    summary: dict[str, Any] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    sentences: list[str] = field(default_factory=list)
    methods: str = ""


def cluster_members(groups: np.ndarray, raters: Sequence[str]) -> list[list[str]]:
    """Each cluster's raters, the largest cluster first."""
    members = [[raters[k] for k in np.flatnonzero(groups == group).tolist()] for group in np.unique(groups)]
    return sorted(members, key=lambda names: (-len(names), names))


def describe_clusters(clusters: Sequence[Sequence[str]]) -> str:
    """Rater clusters as text for the page."""
    if len(clusters) < 2:
        return "no clear groups" if sum(map(len, clusters)) >= 4 else "too few raters to tell"
    return "; ".join(", ".join(names) + (" (alone)" if len(names) == 1 else "") for names in clusters)


def clustered_agreement_chart(
    matrix: np.ndarray, raters: Sequence[str], counts: np.ndarray, groups: np.ndarray, title: str
) -> Figure:
    """The agreement of those who labelled most, with each cluster together."""
    busiest = np.sort(np.argsort(-counts, kind="stable")[:MOST_NAMES])
    order = busiest[np.argsort(groups[busiest], kind="stable")]
    return agreement_chart(matrix[np.ix_(order, order)], [raters[k] for k in order], title)
