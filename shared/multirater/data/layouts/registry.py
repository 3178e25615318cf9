"""Finding the cases in a folder or a listing, whichever layout it has."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...errors import InputError, listed
from ...io import tables
from ...io.formats import format_of, image_stem
from ...io.names import natural_key
from ...system.files import case_folder
from ..cases import Case
from ..channels import by_channel
from ..label_set import LabelSet
from ..settings import DataSettings
from . import (
    case_folders,
    datalist,
    label_studies,
    label_table,
    lidc,
    loose_images,
    manifest,
    mask_trees,
    nnunet,
    planning_export,
    rater_cases,
    rater_folders,
)
from .folders import Folder

FOLDER_LAYOUTS: dict[str, Callable[[Folder], list[Case]]] = {
    "label_studies": label_studies.find,
    "nnunet": nnunet.find,
    "rater_folders": rater_folders.find,
    "case_folders": case_folders.find,
    "lidc_slices": lidc.find_slices,
    "lidc_crops": lidc.find_crops,
}
"""Each gives the cases in and below a folder of its layout, and none for any other. The first that fits counts."""
FORCED_LAYOUTS: dict[str, Callable[[Folder], list[Case]]] = FOLDER_LAYOUTS | {
    "nnunet": partial(nnunet.find, forced=True),
    "rater_folders": partial(rater_folders.find, forced=True),
    **dict.fromkeys(["planning_export", "rater_cases", "images"], lambda folder: []),
}
"""What ``--layout`` chooses from. A file that the layout does not take is an image with no mask."""
NAMED_FOLDERS = ("label_studies", "nnunet", "lidc_slices", "lidc_crops")  # their folders' names tell, without images


def _walk(folder: Folder, above: frozenset[Path], layout: str | None) -> Iterator[Case]:
    for find in [FORCED_LAYOUTS[layout]] if layout else FOLDER_LAYOUTS.values():
        if cases := find(folder):
            yield from cases
            return
    yield from loose_images.find(folder)
    for name in folder.folders:
        if (real := (folder.path / name).resolve()) not in above:  # a link back up would never end
            yield from _walk(folder.sub(name), above | {real}, layout)


def _without_pairs(root: Folder, layout: str | None) -> list[Case]:
    """The labelled cases of the layouts that need the whole tree, or have no images."""
    root = replace(root, masks_alone=True)
    if layout in (None, "planning_export") and (cases := planning_export.find(root)):
        return cases
    folders = list(root.tree())
    for name in (name for name in NAMED_FOLDERS if layout in (None, name)):
        cases, taken = [], set()
        for folder in (folder for folder in folders if folder.parts[:-1] not in taken):
            if in_folder := FOLDER_LAYOUTS[name](folder):
                cases += in_folder
                taken.add(folder.parts)
        if any(case.annotations for case in cases):
            return cases
    return mask_trees.find(folders, layout)


def _from_folder(root: Folder, layout: str | None) -> list[Case]:
    cases = list(_walk(root, frozenset([root.path.resolve()]), layout))
    if root.channels is not None or layout == "images":
        return cases
    if not any(case.annotations for case in cases):
        return _without_pairs(root, layout) or cases
    if not layout and rater_cases.share_images(cases) and mask_trees.likeness(cases) < mask_trees.ALIKE:
        return mask_trees.find(list(root.tree()), "rater_cases") or cases
    return cases


def _header_rank(names: set[str]) -> float:
    """A manifest of masks alone has no column of images."""
    return label_table.header_rank(names | {"image"} if {"case", "rater", "mask"} <= names else names)


def _from_file(path: Path, settings: DataSettings) -> list[Case] | LabelSet:
    if format_of(path):
        return [Case(image_stem(path.name), by_channel([path]))]
    if path.suffix.lower() == ".json":
        return datalist.read(path)
    table = tables.read_table(path, _header_rank, label_table.COLUMNS)
    return label_table.read(table, settings) if table.column("mask") is None else manifest.read(table)


def find_data(
    source: Path, settings: DataSettings | None = None, spatial_dims: int = 2, channels: int | None = None
) -> list[Case] | LabelSet:
    """Every case in a folder, a table, a MONAI datalist or one image, labelled or not, in order of name.

    A table of class labels gives a `LabelSet`. Nothing is checked beyond what telling the layout needs.

    Args:
        spatial_dims: whether loose DICOM files and stacks of slices are each a case, or make volumes.
        channels: how many an image has, given where a bundle is to predict. Files are then never taken for masks alone.
    """
    source = Path(os.path.normpath(source.absolute()))  # a link keeps its own name
    if not source.exists():
        raise InputError(f"{source} does not exist. Give a folder, a table or an image.")
    layout = settings.layout if settings else None
    if layout not in (None, *FORCED_LAYOUTS):
        raise InputError(f"--layout is {layout!r}. Choose one of {listed(FORCED_LAYOUTS)}.")
    source = source.parent if nnunet.stands_for_folder(source) else source
    if source.is_dir():
        data: list[Case] | LabelSet = _from_folder(Folder.read(source, spatial_dims, channels), layout)
    else:
        data = _from_file(source, settings or DataSettings())
    if not data:
        raise InputError(f"{source} holds no case. Give images such as <case>/image.nii.gz, or a table with rows.")
    return data if isinstance(data, LabelSet) else sorted(data, key=lambda case: natural_key(case.name))


def find_cases(
    source: Path, settings: DataSettings | None = None, spatial_dims: int = 2, channels: int | None = None
) -> list[Case]:
    """`find_data`, for work that needs the images as well as any masks."""
    data = find_data(source, settings, spatial_dims, channels)
    if isinstance(data, LabelSet):
        raise InputError(f"{source} has class labels and no column called mask. Use a bundle for classes, or add it.")
    if alone := [case.name for case in data if not case.images]:
        raise InputError(
            f"{source} has masks but no image for the case(s) {listed(alone, 3)}, and only audit, fuse and score "
            "work on masks alone. Add the images."
        )
    return data


def find_labels(source: Path, settings: DataSettings | None = None) -> LabelSet:
    """`find_data`, for work on class labels. A folder stands for the only table in it."""
    if source.is_dir():
        files = sorted(p for p in source.iterdir() if p.suffix.lower() in (".csv", ".xlsx") and p.name[0] not in ".~")
        if len(files) != 1:
            raise InputError(
                f"{source} must hold one table of class labels, but holds {listed(file.name for file in files)}. "
                "Give the table itself or, for masks, start from omba_unet_qubiq (2D) or omba_unet_liver3d (3D)."
            )
        source = files[0]
    data = find_data(source, settings)
    if not isinstance(data, LabelSet):
        raise InputError(f"{source} is no table of class labels. Give one with the columns image, rater and label.")
    return data


def check_apart(cases: Sequence[Case], output: Path) -> None:
    """Refuse to write among a case's masks, where people and other tools would take the outputs for raters'."""
    for case in (case for case in cases if case_folder(output, case.name).is_dir()):
        folder = case_folder(output, case.name).resolve()
        for mask in (annotation.mask for annotation in case.annotations if annotation.mask):
            if folder in (parent.resolve() for parent in mask.parents[:2]):
                raise InputError(f"{folder} holds the mask {mask.name}. Choose another --output_dir.")
