"""The runs of a classification bundle's ``inference.json`` and ``evaluate.json``."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .. import processes
from ..data import mnist
from ..data.items import find_items, table_in
from ..data.label_tables import read_labelling
from ..data.splits import select_split
from ..data.votes import Item
from ..errors import InputError
from ..inference.classes import Classified, items_at_once
from ..reports.accuracy import accuracy_files, predictions_csv, with_truth
from ..storage import publish
from .stored import read_fingerprints
from .workflow import Run, holding, running

logger = logging.getLogger(__name__)


def _classified(run: Run, items: Sequence[Item]) -> Classified:
    size = items_at_once(run["plan"])
    run.fill({"dataset#data": tuple(tuple(items[start : start + size]) for start in range(0, len(items), size))})
    run["evaluator"].run()
    return Classified.joined(run["evaluator"].scores)


def _raise_faults(found: Classified) -> None:
    for fault in found.faults[1:]:
        logger.error("%s", fault)
    if found.faults:
        raise InputError(f"{found.faults[0]} ({len(found.faults)} of {len(found.faults) + len(found.names)} failed)")


def classify() -> None:
    """Write ``predictions.csv`` for the items of ``dataset_dir``."""
    with running("inference.json") as run, holding(output := run.path("output_dir")):
        found = _classified(run, find_items(run.path("dataset_dir"), run["plan"].spatial_dims))
        table = output / "predictions.csv"
        files = {table.name: predictions_csv(found.names, run["plan"].classes, found.chances)}
        if found.names:
            inputs = [run.path("dataset_dir")]
            processes.by_first(lambda: publish(output, files, run["overwrite"] or _is_part(table, files), inputs))
        _raise_faults(found)
        logger.info("Classified %d item(s) into %s", len(found.names), table)


def _is_part(table: Path, files: dict[str, bytes]) -> bool:
    """Whether an earlier table lacks only some rows, as when a faulty file has since been mended."""
    return table.exists() and set(table.read_bytes().splitlines()) <= set(files[table.name].splitlines())


def _scored_items(dataset: Path, split: str | None) -> tuple[str, list[Item]]:
    if dataset.is_dir() and mnist.holds_mnist(dataset):
        splits = ["test"] if split in (None, "test") else mnist.PREFIXES
        return select_split([item for own in splits for item in mnist.read_mnist(dataset, own)], split)
    return select_split(with_truth(read_labelling(table_in(dataset)).items, dataset), split)


def evaluate_classifier() -> None:
    """Score one split of ``dataset_dir`` against its true labels."""
    with running("train.json", "evaluate.json") as run, holding(output := run.path("output_dir")):
        split, items = _scored_items(dataset := run.path("dataset_dir"), run.text.get("split"))
        _raise_faults(found := _classified(run, items))
        classes, seen = run["plan"].classes, read_fingerprints(Path(run["bundle_root"]))
        labels = np.array(classes)[found.chances.argmax(axis=1)].tolist()
        uses = [seen.get(fingerprint) for fingerprint in found.fingerprints if seen]

        def write() -> float:
            figures, files = accuracy_files(items, labels, split, found.chances, uses)
            files = {"predictions.csv": predictions_csv(found.names, classes, found.chances)} | files
            publish(output, files, run["overwrite"], [table_in(dataset)] if items[0].pixels is None else [])
            return float(figures["accuracy"])

        logger.info("Split %s, %d item(s): accuracy %.4f", split, len(items), processes.by_first(write))
        logger.info("Report: %s", output / "report.html")
