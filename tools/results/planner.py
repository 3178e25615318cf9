"""What ``multirater train`` reaches with no setting but the time. Each run is timed on one core, so leave it free."""

import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

import multirater
from multirater.io.formats import read_file

from .pages import markdown
from .runs import cases_of, dice, evaluated, once, rater_dice

MINUTES = {"brain_growth": 5, "chase": 6, "hippocampus": 4, "qubiq/kidney/Training": 24, "lits": 80}
KIDNEY_FOLDS = 4


def _train(dataset: Path, bundle: Path, minutes: int) -> float:
    start = time.monotonic()
    words = ["train", dataset, "--output_dir", bundle, "--minutes", minutes]
    words += ["--folds", KIDNEY_FOLDS] if "kidney" in dataset.parts else []
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-m", "multirater", *map(str, words)], env=environment, check=True)
    return time.monotonic() - start


def _whole_liver_dice(bundle: Path, dataset: Path) -> float:
    """LiTS counts the tumours as liver too."""
    model, scores = multirater.load(bundle), []
    for case in cases_of(dataset, ["test"]):
        drawn = read_file(Path(str(case.case.annotations[0].mask)), 3, is_mask=True).voxels[0] > 0
        scores.append(dice(model.predict(case.case.path).consensus.any(axis=0), drawn))
    return float(np.mean(scores))


def _scores(name: str, dataset: Path, folder: Path) -> str:
    bundle = folder / "bundle"
    if "kidney" in name:
        metrics = json.loads((bundle / "cross_validation/metrics.json").read_bytes())
    else:
        metrics = evaluated(bundle, dataset, folder / "scores")
    if name == "lits":
        tumour = metrics["structures"]["label_2"]["pooled_dice"]
        return f"Dice {_whole_liver_dice(bundle, dataset):.3f} for the whole liver, and {tumour:.3f} pooled for tumours"
    if name == "chase":
        return f"Dice {rater_dice(bundle, dataset)['1stHO']:.3f} with the first observer"
    if name == "hippocampus":
        return f"Dice {metrics['dice']:.3f}"
    return f"QUBIQ Dice {metrics['qubiq_dice']:.3f}, GED {metrics['ged']:.3f}, Dice {metrics['dice']:.3f}"


def planner(data: Path, runs: Path, jobs: int) -> dict[str, str]:
    """The table of the planned runs."""
    rows = []
    for name, minutes in MINUTES.items():
        folder = runs / "planner" / name
        seconds = once(folder / "seconds.json", partial(_train, data / name, folder / "bundle", minutes))
        scores = once(folder / "row.json", partial(_scores, name, data / name, folder))
        rows.append([f"`{name.removesuffix('/Training')}`", str(minutes), f"{seconds / 60:.1f}", scores])
    return {"planner": markdown(["Data", "`--minutes`", "Minutes taken", "Scores"], rows)}
