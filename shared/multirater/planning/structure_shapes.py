"""What the structures of a data set are like: their size, thickness, number and place."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mode
from typing import Any

import nibabel as nib
import numpy as np
from scipy import ndimage, stats

from ..data.fingerprints import CaseFingerprint
from ..data.settings import Structures
from ..data.structures import rater_masks
from ..io.boxes import bounding_box, grown
from .grid import canonical_order

MOST_CASES = 32
LEAN_LEVEL = 0.002  # of the test, which is made for each rater and axis
LEAST_LEAN = 0.001  # of the image
ENCLOSED = 0.6  # of the voxels that touch a structure


@dataclass(frozen=True)
class StructureShape:
    """A structure's medians over cases. Lengths are in mm, or in voxels for images without a spacing.

    Attributes:
        thickness: twice its volume over its surface, which is the width of a band or a sheet.
        extent: the longest side of its largest connected part.
        parts: how many connected parts it has.
        share: of the image's voxels.
        offsets: of its centre from the image's along the axes towards R, A and S, as shares of the image.
        scatter: the share of the image by which nine in ten cases' centres are off at most, along any axis.
        leans: by those axes, whether some rater steadily draws it further to one side than the others do.
        lesion_of: the structure within which it lies, if its parts vary in number from case to case.
    """

    thickness: float
    extent: float
    parts: float
    share: float
    offsets: list[float]
    scatter: float
    leans: list[bool]
    lesion_of: str | None = None

    @property
    def is_compact(self) -> bool:
        return self.extent < 10 * self.thickness

    @property
    def width(self) -> float:
        """What a grid must resolve. Round lesions are at least twice as wide as a band of their thickness."""
        return self.thickness * (2 if self.lesion_of else 1)


def _offsets(case: CaseFingerprint, mask: np.ndarray) -> np.ndarray:
    """Of a mask's centre from the image's, along `canonical_order`, as shares of the image."""
    image = case.image
    centre = np.add([side.start for side in case.box], ndimage.center_of_mass(mask))
    signs = nib.io_orientation(np.eye(4) if image.affine is None else image.affine)[:, 1]
    return (((centre + 0.5) / image.voxels.shape[1:] - 0.5) * signs)[canonical_order(image)]


def _measure(case: CaseFingerprint, mask: np.ndarray) -> list[float]:
    """Thickness, extent, parts and share, from a ``(x, y, z)`` mask of the case's box."""
    spacing, axes = case.image.spacing, canonical_order(case.image)
    faces = sum(np.count_nonzero(np.diff(mask, axis=k, prepend=False, append=False)) / spacing[k] for k in axes)
    parts, count = ndimage.label(mask, np.ones((3, 3, 3)))
    sizes = np.bincount(parts[mask])
    largest = bounding_box(parts == sizes.argmax())
    extent = max((largest[axis].stop - largest[axis].start) * spacing[axis] for axis in axes)
    return [2 * sizes.sum() / faces, extent, count, sizes.sum() / math.prod(case.image.voxels.shape[1:])]


def _is_steady(shifts: Sequence[np.ndarray]) -> np.ndarray:
    """By axis, whether a rater's shifts from the others go one way, by a t-test."""
    mean = np.abs(np.mean(shifts, axis=0))
    critical = stats.t.isf(LEAN_LEVEL / 2, len(shifts) - 1)
    return (mean > LEAST_LEAN) & (mean > critical * stats.sem(shifts, axis=0))


def _host(case: CaseFingerprint, structures: Structures, name: str, rater: str) -> str | None:
    """The structure that surrounds another in a rater's masks."""
    masks = {other: rater_masks(case.labels, structures, other, case.box).get(rater) for other in structures}
    inner: Any = masks.pop(name)
    box = grown(bounding_box(inner), 1, 1, inner.shape)
    rim = ndimage.binary_dilation(inner[box]) & ~inner[box]
    hosts = (other for other, mask in masks.items() if mask is not None and mask[box][rim].sum() > ENCLOSED * rim.sum())
    return next(hosts, None)


def _shape(cases: Sequence[CaseFingerprint], structures: Structures, name: str) -> StructureShape | None:
    measures, offsets, hosts = [], [], []
    counts: list[float] = []
    shifts = defaultdict(list)
    for case in cases:
        masks = rater_masks(case.labels, structures, name, case.box)
        centres = {rater: _offsets(case, mask) for rater, mask in masks.items() if mask.any()}
        if not centres:
            counts += [0] if masks else []
            continue
        middle = sorted(centres, key=lambda rater: np.count_nonzero(masks[rater]))[len(centres) // 2]
        measures.append(_measure(case, masks[middle]))
        offsets.append(centres[middle])
        counts.append(measures[-1][2])
        if len(structures) == 2:
            hosts.append(_host(case, structures, name, middle))
        if len(centres) > 1:
            mean = np.mean(list(centres.values()), axis=0)
            for rater, centre in centres.items():
                shifts[rater].append(centre - mean)
    if not measures:
        return None
    steady = [_is_steady(own) for own in shifts.values() if len(own) > 2]
    leans = np.any(steady, axis=0) if steady else np.zeros(len(offsets[0]), bool)
    thickness, extent, parts, share = np.median(measures, axis=0).tolist()
    host = mode(hosts) if hosts and counts.count(mode(counts)) < 0.75 * len(counts) else None
    offset, scatter = np.median(offsets, axis=0).tolist(), float(np.quantile(np.abs(offsets).max(axis=1), 0.9))
    return StructureShape(thickness, extent, parts, share, offset, scatter, leans.tolist(), host)


def structure_shapes(cases: Sequence[CaseFingerprint], structures: Structures) -> dict[str, StructureShape]:
    """By structure, from the middle-sized mask of each of up to 32 cases. One that they do not show is left out."""
    sample = cases[:: math.ceil(len(cases) / MOST_CASES)]
    return {name: shape for name in structures if (shape := _shape(sample, structures, name))}
