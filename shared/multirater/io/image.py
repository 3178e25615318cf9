"""An image in memory, and where it is located."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import InputError, reading

MAX_VOXELS = 2**30
MAX_CHANNELS = 16
LPS = np.diag([-1.0, -1.0, 1.0, 1.0])  # converts DICOM's and ITK's coordinates into RAS, and back


@dataclass(frozen=True, eq=False)
class Image:
    """Voxels, their position in space, and the source headers that outputs need.

    Attributes:
        voxels: ``(channels, x, y, z)``. A 2D image has one axis of length 1.
        affine: from voxel indices to RAS millimetres. None if the file has no spacing, as PNG and NumPy files do not.
        shape: the spatial shape as the file has it, which outputs repeat.
        spatial_dims: 2 or 3. A stack of slices is a volume even if it has only one.
        source: the file, for messages.
        format: the name of the file's format in the registry.
        modality: as a DICOM header states it.
        headers: a NIfTI file's header or, for DICOM, that of the file that holds each slice.
        frames: for DICOM, each slice's frame number in its file, from 0.
    """

    voxels: np.ndarray
    affine: np.ndarray | None
    shape: tuple[int, ...]
    spatial_dims: int
    source: str
    format: str = "array"
    modality: str | None = None
    headers: tuple[Any, ...] = ()
    frames: tuple[int, ...] = ()

    @property
    def unit(self) -> str:
        """Of lengths: ``mm``, or ``voxels`` if the file states no spacing."""
        return "mm" if has_geometry(self.affine) else "voxels"

    @property
    def spacing(self) -> np.ndarray:
        """Along the three stored axes, in `unit`."""
        return np.ones(3) if self.affine is None else np.linalg.norm(self.affine[:3, :3], axis=0)

    def without_voxels(self) -> Image:
        """A blank image on the same grid, which takes no memory. DICOM headers are large, and are dropped."""
        blank = np.broadcast_to(np.uint8(0), self.voxels.shape)
        return replace(self, voxels=blank, headers=self.headers if self.format == "nifti" else ())

    def content_hash(self) -> str:
        """The same for copies of an image, whatever their names, formats, number types and axis orders."""
        profiles = [np.zeros(size, np.uint64) for size in self.voxels.shape[1:]]
        step = max(2**20 // math.prod(self.voxels.shape[1:3]), 1)
        for channel in self.voxels:
            for start in range(0, channel.shape[2], step):
                bits = channel[..., start : start + step].astype(np.float32).view(np.uint32)
                bits ^= bits >> 13  # or the sums would see little but exponents
                rows = bits.sum(axis=0, dtype=np.uint64)
                profiles[0] += bits.sum(axis=(1, 2), dtype=np.uint64)
                profiles[1] += rows.sum(axis=1)
                profiles[2][start : start + step] += rows.sum(axis=0)
        ordered = sorted(min(profile.tobytes(), profile[::-1].tobytes()) for profile in profiles)
        return hashlib.blake2b(b"".join(ordered), digest_size=8).hexdigest()


@dataclass(frozen=True, eq=False)
class Segment:
    """One named structure of a DICOM-SEG, an RTSTRUCT or a Slicer segmentation.

    Attributes:
        voxels: its ``(x, y, z)`` mask on the image's grid, or why it cannot be placed there.
        value: its label value, if the file is also a label map.
    """

    name: str
    voxels: np.ndarray | InputError
    value: int | None = None

    @classmethod
    def from_placing(cls, name: str, path: object, place: Callable[[str], np.ndarray]) -> Segment:
        """Call ``place`` with the segment's title for messages. Any error is stored in ``voxels``, not raised."""
        title = f"Segment {name} of {path}"
        try:
            with reading(title):
                return cls(name, place(title))
        except InputError as error:
            return cls(name, error)


def has_geometry(affine: np.ndarray | None) -> bool:
    """Whether an affine says where an image is. The identity is what tools write when they do not know."""
    return affine is not None and bool(np.abs(affine - np.eye(4)).max() > 1e-6)


def check_size(shape: Sequence[int], source: object) -> None:
    """Refuse, from its header, a file that is too large to read."""
    if math.prod(map(int, shape)) > MAX_VOXELS:
        raise InputError(
            f"{source} claims the shape {tuple(map(int, shape))}, above the limit of {MAX_VOXELS:,} voxels. "
            "Crop or resample it."
        )


def check_dims(dims: int, spatial_dims: int | None, shape: Sequence[int], source: object) -> None:
    """Refuse an image with another number of spatial axes than is needed. None accepts 2D and 3D."""
    if dims not in ((2, 3) if spatial_dims is None else (spatial_dims,)):
        needed = {2: "2D image of shape (x, y)", 3: "3D image of shape (x, y, z)", None: "2D or 3D image"}
        raise InputError(
            f"{source} has the shape {tuple(shape)}, but a {needed[spatial_dims]} is needed here. "
            "Give such an image, or use a bundle for this kind."
        )


def from_array(
    array: np.ndarray,
    spatial_dims: int | None,
    affine: np.ndarray | None = None,
    source: str = "image",
    format: str = "array",
) -> Image:
    """An image from an array of its spatial axes, then any channels.

    Args:
        spatial_dims: with 2, a third axis of up to 16 holds channels. With None, the shape decides.
    """
    stored = array.shape
    if array.ndim == 5 and stored[3] == 1:  # NIfTI keeps the fourth axis for time
        array = array[:, :, :, 0]
    if array.dtype.kind not in "biuf" or array.size == 0 or not 2 <= array.ndim <= 4:
        raise InputError(f"{source} holds {array.dtype} of shape {stored}. Give a 2D or 3D image of real numbers.")
    shape = array.shape[:3]
    if spatial_dims == 2 and array.ndim == 3 and min(shape) > 1 and shape[2] <= MAX_CHANNELS:
        array, shape = array[:, :, None], shape[:2]
    dims = sum(size > 1 for size in shape)
    check_dims(dims, spatial_dims, stored, source)
    if affine is not None and np.linalg.matrix_rank(affine[:3, :3]) < 3:  # a slice with no thickness
        affine = affine.copy()
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal / np.linalg.norm(normal)
    voxels = array.reshape(array.shape + (1,) * (4 - array.ndim)).transpose(3, 0, 1, 2)
    return Image(voxels, affine, shape, dims, source, format)
