"""The Markdown tables of each experiment, by name."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from multirater.evaluation.scores import METRICS
from multirater.evaluation.summary import patient_intervals
from multirater.io.weights import load_tensors
from multirater.workflows.model import Model

from .beside_peer import COLUMNS, metric_cells
from .cards import write_scores_plot
from .experiments import SYSTEMS
from .jobs import Job
from .pages import markdown
from .probes import all_maps, median_seconds, some_images

HEADINGS = ["QUBIQ Dice ↑", "Q-score ↑", "GED ↓", "Diversity", "Similarity ↑", "Hungarian IoU ↑"]


def cells(cases: pd.DataFrame, columns: list[str], sign: str = "") -> list[str]:
    """Each column's mean, with its interval."""
    intervals = patient_intervals(cases, columns)
    return [
        f"{cases[c].mean():{sign}.3f} ({intervals[c][0]:{sign}.3f} to {intervals[c][1]:{sign}.3f})" for c in columns
    ]


def _by_system(jobs: Sequence[Job]) -> dict[str, list[pd.DataFrame]]:
    """Each system's cases, under each seed."""
    return {job.title: [each.cases() for each in jobs if each.title == job.title] for job in jobs}


def _mean(seeds: Sequence[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(seeds)[METRICS].groupby(level=0).mean().assign(patient=seeds[0]["patient"])


def _scores(jobs: Sequence[Job]) -> str:
    rows = []
    for title, seeds in _by_system(jobs).items():
        geds = ", ".join(f"{cases['ged'].mean():.3f}" for cases in seeds)
        rows.append([title, *cells(_mean(seeds), METRICS), geds])
    return markdown(["System", *HEADINGS, "GED of each seed"], rows)


def _differences(jobs: Sequence[Job]) -> str:
    """Each system less OMBA-UNet, case by case, which cancels how hard the cases are."""
    means = {title: _mean(seeds) for title, seeds in _by_system(jobs).items()}
    columns, reference = ["q_score", "ged", "similarity"], means.pop(SYSTEMS["omba_unet"])
    rows = [
        [title, *cells((cases[columns] - reference[columns]).assign(patient=cases["patient"]), columns, "+")]
        for title, cases in means.items()
    ]
    return markdown(["System, less OMBA-UNet", "Q-score ↑", "GED ↓", "Similarity ↑"], rows)


def _cost(job: Job, image: np.ndarray) -> list[str]:
    model, weights = Model(job.bundle), load_tensors(job.bundle / "models/model.pt")
    parameters = sum(tensor.numel() for name, tensor in weights.items() if name.endswith(("weight", "bias", "rho")))
    seconds = median_seconds(lambda: all_maps(model, image))
    return [job.title, f"{parameters / 1e6:.2f} M", f"{seconds * 1000:.0f} ms"]


def _uncertainty(jobs: Sequence[Job]) -> str:
    return markdown(["Bundle", *COLUMNS.values()], ([job.title, *metric_cells(job.metrics())] for job in jobs))


def tables(experiment: str, jobs: Sequence[Job], data: Path) -> dict[str, str]:
    """An experiment's tables, once its jobs have run. Some are timed, so nothing else should be running."""
    if experiment == "cross_validation":
        pooled = pd.concat([job.cases().assign(recipe=job.title) for job in jobs]).groupby("recipe", sort=False)
        rows = [[str(name), *cells(cases, METRICS), f"{cases['ged'].median():.3f}"] for name, cases in pooled]
        return {experiment: markdown(["Recipe", *HEADINGS, "Median GED"], rows)}
    if experiment == "shipped":
        for job in jobs:
            write_scores_plot(job)
        rows = [[job.title, *cells(job.cases(), METRICS)] for job in jobs]
        return {experiment: markdown(["System", *HEADINGS], rows), "uncertainty": _uncertainty(jobs)}
    made = {experiment: _scores(jobs)}
    if experiment == "lidc":
        (image,) = some_images(data / "lidc/test", 1)
        costs = (_cost(job, image) for job in jobs if job.settings["seed"] == 0)
        made["lidc_differences"] = _differences(jobs)
        made["lidc_cost"] = markdown(["System", "Parameters", "50 draws"], costs)
    return made
