"""Finding the cases in a folder or a listing, whichever layout it has."""

import os
from collections.abc import Callable, Iterator, Sequence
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
from . import case_folders, datalist, label_studies, label_table, lidc, loose_images, manifest, nnunet, rater_folders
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
    "images": lambda folder: [],
}
"""What ``--layout`` chooses from. A file that the layout does not take is an image with no mask."""


def _walk(folder: Folder, above: frozenset[Path], layout: str | None) -> Iterator[Case]:
    for find in [FORCED_LAYOUTS[layout]] if layout else FOLDER_LAYOUTS.values():
        if cases := find(folder):
            yield from cases
            return
    yield from loose_images.find(folder)
    for name in folder.folders:
        if (real := (folder.path / name).resolve()) not in above:  # a link back up would never end
            yield from _walk(folder.sub(name), above | {real}, layout)


def _from_file(path: Path, settings: DataSettings) -> list[Case] | LabelSet:
    if format_of(path):
        return [Case(image_stem(path.name), by_channel([path]))]
    if path.suffix.lower() == ".json":
        return datalist.read(path)
    table = tables.read_table(path, label_table.header_rank, label_table.COLUMNS)
    return label_table.read(table, settings) if table.column("mask") is None else manifest.read(table)


def find_data(
    source: Path, settings: DataSettings | None = None, spatial_dims: int = 2, channels: int | None = None
) -> list[Case] | LabelSet:
    """Every case in a folder, a table, a MONAI datalist or one image, labelled or not, in order of name.

    A table of class labels gives a `LabelSet`. No image is read, and nothing is checked beyond what parsing needs.

    Args:
        spatial_dims: whether loose DICOM files and stacks of slices are each a case, or make volumes.
        channels: how many an image has, if known.
    """
    source = Path(os.path.normpath(source.absolute()))  # a link keeps its own name
    if not source.exists():
        raise InputError(f"{source} does not exist. Give a folder, a table or an image.")
    layout = settings.layout if settings else None
    if layout not in (None, *FORCED_LAYOUTS):
        raise InputError(f"--layout is {layout!r}. Choose one of {listed(FORCED_LAYOUTS)}.")
    source = source.parent if nnunet.stands_for_folder(source) else source
    if source.is_dir():
        data: list[Case] | LabelSet = list(
            _walk(Folder.read(source, spatial_dims, channels), frozenset([source.resolve()]), layout)
        )
    else:
        data = _from_file(source, settings or DataSettings())
    if not data:
        raise InputError(f"{source} holds no case. Give images such as <case>/image.nii.gz, or a table with rows.")
    return data if isinstance(data, LabelSet) else sorted(data, key=lambda case: natural_key(case.name))


def find_cases(
    source: Path, settings: DataSettings | None = None, spatial_dims: int = 2, channels: int | None = None
) -> list[Case]:
    """`find_data`, for work on masks."""
    data = find_data(source, settings, spatial_dims, channels)
    if isinstance(data, LabelSet):
        raise InputError(f"{source} has class labels and no column called mask. Use a bundle for classes, or add it.")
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
