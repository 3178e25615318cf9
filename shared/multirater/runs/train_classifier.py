"""The run of a classification bundle's ``train.json``."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.bundle import ComponentLocator
from monai.utils import instantiate

from .. import processes
from ..data import mnist
from ..data.items import EIGHT_BITS, ClassPlan, derive_class_plan, table_in
from ..data.label_tables import read_labelling
from ..data.splits import with_validation
from ..data.votes import Labelling
from ..errors import InputError
from ..inference.classes import fingerprints
from ..networks.blocks import folded
from ..reports.annotators import training_files
from ..training.annotated import VotedImages
from ..training.finetuning import inherit_classifier
from ..weights import WEIGHTS, load_tensors, load_weights
from .fit import check_output, fit
from .new_bundle import Contents, bundle_files, planned
from .workflow import Run, running

logger = logging.getLogger(__name__)


def _labelling(run: Run) -> tuple[Labelling, bool]:
    """The labelled items outside the test split, without their truth, and whether the annotators are simulated."""
    dataset = run.path("dataset_dir")
    if run["download"]:
        processes.by_first(mnist.download, dataset)
    if simulated := dataset.is_dir() and mnist.holds_mnist(dataset):
        labelling = run["crowd"].label(mnist.read_mnist(dataset, "train"))
        logger.info("MNIST has one label per digit, so these annotators are simulated")
    else:
        if (table := table_in(dataset)).resolve().parent == run.path("output_dir").resolve():
            raise InputError(f"{table.parent}: expected a folder for the new bundle, found the labels; choose another")
        listed = read_labelling(table)
        listed = listed.subset(item.split != "test" for item in listed.items)
        labelling = listed.labelled()
        if left := len(listed) - len(labelling):
            kept = {item.name for item in labelling.items}
            names = [item.name for item in listed.items if item.name not in kept]
            logger.warning("Left out, having no label: %s", ", ".join(names[:20]) + f" ({left} in all)" * (left > 20))
    if len(np.unique(labelling.votes.label)) < 2:
        raise InputError(f"{dataset}: expected labels of at least two classes, found {list(labelling.classes)}")
    items = with_validation(labelling.items, run["val_fraction"], run["seed"])
    return replace(labelling, items=[replace(i, truth=None) if i.truth else i for i in items]), simulated


def _located(target: str) -> Any:
    """The class that a ``_target_`` names, found as MONAI finds it."""
    module = ComponentLocator().get_component_module_name(target) if "." not in target else None
    path = f"{module[0] if isinstance(module, list) else module}.{target}" if module else target
    try:
        return instantiate(path, "callable")
    except ModuleNotFoundError as error:
        raise InputError(f"network_def: expected a class that can be imported, found {target!r}") from error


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
        raise InputError(f"network_def: expected a classifier that takes the shape {shape}, found: {error}") from error


def _data(run: Run, labelling: Labelling, datasets: list[VotedImages]) -> Iterator[bytes | memoryview]:
    yield ascii([run.priors, [(item.name, item.split) for item in labelling.items]]).encode()
    for dataset in filter(len, datasets):
        yield from (np.ascontiguousarray(own).data for own in (dataset.images, dataset.votes.item))
        yield from (np.ascontiguousarray(own).data for own in (dataset.votes.rater, dataset.votes.label))


def _results(run: Run, labelling: Labelling, datasets: list[VotedImages], simulated: bool) -> dict[str, bytes]:
    load_weights(run["network"], run.path("output_dir") / WEIGHTS)
    network, inferer = folded(run["network"]), run["validate#inferer"]
    chances = np.zeros((len(labelling), len(labelling.classes)))
    for split, dataset in zip(("train", "val"), datasets, strict=True):
        own = np.array([item.split == split for item in labelling.items])
        chances[own] = inferer(torch.from_numpy(np.asarray(dataset.images)), network)
    return training_files(labelling, chances, run["beliefs"], simulated)


def train_classifier() -> None:
    """Train on the labels of ``dataset_dir`` into a new bundle in ``output_dir``, and report on the annotators."""
    with running("train.json") as run:
        if run.listed:
            raise InputError("dataset_dir: expected a table of class labels, found masks from MONAI Label")
        check_output(run)
        earlier, (labelling, simulated) = run["plan"], _labelling(run)
        training, validation = (
            labelling.subset(i.split == split for i in labelling.items) for split in ("train", "val")
        )
        plan = derive_class_plan(training, run["working_size"], run["modality"])
        for line in (*plan.describe(), f"Items: {len(training)} to train on, {len(validation)} to choose the epoch"):
            logger.info("%s", line)

        run.config |= planned(run.config, plan, _network(run.config["network_def"], plan))
        run.fill({"train#dataset#data": training, "validate#dataset#data": validation, "priors": run.priors})
        torch.manual_seed(run["seed"])
        network, _ = run["network"], run["beliefs"]
        _check_fit(network, plan, run["device"])
        if run["finetune"]:
            inherit_classifier(network, load_tensors(Path(run["bundle_root"]) / WEIGHTS), earlier, plan)
        datasets = [run["train#dataset"], run["validate#dataset"]]
        seen = {
            split: sorted(set(fingerprints(own.images))) for split, own in zip(("train", "val"), datasets, strict=True)
        }
        is_ct = plan.window is not None and tuple(plan.window) != EIGHT_BITS
        contents = Contents("classification", plan, plan.classes, len(plan.classes), is_ct, labelling.items, seen)
        results = partial(_results, run, labelling, datasets, simulated)
        fit(run, bundle_files(run, contents), partial(_data, run, labelling, datasets), results)
