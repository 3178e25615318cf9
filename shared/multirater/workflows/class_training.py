"""Reading a table of class labels, planning the network for it, and reporting on its annotators."""

import copy
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..data.cases import Case
from ..data.label_set import LabelSet
from ..data.layouts.registry import find_labels
from ..data.seen_images import SeenImages, check_trained_on
from ..data.splits import with_validation
from ..errors import InputError, raise_faults
from ..inference.classes import fingerprints
from ..io.names import natural_key
from ..io.weights import WEIGHTS, load_weights
from ..networks.blocks import folded
from ..planning.class_plan import ClassPlan, derive_class_plan
from ..reports.annotators import image_skill_section, training_files
from ..system.workers import attempts
from ..training.cache import Example, ExampleCache
from ..training.classifiers import image_skills
from ..transforms.load import LoadClassExample
from .backbone import encoded, feature_count, take_encoder
from .cross_fitting import CrossFit, HeldOut
from .planning import Planner
from .run import Run
from .training_data import TrainingData, fill_in, located, network_sizes, try_network, user_plan

logger = logging.getLogger(__name__)

VALUES_A_STEP = 2**19
LEAST_BATCH = 8
HEADS = ("multirater.bundle.ConfusionClassifier", "multirater.bundle.ImageConfusionClassifier")
OUTPUT_SIZES = ("out_channels", "num_classes", "classes")


@dataclass(frozen=True)
class ClassData(TrainingData):
    """With the training items' predictions by networks that did not see them, if there are any."""

    held_out: HeldOut | None = None
    simulated: bool = False


def _known_patients(parent: ClassPlan, seen: SeenImages, cases: Sequence[Case]) -> set[str]:
    """Those that the starting weights were trained on. Feature vectors may repeat by chance, and tell nothing."""
    if not (seen.splits and parent.spatial_dims):
        return set()
    parent = replace(parent, assume_hounsfield=True)
    keys = attempts(lambda case: fingerprints([parent.load(case)])[0], cases, "Comparing")
    known = [case for case, key in zip(cases, keys, strict=True) if seen.splits.get(str(key)) == "train"]
    check_trained_on(known)
    return {case.patient for case in known}


def _with_parents_names(labels: LabelSet, parent: ClassPlan) -> LabelSet:
    """If the parent knows all the classes, its classes and raters stay, even those that the labels lack."""
    if not set(labels.classes) <= set(parent.classes) or (labels.ordered and labels.classes != parent.classes):
        return labels
    raters = sorted({*labels.raters, *parent.raters}, key=natural_key)
    return replace(labels, raters=raters, classes=parent.classes, ordered=labels.ordered or parent.ordered)


def _read_labels(run: Run, seen: SeenImages) -> tuple[LabelSet, bool]:
    """The labelled cases outside the test split, without their truth, and whether their raters are simulated."""
    if run.lists:
        raise InputError("A classifier trains on a table of labels, not on a list of cases. Give one as --dataset_dir.")
    dataset, settings = run.path("dataset_dir"), run.data_settings
    if (dataset if dataset.is_dir() else dataset.parent).resolve() == run.path("output_dir").resolve():
        raise InputError(f"{run.path('output_dir')} holds the labels. Choose another --output_dir.")
    labels = run["reader"](dataset, None)
    if simulated := labels is not None:
        logger.info("This data has one label per image, so its annotators are simulated")
        known = _known_patients(run.stored_plan, seen, labels.cases)
    else:
        if run["finetune"] and not settings.feature_columns:
            settings = replace(settings, feature_columns=run.stored_plan.channel_names)
        labels, faults = find_labels(dataset, settings).checked(will_split=run["val_fraction"] > 0)
        raise_faults(faults)
        known = _known_patients(run.stored_plan, seen, labels.cases)
        labels = labels.subset(replace(case, truth=None) for case in labels.cases if case.split != "test")
        for note in labels.notes():
            logger.warning("%s", note)
        labels = labels.labelled()
    if len({annotation.label for case in labels.cases for annotation in case.annotations}) < 2:
        raise InputError(f"{dataset} has labels of only one class to train on. Add images of another.")
    labels = _with_parents_names(labels, run.stored_plan) if run["finetune"] else labels
    return labels.subset(with_validation(labels.cases, run["val_fraction"], run["seed"], known)), simulated


def _split(labels: LabelSet, name: str) -> LabelSet:
    return labels.subset(case for case in labels.cases if case.split == name)


def _plan(run: Run, labels: LabelSet, working_size: int) -> ClassPlan:
    plan, parent = derive_class_plan(_split(labels, "train"), working_size, run["modality"]), run.stored_plan
    if run["finetune"] and (plan.spatial_dims, plan.is_ct) == (parent.spatial_dims, parent.is_ct):
        plan = replace(plan, size=parent.size, window=parent.window)
    return user_plan(run, replace(plan, assume_hounsfield=run["assume_hounsfield"]))


def _size_network(run: Run, plan: ClassPlan) -> None:
    counts = {"classes": len(plan.classes), "raters": len(plan.raters)}
    fill_in(run, "network_def", counts)
    width = located(run.config["network_def"]["_target_"]).width(**counts)
    fill_in(run, "network_def#classifier", network_sizes(plan.channels, width, plan.size))
    try_network(run, [plan.channels, *plan.size])


def _cross_fit(run: Run, labels: LabelSet, plan: ClassPlan, values: Mapping[str, Any]) -> HeldOut | None:
    """Store the head and the temperature that best predict held-out labels, and return those predictions."""
    folds, network = CrossFit(run, labels, values), run.config["network_def"]
    if not folds.is_possible:
        return None
    logger.info("Training on folds of the data, to predict labels that the network has not seen")
    best = folds.fold(0)
    if network["_target_"] == HEADS[0] and not network.get("shared") and not run.is_given("network_def#_target_"):
        without = copy.deepcopy(network)
        network["_target_"] = HEADS[1]
        network["classifier"] |= {key: len(plan.classes) + 1 for key in OUTPUT_SIZES if key in network["classifier"]}
        if (by_image := folds.fold(0)).beats(best):
            logger.info("Confusion that depends on the image predicts held-out labels better, and is used")
            best = by_image
        else:
            run.config["network_def"] = without
    held_out = folds.completed(best)
    if not run.is_given("network_def#temperature"):
        fill_in(run, "network_def", {"temperature": held_out.temperature()})
    return held_out


def _wants_cross_fit(run: Run, has_vectors: bool, trains_encoder: bool) -> bool:
    if run["cross_fit"] not in (None, True, False):
        raise InputError(f"--cross_fit is {run['cross_fit']!r}. Give True or False.")
    is_possible = not (run["finetune"] or trains_encoder) and run.config["loss"]["_target_"].endswith("ConfusionLoss")
    if run["cross_fit"] and run.is_given("cross_fit") and not is_possible:
        raise InputError("--cross_fit needs the default loss, a frozen backbone and no --finetune. Leave it out.")
    return is_possible and (has_vectors if run["cross_fit"] is None else run["cross_fit"])


def prepare(planner: Planner, seen: SeenImages) -> ClassData:
    """Read and check the run's labels, derive the plan, and put the network's sizes into the config."""
    run = planner.run
    labels, simulated = _read_labels(run, seen)
    encoder_config, encoder = take_encoder(run) or (None, None)
    plan = _plan(run, labels, encoder.size if encoder and not run.is_given("working_size") else run["working_size"])
    values: dict[str, Any] = {"priors": run.priors}
    inputs = plan  # of the classifier
    if encoder:
        inputs = replace(plan, spatial_dims=0, channels=feature_count(run, encoder, plan), size=())
    if not run["finetune"] and not run.is_given("network_def#temperature"):
        run.config["network_def"].pop("temperature", None)
    _size_network(run, inputs)
    trains_encoder = encoder is not None and not run["freeze"]
    cross_fits = _wants_cross_fit(run, not inputs.spatial_dims, trains_encoder)
    if encoder and not trains_encoder:
        labels = encoded(run, encoder, plan, labels)
        values["train#preprocessing"] = LoadClassExample(inputs)
    if not run.is_given("batch_size"):  # so that a step takes about as long whatever the images' size
        shape = [encoder.size] * 2 if encoder and trains_encoder else [inputs.channels, *inputs.size]
        values["batch_size"] = min(run["batch_size"], max(VALUES_A_STEP // math.prod(shape), LEAST_BATCH))
    splits = {name: _split(labels, name) for name in ("train", "val")}
    held_out = _cross_fit(run, splits["train"], inputs, values | {"plan": inputs}) if cross_fits else None
    if encoder:
        run.config["network_def"]["encoder"] = encoder_config
        values["network_def#encoder"] = encoder
    return ClassData(plan, labels.cases, splits, values, held_out=held_out, simulated=simulated)


def image_keys(dataset: ExampleCache) -> list[str]:
    """What the new bundle stores of a dataset's images."""
    if (keys := dataset.cases.image_keys) is not None:
        return [keys[case.name] for case in dataset.cases.cases]
    return fingerprints(dataset[index]["image"] for index in range(len(dataset)))


def reports(run: Run, data: Any) -> dict[str, bytes]:
    """The files on the annotators and the curated labels, from `ClassData` and the weights that training kept."""
    load_weights(run["network"], run.path("output_dir") / WEIGHTS)
    network, labels = folded(run["network"]), data.splits["train"].subset(data.cases)
    is_trained_on = np.array([case.split == "train" for case in labels.cases])

    def examples() -> Iterator[Example]:
        training, validation = iter(run["train#dataset"]), iter(run["validate#dataset"])
        return (next(training if is_training else validation) for is_training in is_trained_on)

    probabilities = run["validate#inferer"].over_examples(examples(), network)
    held_out = None
    if data.held_out is not None:
        held_out = probabilities.copy()
        names = probabilities[is_trained_on] if run["confusion_prior"].known.any() else None
        held_out[is_trained_on] = data.held_out.probabilities(names)
    sections = []
    if hasattr(network, "sensitivity"):
        sections.append(image_skill_section(labels, image_skills(network, examples())))
    return training_files(labels, probabilities, held_out, run["confusion_prior"], data.simulated, sections)
