"""The report's section on the styles that a network's rater embeddings have learned."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from ..io.colours import COLOURS
from .drawing import literal, new_figure, rendered
from .figures import CaseView, kinds_figure
from .page import Figure, Section, Table

MOST_KINDS = 4
MOST_NAMES = 30
MARKERS = "os^D"


def rater_kinds(places: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Each rater's kind from 0, by Ward's clustering of their places, and the most central rater of each kind."""
    labels = fcluster(linkage(places, "ward"), min(MOST_KINDS, len(places)), "maxclust")
    groups = sorted((np.flatnonzero(labels == label) for label in set(labels)), key=lambda each: places[each, 0].mean())
    kinds = np.zeros(len(places), int)
    for kind, members in enumerate(groups):
        kinds[members] = kind
    offsets = (np.linalg.norm(places[members] - places[members].mean(axis=0), axis=1) for members in groups)
    return kinds, [int(members[each.argmin()]) for members, each in zip(groups, offsets, strict=True)]


def _style_chart(raters: Sequence[str], places: np.ndarray, kinds: np.ndarray, typical: Sequence[int]) -> Figure:
    figure = new_figure(6.4, 4.6, layout="constrained")
    axes = figure.subplots()
    for kind in range(len(typical)):
        axes.scatter(*places[kinds == kind].T, color=COLOURS[kind], marker=MARKERS[kind], label=f"Kind {kind + 1}")
    for index in range(len(raters)) if len(raters) <= MOST_NAMES else typical:
        axes.annotate(literal(raters[index], 14), places[index], (4, 4), textcoords="offset points", fontsize=8)
    axes.set(xlabel="Main direction of style (no unit)", ylabel="Second direction (no unit)")
    axes.margins(0.15)
    axes.set_aspect(1, adjustable="datalim")
    figure.legend(loc="outside right upper", frameon=False)
    return rendered(figure, "Each rater's learned style, by its first two principal components", "styles")


def style_section(raters: Sequence[str], places: np.ndarray, view_of: Callable[[Sequence[str]], CaseView]) -> Section:
    """A map of the raters at their ``(raters, 2)`` places, and one case. ``view_of`` predicts it for some raters."""
    kinds, typical = rater_kinds(places)
    titles = {
        raters[index]: f"Kind {kind + 1}: {np.count_nonzero(kinds == kind)} rater(s), as {literal(raters[index], 14)}"
        for kind, index in enumerate(typical)
    }
    rows = [
        [rater, kind + 1, *place] for rater, kind, place in zip(raters, kinds.tolist(), places.tolist(), strict=True)
    ]
    text = (
        "Raters who are close on the map draw alike, and one with few masks stays near the middle. The kinds only "
        "divide the map, and need not be distinct groups. Below is one case as each kind's typical rater would draw it."
    )
    figures = [_style_chart(raters, places, kinds, typical), kinds_figure(view_of(list(titles)), titles)]
    return Section("The raters' styles", text, [*figures, Table(["rater", "kind", "x", "y"], rows, "styles.csv")])
