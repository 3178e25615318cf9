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


def _scores(jobs: Sequence[Job]) -> str:
    return markdown(["System", *HEADINGS], ([job.title, *cells(job.cases(), METRICS)] for job in jobs))


def _differences(jobs: Sequence[Job]) -> str:
    """Each system less OMBA-UNet, case by case, which cancels how hard the cases are."""
    reference = next(job for job in jobs if job.title == SYSTEMS["omba_unet"])
    columns, cases = ["q_score", "ged", "similarity"], reference.cases()
    rows = [
        [job.title, *cells((job.cases()[columns] - cases[columns]).assign(patient=cases["patient"]), columns, "+")]
        for job in jobs
        if job is not reference
    ]
    return markdown(["System, less OMBA-UNet", "Q-score ↑", "GED ↓", "Similarity ↑"], rows)


def _seeds(jobs: Sequence[Job]) -> str:
    """Each metric under each seed."""
    systems = {job.title: [each.metrics() for each in jobs if each.title == job.title] for job in jobs}
    rows = [
        [title, *(", ".join(f"{seed[name]:.3f}" for seed in seeds) for name in METRICS)]
        for title, seeds in systems.items()
    ]
    return markdown(["System", *HEADINGS], rows)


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
    made = {experiment: _seeds(jobs) if experiment == "lidc_seeds" else _scores(jobs)}
    if experiment == "lidc":
        (image,) = some_images(data / "lidc/test", 1)
        made["lidc_differences"] = _differences(jobs)
        made["lidc_cost"] = markdown(["System", "Parameters", "50 draws"], (_cost(j, image) for j in jobs))
    if experiment == "shipped":
        for job in jobs:
            write_scores_plot(job)
        made["uncertainty"] = _uncertainty(jobs)
    return made
