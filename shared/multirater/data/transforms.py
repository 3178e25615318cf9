"""From a case to the item that a network, a loss or a score reads."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from monai.transforms import Transform

from .cases import Case
from .geometry import whole
from .image import Image, is_placed
from .images import read_image
from .labels import read_labels
from .plan import Plan
from .points import Point, marks
from .structures import case_masks, rater_masks, raters_of
from .survey import Surveyed

logger = logging.getLogger(__name__)


def prepared(plan: Plan, source: Image) -> dict[str, Any]:
    """The file's ``source`` image, the network's ``image`` and its ``grid``."""
    image, grid = plan.prepare(source)
    if plan.window and source.voxels.dtype == np.uint8:
        logger.warning("%s has 8 bits, but this bundle expects Hounsfield units", source.source)
    if plan.spacing is None and is_placed(source.affine):
        logger.warning("%s has a spacing, but the training images had none, so sizes count in pixels", source.source)
    return {"source": source, "image": image, "grid": grid}


@dataclass(frozen=True)
class LoadCase(Transform):
    """For prediction: ``case`` and what `prepared` gives or, with ``points``, the ``source`` and its own points.

    With ``masks``, also the raters' ``masks``: by structure and rater, those that were drawn, on the image's own grid.
    """

    plan: Plan
    masks: bool = False
    points: Sequence[Point] | None = None

    def __call__(self, data: Case) -> dict[str, Any]:
        item: dict[str, Any] = {"case": data, "structures": self.plan.structures}
        if self.points:
            own = [point for point in self.points if point.case in ("", data.name)]
            return item | {"source": (source := read_image(data.images, 3)), "points": marks(own, source)}
        item |= prepared(self.plan, source := read_image(data.images, self.plan.spatial_dims))
        if self.masks:
            item["masks"] = case_masks(read_labels(data, source), self.plan.structures, source.shape)
        return item


@dataclass(frozen=True)
class LoadExample(Transform):
    """For training: ``image``, ``masks`` and ``present``, all on the network's grid.

    Masks are ``(structures, raters, *working)`` bytes, from 0 to 255 by how much of the voxel they cover.
    Anonymous raters are put in an order that their masks decide, so that their names change nothing.
    """

    plan: Plan

    def __call__(self, data: Surveyed) -> dict[str, np.ndarray]:
        plan = self.plan
        source = read_image(data.case.images, plan.spatial_dims)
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
