"""Charts of an evaluation, and of the comparison of two."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..io.colours import COLOURS
from .drawing import literal, new_figure, rendered
from .page import Figure

BLUE, RED = COLOURS[-1], COLOURS[-2]
MOST_POINTS = 2000
MOST_INTERVALS = 60
SIDE = 3.9  # inches


def _axes(width: float = SIDE, height: float = SIDE) -> Any:
    figure = new_figure(width, height)
    left = 0.75 / width
    return figure.add_axes((left, 0.55 / height, 1 - left - 0.15 / width, 1 - 0.7 / height))


def _spread(rows: pd.DataFrame, column: str, most: int) -> pd.DataFrame:
    """At most this many rows, evenly spread over the ranks of a column."""
    places = np.unique(np.linspace(0, len(rows) - 1, most).round().astype(int))
    return rows.sort_values(column, kind="stable").iloc[places]


def scatter_chart(table: pd.DataFrame, labels: Mapping[str, str], name: str) -> Figure:
    """A point per case, for two columns that ``labels`` names, with the line on which they are equal."""
    (x, xlabel), (y, ylabel) = labels.items()
    rows = _spread(table[[x, y]].astype(float).dropna(), y, MOST_POINTS)
    axes = _axes()
    axes.plot(rows[x], rows[y], "o", color=BLUE, markersize=5 if len(rows) < 200 else 2, alpha=0.6, mew=0)
    low, high = rows.to_numpy().min(), rows.to_numpy().max()
    limits = (low - 0.05 * (high - low) - 0.005, high + 0.05 * (high - low) + 0.005)
    axes.plot(limits, limits, color="grey", linestyle=":")
    axes.set(xlabel=xlabel, ylabel=ylabel, xlim=limits, ylim=limits)
    axes.locator_params(nbins=5)
    return rendered(axes.figure, f"{ylabel} against {xlabel}", name)


def risk_coverage_chart(curve: Mapping[str, Any]) -> Figure:
    """A `risk_coverage` curve between that of a perfect ranking and that of a random one."""
    axes = _axes()
    marker = "o" if len(curve["risk"]) < 20 else None
    axes.plot(curve["coverage"], curve["risk"], color=BLUE, marker=marker, label="By expected Dice")
    axes.plot(curve["coverage"], curve["best"], color=RED, linestyle="--", label="By true Dice")
    axes.axhline(curve["risk"][-1], color="grey", linestyle=":", label="At random")
    axes.set(xlabel="Share of cases kept", ylabel="Mean 1 - Dice of those kept", xlim=(0, 1.02))
    axes.set_ylim(0, 1.4 * max(*curve["risk"], 0.01))
    axes.legend(frameon=False, fontsize=9, loc="upper left")
    return rendered(axes.figure, "The error of the most confident cases against their share", "risk_coverage")


def interval_chart(table: pd.DataFrame) -> list[Figure]:
    """The volume intervals beside the raters' mean volume, if there are any. Cases are in the order of that volume."""
    rows = table[table["interval_width"].notna()]
    if rows.empty:
        return []
    rows = _spread(rows, "rater_volume", MOST_INTERVALS)
    low, high = (100 * (rows[end].astype(float) / rows["rater_volume"] - 1) for end in ("volume_low", "volume_high"))
    axes = _axes(2 * SIDE, 3.2)
    axes.vlines(range(len(rows)), low, high, color=BLUE, linewidth=5)
    axes.plot(range(len(rows)), (low + high) / 2, "s", color=BLUE, markersize=4)  # shows an interval without width
    axes.axhline(0, color=RED, linestyle="--")
    axes.set_xlim(-1, len(rows))
    axes.set(xlabel="Cases, from the smallest volume to the largest", ylabel="From the raters' mean (%)", xticks=[])
    return [rendered(axes.figure, "Each case's volume interval around the raters' mean volume", "volume_intervals")]


def difference_chart(differences: Mapping[str, Mapping[str, Any]], xlabel: str, name: str) -> Figure:
    """A row for each `paired_difference`, with its interval."""
    shown = list(differences.items())[:MOST_INTERVALS]
    figure = new_figure(6.4, 1 + 0.26 * len(shown), layout="constrained")
    axes = figure.subplots()
    axes.axvline(0, color="grey", linestyle=":")
    axes.plot([result["difference"] for _, result in shown], range(len(shown)), "o", color=BLUE)
    for place, (_, result) in enumerate(shown):
        if result["interval"]:
            axes.plot(result["interval"], [place, place], color=BLUE)
    axes.set_yticks(range(len(shown)), [literal(label, 30) for label, _ in shown], fontsize=9)
    axes.set(xlabel=xlabel, ylim=(len(shown) - 0.4, -0.6))
    return rendered(figure, f"{xlabel}, with 95% intervals", name)
