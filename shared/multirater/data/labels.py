"""Reading a case's masks."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..errors import InputError, reading
from .cases import Case, MaskFile, plain_name
from .geometry import Box, bounding_box, on_grid_of, sizes
from .image import Image
from .images import NIFTI, PICTURES, read_file
from .segments import holds_segments, read_segments

MAX_STRUCTURES = 64


@dataclass(frozen=True, eq=False)
class LabelMap:
    """A mask on its image's grid, kept only inside the box that holds its non-zero ``values``, and compressed.

    Attributes:
        is_segment: it is one named segment of its file, so its value means nothing.
    """

    file: MaskFile
    box: Box
    packed: bytes
    values: frozenset[int]
    is_segment: bool = False

    @property
    def voxels(self) -> np.ndarray:
        """The values inside the box."""
        flat = np.frombuffer(zlib.decompress(self.packed), np.min_scalar_type(max(self.values, default=0)))
        return flat.reshape(sizes(self.box), order="F")


def label_map(file: MaskFile, voxels: np.ndarray, is_segment: bool = False) -> LabelMap:
    """From ``(x, y, z)`` values on the image's grid."""
    box = bounding_box(voxels != 0)
    inside = voxels[box].ravel("F")
    runs = inside[np.flatnonzero(inside[1:] != inside[:-1]) + 1]
    found = np.unique(np.concatenate([inside[:1], runs])).astype(float)
    if (stray := found[~(np.abs(found - found.round()) < 1e-3)]).size:
        raise InputError(f"{file.path}: expected whole label values, found {stray[0]:g}")
    values = frozenset(map(int, found.round())) - {0}
    if len(values) > MAX_STRUCTURES or min(values, default=0) < 0 or max(values, default=0) >= 2**32:
        raise InputError(
            f"{file.path}: expected up to {MAX_STRUCTURES} positive label values, "
            f"found {len(values)} from {min(values)} to {max(values)}"
        )
    inside = inside.round() if inside.dtype.kind == "f" else inside
    packed = zlib.compress(inside.astype(np.min_scalar_type(max(values, default=0)), copy=False).data, 1)
    return LabelMap(file, box, packed, values, is_segment)


def _segments(file: MaskFile, image: Image) -> list[LabelMap]:
    labels = [label_map(replace(file, structure=name), mask, True) for name, mask in read_segments(file.path, image)]
    names = [str(label.file.structure) for label in labels]
    for name, count in Counter(map(plain_name, names)).items():
        if count > 1:
            raise InputError(f"{file.path}: expected one segment called {name}, found {count}")
    if file.structure is None:
        return labels
    for label, name in zip(labels, names, strict=True):
        if len(labels) == 1 or plain_name(name) == plain_name(file.structure):
            return [replace(label, file=file)]
    raise InputError(f"{file.path}: expected a segment called {file.structure}, found {names}")


def read_label_file(file: MaskFile, image: Image) -> list[LabelMap]:
    """A label map, or each segment of a file that has them."""
    with reading(file.path):
        if not file.path.name.lower().endswith(NIFTI + PICTURES) and holds_segments(file.path):
            return _segments(file, image)
    mask = read_file(file.path, image.spatial_dims, labels=True)
    voxels = on_grid_of(image, mask)
    if len(voxels) > 1:
        found = (*mask.shape, len(voxels))
        raise InputError(
            f"{file.path}: expected a {image.spatial_dims}D mask of shape {image.shape}, found shape {found}"
        )
    return [label_map(file, voxels[0])]


def labels_or_faults(case: Case, image: Image) -> Iterator[LabelMap | InputError]:
    """Every mask of a case on its image's grid, or what is wrong with it."""
    for file in case.masks:
        try:
            yield from read_label_file(file, image)
        except InputError as error:
            yield InputError(f"case {case.name}, rater {file.rater}: {error}")


def read_labels(case: Case, image: Image) -> tuple[LabelMap, ...]:
    """Every mask of a case, on its image's grid."""
    labels = []
    for label in labels_or_faults(case, image):
        if isinstance(label, InputError):
            raise label
        labels.append(label)
    return tuple(labels)
