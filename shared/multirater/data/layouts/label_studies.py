"""A studies folder of MONAI Label: images, ``labels/<tag>/``, and an index that says what each label value means."""

import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ...errors import reading
from ...io.formats import image_stem
from ..cases import UNNAMED, Annotation, Case
from .folders import Folder, patient_in

INDEX = "datastore_v2.json"
RATER_TAG = "rater_"
FINAL_TAG = "final"
UNNAMED_RATER = "unnamed"


@lru_cache(maxsize=1)
def _objects(index: Path, modified: int) -> dict[str, Any]:
    return dict(json.loads(index.read_bytes())["objects"])


def saved_objects(studies: Path) -> dict[str, Any]:
    """By image id, what the index holds: its ``image`` and, by tag, its ``labels``, each with ``ext`` and ``info``."""
    index = studies / INDEX
    with reading(index):
        return _objects(index, index.stat().st_mtime_ns)


def by_annotator[Label](labels: Mapping[str, Label]) -> dict[str, Label]:
    """From an image's labels by tag: each annotator's own or, if it has none, the final one."""
    named = {unquote(tag.removeprefix(RATER_TAG)): label for tag, label in labels.items() if tag.startswith(RATER_TAG)}
    return named or ({UNNAMED_RATER: labels[FINAL_TAG]} if FINAL_TAG in labels else {})


def value_names(mask: Path) -> tuple[tuple[int, str], ...]:
    """The structure of each value of a mask that MONAI Label saved with a ``label_info``; empty for any other mask."""
    studies = mask.parent.parent.parent
    if not (studies / INDEX).is_file():
        return ()
    with reading(studies / INDEX):
        labels = saved_objects(studies).get(image_stem(mask.name), {}).get("labels", {})
        segments = labels.get(mask.parent.name, {}).get("info", {}).get("label_info") or ()
        return tuple((int(each["idx"]), str(each["name"])) for each in segments if int(each.get("idx") or 0))


def find(folder: Folder) -> list[Case]:
    """The images, with their labels `by_annotator`."""
    if not (folder.path / INDEX).is_file():
        return []
    labels = folder.sub("labels") if "labels" in folder.folders else None
    tags = {tag: dict(labels.sub(tag).files) for tag in labels.folders} if labels else {}
    cases = []
    images = [(stem, {UNNAMED: path}) for stem, path in folder.files]
    if folder.masks_alone and not images:
        images = [(stem, {}) for stem in sorted(set().union(*tags.values()))]
    for stem, image in images:
        masks = by_annotator({tag: files[stem] for tag, files in tags.items() if stem in files})
        annotations = tuple(Annotation(rater, mask, value_names=value_names(mask)) for rater, mask in masks.items())
        cases.append(Case(folder.name(stem), image, annotations, patient_in(stem), folder.split))
    return [case for case in cases if case.images or case.annotations]
