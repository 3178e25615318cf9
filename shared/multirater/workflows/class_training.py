"""Reading a table of class labels, planning the network for it, and reporting on its annotators."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..data.cases import Case
from ..data.label_set import LabelSet
from ..data.layouts.registry import find_labels
from ..data.seen_images import SeenImages, check_trained_on
from ..data.splits import with_validation
from ..errors import InputError, raise_faults
from ..inference.classes import fingerprints
from ..io.weights import WEIGHTS, load_weights
from ..networks.blocks import folded
from ..planning.class_plan import ClassPlan, derive_class_plan
from ..reports.annotators import training_files
from ..system.workers import attempts
from ..training.cache import ExampleCache
from .planning import Planner
from .run import Run
from .training_data import TrainingData, fill_in, located, network_sizes, try_network, user_plan

logger = logging.getLogger(__name__)

VALUES_A_STEP = 2**19
LEAST_BATCH = 8


def _known_patients(parent: ClassPlan, seen: SeenImages, cases: Sequence[Case]) -> set[str]:
    """Those that the starting weights were trained on. Feature vectors may repeat by chance, and tell nothing."""
    if not (seen.splits and parent.spatial_dims):
        return set()
    parent = replace(parent, assume_hounsfield=True)
    keys = attempts(lambda case: fingerprints([parent.load(case)])[0], cases, "Comparing")
    known = [case for case, key in zip(cases, keys, strict=True) if seen.splits.get(str(key)) == "train"]
    check_trained_on(known)
    return {case.patient for case in known}


def _read_labels(run: Run, seen: SeenImages) -> LabelSet:
    """The labelled cases outside the test split, without their truth."""
    if run.lists:
        raise InputError("A classifier trains on a table of labels, not on a list of cases. Give one as --dataset_dir.")
    dataset = run.path("dataset_dir")
    if (dataset if dataset.is_dir() else dataset.parent).resolve() == run.path("output_dir").resolve():
        raise InputError(f"{run.path('output_dir')} holds the labels. Choose another --output_dir.")
    if (labels := run["reader"](dataset, None)) is not None:
        logger.info("This data has one label per image, so its annotators are simulated")
        known = _known_patients(run.stored_plan, seen, labels.cases)
    else:
        labels, faults = find_labels(dataset, run.data_settings).checked(will_split=run["val_fraction"] > 0)
        raise_faults(faults)
        known = _known_patients(run.stored_plan, seen, labels.cases)
        labels = labels.subset(replace(case, truth=None) for case in labels.cases if case.split != "test")
        for note in labels.notes():
            logger.warning("%s", note)
        labels = labels.labelled()
    if len({annotation.label for case in labels.cases for annotation in case.annotations}) < 2:
        raise InputError(f"{dataset} has labels of only one class to train on. Add images of another.")
    return labels.subset(with_validation(labels.cases, run["val_fraction"], run["seed"], known))


def prepare(planner: Planner, seen: SeenImages) -> TrainingData:
    """Read and check the run's labels, derive the plan, and put the network's sizes into the config."""
    run = planner.run
    labels, parent = _read_labels(run, seen), run.stored_plan
    splits = {split: labels.subset(case for case in labels.cases if case.split == split) for split in ("train", "val")}
    plan = derive_class_plan(splits["train"], run["working_size"], run["modality"])
    if run["finetune"] and (plan.spatial_dims, plan.is_ct) == (parent.spatial_dims, parent.is_ct):
        plan = replace(plan, size=parent.size, window=parent.window)
    plan = user_plan(run, replace(plan, assume_hounsfield=run["assume_hounsfield"]))
    counts = {"classes": len(plan.classes), "raters": len(plan.raters)}
    fill_in(run, "network_def", counts)
    width = located(run.config["network_def"]["_target_"]).width(**counts)
    fill_in(run, "network_def#classifier", network_sizes(plan.channels, width, plan.size))
    try_network(run, [plan.channels, *plan.size])
    values: dict[str, Any] = {"priors": run.priors}
    if not run.is_given("batch_size"):  # so that a step takes about as long whatever the images' size
        most = max(VALUES_A_STEP // (plan.channels * math.prod(plan.size)), LEAST_BATCH)
        values["batch_size"] = min(run["batch_size"], most)
    return TrainingData(plan, labels.cases, splits, values)


def image_keys(dataset: ExampleCache) -> list[str]:
    """What the new bundle stores of a dataset's images."""
    return fingerprints(dataset[index]["image"] for index in range(len(dataset)))


def reports(run: Run, data: TrainingData) -> dict[str, bytes]:
    """The files on the annotators and the curated labels, by the weights that training kept."""
    load_weights(run["network"], run.path("output_dir") / WEIGHTS)
    network, labels = folded(run["network"]), data.splits["train"].subset(data.cases)
    probabilities = np.zeros((len(labels), len(labels.classes)))
    for split, key in (("train", "train#dataset"), ("val", "validate#dataset")):
        members = np.array([case.split == split for case in labels.cases])
        probabilities[members] = run["validate#inferer"].over_examples(run[key], network)
    return training_files(labels, probabilities, run["confusion_prior"], simulated=labels.cases[0].array is not None)
