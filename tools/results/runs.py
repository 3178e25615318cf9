"""Training and scoring in this process, on one core, with the processor time that each took."""

import json
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

import multirater
from multirater.data.fingerprints import CaseFingerprint
from multirater.data.layouts.registry import find_cases
from multirater.data.mask_set import read_mask_set
from multirater.data.settings import DataSettings
from multirater.evaluation.scores import dice_from_counts
from multirater.io.tables import csv_bytes
from multirater.system.files import json_bytes, write_atomically
from multirater.transforms.load import PrepareCase
from multirater.workflows.commands import run_bundle


def once(path: Path, measure: Callable[[], Any]) -> Any:
    """What a function measured, kept in a file so that it is not run again."""
    if not path.exists():
        torch.set_num_threads(1)
        write_atomically(path, json_bytes(measure()))
    return json.loads(path.read_bytes())


def trained(dataset: Path, folder: Path, **settings: Any) -> float:
    """Train ``folder/bundle``. Returns the seconds of processor time."""

    def train() -> float:
        start = time.process_time()
        multirater.train(dataset, folder / "bundle", **settings)
        return time.process_time() - start

    return float(once(folder / "seconds.json", train))


def evaluated(bundle: Path, dataset: Path, folder: Path, **settings: Any) -> dict[str, Any]:
    """The content of ``metrics.json``."""
    if not (folder / "metrics.json").exists():
        run_bundle("evaluate", dataset, bundle, output_dir=folder, **settings)
    return dict(json.loads((folder / "metrics.json").read_bytes()))


def manifest(source: Path, path: Path, keeps: Callable[[str], bool] = bool) -> Path:
    """The masks of the raters that it ``keeps``. The validation cases, or else every fourth, are the test split."""
    rows = []
    for index, case in enumerate(case for case in find_cases(source) if case.annotations):
        split = "test" if case.split == "val" else case.split or ("train" if index % 4 else "test")
        masks = (each for each in case.annotations if keeps(each.rater))
        rows += [(case.name, str(case.path), each.rater, str(each.mask), split) for each in masks]
    write_atomically(path, csv_bytes(["case", "image", "rater", "mask", "split"], rows))
    return path


def cases_of(dataset: Path, splits: Iterable[str | None], known: Any = None) -> list[CaseFingerprint]:
    """The labelled cases of some splits."""
    listing = [case for case in find_cases(dataset) if case.split in splits]
    return read_mask_set(listing, DataSettings(assume_hounsfield=True), known=known).cases


def dice(first: np.ndarray, second: np.ndarray) -> float:
    """1 if both masks are empty."""
    shared, total = np.count_nonzero(first & second), np.count_nonzero(first) + np.count_nonzero(second)
    return dice_from_counts(int(shared), int(total))


def rater_dice(bundle: Path, dataset: Path, predicted: Mapping[str, str] | None = None) -> dict[str, float]:
    """By rater, the mean Dice on the test split of their masks with a map of the first structure.

    Args:
        predicted: by rater, the map to compare, such as ``consensus``; by default, each rater's own.
    """
    model = multirater.load(bundle)
    predicted = predicted or {rater: f"rater_{rater}" for rater in model.plan.raters}
    scores: dict[str, list[float]] = {rater: [] for rater in predicted}
    for item in map(PrepareCase(model.plan), cases_of(dataset, ["test"], model.plan.structures)):
        name, prediction = next(iter(model.inferer.predict(item, model.network).items()))
        for rater in predicted.keys() & item["masks"][name].keys():
            mask = prediction.mask(["consensus", *prediction.names].index(predicted[rater]))
            scores[rater].append(dice(mask, item["masks"][name][rater]))
    return {rater: float(np.mean(each)) for rater, each in scores.items()}
