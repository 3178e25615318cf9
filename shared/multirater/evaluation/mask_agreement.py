"""How raters' masks of one structure agree in one case: pair by pair, and each with the consensus of the others."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

from ..data.cases import Case
from ..data.fingerprints import CaseFingerprint
from ..data.settings import Structures
from ..data.structures import rater_masks, values_of
from ..fusion.patterns import Patterns
from ..io.boxes import Box, enclosing
from ..io.image import Image, has_geometry
from ..metrics.surfaces import Surface
from ..planning.grid import Grid
from .scores import dice_from_counts


class Measures(NamedTuple):
    """A mask beside another. ``added_path_length`` is what must be drawn to turn it into the other."""

    dice: float = math.nan
    jaccard: float = math.nan
    surface_dice: float = math.nan
    surface_distance: float = math.nan
    hausdorff_95: float = math.nan
    hausdorff: float = math.nan
    added_path_length: float = math.nan
    centre_shift: float = math.nan


class MaskFacts(NamedTuple):
    """What a mask is like by itself.

    Attributes:
        filled: its share of the image.
        x, y, z: its centre from that of the image. If it ``is_anatomical``, they run right, forwards and up.
        pixel: the finest spacing.
        digest: the same for a copy of the mask.
    """

    volume: float
    filled: float
    x: float
    y: float
    z: float
    is_anatomical: bool
    pixel: float
    digest: str


@dataclass(frozen=True, eq=False)
class CaseAgreement:
    """One structure in one case.

    Attributes:
        raters: with any reference last.
        patterns, counts: the distinct votes as ``(patterns, raters)``, and how many voxels have each.
        pairs: by two raters, in either order.
        masks: each rater against the reference or else the others' consensus, if the case has one.
    """

    case: Case
    structure: str
    unit: str
    raters: list[str]
    patterns: np.ndarray
    counts: np.ndarray
    facts: dict[str, MaskFacts]
    pairs: dict[tuple[str, str], Measures]
    masks: dict[str, Measures]

    @property
    def volumes(self) -> np.ndarray:
        """The voxels of each rater's mask."""
        return self.counts @ self.patterns

    @property
    def disputed(self) -> int:
        """Voxels that some raters include and others do not."""
        return int(self.counts[self.patterns.any(axis=1) & ~self.patterns.all(axis=1)].sum())


class _Shape:
    """A mask that is ready to be measured. ``included`` says which of the patterns of votes it holds."""

    def __init__(self, included: np.ndarray, patterns: Patterns, mask: np.ndarray, image: Image) -> None:
        axes = [axis for axis, size in enumerate(image.shape) if size > 1]
        spacing = image.spacing
        self.included = included
        self.counts = patterns.counts
        self.voxels = int(patterns.counts @ included)
        self.surface = Surface(mask.reshape([mask.shape[axis] for axis in axes]), tuple(spacing[axes].tolist()))
        footprint = mask.sum(axis=2)
        self.profiles = footprint.sum(axis=1), footprint.sum(axis=0), mask.sum(axis=(0, 1))
        self.centre = np.array([each @ np.arange(len(each)) for each in self.profiles]) / (self.voxels or np.nan)
        self.position = self.centre * spacing

    def measured(self, other: _Shape, tolerance: float) -> tuple[Measures, Measures]:
        """This mask beside the other, and the other beside this."""
        shared = int(self.counts @ (self.included & other.included))
        dice = dice_from_counts(shared, self.voxels + other.voxels)
        common = dice, dice / (2 - dice), *self.surface.compare(other.surface, tolerance)
        there, back = self.surface.added_path_lengths(other.surface, tolerance)
        shift = math.dist(self.position, other.position)
        return Measures(*common, there, shift), Measures(*common, back, shift)


def _mean(measured: Sequence[Measures]) -> Measures:
    """Of each measure, where it is defined."""
    defined = ([value for value in values if not math.isnan(value)] for values in zip(*measured, strict=True))
    return Measures(*(fmean(values) if values else math.nan for values in defined))


def _facts(shape: _Shape, corner: Sequence[int], image: Image, voxel_size: float) -> MaskFacts:
    grid = np.array(image.voxels.shape[1:])
    offset = shape.centre + corner - (grid - 1) / 2
    x, y, z = (offset if image.affine is None else image.affine[:3, :3] @ offset).tolist()
    digest = hashlib.blake2b(digest_size=8)
    for profile, start in zip(shape.profiles, corner, strict=True):
        digest.update(np.array([np.flatnonzero(profile) + start, profile[profile > 0]]).tobytes())
    filled = shape.voxels / grid.prod()
    pixel = image.spacing[grid > 1].min()
    return MaskFacts(shape.voxels * voxel_size, filled, x, y, z, has_geometry(image.affine), pixel, digest.hexdigest())


def cropped_masks(case: CaseFingerprint, structures: Structures, name: str) -> tuple[Box, dict[str, np.ndarray]]:
    """A box that holds every mask of one structure, and those masks."""
    box = enclosing(label.box for label in case.labels if values_of(label, name, structures))
    return box, rater_masks(case.labels, structures, name, box)


def _compare(
    case: CaseFingerprint, structures: Structures, name: str, tolerance: float, reference: str | None
) -> CaseAgreement | None:
    image = case.image
    box, masks = cropped_masks(case, structures, name)
    if not masks:
        return None
    raters = sorted(masks, key=lambda rater: rater == reference)
    patterns = Patterns.from_maps([masks[rater] for rater in raters], 2, math.prod(image.shape))
    votes = patterns.labels.astype(bool)
    shapes = {r: _Shape(votes[:, k], patterns, masks[r][patterns.box], image) for k, r in enumerate(raters)}
    pairs = {}
    for first, second in itertools.combinations(raters, 2):
        pairs[first, second], pairs[second, first] = shapes[first].measured(shapes[second], tolerance)
    if reference is not None or len(raters) < 3:
        against = {rater: measures for (rater, other), measures in pairs.items() if reference in (None, other)}
    else:
        against = {}
        for rater, shape in shapes.items():
            lead = 2 * (votes.sum(axis=1) - shape.included) - (len(raters) - 1)
            sides = [lead >= 0, lead > 0] if (lead == 0).any() else [lead > 0]
            majorities = (_Shape(included, patterns, included[patterns.places], image) for included in sides)
            against[rater] = _mean([shape.measured(majority, tolerance)[0] for majority in majorities])
    corner = [outer.start + inner.start for outer, inner in zip(box, patterns.box, strict=True)]
    voxel_size = Grid.from_image(image).voxel_size or 1.0
    facts = {rater: _facts(shape, corner, image, voxel_size) for rater, shape in shapes.items()}
    return CaseAgreement(case.case, name, image.unit, raters, votes, patterns.counts, facts, pairs, against)


def compare(
    case: CaseFingerprint, structures: Structures, tolerances: Mapping[str, float], reference: str | None
) -> list[CaseAgreement]:
    """Each structure of which the case has masks.

    The others' consensus is their majority. Where they tie, a mask's measures are the means with and without the tied
    voxels, so that neither a generous nor a sparing rater is favoured.
    """
    agreements = (_compare(case, structures, name, tolerances[name], reference) for name in structures)
    return [agreement for agreement in agreements if agreement]
