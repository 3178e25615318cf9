"""Reading an image or label map, whichever format it has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import InputError, reading
from . import dicom
from .cases import Case, natural_key
from .geometry import on_grid_of
from .image import Image, from_array
from .itk_files import read_itk
from .nifti import read_nifti
from .pictures import read_picture, read_stack

NIFTI = (".nii.gz", ".nii")
PICTURES = (".png", ".tif", ".tiff", ".bmp", ".jpg", ".jpeg")
ITK = (".seg.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd")
SUFFIXES = NIFTI + PICTURES + ITK + dicom.SUFFIXES


def image_stem(name: str) -> str | None:
    """A file's name without its extension, or None if that is no image's."""
    suffix = next((suffix for suffix in SUFFIXES if name.lower().endswith(suffix)), None)
    return name[: -len(suffix)] if suffix else None


def _read_folder(folder: Path, spatial_dims: int, labels: bool) -> Image:
    files = [path for path in folder.iterdir() if path.name.lower().endswith(PICTURES) and path.name[0] != "."]
    if not files or dicom.dicom_files(folder):
        return dicom.read_dicom(folder, spatial_dims)
    array = read_stack(sorted(files, key=lambda path: natural_key(path.name)), labels)
    if spatial_dims != 3:
        raise InputError(f"{folder}: expected a 2D image of shape (x, y), found a stack of shape {array.shape}")
    return Image(np.moveaxis(array.reshape(*array.shape[:3], -1), -1, 0), None, array.shape[:3], 3, str(folder))


def read_file(path: Path, spatial_dims: int, labels: bool = False) -> Image:
    """Read an image or, with ``labels``, a label map. A folder holds a DICOM series, or a picture per slice."""
    name, affine = path.name.lower(), None
    with reading(path):
        if path.is_dir():
            return _read_folder(path, spatial_dims, labels)
        if name.endswith(PICTURES):
            array = read_picture(path, labels)
        elif name.endswith(NIFTI):
            array, affine = read_nifti(path)
        elif name.endswith(ITK):
            array, affine, _ = read_itk(path)
        elif dicom.is_dicom(path):
            return dicom.read_dicom(path, spatial_dims)
        else:
            found = "another type" if path.exists() else "no such file"
            raise InputError(f"{path}: expected one of {', '.join(SUFFIXES[:-2])}, found {found}")
    return from_array(array, spatial_dims, affine, str(path))


def read_image(paths: Sequence[Path], spatial_dims: int) -> Image:
    """Read a case's image from one file, or from one file per channel."""
    first, *rest = (read_file(path, spatial_dims) for path in paths)
    if not rest:
        return first
    return replace(first, voxels=np.concatenate([first.voxels, *(on_grid_of(first, other) for other in rest)]))


def _reads_as(path: Path, spatial_dims: int, labels: bool) -> bool:
    try:
        read_file(path, spatial_dims, labels)
    except InputError:
        return False
    return True


def find_dims(cases: Sequence[Case], unreadable: int = 2) -> int:
    """Whether a data set is 2D or 3D, by its first readable mask: an image's third axis may hold channels."""
    for case in cases:
        plain = [mask.path for mask in case.masks if not mask.path.name.lower().endswith(".seg.nrrd")]
        for path, labels in [*((path, True) for path in plain), (case.images[0], False)]:
            for spatial_dims in (3, 2):
                if _reads_as(path, spatial_dims, labels):
                    return spatial_dims
    return unreadable  # which each file's own error will say
