"""One pass over a labelled data set: it checks every file, and keeps what planning and training need."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from ..errors import InputError
from ..workers import attempts
from .cases import Case
from .geometry import sizes
from .grid import upright_axes
from .image import Image, is_placed
from .images import read_image
from .intensities import looks_like_ct
from .labels import LabelMap, read_labels

logger = logging.getLogger(__name__)
Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Surveyed:
    """A case with its masks read, and facts about its image. The image itself is not kept.

    Attributes:
        shape, spacing: along the upright axes. Spacing is None if the file states no geometry.
        span: how many voxels across a central square or cube must be to hold every mask.
        extremes: the lowest and highest intensity.
        foreground: a sample of the intensities that some rater outlined.
    """

    case: Case
    labels: tuple[LabelMap, ...]
    fingerprint: str
    channels: int
    shape: tuple[int, ...]
    spacing: tuple[float, ...] | None
    span: int
    is_ct: bool
    extremes: tuple[float, float]
    foreground: np.ndarray


def _outlined(image: Image, label: LabelMap) -> np.ndarray:
    """The intensities under a mask; of a large one, those of every second or third voxel along each axis."""
    step = (slice(None, None, math.ceil((math.prod(sizes(label.box)) / 2**21) ** (1 / 3)) or 1),) * 3
    return image.voxels[0][label.box][step][label.voxels[step] > 0]


def survey_case(case: Case, spatial_dims: int) -> Surveyed:
    """Read and check one case."""
    image = read_image(case.images, spatial_dims)
    labels = read_labels(case, image)
    inside = np.concatenate([np.zeros(0), *(_outlined(image, label) for label in labels)])
    shape, spacing = upright_axes(image)
    sides = [pair for label in labels for pair in zip(label.box, image.voxels.shape[1:], strict=True)]
    finite = image.voxels[np.isfinite(image.voxels)] if image.voxels.dtype.kind == "f" else image.voxels
    if not finite.size:
        raise InputError(f"{image.source}: expected numbers, found only NaN or infinity")
    return Surveyed(
        case,
        labels,
        image.fingerprint(),
        len(image.voxels),
        shape,
        spacing if is_placed(image.affine) else None,
        max((max(size - 2 * side.start, 2 * side.stop - size) for side, size in sides if side.stop), default=0),
        looks_like_ct(image),
        (float(finite.min()), float(finite.max())),
        inside[:: len(inside) // 500 + 1].copy(),
    )


def each_case(function: Callable[[Item], Result], items: Sequence[Item], title: str) -> Iterator[Result]:
    """Apply a function to each item, in several processes if there are many. Every faulty item is logged."""
    faults: list[Exception] = []
    for result in attempts(function, items, title):
        if isinstance(result, Exception):
            faults.append(result)
        else:
            yield result
    for fault in faults[1:]:
        logger.error("%s", fault)
    if faults:
        raise InputError(f"{faults[0]}" + (f" (and {len(faults) - 1} more cases, above)" if faults[1:] else ""))


def require_masks(cases: Sequence[Case], source: object) -> list[Case]:
    """The cases that have masks, of which there must be some."""
    kept = [case for case in cases if case.masks]
    if not kept:
        raise InputError(
            f"{source}: expected masks, such as <case>/<rater>.nii.gz beside <case>/image.nii.gz, found none "
            "(for a manifest, give the CSV file itself)"
        )
    return kept


def labelled(cases: Sequence[Case], source: object) -> list[Case]:
    """The cases that have masks. The others are named and left out."""
    kept = require_masks(cases, source)
    if left := [case.name for case in cases if not case.masks]:
        logger.warning("Left out, having no mask: %s", ", ".join(left))
    return kept


def survey(cases: Sequence[Case], spatial_dims: int) -> list[Surveyed]:
    """Read and check labelled cases."""
    return list(each_case(partial(survey_case, spatial_dims=spatial_dims), cases, "Checking"))
