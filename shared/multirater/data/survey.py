"""One pass over a labelled data set: it checks every file, and keeps what planning and training need."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from monai.data import Dataset
from tqdm import tqdm

from ..errors import InputError
from .cases import Case
from .grid import upright_axes
from .images import Image, is_placed, read_image
from .labels import LabelMap, read_labels

logger = logging.getLogger(__name__)
Item = TypeVar("Item")
Result = TypeVar("Result")

AIR_HU = -900
WORTH_PROCESSES = 1000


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


def looks_like_ct(image: Image) -> bool:
    """From the header if it says; else whether there is air, in Hounsfield units, and nothing far beyond them."""
    if image.modality:
        return image.modality == "CT"
    voxels = image.voxels
    return voxels.dtype.kind in "if" and bool((voxels < AIR_HU).mean() > 0.001 and (voxels > 4000).mean() < 0.01)


def survey_case(case: Case, spatial_dims: int) -> Surveyed:
    """Read and check one case."""
    image = read_image(case.images, spatial_dims)
    labels = read_labels(case, image, spatial_dims)
    inside = np.concatenate([image.voxels[0][label.box][label.voxels > 0] for label in labels])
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


def attempt(function: Callable[[Item], Result], item: Item) -> Result | InputError:
    """The function's result, or the user's mistake that it met."""
    try:
        return function(item)
    except InputError as error:
        return error


def map_cases(function: Callable[[Item], Result], items: Sequence[Item], title: str) -> list[Result]:
    """Apply a function to each item, in several processes if there are many. Every faulty item is logged."""
    workers = min(torch.get_num_threads(), 8) if len(items) >= WORTH_PROCESSES else 0
    loader = torch.utils.data.DataLoader(
        Dataset(items, partial(attempt, function)),
        batch_size=64 if workers else 1,
        num_workers=workers,
        collate_fn=list,
    )
    results: list[Result] = []
    faults: list[InputError] = []
    with tqdm(total=len(items), desc=title, unit="case", leave=False, disable=None) as progress:
        for batch in loader:
            faults += [result for result in batch if isinstance(result, InputError)]
            results += batch
            progress.update(len(batch))
    for fault in faults[1:]:
        logger.error("%s", fault)
    if faults:
        raise InputError(f"{faults[0]}" + (f" (and {len(faults) - 1} more cases, above)" if faults[1:] else ""))
    return results


def labelled(cases: Sequence[Case], source: object) -> list[Case]:
    """The cases that have masks. The others are named and left out."""
    kept = [case for case in cases if case.masks]
    if not kept:
        raise InputError(
            f"{source}: expected masks, such as <case>/<rater>.nii.gz beside <case>/image.nii.gz, found none "
            "(for a manifest, give the CSV file itself)"
        )
    if left := [case.name for case in cases if not case.masks]:
        logger.warning("Left out, having no mask: %s", ", ".join(left))
    return kept


def survey(cases: Sequence[Case], spatial_dims: int) -> list[Surveyed]:
    """Read and check labelled cases."""
    return map_cases(partial(survey_case, spatial_dims=spatial_dims), cases, "Checking")
