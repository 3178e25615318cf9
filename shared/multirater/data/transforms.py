"""From a case to the item that a network, a loss or a score reads."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform

from .cases import Case, natural_key
from .images import Image, is_placed, read_image
from .labels import LabelMap, rater_masks, read_labels
from .plan import Plan
from .survey import Surveyed

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadCase(Transform):
    """For prediction: ``case``, the file's ``source`` image, the network's ``image`` and its ``grid``.

    With ``masks``, also the raters' ``masks``: per structure, those that were drawn, on the image's own grid.
    """

    plan: Plan
    masks: bool = False

    def __call__(self, data: Case) -> dict[str, Any]:
        source = read_image(data.images, self.plan.spatial_dims)
        image, grid = self.plan.prepare(source)
        if self.plan.window and source.voxels.dtype == np.uint8:
            logger.warning("%s has 8 bits, but this bundle expects Hounsfield units", source.source)
        if self.plan.spacing is None and is_placed(source.affine):
            logger.warning("%s has a direction and spacing, but the training images had none to match", source.source)
        item = {"case": data, "source": source, "image": image, "grid": grid}
        if self.masks:
            labels = read_labels(data, source, self.plan.spatial_dims)
            masks, present = _stack(labels, self.plan, _raters(data), source)
            drawn = zip(self.plan.structures, masks, present, strict=True)
            item["masks"] = {name: own[flags].reshape(-1, *source.shape) for name, own, flags in drawn if flags.any()}
        return item


def _raters(case: Case) -> list[str]:
    return sorted({mask.rater for mask in case.masks}, key=natural_key)


def _stack(labels: tuple[LabelMap, ...], plan: Plan, raters: list[str], image: Image) -> tuple[np.ndarray, np.ndarray]:
    known = [label for label in labels if label.file.rater in raters]
    return rater_masks(known, plan.structures, raters, image.voxels.shape[1:])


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
        masks, present = _stack(data.labels, plan, _raters(data.case) if plan.anonymous else list(plan.raters), source)
        if plan.anonymous:
            order = sorted(np.flatnonzero(present.any(axis=0)), key=lambda rater: masks[:, rater].tobytes())
            masks, present = masks[:, order], present[:, order]
        covered = grid.to_working(masks.reshape(-1, *masks.shape[2:])) if masks.size else torch.zeros(0, *grid.working)
        covered = (covered * 255).round().byte().view(*present.shape, *grid.working)
        return {"image": image.numpy(), "masks": covered.numpy(), "present": present}
