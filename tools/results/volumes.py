"""The 3D results: the shipped liver weights, and LIDC's nodules as volumes."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from multirater.workflows.model import Model
from multirater.workflows.simulate import simulate

from .beside_peer import COLUMNS, metric_cells
from .cards import write_scores_plot
from .experiments import LIVER
from .jobs import Job
from .nodules import point_rows, stacked_scores
from .pages import markdown
from .runs import dice
from .tables import cells

MAPS = ("probability", "disagreement", "epistemic")


def _shortcut_rows(data: Path) -> list[list[str]]:
    model, rows = Model(LIVER), []
    scans = {
        "A test scan": "lits/test/lits_016/image.nii.gz",
        "`dicom/liver_ct`": "dicom/liver_ct",
        "A chest: `dicom/lidc_0001`": "dicom/lidc_0001/ct",
    }
    scans["A thigh: `dicom/rtstruct`"] = "dicom/rtstruct/dicom/image"
    for title, path in scans.items():
        quick, exact = (model.predict(data / path, exact=own, calibrate=False) for own in (False, True))
        errors = [
            np.abs(getattr(quick, n) - getattr(exact, n)).sum() / max(getattr(exact, n).sum(), 1e-9) for n in MAPS
        ]
        litres = exact["liver"].counts[0] * exact["liver"].grid.voxel_size / 1e6
        rows.append(
            [
                title,
                f"{litres:.3f}",
                f"{dice(quick.consensus, exact.consensus):.5f}",
                *(f"{error:.3%}" for error in errors),
            ]
        )
    return rows


def liver(data: Path, runs: Path, jobs: int) -> dict[str, str]:
    """The shipped weights against three simulated raters, and sampling only where in doubt against everywhere."""
    if not (done := runs / "liver/data.done").exists():
        simulate(data / "lits", runs / "liver/data")
        done.touch()
    job = Job("", runs / "liver/shipped", LIVER, None, runs / "liver/data")
    job.run()
    write_scores_plot(job)
    rows = [
        [
            str(name).capitalize(),
            *cells(own, ["dice"]),
            f"{job.metrics()['structures'][name]['pooled_dice']:.3f}",
            *cells(own, ["qubiq_dice", "ged"]),
        ]
        for name, own in job.cases().groupby("structure")
    ]
    metrics = job.metrics()
    uncertainty = [[name.capitalize(), *metric_cells(metrics | each)] for name, each in metrics["structures"].items()]
    return {
        "liver": markdown(["Structure", "Dice ↑", "Dice, pooled ↑", "QUBIQ Dice ↑", "GED ↓"], rows),
        "liver_uncertainty": markdown(["Structure", *COLUMNS.values()], uncertainty),
        "shortcut": markdown(
            ["Scan", "Liver found, litres", "Consensus Dice", *(f"Error in {name}" for name in MAPS)],
            _shortcut_rows(data),
        ),
    }


def nodules(data: Path, runs: Path, jobs: int) -> dict[str, str]:
    """A 3D model beside the 2D one on the same volumes, and the 2D one in a whole scan."""
    job = Job(
        "3D, `lidc_nodules.yaml`",
        runs / "nodules/volumes",
        LIVER,
        data / "lidc",
        data / "lidc",
        [LIVER / "configs/lidc_nodules.yaml"],
        {"calibrate": False},
    )
    job.run()
    columns = ["ged", "hungarian_iou", "qubiq_dice"]
    rows = [
        [job.title, *cells(job.cases(), columns)],
        ["2D, `omba_unet_lidc`, slices stacked", *cells(stacked_scores(data), columns)],
    ]
    return {
        "nodules": markdown(["Model", "GED ↓", "Hungarian IoU ↑", "QUBIQ Dice ↑"], rows),
        "points": markdown(["Point", "Dice with the readers' majority", "GED", "Slices"], point_rows(data)),
    }
