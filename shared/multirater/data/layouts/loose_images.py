"""Images with no masks, each a file or a DICOM series."""

from collections.abc import Iterator
from pathlib import Path

from ...errors import InputError
from ...io import dicom
from ...io.formats import image_stem
from ..cases import UNNAMED, Case
from .folders import Folder


def _series(folder: Folder) -> Iterator[tuple[str, Path]]:
    """Each volume's name and first file. A folder's only volume takes the folder's name."""
    try:
        volumes = dicom.find_series(folder.dicom_files)
    except InputError:  # it is raised again when the case is read, so that other cases go on
        yield folder.name(), folder.path
        return
    numbers = [str(series[0].get("SeriesNumber")) for series in volumes]
    for series, number in zip(volumes, numbers, strict=True):
        first = Path(series[0].filename)
        if len(series) > 1 and len(volumes) == 1:
            yield folder.name(), first
        elif len(series) > 1 and numbers.count(number) == 1:
            yield folder.name(f"series{number}"), first
        else:
            yield folder.name(image_stem(first.name)), first


def find(folder: Folder) -> list[Case]:
    """The images directly in a folder."""
    slices = set(folder.dicom_files) if folder.spatial_dims == 3 else set()
    images = [(folder.name(stem), path) for stem, path in folder.files if path not in slices]
    images += _series(folder) if slices else []
    split = folder.split
    return [Case(name, {UNNAMED: p}, split=split) for name, p in images if not p.name.lower().endswith(".seg.nrrd")]
