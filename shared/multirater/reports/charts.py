"""Charts of a whole data set: calibration, agreement, confusion and skill."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..io.colours import COLOURS
from .drawing import literal, new_figure, rendered
from .page import Figure

MOST_NAMES = 40
MOST_MATRICES = 12


def calibration_chart(curve: dict[str, Any], meaning: str) -> Figure:
    """The reliability diagram of a `calibration_curve`. ``meaning`` labels the observed share."""
    figure = new_figure(4.2, 4.2, layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="grey", linestyle=":")
    axes.plot(curve["predicted"], curve["voted"], color=COLOURS[-1], marker="o")
    axes.set(xlabel="Predicted probability", ylabel=meaning, aspect=1)
    return rendered(figure, f"{meaning} against the predicted probability", "calibration")


def _heat_map(axes: Any, values: np.ndarray, names: Sequence[str], low: float, annotate: bool) -> Any:
    heat_map = axes.imshow(np.ma.masked_invalid(values), cmap="cividis", vmin=low, vmax=1, interpolation="none")
    labels = [literal(name, 14) for name in names] if len(names) <= MOST_NAMES else []
    horizontal = max(map(len, labels), default=0) <= 2 and len(labels) <= 20
    axes.set_xticks(range(len(labels)), labels, fontsize=8, rotation=0 if horizontal else 90)
    axes.set_yticks(range(len(labels)), labels, fontsize=8)
    for (row, column), value in np.ndenumerate(values):
        if annotate and not np.isnan(value):
            colour = "black" if value > (1 + low) / 2 else "white"
            axes.text(column, row, f"{value:.2f}", ha="center", va="center", fontsize=8, color=colour)
    return heat_map


def agreement_chart(matrix: np.ndarray, raters: Sequence[str], title: str) -> Figure:
    """Each pair of raters. A pair with too little in common is left blank."""
    side = min(2.6 + 0.3 * len(raters), 8)
    figure = new_figure(side + 1, side, layout="constrained")
    matrix = np.where(np.eye(len(raters), dtype=bool), np.nan, matrix)
    axes = figure.subplots()
    low = min(math.floor(np.nanmin(matrix, initial=1) * 10) / 10, 0.9)
    figure.colorbar(_heat_map(axes, matrix, raters, low, len(raters) <= 12), shrink=0.7)
    axes.set_title(literal(title, 50), fontsize=10)
    return rendered(figure, title)


def confusion_chart(
    matrices: np.ndarray, titles: Sequence[str], classes: Sequence[str], xlabel: str = "Label"
) -> Figure:
    """A heat map per ``(true, observed)`` matrix."""
    columns = min(len(matrices), 4)
    rows = math.ceil(len(matrices) / columns)
    side = 2.75 if len(matrices) > 1 else 4.4
    figure = new_figure(side * columns + 0.8, (side + 0.3) * rows + 0.3, layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False)
    for axes, matrix, title in zip(grid.flat, matrices, titles, strict=False):
        heat_map = _heat_map(axes, matrix, classes if len(classes) <= 20 else [], 0, len(classes) <= 5)
        axes.set_title(literal(title, 34), fontsize=9)
    for axes in grid.flat[len(matrices) :]:
        axes.set_visible(False)
    figure.supxlabel(xlabel, fontsize=10)
    figure.supylabel("True class", fontsize=10)
    figure.colorbar(heat_map, ax=grid, shrink=0.8 / rows)
    return rendered(figure, "Confusion matrices of " + ", ".join(titles), "confusion")


def skill_chart(skills: np.ndarray, raters: Sequence[str]) -> Figure:
    """``(3, raters)`` skills with their intervals, from left to right."""
    figure = new_figure(min(3 + 0.3 * len(raters), 11.8), 3.4, layout="constrained")
    axes = figure.subplots()
    skill, low, high = skills
    axes.errorbar(range(len(raters)), skill, [skill - low, high - skill], fmt="o", color=COLOURS[-1], markersize=4)
    labels = [literal(rater, 14) for rater in raters] if len(raters) <= 2 * MOST_NAMES else []
    axes.set_xticks(range(len(labels)), labels, fontsize=8, rotation=90)
    axes.set(ylabel="Skill", ylim=(-0.03, 1.03), xlim=(-0.7, len(raters) - 0.3))
    return rendered(figure, "Each annotator's skill with its interval", "skill")
