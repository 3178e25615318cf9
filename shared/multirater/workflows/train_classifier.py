"""Training on class labels."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.bundle import ComponentLocator
from monai.utils import instantiate

from ..data import mnist
from ..data.cases import Case
from ..data.label_set import LabelSet
from ..data.layouts.registry import find_labels
from ..data.seen_images import SeenImages, check_trained_on
from ..data.splits import with_validation
from ..errors import InputError, raise_faults
from ..inference.classes import fingerprints
from ..io.weights import WEIGHTS, load_tensors, load_weights
from ..networks.blocks import folded
from ..planning.class_plan import ClassPlan, derive_class_plan
from ..reports.annotators import training_files
from ..system import processes
from ..system.workers import attempts
from ..training.annotated import VotedImages
from ..training.finetuning import inherit_classifier
from .fit import check_output, fit
from .new_bundle import Contents, bundle_files, planned
from .run import Run

logger = logging.getLogger(__name__)


def _known_patients(run: Run, cases: Sequence[Case]) -> set[str]:
    """Those that the starting weights were trained on. Feature vectors may repeat by chance, and tell nothing."""
    if not (run["finetune"] and run["plan"].spatial_dims):
        return set()
    seen, parent = SeenImages.from_bundle(Path(run["bundle_root"])), replace(run["plan"], assume_hounsfield=True)
    keys = attempts(lambda case: fingerprints(parent.load(case)[None])[0], cases, "Comparing")
    known = [case for case, key in zip(cases, keys, strict=True) if seen.splits.get(str(key)) == "train"]
    check_trained_on(known)
    return {case.patient for case in known}


def _read_labels(run: Run) -> tuple[LabelSet, bool]:
    """The labelled cases outside the test split, without their truth, and whether the annotators are simulated."""
    if run.lists:
        raise InputError("A classifier trains on a table of labels, not on a list of cases. Give one as --dataset_dir.")
    dataset = run.path("dataset_dir")
    if run["download"]:
        processes.by_first(mnist.download, dataset)
    if simulated := dataset.is_dir() and mnist.holds_mnist(dataset):
        labels = run["crowd"].label(mnist.read_mnist(dataset, "train"))
        logger.info("MNIST has one label per digit, so these annotators are simulated")
        known = _known_patients(run, labels.cases)
    else:
        if (dataset if dataset.is_dir() else dataset.parent).resolve() == run.path("output_dir").resolve():
            raise InputError(f"{run.path('output_dir')} holds the labels. Choose another --output_dir.")
        labels, faults = find_labels(dataset, run.data_settings).checked(will_split=run["val_fraction"] > 0)
        raise_faults(faults)
        known = _known_patients(run, labels.cases)
        labels = labels.subset(replace(case, truth=None) for case in labels.cases if case.split != "test")
        for note in labels.notes():
            logger.warning("%s", note)
        labels = labels.labelled()
    if len({annotation.label for case in labels.cases for annotation in case.annotations}) < 2:
        raise InputError(f"{dataset} has labels of only one class to train on. Add images of another.")
    return labels.subset(with_validation(labels.cases, run["val_fraction"], run["seed"], known)), simulated


def _plan(run: Run, training: LabelSet) -> ClassPlan:
    """Fine-tuning keeps the size and intensities that the weights know."""
    plan, parent = derive_class_plan(training, run["working_size"], run["modality"]), run["plan"]
    if run["finetune"] and (plan.spatial_dims, plan.is_ct) == (parent.spatial_dims, parent.is_ct):
        plan = replace(plan, size=parent.size, window=parent.window)
    for line in plan.describe():
        logger.info("%s", line)
    return replace(plan, assume_hounsfield=run["assume_hounsfield"])


def _located(target: str) -> Any:
    """The class that a ``_target_`` names, found as MONAI finds it."""
    module = ComponentLocator().get_component_module_name(target) if "." not in target else None
    path = f"{module[0] if isinstance(module, list) else module}.{target}" if module else target
    try:
        return instantiate(path, "callable")
    except ModuleNotFoundError as error:
        raise InputError(f"network_def names {target}, which cannot be imported. Check its _target_.") from error


def _parameters(kind: Any) -> set[str]:
    """What a class takes, with what it passes on to its parents."""
    names: set[str] = set()
    for own in inspect.getmro(kind) if inspect.isclass(kind) else [kind]:
        parameters = inspect.signature(own).parameters.values()
        names |= {parameter.name for parameter in parameters}
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            break
    return names


def _network(definition: dict[str, Any], plan: ClassPlan) -> dict[str, Any]:
    """The sizes that follow from the data, under whichever names MONAI's classifiers have for them."""
    classes, raters, classifier = len(plan.classes), len(plan.raters), definition["classifier"]
    width = _located(definition["_target_"]).width(classes, raters)
    sizes = {
        **dict.fromkeys(["in_channels", "n_input_channels"], plan.channels),
        **dict.fromkeys(["out_channels", "num_classes", "classes"], width),
        "spatial_dims": plan.spatial_dims,
        "img_size": list(plan.size),
        "in_shape": [plan.channels, *plan.size],
    }
    taken = _parameters(_located(classifier["_target_"]))
    own = {name: value for name, value in classifier.items() if name not in sizes}
    return {"classes": classes, "raters": raters, "classifier": own | {n: v for n, v in sizes.items() if n in taken}}


def _check_fit(network: torch.nn.Module, plan: ClassPlan, device: torch.device) -> None:
    try:
        folded(network)(torch.zeros(2, plan.channels, *plan.size, device=device))
    except (RuntimeError, ValueError, AttributeError, IndexError) as error:
        shape = [plan.channels, *plan.size]
        raise InputError(
            f"network_def does not take the shape {shape} ({error}). Choose another classifier."
        ) from error


def _data(run: Run, labels: LabelSet, datasets: list[VotedImages]) -> Iterator[bytes | memoryview]:
    yield ascii([run.priors, [(item.name, item.split) for item in labels.cases]]).encode()
    for dataset in filter(len, datasets):
        yield from (np.ascontiguousarray(own).data for own in (dataset.images, dataset.votes.item))
        yield from (np.ascontiguousarray(own).data for own in (dataset.votes.rater, dataset.votes.label))


def _results(run: Run, labels: LabelSet, datasets: list[VotedImages], simulated: bool) -> dict[str, bytes]:
    load_weights(run["network"], run.path("output_dir") / WEIGHTS)
    network, inferer = folded(run["network"]), run["validate#inferer"]
    chances = np.zeros((len(labels), len(labels.classes)))
    for split, dataset in zip(("train", "val"), datasets, strict=True):
        own = np.array([item.split == split for item in labels.cases])
        chances[own] = inferer(torch.from_numpy(np.asarray(dataset.images)), network)
    return training_files(labels, chances, run["beliefs"], simulated)


def train_classifier(run: Run) -> None:
    """Train on the labels of ``dataset_dir`` into a new bundle in ``output_dir``, and report on the annotators."""
    check_output(run)
    parent, source = run["plan"], Path(run["bundle_root"])
    labels, simulated = _read_labels(run)
    splits = {split: labels.subset(case for case in labels.cases if case.split == split) for split in ("train", "val")}
    plan = _plan(run, splits["train"])
    logger.info("Items: %d to train on, %d to choose the epoch", *map(len, splits.values()))

    run.config |= planned(run.config, plan, _network(run.config["network_def"], plan))
    run.fill({"train#dataset#data": splits["train"], "validate#dataset#data": splits["val"], "priors": run.priors})
    torch.manual_seed(run["seed"])
    network, _ = run["network"], run["beliefs"]
    _check_fit(network, plan, run["device"])
    if run["finetune"]:
        inherit_classifier(network, load_tensors(source / WEIGHTS), parent, plan)
    datasets = [run["train#dataset"], run["validate#dataset"]]
    seen = SeenImages.from_bundle(source) if run["finetune"] else SeenImages()
    for split, dataset in zip(splits, datasets, strict=True):
        seen = seen.with_images((key, split) for key in fingerprints(dataset.images))
    files = bundle_files(run, Contents(plan, network, labels.cases, seen))
    fit(run, files, _data(run, labels, datasets), partial(_results, run, labels, datasets, simulated))
