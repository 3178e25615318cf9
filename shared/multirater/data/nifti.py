"""NIfTI files, in and out."""

from __future__ import annotations

import zlib
from functools import lru_cache
from pathlib import Path

import nibabel as nib
import numpy as np

from ..errors import InputError
from .image import check_size, is_placed


def read_nifti(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The voxels and their affine."""
    image = nib.load(path, mmap=False)
    assert isinstance(image, nib.Nifti1Image)
    check_size(image.shape, path)
    array = np.asarray(image.dataobj)
    if array.dtype.names:  # the RGB number type
        array = np.stack([np.atleast_3d(array[name]) for name in array.dtype.names[:3]], axis=-1)
    if image.affine is None or not np.isfinite(image.affine).all() or np.linalg.matrix_rank(image.affine[:3, :2]) < 2:
        raise InputError(f"{path}: expected a spacing and direction in the header, found a singular affine")
    return array, image.affine


@lru_cache(maxsize=16)
def _header(shape: tuple[int, ...], dtype: np.dtype, affine: bytes) -> bytes:
    matrix = np.frombuffer(affine).reshape(4, 4)
    header = nib.Nifti1Image(np.broadcast_to(np.zeros((), dtype), shape), matrix, dtype=dtype).header
    header.set_slope_inter(1, 0)
    header.set_data_offset(header.single_vox_offset)
    if is_placed(matrix):
        header.set_xyzt_units("mm")
    return header.binaryblock.ljust(header.single_vox_offset, b"\0")


def gzipped(array: np.ndarray, before: bytes = b"") -> bytes:
    """A gzip stream of an array with its first axis fastest, the same from run to run."""
    stream = zlib.compressobj(1, wbits=31)
    return stream.compress(before) + stream.compress(np.asfortranarray(array).T.data) + stream.flush()


def nifti_bytes(array: np.ndarray, affine: np.ndarray | None) -> bytes:
    """A ``.nii.gz`` file. Without geometry, the affine is the identity."""
    array = array.view(np.uint8) if array.dtype == bool else array.astype(array.dtype.newbyteorder("="), copy=False)
    matrix = np.eye(4) if affine is None else affine.astype(float)
    return gzipped(array, _header(array.shape, array.dtype, matrix.tobytes()))
