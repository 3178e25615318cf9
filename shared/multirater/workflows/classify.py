"""Predicting class labels, and scoring them against the truth."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..data.cases import UNNAMED, Case
from ..data.checks import listing_faults
from ..data.label_set import LabelSet
from ..data.layouts.registry import find_cases, find_labels
from ..data.seen_images import SeenImages
from ..data.splits import select_split, split_named
from ..errors import InputError, raise_faults
from ..evaluation.accuracy import with_truth
from ..inference.classes import Classified, items_at_once
from ..io import tables
from ..io.names import natural_key
from ..reports.accuracy import accuracy_files, predictions_csv
from ..system import processes
from .fit import is_unfinished, warn_if_unfinished
from .run import Run, holding

logger = logging.getLogger(__name__)

TABLE = "predictions.csv"
UNFINISHED = "The bundle's training did not finish, so these are the predictions of interim weights.\n"


def _read_table(run: Run) -> LabelSet:
    """Features are matched by their columns' names."""
    dataset, settings = run.path("dataset_dir"), run.data_settings
    features = settings.feature_columns or run["plan"].channel_names
    return find_labels(dataset, replace(settings, feature_columns=features))


def _find_items(run: Run) -> Sequence[Case]:
    """What to classify: a table's images, what the bundle's reader finds, one file, or the files below a folder."""
    if run.lists:
        return run.listed_cases()
    dataset, dims = run.path("dataset_dir"), run["plan"].spatial_dims
    if dataset.suffix.lower() in tables.SUFFIXES:
        return _read_table(run).cases
    if (items := run["reader"](dataset, "test")) is not None:
        return items
    if dims or not dataset.is_dir():
        paths = [case.path for case in find_cases(dataset, None, dims or 2, channels=1)]
    elif not (paths := [path for path in dataset.rglob("*.npy") if path.name[0] != "."]):
        raise InputError(f"{dataset} holds no .npy file. Give the vectors of features to classify.")
    root = os.path.normpath((dataset if dataset.is_dir() else dataset.parent).absolute())
    named = {Path(os.path.relpath(path, root)).as_posix(): path for path in paths}
    return [Case(name, {UNNAMED: named[name]}) for name in sorted(named, key=natural_key)]


def _classified(run: Run, items: Sequence[Case]) -> Classified:
    size = items_at_once(run["plan"])
    batches = tuple(tuple(items[start : start + size]) for start in range(0, len(items), size))
    run.fill({"plan": run.plan(), "dataset#data": batches})
    run["evaluator"].run()
    return Classified.joined(run["evaluator"].results)


def predict_classes(run: Run) -> None:
    """Write ``predictions.csv`` for the items of ``dataset_dir``."""
    output, items = run.output("predict"), _find_items(run)
    unfinished = warn_if_unfinished(Path(run["bundle_root"]))
    notice = {"unfinished_training.txt": UNFINISHED.encode()} if unfinished else {}

    def write(table: bytes) -> None:
        earlier = output.path / TABLE
        only_adds_rows = earlier.exists() and set(earlier.read_bytes().splitlines()) <= set(table.splitlines())
        replace(output, overwrite=output.overwrite or only_adds_rows).publish({TABLE: table} | notice)

    with holding(output.path):
        result = _classified(run, items)
        if result.names:
            processes.by_first(write, predictions_csv(result.names, run["plan"].classes, result.probabilities))
    raise_faults(result.faults)
    logger.info("Classified %d item(s) into %s", len(result.names), output.path / TABLE)


def _scored_items(run: Run) -> tuple[str, list[Case]]:
    dataset, split = run.path("dataset_dir"), run.text.get("split")
    if run.lists:
        raise InputError("A list of cases in the config holds no true classes. Give a table as --dataset_dir.")
    if (items := run["reader"](dataset, split_named(split or "test") or "all")) is not None:
        return select_split(items, split)
    cases = _read_table(run).with_reference(run.data_settings.reference).cases
    raise_faults(listing_faults(cases))
    return select_split(with_truth(cases, dataset), split)


def evaluate_classes(run: Run) -> None:
    """Score one split of ``dataset_dir`` against its true labels."""
    output, bundle, classes = run.output("evaluate"), Path(run["bundle_root"]), run["plan"].classes
    split, items = _scored_items(run)

    def write(result: Classified) -> float:
        labels, seen = (
            np.array(classes)[result.probabilities.argmax(axis=1)].tolist(),
            SeenImages.from_bundle(bundle).splits,
        )
        uses = [seen.get(fingerprint) for fingerprint in result.fingerprints if seen]
        grades = run.data_settings.order or (classes if run["plan"].ordered else None)
        figures, files = accuracy_files(items, labels, split, result.probabilities, uses, is_unfinished(bundle), grades)
        output.publish({TABLE: predictions_csv(result.names, classes, result.probabilities)} | files)
        return float(figures["accuracy"])

    with holding(output.path):
        result = _classified(run, items)
        raise_faults(result.faults)
        logger.info("Split %s, %d item(s): accuracy %.4f", split, len(items), processes.by_first(write, result))
    logger.info("Report: %s", output.path / "report.html")
