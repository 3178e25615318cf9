"""The registry of file formats, and reading an image or a mask in any of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import InputError, listed, reading
from . import dicom, dicom_seg, rtstruct, slicer
from .geometry import on_grid_of
from .image import Image, Segment, check_size, from_array
from .itk_files import read_with_itk, text_header
from .names import natural_key
from .nifti import read_nifti
from .pillow_files import read_stack, read_with_pillow

Reader = Callable[[Path, int | None, bool], Image]
"""From a file, the spatial dimensions that are wanted and whether it is a mask."""


def load_array(path: Path) -> np.ndarray:
    """The array in a ``.npy`` file, as it was saved. Pickled objects are refused."""
    with reading(path):
        array = np.load(path, mmap_mode="r")
        check_size(array.shape, path)
        return np.array(array)


def _read_array(path: Path, spatial_dims: int | None, is_mask: bool) -> Image:
    array = load_array(path)
    if is_mask and array.ndim == 5 and len(array) == 1:  # a network's output, as a batch of one
        array = array[0]
    return from_array(array, spatial_dims, source=str(path), format="numpy")


FORMATS: dict[str, tuple[tuple[str, ...], Reader]] = {
    "nifti": ((".nii.gz", ".nii", ".hdr.gz", ".hdr"), read_nifti),
    "picture": ((".png", ".tif", ".tiff", ".bmp", ".jpg", ".jpeg", ".gif", ".ppm", ".pgm", ".pbm"), read_with_pillow),
    "itk": ((".seg.nrrd", ".seg.nhdr", ".nrrd", ".nhdr", ".mha", ".mhd"), read_with_itk),
    "numpy": ((".npy",), _read_array),
    "dicom": (dicom.SUFFIXES, dicom.read_dicom),
}
DETACHED = (".img", ".img.gz", ".raw", ".raw.gz", ".zraw", ".mat")  # beside the header that stands for the image
SUFFIXES = {suffix: name for name, (suffixes, _) in FORMATS.items() for suffix in suffixes}


def _suffix(name: str) -> str:
    lower = name.lower()
    return next(filter(lower.endswith, SUFFIXES), "")


def format_of(path: Path) -> str | None:
    """A file's format by its extension or, for DICOM, by its first bytes. None if it is no image."""
    return SUFFIXES.get(_suffix(path.name)) or ("dicom" if dicom.is_dicom(path) else None)


def image_stem(name: str) -> str:
    """A file's name without the extension of an image format."""
    suffix = _suffix(name)
    return name[: -len(suffix)] if suffix else name.removesuffix(".seg")


def _read_folder(folder: Path, spatial_dims: int | None, is_mask: bool) -> Image:
    slices = [path for path in folder.iterdir() if path.name[0] != "." and format_of(path) == "picture"]
    if not slices or dicom.dicom_files(folder):
        return dicom.read_dicom(folder, spatial_dims, is_mask)
    return read_stack(sorted(slices, key=lambda path: natural_key(path.name)), spatial_dims, is_mask)


def read_file(path: Path, spatial_dims: int | None, is_mask: bool = False) -> Image:
    """Read an image or a label map. A folder holds a DICOM series, or a PNG or TIFF file per slice.

    Args:
        spatial_dims: 2 or 3, which the file must have; None takes every axis longer than 1 as spatial.
    """
    if path.name.lower().endswith((".img", ".img.gz")) and not dicom.is_dicom(path):
        path = path.with_name(".hdr".join(path.name.rsplit(".img", 1)))
    with reading(path):
        if path.is_file() and (name := format_of(path)):
            _, read = FORMATS[name]
            return read(path, spatial_dims, is_mask)
        if path.is_dir():
            return _read_folder(path, spatial_dims, is_mask)
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
    raise InputError(f"{path} is in no format that can be read. Save it as one of {listed(SUFFIXES, 30)}.")


def read_image(paths: Sequence[Path], spatial_dims: int | None) -> Image:
    """Read an image from one file, or from one file per channel. Channels on another grid are refused."""
    first, *rest = (read_file(path, spatial_dims) for path in paths)
    if not rest:
        return first
    return replace(first, voxels=np.concatenate([first.voxels, *(on_grid_of(first, other) for other in rest)]))


def segment_reader(path: Path) -> Callable[[Path, Image], Iterator[Segment]] | None:
    """The function that reads a file's named segments onto an image's grid; None if the file has none."""
    with reading(path):
        name = format_of(path)
        if name == "itk" and path.is_file() and slicer.FIELD.search(text_header(path)):
            return slicer.read_segments
        if name == "dicom" and path.is_file():
            kind = dicom.segmentation_kind(dicom.read_dataset(path))
            return {"SEG": dicom_seg.read_segments, "RTSTRUCT": rtstruct.read_segments}.get(kind or "")
    return None
