"""Image files of every supported format, with their geometry."""

from __future__ import annotations

import gzip
import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import nibabel as nib
import numpy as np
import PIL.Image

from ..errors import InputError

NIFTI = (".nii.gz", ".nii")
PICTURES = (".png", ".tif", ".tiff", ".bmp", ".jpg", ".jpeg")
ITK = (".seg.nrrd", ".nrrd", ".mha", ".mhd", ".dcm")
MAX_VOXELS = 2**30
MAX_CHANNELS = 16


@dataclass(frozen=True, eq=False)
class Image:
    """An image and where it lies.

    Attributes:
        voxels: ``(channels, x, y, z)``. A 2D image has one axis of length 1.
        affine: from voxel indices to RAS millimetres. None for pictures and bare arrays, which have no geometry.
        shape: the spatial shape as the file has it, which outputs repeat.
        modality: as a DICOM header states it.
    """

    voxels: np.ndarray
    affine: np.ndarray | None
    shape: tuple[int, ...]
    source: str
    modality: str | None = None

    def fingerprint(self) -> str:
        """Tells this image from others by its voxels, whatever its file's name or number type."""
        return hashlib.blake2b(self.voxels.astype(np.float32, order="C").data, digest_size=8).hexdigest()


def is_placed(affine: np.ndarray | None) -> bool:
    """Whether an affine says where an image lies. The identity is what tools write when they do not know."""
    return affine is not None and not np.allclose(affine, np.eye(4))


def image_stem(name: str) -> str | None:
    """A file's name without its extension, or None if it is no image."""
    suffix = next((suffix for suffix in NIFTI + PICTURES + ITK if name.lower().endswith(suffix)), None)
    return name[: -len(suffix)] if suffix else None


def _check_size(shape: Sequence[int], path: Path) -> None:
    if math.prod(shape) > MAX_VOXELS:
        raise InputError(f"{path}: expected at most {MAX_VOXELS:,} voxels, found a header that claims {tuple(shape)}")


def _read_nifti(path: Path) -> tuple[np.ndarray, np.ndarray]:
    image = nib.load(path, mmap=False)
    assert isinstance(image, nib.Nifti1Image)
    _check_size(image.shape, path)
    array = np.asarray(image.dataobj)
    if array.dtype.names:  # the RGB number type
        array = np.stack([np.atleast_3d(array[name]) for name in array.dtype.names[:3]], axis=-1)
    if image.affine is None or not np.isfinite(image.affine).all() or np.linalg.matrix_rank(image.affine[:3, :2]) < 2:
        raise InputError(f"{path}: expected a spacing and direction in the header, found a singular affine")
    return array, image.affine


def _indices_are_labels(picture: PIL.Image.Image) -> bool:
    """In a palette made for labels only index 0 is black. A paint program's palette has black anywhere."""
    palette = np.reshape(picture.getpalette() or [0, 0, 0], (-1, 3))
    coloured = palette.sum(axis=1) > 0
    used = [index for index in np.union1d(np.asarray(picture), [1]) if 0 < index < len(palette)]
    return bool(coloured[used].all() or not coloured.any())


def _colour_labels(picture: PIL.Image.Image) -> np.ndarray:
    """One label value per colour, 0xRRGGBB or the grey level. Black and transparent pixels are background."""
    rgba = np.asarray(picture.convert("RGBA")).astype(np.int32)
    red, green, blue, alpha = np.moveaxis(rgba, -1, 0)
    labels = np.where((red == green) & (green == blue), red, red << 16 | green << 8 | blue) * (alpha > 0)
    return labels if labels.any() or alpha.all() else (alpha > 0) * 255


def _read_picture(path: Path, labels: bool) -> np.ndarray:
    with PIL.Image.open(path) as picture:
        if getattr(picture, "n_frames", 1) > 1:
            raise InputError(f"{path}: expected one page, found several; save a stack as NIfTI")
        if picture.mode != "P" and len(picture.getbands()) == 1:
            return np.asarray(picture).T
        if labels:
            indexed = picture.mode == "P" and _indices_are_labels(picture)
            return (np.asarray(picture) if indexed else _colour_labels(picture)).T
        colours = np.asarray(picture.convert("RGB")).swapaxes(0, 1)
    return colours[..., 0] if (colours == colours[..., :1]).all() else colours


def _dicom_modality(path: Path) -> str:
    import pydicom

    modality = str(pydicom.dcmread(path, stop_before_pixels=True).get("Modality", ""))
    if modality in ("SEG", "RTSTRUCT"):
        raise InputError(f"{path}: expected an image or label map, found DICOM {modality}; export it as NIfTI")
    return modality


def _read_itk(path: Path) -> tuple[np.ndarray, np.ndarray]:
    import itk  # takes seconds, so only for the formats that need it

    if path.name.lower().endswith(".seg.nrrd"):
        raise InputError(f"{path}: expected an image or label map, found a Slicer segmentation; export it as NIfTI")
    header = itk.ImageIOFactory.CreateImageIO(str(path), itk.CommonEnums.IOFileMode_ReadMode)
    if header is None:
        raise OSError("its format is not the one that its name says")
    header.SetFileName(str(path))
    header.ReadImageInformation()
    _check_size([header.GetDimensions(axis) for axis in range(header.GetNumberOfDimensions())], path)
    image = itk.imread(str(path))
    array, dims = itk.array_from_image(image).T, min(image.GetImageDimension(), 3)
    if array.ndim > image.GetImageDimension():
        array = np.moveaxis(array, 0, -1)
    lps = np.eye(4)
    lps[:dims, :dims] = (itk.array_from_matrix(image.GetDirection()) * np.array(image.GetSpacing()))[:dims, :dims]
    lps[:dims, 3] = np.array(image.GetOrigin())[:dims]
    return array, np.diag([-1.0, -1.0, 1.0, 1.0]) @ lps


def from_array(array: np.ndarray, spatial_dims: int, affine: np.ndarray | None = None, source: str = "image") -> Image:
    """An image from its spatial axes, then any channels. In 2D, a third axis of up to 16 holds channels."""
    found = array.shape
    if array.ndim == 5 and found[3] == 1:  # NIfTI keeps the fourth axis for time
        array = array[:, :, :, 0]
    if array.dtype.kind not in "biuf" or array.size == 0 or not 2 <= array.ndim <= 4:
        raise InputError(f"{source}: expected a {spatial_dims}D image of numbers, found {array.dtype} of shape {found}")
    shape = array.shape[:3]
    if spatial_dims == 2 and array.ndim == 3 and min(shape) > 1 and shape[2] <= MAX_CHANNELS:
        array, shape = array[:, :, None], shape[:2]
    voxels = np.moveaxis(array.reshape(array.shape + (1,) * (4 - array.ndim)), -1, 0)
    if sum(size > 1 for size in shape) != spatial_dims:
        expected = "(x, y)" if spatial_dims == 2 else "(x, y, z)"
        raise InputError(f"{source}: expected a {spatial_dims}D image of shape {expected}, found shape {found}")
    if affine is not None and np.linalg.matrix_rank(affine[:3, :3]) < 3:  # a slice with no thickness
        affine = affine.copy()
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal / np.linalg.norm(normal)
    return Image(voxels, affine, shape, source)


def read_file(path: Path, spatial_dims: int, labels: bool = False) -> Image:
    """Read an image or, with ``labels``, a label map. A picture's axes are (column, row), as in MONAI."""
    name, affine, modality = path.name.lower(), None, None
    try:
        if name.endswith(PICTURES):
            array = _read_picture(path, labels)
        elif name.endswith(NIFTI):
            array, affine = _read_nifti(path)
        elif name.endswith(ITK):
            modality = _dicom_modality(path) if name.endswith(".dcm") else None
            array, affine = _read_itk(path)
        else:
            raise InputError(f"{path}: expected one of {', '.join(NIFTI + PICTURES + ITK[1:])}, found another type")
    except InputError:
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        reason = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"{path}: expected a whole image file, found one that cannot be read ({reason})") from error
    return replace(from_array(array, spatial_dims, affine, str(path)), modality=modality)


def on_grid_of(image: Image, other: Image) -> np.ndarray:
    """The voxels of ``other`` in the axis order of ``image``. Both must cover the same points in space."""
    voxels, affine = other.voxels, other.affine
    if affine is not None and image.affine is not None and not np.array_equal(affine, image.affine):
        turn = nib.orientations.ornt_transform(nib.io_orientation(affine), nib.io_orientation(image.affine))
        affine = affine @ nib.orientations.inv_ornt_aff(turn, voxels.shape[1:])
        voxels = np.moveaxis(nib.apply_orientation(np.moveaxis(voxels, 0, -1), turn), -1, 0)
    if voxels.shape[1:] != image.voxels.shape[1:]:
        raise InputError(f"{other.source}: expected the image's shape {image.shape}, found {other.shape}")
    if affine is not None and image.affine is not None:
        corners = np.vstack([np.zeros(3), np.diag(np.array(voxels.shape[1:]) - 1)])
        gap = nib.affines.apply_affine(np.linalg.inv(image.affine) @ affine, corners) - corners
        if np.abs(gap).max() > 0.05:
            raise InputError(f"{other.source}: expected the image's {_place(image.affine)}, found {_place(affine)}")
    return voxels


def _place(affine: np.ndarray) -> str:
    spacing = nib.affines.voxel_sizes(affine)
    origin, direction = affine[:3, 3], affine[:3, :3] / spacing
    spacing, origin, direction = (np.round(part, 3).tolist() for part in (spacing, origin, direction))
    return f"origin {origin}, spacing {spacing} and direction {direction}"


def read_image(paths: Sequence[Path], spatial_dims: int) -> Image:
    """Read a case's image from one file, or from one file per channel."""
    first, *rest = (read_file(path, spatial_dims) for path in paths)
    if not rest:
        return first
    return replace(first, voxels=np.concatenate([first.voxels, *(on_grid_of(first, other) for other in rest)]))


def image_dims(mask: Path) -> int:
    """Whether a mask, and so its image, is 2D or 3D."""
    try:
        read_file(mask, 3, labels=True)
    except InputError:
        return 2  # any fault other than its shape shows again when it is read as 2D
    return 3


def nifti_bytes(array: np.ndarray, affine: np.ndarray | None) -> bytes:
    """A ``.nii.gz`` file that is the same from run to run. Without geometry, the affine is the identity."""
    array = array.view(np.uint8) if array.dtype == bool else array
    image = nib.Nifti1Image(array, np.eye(4) if affine is None else affine, dtype=array.dtype)
    if is_placed(affine):
        image.header.set_xyzt_units("mm")
    return gzip.compress(image.to_bytes(), compresslevel=1, mtime=0)
