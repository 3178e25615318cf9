"""Training on masks or on class labels, into a new bundle."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from ..data.seen_images import SeenImages
from ..io.weights import WEIGHTS, load_tensors
from ..training.finetuning import inherit, inherit_classifier
from . import class_training, mask_training
from .fit import check_output, fit
from .new_bundle import Contents, bundle_files
from .run import Run
from .training_data import TrainingData

logger = logging.getLogger(__name__)

DATASETS = {"train": "train#dataset", "val": "validate#dataset"}


def _content(run: Run, data: TrainingData) -> Iterator[bytes | memoryview]:
    """All that tells this run's data from other data."""
    yield ascii([run.priors, [(case.name, case.split) for case in data.cases], data.geometry]).encode()
    for key in DATASETS.values():
        for example in run[key]:
            yield from (np.ascontiguousarray(array).data for array in example.values() if array.size)


def train(run: Run) -> None:
    """Read the run's data, plan for it, and train a new bundle in ``output_dir``."""
    check_output(run)
    task = class_training if run.classifies else mask_training
    source = Path(run["bundle_root"])
    seen = SeenImages.from_bundle(source) if run["finetune"] else SeenImages()
    data = task.prepare(run, seen)
    for line in data.plan.describe():
        logger.info("%s", line)
    logger.info("Cases: %d to train on, %d to choose the epoch", *map(len, data.splits.values()))
    if isinstance(optimizer := run.config["optimizer"], dict):
        optimizer.setdefault("params", "$@network.parameters()")
        optimizer.setdefault("lr", "@learning_rate")
    run.fill(
        {"plan": data.plan, **data.values} | {f"{key}#data": data.splits[split] for split, key in DATASETS.items()}
    )
    torch.manual_seed(run["seed"])
    network = run["network"]
    if run["finetune"]:
        load = inherit_classifier if run.classifies else inherit
        load(network, load_tensors(source / WEIGHTS), run.stored_plan, data.plan)
    images = [(image, split) for split, key in DATASETS.items() for image in task.image_keys(run[key])]
    seen = seen.with_images(images)
    if run["finetune"]:
        seen = replace(seen, finetuned_on=frozenset(image for image, _ in images))
    files = bundle_files(run, Contents(data.plan, network, data.cases, seen))
    fit(run, files, _content(run, data), partial(class_training.reports, run, data) if run.classifies else dict)
