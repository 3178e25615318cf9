"""Our Dice and uncertainty beside a DynUNet's and an ensemble's, by the processor time of their training."""

import csv
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from multirater.data.layouts.registry import find_cases
from multirater.data.mask_set import read_mask_set
from multirater.data.settings import DataSettings
from multirater.io.colours import COLOURS
from multirater.reports.drawing import new_figure, png
from multirater.shipped import BUNDLES
from multirater.system.files import write_atomically
from multirater.workflows.score import score

from .pages import markdown
from .peer import Peer
from .runs import evaluated, manifest, once, trained

MEMBERS = 5
PLOTTED = ("hippocampus", "chase")
COLUMNS = {
    "dice": "Dice ↑",
    "ged": "GED ↓",
    "confident_errors": "Confident errors ↓",
    "calibration_error": "Calibration error ↓",
    "error_auc": "Error AUC ↑",
    "interval_coverage": "Interval coverage",
    "interval_width": "Interval width ↓",
    "expected_dice_correlation": "Ranking of cases ↑",
}


@dataclass(frozen=True)
class Setup:
    """The peer's steps on a data set, and the ``epochs`` of each of our runs, the shortest first."""

    folder: str
    steps: int
    epochs: Sequence[int]
    epoch_size: int
    patch: Sequence[int] | None = None


SETUPS = {
    "hippocampus": Setup("hippocampus", 1400, (2, 6), 200, (32, 48, 32)),
    "chase": Setup("chase", 1400, (2, 6), 560),
    "kidney": Setup("qubiq/kidney", 600, (6,), 600),
}


def _peers(setup: Setup, dataset: Path, bundle: Path, folder: Path) -> dict[str, float]:
    """Score the single network, the ensemble, and its first member. Returns the seconds of each."""
    peer = Peer.like(bundle, setup.patch)
    with (bundle / "training/split.csv").open(encoding="utf-8") as file:
        splits = {row["case"]: row["split"] for row in csv.DictReader(file)}
    cases = read_mask_set(find_cases(dataset), DataSettings()).cases
    train, val = ([peer.example(c) for c in cases if splits[c.case.name] == split] for split in ("train", "val"))
    runs = [peer.train(train, setup.steps // (MEMBERS if seed else 1), seed) for seed in range(MEMBERS + 1)]
    scaled = [(network, peer.temperature(network, val)) for network, _ in runs]
    systems = {"single": slice(1), "ensemble": slice(1, None), "member": slice(1, 2)}
    for name, part in systems.items():
        for case in (case for case in cases if splits[case.case.name] == "test"):
            peer.predict(scaled[part], case, folder / name / "predictions")
        score(folder / name / "predictions", dataset, folder / name / "scores", DataSettings())
    return {name: sum(seconds for _, seconds in runs[part]) for name, part in systems.items()}


def metric_cells(metrics: dict[str, Any]) -> list[str]:
    """Under `COLUMNS`. Only a stated interval counts."""
    unstated = () if metrics["sources"].get("volume_interval") == "stated" else ("interval_coverage", "interval_width")
    return ["" if metrics[key] is None or key in unstated else f"{metrics[key]:.3f}" for key in COLUMNS]


def _plot(curves: dict[str, dict[str, list[tuple[float, float]]]]) -> bytes:
    figure = new_figure(8.4, 3.4, layout="constrained")
    for axes, (name, systems) in zip(figure.subplots(1, len(curves)), curves.items(), strict=True):
        for (system, points), colour, marker in zip(systems.items(), (COLOURS[-1], COLOURS[0]), "os", strict=True):
            axes.plot(*zip(*points, strict=True), color=colour, marker=marker, label=system)
        minutes, dice = systems["DynUNet"][-1]
        axes.plot([minutes / 2, minutes], [dice, dice], ":|", color="grey", label="Its final Dice, from half its time")
        axes.set(title=name, xlabel="Training time on one core (minutes)", ylabel="Dice on the test split", xlim=0)
    axes.legend(frameon=False, fontsize=8)
    return png(figure)


def longest_run(data: Path, runs: Path, name: str) -> Path:
    """Our bundle for a data set that has a test split."""
    setup = SETUPS[name]
    folder = runs / "beside_peer" / name / str(setup.epochs[-1])
    trained(data / setup.folder, folder, epochs=setup.epochs[-1], epoch_size=setup.epoch_size)
    return folder / "bundle"


def beside_peer(data: Path, runs: Path, jobs: int) -> dict[str, str]:
    """The table, and the plot of Dice against time."""
    rows, curves = [], {}
    for name, setup in SETUPS.items():
        folder = runs / "beside_peer" / name
        dataset = data / setup.folder
        dataset = manifest(dataset, folder / "data.csv") if name == "kidney" else dataset
        ours = []
        for epochs in setup.epochs:
            seconds = trained(dataset, folder / str(epochs), epochs=epochs, epoch_size=setup.epoch_size)
            bundle = folder / str(epochs) / "bundle"
            ours.append((seconds / 60, evaluated(bundle, dataset, folder / str(epochs) / "scores")))
        votes = evaluated(bundle, dataset, folder / "votes", calibrate=False, draws=16)
        times = once(folder / "peers.json", partial(_peers, setup, dataset, bundle, folder))
        peers = {k: (times[k] / 60, json.loads((folder / k / "scores/metrics.json").read_bytes())) for k in times}
        shown = {"Ours": ours[-1], "Ours, `--calibrate False`": (ours[-1][0], votes)}
        shown |= {"DynUNet": peers["single"], "Five DynUNets": peers["ensemble"]}
        rows += [[f"`{name}`", title, f"{minutes:.1f}", *metric_cells(m)] for title, (minutes, m) in shown.items()]
        points = {"multirater": ours, "DynUNet": [peers["member"], peers["single"]]}
        curves[name] = {title: [(minutes, m["dice"]) for minutes, m in each] for title, each in points.items()}
    write_atomically(BUNDLES.parent / "docs/dice_by_time.png", _plot({name: curves[name] for name in PLOTTED}))
    return {"beside_peer": markdown(["Data", "System", "Minutes", *COLUMNS.values()], rows)}
