"""Training on masks or on class labels, into a new bundle."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..data.seen_images import SeenImages
from ..errors import InputError
from ..io.weights import WEIGHTS, load_tensors
from ..networks.ensemble import Ensemble
from ..system import processes
from ..training.classifiers import inherit_classifier
from . import class_training, mask_results, mask_training
from .fit import check_output, fit
from .folds import CrossValidation, network_count
from .minutes import fit_to_minutes
from .new_bundle import Contents, bundle_files, stored_configs
from .planning import Planner
from .run import Run
from .starting_weights import start_network
from .training_data import TrainingData

logger = logging.getLogger(__name__)

DATASETS = {"train": "train#dataset", "val": "validate#dataset"}


def _content(run: Run, data: TrainingData) -> Iterator[bytes | memoryview]:
    """All that tells this run's data from other data."""
    yield ascii([run.priors, [(case.name, case.split) for case in data.cases], data.geometry]).encode()
    for key in DATASETS.values():
        for example in run[key]:
            yield from (np.ascontiguousarray(array).data for array in example.values() if array.size)


def _start_network(run: Run, data: TrainingData, values: Mapping[str, Any]) -> Any:
    """Fill the run with these items, and give its network the weights to start from."""
    run.fill(values)
    torch.manual_seed(run["seed"])
    if not run.classifies:
        start_network(run, data)
    elif run["finetune"]:
        inherit_classifier(run["network"], load_tensors(Path(run["bundle_root"]) / WEIGHTS), run.stored_plan, data.plan)
    return run["network"]


def _keep_weights(run: Run) -> None:
    run.output("train").update({WEIGHTS: Path(run["bundle_root"], WEIGHTS).read_bytes()})


def _fit_folds(
    run: Run, contents: Contents, values: Mapping[str, Any], data: TrainingData, extra: Mapping[str, bytes]
) -> None:
    folds = CrossValidation(run, values, partial(_start_network, run, data))
    network = run.config["network_def"]
    if not folds.refits:
        network = {"_target_": "multirater.bundle.Ensemble", "member": network, "count": folds.count}
        contents = replace(contents, network=Ensemble(contents.network, folds.count))

    def results() -> dict[str, bytes]:
        chosen, files = folds.finish()
        postprocessing = run.config["postprocessing"] | {"largest_component": chosen}
        return files | stored_configs(run, data.plan, {"network_def": network, "postprocessing": postprocessing})

    files = bundle_files(run, contents) | stored_configs(run, data.plan, {"network_def": network}) | dict(extra)
    fit(run, files, _content(run, data), folds.train, results)


def train(run: Run) -> None:
    """Read the run's data, plan for it, and train a new bundle in ``output_dir``."""
    if not run["epochs"] and (run.classifies or run["folds"] or not run["finetune"]):
        raise InputError(
            "--epochs is 0, which only calibrates weights for masks, with --finetune True. Give at least 1."
        )
    networks = network_count(run)
    check_output(run)
    task, planner = class_training if run.classifies else mask_training, Planner(run)
    seen = SeenImages.from_bundle(Path(run["bundle_root"])) if run["finetune"] else SeenImages()
    data = task.prepare(planner, seen)
    for line in data.plan.describe():
        logger.info("%s", line)
    if run["epochs"]:
        logger.info("Cases: %d to train on, %d to validate", *map(len, data.splits.values()))
    if isinstance(optimizer := run.config["optimizer"], dict):
        optimizer.setdefault("params", "$@network.parameters()")
        optimizer.setdefault("lr", "@learning_rate")
    values = {"plan": data.plan, **data.values}
    run.fill(values | {f"{key}#data": data.splits[split] for split, key in DATASETS.items()})
    values |= {key: run[key] for key in DATASETS.values()}
    timing = fit_to_minutes(planner, values, networks) if run["minutes"] else {}
    network = _start_network(run, data, values)
    trainer = run["train#trainer"]
    images = [(image, split) for split, key in DATASETS.items() for image in task.image_keys(run[key])]
    seen = seen.with_images((image, split) for image, split in images if run["epochs"] or split == "val")
    if run["finetune"] and run["epochs"]:
        seen = replace(seen, finetuned_on=frozenset(image for image, _ in images))
    contents, extra = Contents(data.plan, network, data.cases, seen), planner.file() | timing
    if networks > 1:
        _fit_folds(run, contents, values, data, extra)
    else:
        steps = trainer.run if run["epochs"] else partial(processes.by_first, _keep_weights, run)
        reports = partial(class_training.reports if run.classifies else mask_results.results, run, data)
        fit(run, bundle_files(run, contents) | extra, _content(run, data), steps, reports)
