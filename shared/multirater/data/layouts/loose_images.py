"""Images with no masks, each a file or a DICOM series."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ...errors import InputError
from ...io import dicom
from ...io.formats import image_stem
from ..cases import UNNAMED, Case
from .folders import Folder

if TYPE_CHECKING:
    from pydicom import Dataset


def series_names(folder: Folder, volumes: Sequence[Sequence[Dataset]]) -> Iterator[str]:
    """A folder's only volume takes its name. Several go by their patients, if those differ, and their numbers."""
    patients = [str(series[0].get("PatientID") or "") for series in volumes]
    owners = [(patient,) if patient and len(set(patients)) > 1 else () for patient in patients]
    numbers = [
        (*owner, f"series{series[0].get('SeriesNumber')}") for owner, series in zip(owners, volumes, strict=True)
    ]
    counts = Counter(owners + numbers)
    for series, owner, number in zip(volumes, owners, numbers, strict=True):
        unique = [parts for parts in (owner, number) if counts[parts] == 1 and len(series) > 1]
        yield folder.name(*unique[0]) if unique else folder.name(image_stem(Path(series[0].filename).name))


def _series(folder: Folder) -> Iterator[tuple[str, Path]]:
    """Each volume's name and first file."""
    try:
        volumes = dicom.find_series(folder.dicom_files)
    except InputError:  # it is raised again when the case is read, so that other cases go on
        yield folder.name(), folder.path
        return
    yield from zip(series_names(folder, volumes), (Path(series[0].filename) for series in volumes), strict=True)


def find(folder: Folder) -> list[Case]:
    """The images directly in a folder."""
    slices = set(folder.dicom_files) if folder.spatial_dims == 3 else set()
    images = [(folder.name(stem), path) for stem, path in folder.files if path not in slices]
    images += _series(folder) if slices else []
    split = folder.split
    return [Case(name, {UNNAMED: p}, split=split) for name, p in images if not p.name.lower().endswith(".seg.nrrd")]
