"""NIfTI in and out, and Analyze in."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import isal_zlib

from ..errors import InputError
from .image import Image, check_size, from_array, has_geometry

MILLIMETRES = {1: 1000.0, 3: 0.001}  # per unit, by the low bits of xyzt_units: metres and microns
FORMS = ("qform_code", "sform_code", "srow_x", "srow_y", "srow_z")
QUATERNION = ("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z")


def _in_mm(affine: np.ndarray, header: Any) -> np.ndarray:
    scale = MILLIMETRES.get(int(header.get("xyzt_units", 0)) % 8, 1.0)
    return np.diag([scale, scale, scale, 1]) @ affine


def read_nifti(path: Path, spatial_dims: int | None, is_mask: bool) -> Image:
    """Read a file, with its affine in mm. A mask's labels are rounded if only a stored slope moved them."""
    file: Any = nib.load(path, mmap=False)
    check_size(file.shape, path)
    array = np.asarray(file.dataobj)
    if array.dtype.names:  # the RGB number type
        array = np.stack([np.atleast_3d(array[name]) for name in array.dtype.names[:3]], axis=-1)
    step = abs(file.dataobj.slope)
    if is_mask and step < 1 and np.abs(array - array.round()).max() < 0.51 * step + 1e-4:
        array = array.round()
    if not np.isfinite(file.affine).all() or np.linalg.matrix_rank(file.affine[:3, :2]) < 2:
        raise InputError(f"{path} has a singular affine. Write its spacing and direction into its header.")
    image = from_array(array, spatial_dims, _in_mm(file.affine, file.header), str(path), "nifti")
    return replace(image, headers=(file.header,) if isinstance(file.header, nib.Nifti1Header) else ())


def stated_affines(image: Image) -> list[np.ndarray]:
    """An image's affine, then its NIfTI qform if that differs: viewers built on ITK save masks with that one."""
    header = image.headers[0] if image.format == "nifti" and image.headers else None
    if image.affine is None or header is None or not (header["qform_code"] and header["sform_code"]):
        return [] if image.affine is None else [image.affine]
    qform = _in_mm(header.get_qform(), header)
    return [image.affine] if np.allclose(qform, image.affine, atol=1e-4) else [image.affine, qform]


def _without_shear(affine: np.ndarray) -> np.ndarray:
    """As ITK reads a series from a tilted gantry: the slices keep their axes, and are stacked along their normal."""
    rotation, triangle = np.linalg.qr(affine[:3, :3])
    lengths = np.sign(triangle.diagonal()) * nib.affines.voxel_sizes(affine)
    return nib.affines.from_matvec(rotation * lengths, affine[:3, 3])


@lru_cache(maxsize=16)
def _header(shape: tuple[int, ...], dtype: np.dtype, affine: bytes, source: bytes | None) -> bytes:
    matrix = np.frombuffer(affine).reshape(4, 4)
    header = nib.Nifti1Header()
    header.set_data_shape(shape)
    header.set_data_dtype(dtype)
    header.set_slope_inter(1, 0)
    header.set_data_offset(header.single_vox_offset)
    if source is None:
        header.set_qform(_without_shear(matrix), "scanner")
        header.set_sform(matrix, "scanner")
        header.set_xyzt_units("mm" if has_geometry(matrix) else "unknown")
    else:
        original = (nib.Nifti1Header if len(source) == header.sizeof_hdr else nib.Nifti2Header)(source, check=False)
        for field in FORMS + QUATERNION:
            header[field] = original[field]
        header["pixdim"][:4] = original["pixdim"][:4]
        header["xyzt_units"] = original["xyzt_units"] % 8
        if header["sform_code"] and not header["qform_code"]:
            sform = header.get_sform()
            if not np.allclose(_without_shear(sform), sform, rtol=0, atol=1e-5 * np.abs(sform[:3, :3]).max()):
                header.set_qform(_without_shear(sform), "scanner")  # or ITK would not open it
    return header.binaryblock.ljust(header.single_vox_offset, b"\0")


def gzipped(array: np.ndarray, before: bytes = b"") -> bytes:
    """A gzip stream of an array with its first axis fastest, the same from run to run. zlib is 8 times slower."""
    stream = isal_zlib.compressobj(1, wbits=31)
    return stream.compress(before) + stream.compress(np.asfortranarray(array).T.data) + stream.flush()


def nifti_bytes(array: np.ndarray, like: Image | None = None) -> bytes:
    """A ``.nii.gz`` file that nibabel and ITK both lay on top of an image. Without geometry it has the identity.

    A NIfTI image's forms, codes and units are copied, since the two libraries choose differently among them.
    """
    array = array.view(np.uint8) if array.dtype == bool else array.astype(array.dtype.newbyteorder("="), copy=False)
    affine = np.eye(4) if like is None or like.affine is None else like.affine.astype(float)
    source = like.headers[0].binaryblock if like and like.format == "nifti" and like.headers else None
    return gzipped(array, _header(array.shape, array.dtype, affine.tobytes(), source))
