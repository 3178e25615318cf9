"""Finding the cases in a folder, whichever layout it has."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import InputError
from .cases import SPLIT_NAMES, Case, MaskFile, checked, natural_key
from .images import image_stem
from .manifests import read_datalist, read_manifest, read_text

IMAGE = re.compile(r"image(_.+)?", re.IGNORECASE)
QUBIQ_MASK = re.compile(r"(task\d+)_(seg\d+)", re.IGNORECASE)
LIDC_MASKS = re.compile(r"mask-\d+")
LIDC_SLICE = re.compile(r"slice-\d+")
DEEPMIND_MASK = re.compile(r"(.+)_(l\d+)")
PATIENT_FILE = "patient.txt"
OUTPUT_MARKS = {"summary.json", "probability.nii.gz"}


@dataclass(frozen=True)
class Folder:
    """A folder's image files, with their stems, and its subfolders. Hidden and system files are left out."""

    path: Path
    files: list[tuple[str, Path]]
    folders: dict[str, Path]
    holds_outputs: bool

    @classmethod
    def list(cls, path: Path) -> Folder:
        with os.scandir(path) as listing:
            entries = [entry for entry in listing if not entry.name.startswith((".", "__MACOSX"))]
        entries.sort(key=lambda entry: natural_key(entry.name))
        folders = {entry.name: path / entry.name for entry in entries if entry.is_dir()}
        names = [entry.name for entry in entries if entry.name not in folders]
        files = [(stem, path / name) for name in names if (stem := image_stem(name))]
        return cls(path, files, folders, set(names) >= OUTPUT_MARKS)


def split_of(parts: Sequence[str]) -> str | None:
    """The split that one of these folder names stands for."""
    return next((SPLIT_NAMES[part.lower()] for part in parts if part.lower() in SPLIT_NAMES), None)


def _case_folder(folder: Folder, parts: tuple[str, ...], channels: int | None) -> list[Case]:
    images = [(stem, path) for stem, path in folder.files if IMAGE.fullmatch(stem)]
    others = [(stem, path) for stem, path in folder.files if not IMAGE.fullmatch(stem)]
    numbered = all(stem[len("image_") :].isdigit() for stem, _ in images)
    if not images or (numbered and channels not in (None, len(images))):
        return []  # image_1, image_2 and so on are then separate images
    if len(images) > 1 and any(stem.lower() == "image" for stem, _ in images):
        found = ", ".join(path.name for _, path in images)
        raise InputError(f"{folder.path}: expected one image, or image_<channel> files alone, found {found}")
    masks = [
        MaskFile(path, match[2].lower(), match[1].lower())
        if (match := QUBIQ_MASK.fullmatch(stem))
        else MaskFile(path, stem)
        for stem, path in others
    ]
    for rater, subfolder in folder.folders.items():
        masks += [MaskFile(path, rater, stem) for stem, path in Folder.list(subfolder).files]
    name = "/".join(parts) or folder.path.name
    note = folder.path / PATIENT_FILE
    patient = read_text(note).strip() if note.is_file() else name
    return [Case(name, tuple(path for _, path in images), tuple(masks), patient or name, split_of(parts[:-1]))]


def _lidc_nodule(folder: Folder, parts: tuple[str, ...]) -> list[Case]:
    slices = Folder.list(folder.folders["images"]).files if "images" in folder.folders else []
    if not slices or not all(LIDC_SLICE.fullmatch(stem) for stem, _ in slices):
        return []
    masks = defaultdict(list)
    for rater in filter(LIDC_MASKS.fullmatch, folder.folders):
        for stem, path in Folder.list(folder.folders[rater]).files:
            masks[stem].append(MaskFile(path, rater, "nodule"))
    patient = folder.path.parent.name
    return [
        Case("/".join([*parts, stem]), (path,), tuple(masks[stem]), patient, split_of(parts), anonymous=True)
        for stem, path in slices
    ]


def _deepmind_crops(folder: Folder, parts: tuple[str, ...]) -> list[Case]:
    if not {"images", "gt"} <= folder.folders.keys():
        return []
    masks = defaultdict(list)
    for patient, subfolder in Folder.list(folder.folders["gt"]).folders.items():
        for stem, path in Folder.list(subfolder).files:
            if match := DEEPMIND_MASK.fullmatch(stem):
                masks[patient, match[1]].append(MaskFile(path, match[2], "nodule"))
    return [
        Case("/".join([*parts, patient, stem]), (path,), tuple(masks[patient, stem]), patient, split_of(parts), True)
        for patient, subfolder in Folder.list(folder.folders["images"]).folders.items()
        for stem, path in Folder.list(subfolder).files
    ]


def _walk(path: Path, parts: tuple[str, ...], channels: int | None, above: frozenset[Path]) -> Iterator[Case]:
    folder = Folder.list(path)
    if folder.holds_outputs:
        ours = re.compile(r"probability|consensus|disagreement|epistemic|samples|(rater|hypothesis)_.+")
        folder = replace(folder, files=[file for file in folder.files if not ours.fullmatch(file[0])])
    if cases := _case_folder(folder, parts, channels) or _lidc_nodule(folder, parts) or _deepmind_crops(folder, parts):
        yield from cases
        return
    for stem, file in folder.files:
        name = "/".join([*parts, stem])
        yield Case(name, (file,), (), name, split_of(parts))
    for name, subfolder in folder.folders.items():
        if (real := subfolder.resolve()) not in above:  # a link back up would never end
            yield from _walk(subfolder, (*parts, name), channels, above | {real})


def find_cases(dataset: Path, channels: int | None = None) -> list[Case]:
    """Every case in a folder, CSV manifest, MONAI datalist or single image, labelled or not, in order of name.

    Args:
        channels: how many an image has, if known. It tells numbered images from the numbered channels of one.
    """
    dataset = Path(os.path.normpath(dataset.absolute()))  # a link keeps its own name
    if dataset.is_dir():
        cases = list(_walk(dataset, (), channels, frozenset([dataset.resolve()])))
    elif not dataset.exists():
        raise InputError(f"{dataset}: expected a folder, manifest or image, found nothing of that name")
    elif stem := image_stem(dataset.name):
        cases = [Case(stem, (dataset,), (), stem)]
    else:
        cases = read_datalist(dataset) if dataset.suffix.lower() == ".json" else read_manifest(dataset)
    if not cases:
        raise InputError(f"{dataset}: expected images, such as <case>/image.nii.gz, found none")
    return checked(cases)
