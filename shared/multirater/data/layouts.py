"""Finding the cases in a folder, whichever layout it has."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from ..storage import case_folder
from . import dicom
from .cases import SPLIT_NAMES, Case, MaskFile, listing_faults, natural_key
from .images import ITK, NIFTI, PICTURES, image_stem
from .manifests import read_datalist, read_manifest
from .tables import read_text

IMAGE = re.compile(r"image(_.+)?", re.IGNORECASE)
QUBIQ_MASK = re.compile(r"(task\d+)_(seg\d+)", re.IGNORECASE)
LIDC_MASKS = re.compile(r"mask-\d+")
LIDC_SLICE = re.compile(r"slice-\d+")
DEEPMIND_MASK = re.compile(r"(.+)_(l\d+)")
PATIENT_FILE = "patient.txt"
OUTPUTS = {  # what follows each of the first two files that we write, so an interrupted run is recognised too
    "probability.nii.gz": re.compile(r"probability|consensus"),
    "disagreement.nii.gz": re.compile(r"disagreement|epistemic|samples|segments|(rater|hypothesis)_.+"),
}
NOT_DICOM = NIFTI + PICTURES + ITK


def _stem(path: Path) -> str | None:
    return image_stem(path.name) or (path.name.removesuffix(".seg") if dicom.is_dicom(path) else None)


@dataclass(frozen=True)
class Folder:
    """A folder's image files, with their stems, and its subfolders. Hidden files and our outputs are left out."""

    path: Path
    files: list[tuple[str, Path]]
    folders: dict[str, Path]

    @classmethod
    def read(cls, path: Path) -> Folder:
        with os.scandir(path) as listing:
            entries = [entry for entry in listing if not entry.name.startswith((".", "__MACOSX"))]
        entries.sort(key=lambda entry: natural_key(entry.name))
        folders = {entry.name: path / entry.name for entry in entries if os.path.isdir(entry)}  # noqa: PTH112
        names = [entry.name for entry in entries if entry.name not in folders]
        files = [(stem, path / name) for name in names if (stem := _stem(path / name))]
        for mark in OUTPUTS.keys() & set(names):
            files = [(stem, file) for stem, file in files if not OUTPUTS[mark].fullmatch(stem)]
        return cls(path, files, folders)

    @property
    def dicom_files(self) -> list[Path]:
        return [path for _, path in self.files if not path.name.lower().endswith(NOT_DICOM)]


def split_of(parts: Sequence[str]) -> str | None:
    """The split that one of these folder names stands for."""
    return next((SPLIT_NAMES[part.lower()] for part in parts if part.lower() in SPLIT_NAMES), None)


def _is_series(name: str, path: Path) -> bool:
    return bool(IMAGE.fullmatch(name)) and bool(Folder.read(path).dicom_files)


def _rater_folder(folder: Folder, rater: str) -> list[MaskFile]:
    """A file is named after its structure, unless it is the only one and names its own segments."""
    if len(folder.files) == 1 and (folder.dicom_files or folder.files[0][1].name.lower().endswith(".seg.nrrd")):
        return [MaskFile(folder.files[0][1], rater)]
    return [MaskFile(path, rater, stem) for stem, path in folder.files]


def _case_folder(folder: Folder, parts: tuple[str, ...], channels: int | None) -> list[Case]:
    images = [(stem, path) for stem, path in folder.files if IMAGE.fullmatch(stem)]
    images += [(name, path) for name, path in folder.folders.items() if _is_series(name, path)]
    others = [(stem, path) for stem, path in folder.files if not IMAGE.fullmatch(stem)]
    numbered = all(stem[len("image_") :].isdigit() for stem, _ in images)
    slices = numbered and len(folder.dicom_files) >= len(images) > 1
    if not images or slices or (numbered and channels not in (None, len(images))):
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
        if (rater, subfolder) not in images:
            masks += _rater_folder(Folder.read(subfolder), rater)
    name = "/".join(parts) or folder.path.name
    note = folder.path / PATIENT_FILE
    patient = read_text(note).strip() if note.is_file() else name
    return [Case(name, tuple(path for _, path in images), tuple(masks), patient or name, split_of(parts[:-1]))]


def _lidc_nodule(folder: Folder, parts: tuple[str, ...], spatial_dims: int) -> list[Case]:
    slices = Folder.read(folder.folders["images"]).files if "images" in folder.folders else []
    if not slices or not all(LIDC_SLICE.fullmatch(stem) for stem, _ in slices):
        return []
    patient, raters = folder.path.parent.name, list(filter(LIDC_MASKS.fullmatch, folder.folders))
    if spatial_dims == 3:
        stacks = tuple(MaskFile(folder.folders[rater], rater, "nodule") for rater in raters)
        name = "/".join(parts) or folder.path.name
        return [Case(name, (folder.folders["images"],), stacks, patient, split_of(parts), anonymous=True)]
    masks = defaultdict(list)
    for rater in raters:
        for stem, path in Folder.read(folder.folders[rater]).files:
            masks[stem].append(MaskFile(path, rater, "nodule"))
    return [
        Case("/".join([*parts, stem]), (path,), tuple(masks[stem]), patient, split_of(parts), anonymous=True)
        for stem, path in slices
    ]


def _deepmind_crops(folder: Folder, parts: tuple[str, ...]) -> list[Case]:
    if not {"images", "gt"} <= folder.folders.keys():
        return []
    masks = defaultdict(list)
    for patient, subfolder in Folder.read(folder.folders["gt"]).folders.items():
        for stem, path in Folder.read(subfolder).files:
            if match := DEEPMIND_MASK.fullmatch(stem):
                masks[patient, match[1]].append(MaskFile(path, match[2], "nodule"))
    return [
        Case("/".join([*parts, patient, stem]), (path,), tuple(masks[patient, stem]), patient, split_of(parts), True)
        for patient, subfolder in Folder.read(folder.folders["images"]).folders.items()
        for stem, path in Folder.read(subfolder).files
    ]


def _series(folder: Folder, parts: tuple[str, ...]) -> Iterator[tuple[str, Path]]:
    """Each volume's name and first file. A folder's only volume takes the folder's name."""
    try:
        found = dicom.find_series(folder.dicom_files)
    except InputError:  # it is raised again when the case is read, so that other cases go on
        yield "/".join(parts) or folder.path.name, folder.path
        return
    numbers = [str(series.headers[0].get("SeriesNumber")) for series in found]
    for series, number in zip(found, numbers, strict=True):
        first = series.paths[0]
        own = f"series{number}" if len(series.paths) > 1 and numbers.count(number) == 1 else _stem(first)
        alone = len(found) == 1 and len(series.paths) > 1
        yield "/".join(parts if alone else [*parts, str(own)]) or folder.path.name, first


def _loose_images(folder: Folder, parts: tuple[str, ...], spatial_dims: int) -> Iterator[Case]:
    sliced = set(folder.dicom_files) if spatial_dims == 3 else set()
    images = [("/".join([*parts, stem]), file) for stem, file in folder.files if file not in sliced]
    for name, file in [*images, *_series(folder, parts)] if sliced else images:
        if not file.name.lower().endswith(".seg.nrrd"):
            yield Case(name, (file,), (), name, split_of(parts))


def _walk(
    path: Path, parts: tuple[str, ...], channels: int | None, spatial_dims: int, above: frozenset[Path]
) -> Iterator[Case]:
    folder = Folder.read(path)
    cases = _case_folder(folder, parts, channels) or _lidc_nodule(folder, parts, spatial_dims)
    if cases := cases or _deepmind_crops(folder, parts):
        yield from cases
        return
    yield from _loose_images(folder, parts, spatial_dims)
    for name, subfolder in folder.folders.items():
        if (real := subfolder.resolve()) not in above:  # a link back up would never end
            yield from _walk(subfolder, (*parts, name), channels, spatial_dims, above | {real})


def list_cases(dataset: Path, channels: int | None = None, spatial_dims: int = 2) -> list[Case]:
    """Every case in a folder, CSV manifest, MONAI datalist or single image, labelled or not, in order of name.

    Args:
        channels: how many an image has, if known. It tells numbered images from the numbered channels of one.
        spatial_dims: whether loose DICOM files and LIDC's slices are each a case, or make volumes.
    """
    dataset = Path(os.path.normpath(dataset.absolute()))  # a link keeps its own name
    if dataset.is_dir():
        cases = list(_walk(dataset, (), channels, spatial_dims, frozenset([dataset.resolve()])))
    elif not dataset.exists():
        raise InputError(f"{dataset}: expected a folder, manifest or image, found nothing of that name")
    elif stem := _stem(dataset):
        cases = [Case(stem, (dataset,), (), stem)]
    else:
        cases = read_datalist(dataset) if dataset.suffix.lower() == ".json" else read_manifest(dataset)
    if not cases:
        raise InputError(f"{dataset}: expected images, such as <case>/image.nii.gz, found none")
    return sorted(cases, key=lambda case: natural_key(case.name))


def find_cases(dataset: Path, channels: int | None = None, spatial_dims: int = 2) -> list[Case]:
    """`list_cases`, refusing repeated names and masks, and patients in two splits."""
    cases = list_cases(dataset, channels, spatial_dims)
    for fault in listing_faults(cases):
        raise fault
    return cases


def check_apart(cases: Sequence[Case], output: Path) -> None:
    """Refuse to write among a case's masks, where outputs would replace them or pass for raters."""
    for case in (case for case in cases if case_folder(output, case.name).is_dir()):
        folder = case_folder(output, case.name).resolve()
        for mask in (mask for mask in case.masks if folder in (own.resolve() for own in mask.path.parents[:2])):
            raise InputError(
                f"{folder}: expected a folder for outputs, found {mask.path.name}; choose another --output_dir"
            )
