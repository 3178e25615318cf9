"""From a case to the item that a network, a loss or a score reads."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from monai.transforms import Transform

from ..data.cases import Case
from ..data.channels import match_channels
from ..data.fingerprints import CaseFingerprint
from ..data.structures import rater_masks, raters_of, structure_masks
from ..io.boxes import whole
from ..io.formats import read_image
from ..io.image import Image, has_geometry
from ..io.points import Point, marks
from ..planning.plan import Plan

logger = logging.getLogger(__name__)


def read_case(plan: Plan, case: Case, spatial_dims: int | None = None) -> Image:
    """A case's image, with its channels in the order that the plan names."""
    return read_image(match_channels(case.images, plan.channel_names), spatial_dims or plan.spatial_dims)


def prepared(plan: Plan, source: Image) -> dict[str, Any]:
    """The file's ``source`` image, the network's ``image`` and its ``grid``."""
    image, grid = plan.prepare(source)
    if plan.spacing is None and has_geometry(source.affine):
        logger.warning("%s has a spacing, but the training images had none, so sizes count in pixels", source.source)
    return {"source": source, "image": image, "grid": grid}


@dataclass(frozen=True)
class LoadCase(Transform):
    """For prediction: ``case`` and what `prepared` gives or, with ``points``, the ``source`` and its own points.

    A `CaseFingerprint` also gives ``masks``: by structure and rater, those that were drawn, on the image's own grid.
    """

    plan: Plan
    masks: bool = False
    points: Sequence[Point] | None = None

    def __call__(self, data: Case | CaseFingerprint) -> dict[str, Any]:
        case, structures = data if isinstance(data, Case) else data.case, self.plan.structures
        item: dict[str, Any] = {"case": case, "structures": structures}
        if self.points:
            source = read_case(self.plan, case, 3)
            return item | {
                "source": source,
                "points": marks([p for p in self.points if p.case in ("", case.name)], source),
            }
        if isinstance(data, CaseFingerprint):
            masks = {name: structure_masks(data.labels, structures, name, data.image.shape) for name in structures}
            item["masks"] = {name: raters for name, raters in masks.items() if raters}
        return item | prepared(self.plan, read_case(self.plan, case))


@dataclass(frozen=True)
class LoadExample(Transform):
    """For training: ``image``, ``masks`` and ``present``, all on the network's grid.

    Masks are ``(structures, raters, *working)`` bytes, from 0 to 255 by how much of the voxel they cover.
    Anonymous raters are put in an order that their masks decide, so that their names change nothing.
    """

    plan: Plan

    def __call__(self, data: CaseFingerprint) -> dict[str, np.ndarray]:
        plan = self.plan
        source = read_case(plan, data.case)
        image, grid = plan.prepare(source)
        raters = raters_of(data.labels, plan.structures) if plan.anonymous else list(plan.raters)
        masks = np.zeros((len(plan.structures), len(raters), *grid.working), np.uint8)
        present = np.zeros(masks.shape[:2], bool)
        for index, name in enumerate(plan.structures):
            for rater, mask in rater_masks(data.labels, plan.structures, name, whole(source.voxels.shape[1:])).items():
                if rater in raters:
                    present[index, raters.index(rater)] = True
                    masks[index, raters.index(rater)] = (grid.to_working(mask[None])[0] * 255).round().numpy()
        if plan.anonymous:
            order = sorted(range(len(raters)), key=lambda k: (masks[:, k].tobytes(), present[:, k].tobytes()))
            masks, present = masks[:, order], present[:, order]
        return {"image": image.numpy(), "masks": masks, "present": present}
