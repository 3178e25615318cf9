"""A folder of images, and a folder of masks per rater, at any depth. Files pair by name."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...errors import InputError, attempt
from ...io.formats import read_file
from ..cases import Annotation, Case
from ..channels import IMAGE
from ..masks import MAX_STRUCTURES
from ..splits import split_named, split_of
from . import case_folders, label_studies, lidc, loose_images, nnunet
from .folders import Folder, patient_in
from .pairing import pair, unpaired_notes, words_of

GENERIC = r"(?:mask|label|seg|segmentation|annotation|gt|ground ?truth)s?"
ROLES = {
    "masks": re.compile(rf"\b(?:{GENERIC}|(?:manual|rater|annotator|expert|observer)s?|gold ?standard|fov)\b"),
    "images": re.compile(r"\b(?:image|img|raw|original|scan|volume|input|photo)s?\b(?! j\b)"),  # ImageJ is a tool
}
UNLABELLED = re.compile(rf"\b(?:to|for|no|without|needs?) {GENERIC}\b")
CHANNEL_FILE = re.compile(r"image_[a-z]+\d?[a-z]*", re.IGNORECASE)
FIELD_OF_VIEW = re.compile(r"\b(?:fov|field of view)\b")


def _text(name: str) -> str:
    return " ".join(words_of(name))


def role_of(parts: Sequence[str]) -> str | None:
    """``images`` or ``masks``, by the folders' names. Below a folder of masks, only one called ``images`` is not."""
    names = [UNLABELLED.sub("", _text(part)) for part in parts]
    while "images" in names[1:]:
        names.pop(0)
    return next((role for role, words in ROLES.items() if any(map(words.search, names))), None)


def _has_other_layout(folder: Folder) -> bool:
    """A folder with nothing but ``image_<name>`` files may be a case, and may also be this layout's images."""
    stems = [stem for stem, _ in folder.files]
    only_images = stems and all(IMAGE.fullmatch(stem) and stem.lower() != "image" for stem in stems)
    holds_many = not folder.parts or split_of(folder.parts[-1:]) or _text(folder.path.name) == "images"
    is_case = folder.folders and not holds_many and all(map(CHANNEL_FILE.fullmatch, stems))
    return bool(
        label_studies.find(folder)
        or nnunet.find(folder)
        or any(case.annotations for case in lidc.find_slices(folder) + lidc.find_crops(folder))
        or ((is_case or not only_images) and case_folders.find(folder))
    )


def is_label_map(path: Path) -> bool | None:
    """Whether a file has as few values as a label map; None if it cannot be read."""
    if isinstance(image := attempt(lambda file: read_file(file, None), path), Exception):
        return None
    values = image.voxels.ravel("K")
    return len(np.unique(values[1:][values[1:] != values[:-1]])) <= MAX_STRUCTURES


def _images_and_masks(root: Folder, folders: Sequence[Folder]) -> tuple[list[Folder], list[Folder]]:
    """Names settle it where both kinds are named. Any other folder is told by its content."""
    roles = [role_of(folder.parts[len(root.parts) :]) for folder in folders]
    if set(roles) == {"masks"}:
        return [], []
    images, masks = [], []
    for folder, role in zip(folders, roles, strict=True):
        if role == "images" or folder is root or folder.dicom_files:
            images.append(folder)
        elif (role == "masks" and "images" in roles) or is_label_map(folder.files[0][1]):
            masks.append(folder)
        else:
            images.append(folder)
    return images, masks


def _is_field_of_view(folder: Folder, masks: Sequence[Folder]) -> bool:
    """Retinal sets keep it in ``mask``, beside the raters' folders. Their test split may have it alone."""
    if folder.path.name.lower() != "mask":
        return bool(FIELD_OF_VIEW.search(_text(folder.path.name)))
    parent = folder.path.parent
    beside = any(other is not folder and other.path.is_relative_to(parent) for other in masks)
    return beside or bool(split_of([parent.name]) and any(parent.parent.glob("*/*manual*")))


def _nearest(mask: Folder, images: Sequence[Folder]) -> list[Folder]:
    """The folders of images in a mask folder's split whose paths have the most in common with its own."""
    splits = {mask.split, None} if mask.split else {folder.split for folder in images}
    by_rank = defaultdict(list)
    for folder in (folder for folder in images if folder.split in splits):
        shared = len(set(folder.parts) & set(mask.parts))
        by_rank[folder.split == mask.split, shared, role_of(folder.parts[-1:]) == "images"].append(folder)
    return by_rank[max(by_rank)] if by_rank else []


def rater_of(mask: Folder, images: Sequence[Folder] = ()) -> str:
    """The innermost folder name that says more than "masks", and that is neither a split nor also the images'."""
    shared = images[0].parts if images else ()
    names = [part for part in mask.parts if part not in shared and not split_named(part)]
    names = [
        "_".join(word for word in words_of(name) if not split_named(word)) if split_of([name]) else name
        for name in names
    ]
    telling = [name for name in names if not re.fullmatch(GENERIC, _text(name))]
    return (telling or names or ["masks"])[-1]


def _cases(root: Folder, images: Sequence[Folder], masks: Sequence[Folder]) -> list[Case]:
    scans = {folder.path: loose_images.find(folder) for folder in images}
    votes: dict[Path, dict[str, list[Path]]] = defaultdict(dict)
    splits, notes = {}, []
    for folder in masks:
        if _is_field_of_view(folder, masks):
            notes.append(f"{folder.path} is left out as the field of view. Rename it if it is a rater's.")
            continue
        nearest = _nearest(folder, images)
        pairs = pair([(Path(case.name).name, case.path) for each in nearest for case in scans[each.path]], folder.files)
        notes += unpaired_notes(folder.files, pairs)
        notes += [f"{path} cannot be read as a rater's mask, and casts no vote." for path in folder.unread]
        for mask, image in pairs.items():
            paths = votes[image].setdefault(rater_of(folder, nearest), [])
            if paths and paths[0].parent != mask.parent:
                raise InputError(
                    f"{paths[0].parent} and {mask.parent} both hold masks of {image.name} under one name. "
                    "Give each rater's folder its own name or, if these are structures, list them in a manifest."
                )
            paths.append(mask)
            splits[image] = folder.split
    cases = []
    for folder in images:
        for case in scans[folder.path]:
            stem = Path(case.name).name
            name = root.name(stem) if len(images) == 1 else case.name
            annotations = tuple(Annotation(rater, path) for rater, paths in votes[case.path].items() for path in paths)
            split = case.split or splits.get(case.path)
            cases.append(Case(name, case.images, annotations, patient_in(name), split))
    return [replace(case, notes=tuple(notes)) for case in cases[:1]] + cases[1:]


def _check_not_a_stack(folder: Folder) -> None:
    """Numbered pictures in ``image`` are one case's slices, which is doubtful if that is a whole data set or split."""
    if folder.spatial_dims == 3 or (folder.parts and not split_of(folder.parts[-1:])):
        return
    for case in case_folders.find(folder):
        stacks = [case.path, *(annotation.mask for annotation in case.annotations if annotation.mask)]
        if len(stacks) > 1 and all(path.is_dir() for path in stacks) and not folder.sub(case.path.name).dicom_files:
            raise InputError(
                f"{case.path} may hold separate images or the slices of one. "
                "Pass --layout rater_folders for images, or --layout case_folders for slices."
            )


def find(folder: Folder, forced: bool = False) -> list[Case]:
    """The cases in and below a folder with a subfolder that is named as images or masks, if any masks are there.

    Args:
        forced: whatever the folders are called, and whichever other layout fits.
    """
    roles = {role_of([name]) for name in folder.folders}
    if not forced and not any(roles):
        return []
    folders = []
    for each in folder.tree():
        if not forced and _has_other_layout(each):
            _check_not_a_stack(each)
            return []
        folders += [each] if each.files else []
    images, masks = _images_and_masks(folder, folders)
    cases = _cases(folder, images, masks) if masks else []
    is_paired = any(case.annotations for case in cases)
    is_named = roles >= ROLES.keys()
    may_be_masks = (is_label_map(each.files[0][1]) is not False for each in masks)
    return cases if is_paired or (is_named and any(may_be_masks)) else []
