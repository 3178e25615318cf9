"""Charts of an inter-observer study: by structure, by rater, and of volumes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..io.colours import COLOURS
from .drawing import literal, new_figure, rendered
from .page import Figure

MOST_DOTS = 2000  # beyond which a figure for publication holds them as an image
PANELS_ACROSS = 4


def _dots(axes: Any, x: Any, y: Any) -> None:
    opacity = float(np.clip(20 / math.sqrt(len(x) + 1), 0.1, 0.7))
    axes.plot(x, y, "o", color=COLOURS[1], alpha=opacity, markersize=4, mew=0, rasterized=len(x) > MOST_DOTS)
    axes.spines[["top", "right"]].set_visible(False)


def interval_chart(means: pd.DataFrame, dots: pd.DataFrame, group: str, labels: Mapping[str, str]) -> Figure:
    """A line per row of ``means``, with its interval over the single values, and a panel per measure.

    Args:
        group: the column that names a line, in both tables.
        labels: each measure's axis label.
    """
    names = means[group].tolist()
    dots = dots[dots[group].isin(names)]
    lines = dots[group].map({name: line for line, name in enumerate(names)}).to_numpy(float)
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(lines))
    figure = new_figure(1.6 + 3.3 * len(labels), 1.0 + 0.28 * len(names), layout="constrained")
    (panels,) = figure.subplots(1, len(labels), sharey=True, squeeze=False)
    for axes, (measure, label) in zip(panels, labels.items(), strict=True):
        _dots(axes, dots[measure], lines + jitter)
        axes.hlines(range(len(names)), means[f"{measure}_low"], means[f"{measure}_high"], color="black", zorder=3)
        axes.plot(means[measure], range(len(names)), "D", color="black", markersize=4, zorder=3)
        axes.set_xlabel(label)
        axes.grid(axis="y", color="0.92")
    panels[0].set_yticks(range(len(names)), [literal(name) for name in names], fontsize=9)
    panels[0].set_ylim(len(names) - 0.4, -0.6)
    return rendered(figure, f"{', '.join(labels.values())} by {group}", f"agreement by {group}")


def bland_altman_chart(panels: Sequence[tuple[str, pd.DataFrame, Sequence[float]]], unit: str, scale: float) -> Figure:
    """A panel per title, rows of `Study.volumes`, and mean difference with its limits.

    Args:
        unit: names the volumes once they are divided by ``scale``.
    """
    columns = min(len(panels), PANELS_ACROSS)
    rows = math.ceil(len(panels) / columns)
    width, height = (4.6, 3.2) if len(panels) == 1 else (2.8, 2.1)
    figure = new_figure(width * columns + 0.5, height * rows + 0.5, layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False)
    for axes, (title, masks, (bias, *limits)) in zip(grid.flat, panels, strict=False):
        _dots(axes, masks["mean_volume"] / scale, (masks["volume"] - masks["others_volume"]) / scale)
        axes.axhline(bias / scale, color="black", linewidth=1)
        for limit in limits:
            axes.axhline(limit / scale, color=COLOURS[5], linestyle="dashed", linewidth=1)
        axes.set_title(title, fontsize=9)
        axes.locator_params(nbins=4)
        axes.tick_params(labelsize=8)
    for axes in grid.flat[len(panels) :]:
        axes.set_visible(False)
    figure.supxlabel(f"Mean size ({unit})", fontsize=10)
    figure.supylabel(f"Difference ({unit})", fontsize=10)
    return rendered(figure, "Bland-Altman plots of the masks' sizes", "bland altman")
