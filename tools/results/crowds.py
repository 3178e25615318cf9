"""Real annotators: our classifiers and fused labels beside crowd-kit's and cleanlab's."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from multirater.data.cases import Case
from multirater.data.label_set import LabelSet
from multirater.data.layouts.registry import find_labels
from multirater.evaluation.accuracy import score_confidence
from multirater.fusion.confidence import calibrated_pooled_fusion

from .classifiers import Trial, in_parallel, probabilities
from .crowd_peers import aggregated, crowd_network, crowdlab
from .crowd_tables import crowd_table
from .pages import markdown

SEEDS = range(3)
WITH_FEATURES = ("music", "labelme")
BACKBONE = "facebook/dinov2-small"


def _trials(name: str, data: Path, runs: Path, overlays: Sequence[str] = (), **settings: str) -> list[Trial]:
    table, folder = crowd_table(name, data, runs), runs / "crowds" / "-".join([name, *overlays])
    return [Trial(folder / str(seed), table, overlays, {"seed": seed, **settings}) for seed in SEEDS]


def _timed(function: Callable[[], np.ndarray]) -> tuple[np.ndarray, float]:
    start = time.process_time()
    return function(), time.process_time() - start


def _cells(results: Sequence[tuple[np.ndarray, float]], items: Sequence[Case], classes: Sequence[str]) -> list[str]:
    """Over some runs' probabilities and seconds: accuracy, calibration error, confident errors and time."""
    figures = []
    for scores, seconds in results:
        correct = np.array(classes)[scores.argmax(axis=1)] == [item.truth for item in items]
        error = score_confidence(scores, correct)[0]["calibration_error"]
        figures.append([correct.mean(), error, np.mean(scores.max(axis=1)[~correct] > 0.99), seconds])
    return list(map(format, np.mean(figures, axis=0), (".1%", ".3f", ".0%", ".2f")))


def _curated(trial: Trial, labels: LabelSet) -> tuple[np.ndarray, float]:
    table = trial.table("labels.csv").set_index("image").loc[[case.name for case in labels.cases]]
    return (table[["label"]].to_numpy() == np.array(labels.classes)) * table[["probability"]].to_numpy(), trial.seconds


def _ours(labels: LabelSet) -> np.ndarray:
    return calibrated_pooled_fusion(labels.votes).posterior


def crowd_labels(data: Path, runs: Path, jobs: int) -> dict[str, str]:
    """One label for each item that the crowd saw, from the votes alone and with the items' features."""
    trials = {name: _trials(name, data, runs) for name in WITH_FEATURES}
    in_parallel([trial.train for seeds in trials.values() for trial in seeds], jobs)
    methods: dict[str, Callable[[LabelSet], np.ndarray]] = {
        "Vote (crowd-kit)": partial(aggregated, "MajorityVote"),
        "Dawid-Skene (crowd-kit)": partial(aggregated, "DawidSkene"),
        "`fuse`": _ours,
    }
    rows = []
    for name in ("dog", *WITH_FEATURES, "cifar10n"):
        labels = find_labels(crowd_table(name, data, runs)).labelled()
        chosen = methods | ({"CROWDLAB (cleanlab), with features": crowdlab} if name in trials else {})
        results = {}
        for method, function in chosen.items():
            function(labels)  # so that no import is timed
            results[method] = [_timed(partial(function, labels))]
        if name in trials:
            results["`train`'s curated labels, with features"] = [_curated(trial, labels) for trial in trials[name]]
        rows += [[f"`{name}`", key, *_cells(each, labels.cases, labels.classes)] for key, each in results.items()]
    headings = ["Crowd", "Method", "Accuracy", "Calibration error", "Errors with p > 0.99", "Seconds"]
    return {"crowd_labels": markdown(headings, rows)}


def crowd_classifiers(data: Path, runs: Path, jobs: int) -> dict[str, str]:
    """Classifiers on features, scored on items that no annotator saw."""
    rows = []
    for name in WITH_FEATURES:
        table = find_labels(crowd_table(name, data, runs))
        test = [case for case in table.cases if case.split == "test"]
        trials = {"`train`": _trials(name, data, runs), "On the vote": _trials(name, data, runs, ["plain_cnn"])}
        in_parallel([trial.train for seeds in trials.values() for trial in seeds], jobs)
        results = {key: [(probabilities(t.folder, test), t.seconds) for t in seeds] for key, seeds in trials.items()}
        for method in ("CrowdLayer", "CoNAL"):
            peer = partial(crowd_network, method, table.labelled(), test)
            results[f"{method} (crowd-kit)"] = [_timed(partial(peer, seed)) for seed in SEEDS]
        rows += [[f"`{name}`", key, *_cells(each, test, table.classes)] for key, each in results.items()]
    headings = ["Crowd", "Method", "Test accuracy", "Calibration error", "Errors with p > 0.99", "Seconds"]
    return {"crowd_classifiers": markdown(headings, rows)}


def backbone(data: Path, runs: Path, jobs: int) -> dict[str, str]:
    """Photographs, through a frozen encoder."""
    trials = _trials("cifar10n", data, runs, backbone=BACKBONE)
    in_parallel([trial.train for trial in trials], jobs)
    table = find_labels(trials[0].dataset)
    test, labels = [case for case in table.cases if case.split == "test"], table.labelled()
    predicted = [(probabilities(trial.folder, test), trial.seconds) for trial in trials]
    rows = [
        ["Test images", *_cells(predicted, test, table.classes)[:3]],
        ["Curated labels", *_cells([_curated(trial, labels) for trial in trials], labels.cases, table.classes)[:3]],
    ]
    return {"backbone": markdown(["", "Accuracy", "Calibration error", "Errors with p > 0.99"], rows)}
