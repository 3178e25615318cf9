"""What the structures of a data set are like: their size, thickness, number and place."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass

import nibabel as nib
import numpy as np
from scipy import ndimage

from ..data.fingerprints import CaseFingerprint
from ..data.settings import Structures
from ..data.structures import rater_masks
from ..io.boxes import bounding_box

MOST_CASES = 32


@dataclass(frozen=True)
class StructureShape:
    """A structure's medians over cases. Lengths are in mm, or in voxels for images without a spacing.

    Attributes:
        thickness: twice its volume over its surface, which is the width of a band or a sheet.
        extent: the longest side of its largest connected part.
        parts: how many connected parts it has.
        share: of the image's voxels.
        offsets: of its centre from the image's along the axes towards R, A and S, as shares of the image.
    """

    thickness: float
    extent: float
    parts: float
    share: float
    offsets: tuple[float, ...]

    @property
    def is_compact(self) -> bool:
        return self.extent < 10 * self.thickness


def _measure(case: CaseFingerprint, mask: np.ndarray) -> StructureShape:
    """From a ``(x, y, z)`` mask of the case's box."""
    image = case.image
    shape = np.array(image.voxels.shape[1:])
    axes = [axis for axis in range(3) if shape[axis] > 1 or image.spatial_dims == 3]
    faces = sum(np.count_nonzero(np.diff(mask, axis=k, prepend=False, append=False)) / image.spacing[k] for k in axes)
    parts, count = ndimage.label(mask, np.ones((3, 3, 3)))
    sizes = np.bincount(parts[mask])
    largest = bounding_box(parts == sizes.argmax())
    centre = np.add([side.start for side in case.box], ndimage.center_of_mass(mask))
    towards, signs = nib.io_orientation(np.eye(4) if image.affine is None else image.affine).T
    offsets = ((centre + 0.5) / shape - 0.5) * signs
    return StructureShape(
        thickness=2 * sizes.sum() / faces,
        extent=max((largest[axis].stop - largest[axis].start) * image.spacing[axis] for axis in axes),
        parts=count,
        share=sizes.sum() / shape.prod(),
        offsets=tuple(offsets[axis] for axis in np.argsort(towards) if axis in axes),
    )


def _measures(cases: Sequence[CaseFingerprint], structures: Structures, name: str) -> Iterator[StructureShape]:
    for case in cases:
        masks = [mask for mask in rater_masks(case.labels, structures, name, case.box).values() if mask.any()]
        if masks:
            yield _measure(case, sorted(masks, key=np.count_nonzero)[len(masks) // 2])


def structure_shapes(cases: Sequence[CaseFingerprint], structures: Structures) -> dict[str, StructureShape]:
    """By structure, from the middle-sized mask of each of up to 32 cases. One that they do not show is left out."""
    shapes = {}
    for name in structures:
        if measures := list(_measures(cases[:: math.ceil(len(cases) / MOST_CASES)], structures, name)):
            columns = zip(*map(astuple, measures), strict=True)
            shapes[name] = StructureShape(*(np.median(column, axis=0).tolist() for column in columns))
    return shapes
