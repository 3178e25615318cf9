"""The annotators' labels as a data set: which images a bundle has seen, a list to train on, and a version's score."""

import csv
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..data.cases import UNNAMED, Annotation, Case
from ..data.label_set import LabelSet
from ..data.layouts.folders import patient_in
from ..data.layouts.label_studies import by_annotator, saved_objects, value_names
from ..data.layouts.registry import find_cases
from ..data.mask_set import read_mask_set
from ..data.seen_images import SeenImages
from ..data.settings import DataSettings
from ..data.structures import numbered, structure_masks
from ..errors import InputError, listed, raise_faults
from ..evaluation.scores import dice_from_counts
from ..inference.classes import fingerprints
from ..io.formats import read_file
from ..planning.class_plan import ClassPlan
from ..planning.plan import Plan
from ..system.files import json_bytes
from ..system.workers import each_result
from ..workflows.mask_training import drawn_structures
from ..workflows.model import Model
from .choices import known_as, named_raters

CLASS = "label"  # the key of a class, in a classifier's reply and in a saved label's parameters


def _labelled(folder: Path, cases: Sequence[Case], raters: Sequence[str]) -> list[Case]:
    """The cases that have labels, with the annotators' names spelt as the bundle's raters' are."""
    annotators = {each.rater for case in cases for each in case.annotations}
    if not annotators:
        raise InputError(f"No image in {folder} has a label. Save some before you train.")
    names = {name: known_as(name, raters) or name for name in annotators}
    return [
        replace(case, annotations=tuple(replace(each, rater=names[each.rater]) for each in case.annotations))
        for case in cases
        if case.annotations
    ]


def _dice(first: np.ndarray, second: np.ndarray) -> float:
    return dice_from_counts(int((first & second).sum()), int(first.sum() + second.sum()))


class MaskStudies:
    """The masks of a studies folder, numbered as the bundle's answers are.

    Attributes:
        seen: for each of the ``cases``, the split in which the bundle saw its image, or None.
        settings: what training needs to read what `write` writes.
    """

    metric = "Dice"

    def __init__(self, folder: Path, plan: Plan, seen: SeenImages) -> None:
        self.structures = numbered(plan.structures)
        listing = _labelled(folder, find_cases(folder, None, plan.spatial_dims), plan.raters)
        data = read_mask_set(listing, DataSettings(assume_hounsfield=True), plan.spatial_dims, known=self.structures)
        raise_faults(fault for _, fault in data.faults)
        self.fingerprints = {case.case.name: case for case in data.cases}
        self.cases = [replace(case, patient=self.fingerprints[case.name].case.patient) for case in listing]
        self.seen = seen.splits_of(data.cases)
        self.drawn = drawn_structures(data)
        self.settings = {"raters": "anonymous" if plan.anonymous else "named", "structures": self.structures}

    @staticmethod
    def write(cases: Sequence[Case], folder: Path) -> Path:
        """A list of these cases with their splits, for training to read."""
        lists: dict[str | None, list[dict[str, Any]]] = {}
        for case in cases:
            masks = {each.rater: str(each.mask) for each in case.annotations}
            entry = {"case": case.name, "patient": case.patient, "image": str(case.path), "label": masks}
            lists.setdefault(case.split, []).append(entry)
        path = folder / "cases.json"
        path.write_bytes(json_bytes(lists))
        return path

    def scores(self, model: Model, case: Case) -> Iterator[float]:
        """Each mask's Dice with the consensus and with the proposal in its annotator's style, on average.

        For a stranger, both are the consensus. A structure that nobody drew in any image does not count.
        """
        fingerprint = self.fingerprints[case.name]
        known = set(named_raters(model.plan, model.network)) & {each.rater for each in case.annotations}
        result = model.predict(case.path, samples=1, assume_hounsfield=True, raters=sorted(known))
        for name in self.drawn:
            prediction = result[name]
            consensus = prediction.consensus
            for rater, mask in structure_masks(fingerprint.labels, self.structures, name, consensus.shape).items():
                styled = prediction.hypothesis(prediction.sampling.raters.index(rater)) if rater in known else consensus
                yield (_dice(consensus, mask) + _dice(styled, mask)) / 2


def named_class(name: object, classes: Collection[str]) -> str:
    """The class of this name, whatever its case, which viewers lose."""
    if (known := known_as(str(name), list(classes))) is None:
        raise InputError(f"There is no class called {name!r}. Choose one of {listed(classes, len(classes))}.")
    return known


def _saved_class(path: Path, info: Mapping[str, Any], classes: Sequence[str]) -> str:
    """The class that a label's parameters name or, failing that, whose number fills its image."""
    if info.get(CLASS) is not None:
        return named_class(info[CLASS], classes)
    values = np.unique(read_file(path, None).voxels).tolist()
    names = dict(value_names(path))
    if painted := [names[value] for value in values if value in names]:
        if len(painted) == 1:
            return named_class(painted[0], classes)
    elif len(values) == 1 and values[0] in range(len(classes)):
        return classes[int(values[0])]
    raise InputError(f"{path} shows no single class. Save it again, with its class as the parameter {CLASS}.")


class ClassStudies:
    """The class labels of a studies folder, with the attributes of `MaskStudies`."""

    metric = "accuracy"

    def __init__(self, folder: Path, plan: ClassPlan, seen: SeenImages) -> None:
        listing = []
        for name, saved in saved_objects(folder).items():
            labels = {
                tag: (folder / "labels" / tag / (name + label["ext"]), label["info"])
                for tag, label in saved["labels"].items()
            }
            annotations = tuple(
                Annotation(rater, label=_saved_class(path, info, plan.classes))
                for rater, (path, info) in by_annotator(labels).items()
            )
            listing.append(
                Case(name, {UNNAMED: folder / (name + saved["image"]["ext"])}, annotations, patient_in(name))
            )
        linked, faults = LabelSet(_labelled(folder, listing, plan.raters), (), ()).checked(will_split=True)
        raise_faults(faults)
        self.cases = list(linked.cases)
        images = each_result(replace(plan, assume_hounsfield=True).load, self.cases, "Comparing")
        self.seen = list(map(seen.splits.get, fingerprints(images)))
        self.settings: dict[str, Any] = {"no_label": []}

    @staticmethod
    def write(cases: Sequence[Case], folder: Path) -> Path:
        """A table that only training reads, so a class such as ``+`` gets no apostrophe before it."""
        rows = [(str(c.path), each.rater, each.label, c.patient, c.split) for c in cases for each in c.annotations]
        path = folder / "labels.csv"
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("image", "rater", "label", "patient", "split"), *rows])
        return path

    def scores(self, model: Model, case: Case) -> Iterator[float]:
        """For each label, 1 if it is the predicted class."""
        predicted = model.predict(case.path, assume_hounsfield=True).label
        return (float(each.label == predicted) for each in case.annotations)
