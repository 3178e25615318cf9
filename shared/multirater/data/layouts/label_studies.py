"""A studies folder of MONAI Label: images, ``labels/<tag>/``, and an index that says what each label value means."""

import json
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


def value_names(mask: Path) -> tuple[tuple[int, str], ...]:
    """The structure of each value of a mask that MONAI Label saved with a ``label_info``; empty for any other mask."""
    index = mask.parent.parent.parent / INDEX
    if not index.is_file():
        return ()
    with reading(index):
        labels = _objects(index, index.stat().st_mtime_ns).get(image_stem(mask.name), {}).get("labels", {})
        segments = labels.get(mask.parent.name, {}).get("info", {}).get("label_info") or ()
        return tuple((int(each["idx"]), str(each["name"])) for each in segments if int(each.get("idx") or 0))


def find(folder: Folder) -> list[Case]:
    """Each annotator's own label or, for an image that has none, the final one."""
    if not (folder.path / INDEX).is_file():
        return []
    labels = folder.sub("labels") if "labels" in folder.folders else None
    tags = {tag: dict(labels.sub(tag).files) for tag in labels.folders} if labels else {}
    rater_tags = [tag for tag in tags if tag.startswith(RATER_TAG)]
    cases = []
    images = [(stem, {UNNAMED: path}) for stem, path in folder.files]
    if folder.masks_alone and not images:
        images = [(stem, {}) for stem in sorted(set().union(*tags.values()))]
    for stem, image in images:
        masks = {unquote(tag.removeprefix(RATER_TAG)): tags[tag][stem] for tag in rater_tags if stem in tags[tag]}
        if not masks and stem in tags.get(FINAL_TAG, {}):
            masks = {UNNAMED_RATER: tags[FINAL_TAG][stem]}
        annotations = tuple(Annotation(rater, mask, value_names=value_names(mask)) for rater, mask in masks.items())
        cases.append(Case(folder.name(stem), image, annotations, patient_in(stem), folder.split))
    return [case for case in cases if case.images or case.annotations]
