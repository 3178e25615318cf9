"""What a bundle has learned about its data, and so how it prepares an image."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from ..errors import InputError
from .cases import MAX_RATERS, is_anonymous, natural_key
from .grid import Grid, upright_axes
from .image import Image, is_placed
from .images import PICTURES
from .intensities import network_input, usual_channels
from .structures import Structures, find_structures, raters_of
from .survey import Surveyed

logger = logging.getLogger(__name__)

MAX_WORKING_VOXELS = {2: 2**24, 3: 2**28}
MIN_WINDOW_HU = 100.0


@dataclass(frozen=True)
class Plan:
    """How images become a network's input, and what its outputs stand for.

    Attributes:
        raters: their names, in the order of the heads; for anonymous raters, one placeholder per mask of a case.
        spacing: the typical spacing in mm, to which images are brought. None if the data had no geometry.
        shrink: how much coarser than that the network's grid is.
        window: the Hounsfield units that map to -1 and 1. None scales each image by its own percentiles.
        field: the network sees only a central square or cube of this many of its voxels across. None is everything.
        facing: which way an image that has a direction is turned, to lie as the training images did.
    """

    spatial_dims: int
    channels: int
    structures: Structures
    raters: Sequence[str]
    anonymous: bool = False
    spacing: Sequence[float] | None = None
    shrink: float = 1.0
    window: Sequence[float] | None = None
    field: int | None = None
    facing: str = "RAS"

    def can_learn_from(self, case: Surveyed) -> bool:
        """Whether some mask of the case shows one of the structures, by one of the raters."""
        return any(self.anonymous or rater in self.raters for rater in raters_of(case.labels, self.structures))

    def grid(self, image: Image) -> Grid:
        """The way from this image to the network's grid."""
        shape, spacing = upright_axes(image)
        zoom = np.ones(len(shape)) / self.shrink
        if self.spacing is not None and spacing is not None:
            zoom *= np.divide(spacing, self.spacing)
        seen = np.minimum(shape, np.ceil(self.field / zoom)).astype(int) if self.field else np.array(shape)
        working = tuple(max(round(size), 1) for size in (seen * zoom).tolist())
        if math.prod(working) > (most := MAX_WORKING_VOXELS[self.spatial_dims]) or max(working) < min(4, max(seen)):
            raise InputError(
                f"{image.source}: expected 4 to {most:,} voxels on the network's grid, found {working} "
                f"(shape {shape}, spacing {spacing}; trained at spacing {self.spacing})"
            )
        starts = (np.array(shape) - seen) // 2
        field = tuple(slice(start, start + size) for start, size in zip(starts.tolist(), seen.tolist(), strict=True))
        return Grid(image.shape, image.affine, field, working, self.facing if is_placed(image.affine) else "RAS")

    def prepare(self, image: Image) -> tuple[Tensor, Grid]:
        """The network's ``(channels, *working)`` input."""
        grid = self.grid(image)
        return network_input(image, self.channels, self.window, grid), grid

    def continuing(self, earlier: Plan) -> Plan:
        """This plan, preparing images as the network that is to be fine-tuned has known them."""
        if self.channels != earlier.channels:
            raise InputError(f"finetune: expected images of {earlier.channels} channel(s), found {self.channels}")
        plan = replace(self, window=earlier.window) if self.window and earlier.window else self
        if (self.spacing is None) != (earlier.spacing is None):
            return plan if self.spacing is None else replace(plan, facing=earlier.facing)
        return replace(
            plan, spacing=earlier.spacing, shrink=earlier.shrink, facing=earlier.facing if self.spacing else self.facing
        )

    def describe(self) -> list[str]:
        """The plan in words, for the log and the model card."""
        structures = [
            name + (f" (values {list(values)})" if values else "") for name, values in self.structures.items()
        ]
        return [
            f"Raters: anonymous, up to {len(self.raters)} a case"
            if self.anonymous
            else f"Raters: {', '.join(self.raters)}",
            f"Structures: {', '.join(structures)}",
            f"Images: {self.spatial_dims}D, {self.channels} channel(s), "
            + (f"spacing {list(self.spacing)} mm" if self.spacing else "no physical spacing")
            + f", shrunk by {self.shrink:g}"
            + (f", only the central {self.field} voxels across" if self.field else ""),
            f"Modality: ct, window {list(self.window)} HU" if self.window else "Modality: other, scaled per image",
        ]


def _window(cases: Sequence[Surveyed]) -> tuple[float, float]:
    """The outlined tissue's range and a margin, within what the images hold."""
    low, high = np.nanpercentile(np.concatenate([case.foreground for case in cases]), [0.5, 99.5])
    margin = max((high - low) / 4, (MIN_WINDOW_HU - (high - low)) / 2)
    extremes = np.array([case.extremes for case in cases])
    return round(float(max(low - margin, extremes.min())), 1), round(float(min(high + margin, extremes.max())), 1)


def _channels(cases: Sequence[Surveyed]) -> int:
    """Cases with a file per channel must have the same ones, or channels would silently change places."""
    first = cases[0].case
    for case in (surveyed.case for surveyed in cases):
        if len(case.images) > 1 or len(first.images) > 1:
            expected, found = ([path.name.lower().split(".")[0] for path in c.images] for c in (first, case))
            if found != expected:
                raise InputError(f"case {case.name}: expected the channels {expected} of {first.name}, found {found}")
    counts = [case.channels for case in cases]
    return usual_channels(counts)


def check_raters(count: int) -> None:
    """Refuse more raters than a network can have heads for."""
    if not 0 < count <= MAX_RATERS:
        raise InputError(
            f"raters: expected 1 to {MAX_RATERS} in the training cases, found {count}; "
            "if names differ from case to case, pass --raters anonymous"
        )


def derive_plan(
    cases: Sequence[Surveyed],
    working_size: int,
    field: int | None = None,
    raters: str | None = None,
    structures: Structures | None = None,
    modality: str | None = None,
) -> Plan:
    """Read a plan from the data, wherever a setting does not decide. The training split alone sets the scales.

    Args:
        working_size: typical images are shrunk until their longest side is no more than this.
        field: as in `Plan`; dropped if more than one case in twenty has a mask beyond it.
        raters: ``named`` or ``anonymous``.
        modality: ``ct`` or ``other``.
    """
    training = [case for case in cases if case.case.split == "train"]
    structures = find_structures((label for case in cases for label in case.labels), structures)
    drawn = [raters_of(case.labels, structures) for case in training]
    anonymous = is_anonymous(cases[0].case, raters)
    names = [str(k) for k in range(max(map(len, drawn)))] if anonymous else sorted(set().union(*drawn), key=natural_key)
    check_raters(len(names))
    spacings = [case.spacing for case in training if case.spacing]
    spacing = np.median(spacings, axis=0) if spacings else None
    zooms = [np.divide(case.spacing, spacing) if case.spacing and spacing is not None else 1 for case in training]
    sides = [np.multiply(case.shape, zoom).max() for case, zoom in zip(training, zooms, strict=True)]
    is_ct = modality == "ct" if modality else sum(case.is_ct for case in training) * 2 > len(training)
    shrink = round(max(float(np.median(sides)) / working_size, 1.0), 4)
    if field and np.mean([case.span > field * shrink for case in training]) > 0.05:
        logger.info("Masks reach beyond the central %d voxels, so the network will see whole images", field)
        field = None
    if spacing is not None and len(spacing) == 3:  # thick slices are coarse enough as they are
        extents = [np.multiply(case.shape, case.spacing).max() for case in training if case.spacing]
        spacing, shrink = np.maximum(spacing, np.median(extents) / working_size), 1.0
    return Plan(
        spatial_dims=len(cases[0].shape),
        channels=_channels(cases),
        structures=structures,
        raters=names,
        anonymous=anonymous,
        spacing=None if spacing is None else [float(f"{size:.5g}") for size in spacing],
        shrink=shrink,
        window=_window(training) if is_ct else None,
        field=field,
        facing="LPS" if all(case.case.images[0].name.lower().endswith(PICTURES) for case in training) else "RAS",
    )
