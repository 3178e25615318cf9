"""The two public exports of LIDC-IDRI as slices. Their readers are anonymous."""

import re
from collections import defaultdict

from ..cases import UNNAMED, Annotation, Case
from .folders import Folder

MASKS = re.compile(r"mask-\d+")
SLICE = re.compile(r"slice-\d+")
CROP_MASK = re.compile(r"(.+)_(l\d+)")
STRUCTURE = "nodule"


def find_slices(folder: Folder) -> list[Case]:
    """``<patient>/<nodule>/images/slice-N`` and ``mask-K/slice-N``. A case is a slice or, in 3D, the nodule."""
    slices = folder.sub("images").files if "images" in folder.folders else []
    images = [(stem, {UNNAMED: path}) for stem, path in slices]
    raters = list(filter(MASKS.fullmatch, folder.folders))
    if folder.masks_alone and not images:
        images = [(stem, {}) for stem in {stem for rater in raters for stem, _ in folder.sub(rater).files}]
    if not images or not all(SLICE.fullmatch(stem) for stem, _ in images):
        return []
    patient = folder.path.parent.name
    if folder.spatial_dims == 3:
        stacks = tuple(Annotation(rater, folder.path / rater, STRUCTURE) for rater in raters)
        volume = {UNNAMED: folder.path / "images"} if slices else {}
        return [Case(folder.name(), volume, stacks, patient, folder.split, True)]
    masks, unread = defaultdict(list), defaultdict(list)
    split = folder.split
    for rater in raters:
        subfolder = folder.sub(rater)
        for stem, path in subfolder.files:
            masks[stem].append(Annotation(rater, path, STRUCTURE))
        for path in subfolder.unread:
            unread[path.stem].append(path)
    return [
        Case(folder.name(stem), image, tuple(masks[stem]), patient, split, True, skipped=tuple(unread[stem]))
        for stem, image in images
    ]


def find_crops(folder: Folder) -> list[Case]:
    """DeepMind's ``images/<patient>/<name>`` and ``gt/<patient>/<name>_lK``."""
    if "gt" not in folder.folders or not ("images" in folder.folders or folder.masks_alone):
        return []
    labels = folder.sub("gt")
    masks = defaultdict(list)
    split = folder.split
    for patient in labels.folders:
        for stem, path in labels.sub(patient).files:
            if match := CROP_MASK.fullmatch(stem):
                masks[patient, match[1]].append(Annotation(match[2], path, STRUCTURE))
    if "images" not in folder.folders:
        return [Case(folder.name(*key), {}, tuple(each), key[0], split, True) for key, each in masks.items()]
    images = folder.sub("images")
    return [
        Case(folder.name(patient, stem), {UNNAMED: path}, tuple(masks[patient, stem]), patient, split, True)
        for patient in images.folders
        for stem, path in images.sub(patient).files
    ]
