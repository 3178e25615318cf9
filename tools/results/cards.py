"""The plots in the model cards. They show scores alone, since most of the data may not be shown."""

from __future__ import annotations

import numpy as np

from multirater.io.colours import COLOURS
from multirater.reports.drawing import new_figure, png
from multirater.system.files import write_atomically

from .jobs import Job


def write_scores_plot(job: Job) -> None:
    """Each test case's QUBIQ Dice and GED, and the calibration."""
    figure, calibration = new_figure(9.6, 3, layout="constrained"), job.metrics()["calibration"]
    *spreads, last = figure.subplots(1, 3)
    for axes, (column, title) in zip(spreads, {"qubiq_dice": "QUBIQ Dice", "ged": "GED"}.items(), strict=True):
        for colour, (name, cases) in zip(COLOURS[:4:-1], job.cases().groupby("structure"), strict=False):
            ranks = (np.arange(len(cases)) + 0.5) / len(cases)
            axes.plot(ranks, np.sort(cases[column]), "o" if len(cases) < 50 else "-", color=colour, label=name)
        axes.set(xlabel="Test cases, in order", ylabel=title, xticks=[], xlim=(0, 1))
        axes.set_ylim(0, max(axes.get_ylim()[1], 1.02 * (column != "ged")))
    spreads[0].legend(frameon=False, loc="lower right")
    last.plot([0, 1], [0, 1], color="grey", linestyle=":")
    last.plot(calibration["predicted"], calibration["voted"], "o-", color=COLOURS[-1])
    last.set(xlabel="Predicted probability", ylabel="Raters' vote")
    write_atomically(job.source / "docs/scores.png", png(figure))
