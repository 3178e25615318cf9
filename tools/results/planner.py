"""What ``multirater train`` reaches with no setting but the time. Each run has both cores, so run nothing else."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import multirater
from multirater.data.layouts.registry import find_cases
from multirater.io.formats import read_file

from .pages import markdown

MINUTES = {"brain_growth": 5, "chase": 6, "hippocampus": 15}


def _multirater(*words: object) -> float:
    start = time.monotonic()
    subprocess.run([sys.executable, "-m", "multirater", *map(str, words)], check=True)
    return time.monotonic() - start


def _dice_with(rater: str, bundle: Path, dataset: Path) -> float:
    """The mean over test cases, of that rater's predicted mask against their real one."""
    model, scores = multirater.load(bundle), []
    for case in (case for case in find_cases(dataset) if case.split == "test"):
        (prediction,) = model.predict(case.path, draws=16).values()
        predicted = prediction.hypothesis(model.plan.raters.index(rater))
        (path,) = (annotation.mask for annotation in case.annotations if annotation.rater == rater and annotation.mask)
        drawn = read_file(path, 2, is_mask=True).voxels.reshape(predicted.shape) > 0
        scores.append(2 * (predicted & drawn).sum() / (predicted.sum() + drawn.sum()))
    return float(np.mean(scores))


def _row(name: str, dataset: Path, folder: Path) -> list[str]:
    if not (record := folder / "row.json").exists():
        seconds = _multirater("train", dataset, "--output_dir", folder / "bundle", "--minutes", MINUTES[name])
        _multirater("evaluate", folder / "bundle", dataset, "--output_dir", folder / "scores", "--draws", 16)
        metrics = json.loads((folder / "scores/metrics.json").read_bytes())
        cells = [f"`{name}`", str(MINUTES[name]), f"{seconds / 60:.1f}", str(metrics["cases"])]
        cells += [f"{metrics[key]:.3f}" for key in ("dice", "qubiq_dice", "ged")]
        cells.append(f"{_dice_with('1stHO', folder / 'bundle', dataset):.3f}" if name == "chase" else "")
        record.write_text(json.dumps(cells))
    return list(json.loads(record.read_bytes()))


def planner(data: Path, runs: Path, jobs: int) -> dict[str, str]:
    """The table of the planned runs."""
    headings = ["Data", "`--minutes`", "Minutes taken", "Test cases", "Dice ↑", "QUBIQ Dice ↑", "GED ↓"]
    rows = [_row(name, data / name, runs / "planner" / name) for name in MINUTES]
    return {"planner": markdown([*headings, "Dice with the first observer ↑"], rows)}
