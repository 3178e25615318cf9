"""From a case to the item that a network, a loss or a score reads."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from monai.transforms import Transform

from ..data.cases import Case
from ..data.channels import match_channels
from ..data.fingerprints import CaseFingerprint
from ..data.structures import rater_masks, raters_of, structure_masks
from ..errors import InputError
from ..io.boxes import whole
from ..io.formats import read_image
from ..io.image import Image, has_geometry
from ..io.points import Mark, Point, marks
from ..planning.class_plan import ClassPlan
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
class PrepareCase(Transform):
    """For prediction: ``case`` and what `prepared` gives or, with ``points``, what the bundle's ``tracker`` needs.

    A `CaseFingerprint` also gives ``masks``: by structure and rater, those that were drawn, on the image's own grid.
    """

    plan: Plan
    points: Sequence[Point] | None = None
    tracker: Callable[..., Any] | None = None

    def at_points(self, source: Image, points: Sequence[Mark]) -> dict[str, Any]:
        """An item for the tracker, which gets the scan, the points, the plan and a function that runs the network."""
        if self.tracker is None:
            raise InputError(
                "This bundle does not follow structures from points. Use omba_unet_lidc, or give no points."
            )
        return {"source": source, "track": partial(self.tracker, source, points, self.plan)}

    def __call__(self, data: Case | CaseFingerprint) -> dict[str, Any]:
        case = data if isinstance(data, Case) else data.case
        structures = self.plan.structures
        item: dict[str, Any] = {"case": case, "structures": structures}
        if self.points:
            source = read_case(self.plan, case, 3)
            return item | self.at_points(source, marks([p for p in self.points if p.case in ("", case.name)], source))
        if isinstance(data, CaseFingerprint):
            masks = {name: structure_masks(data.labels, structures, name, data.image.shape) for name in structures}
            item["masks"] = {name: raters for name, raters in masks.items() if raters}
        return item | prepared(self.plan, read_case(self.plan, case))


@dataclass(frozen=True)
class LoadExample(Transform):
    """For training: a case on the network's grid, with only the annotations that exist.

    It gives the ``image``; the ``label`` as ``(structures, annotations, *working)`` bytes, from 0 to 255 by how much of
    the voxel a mask covers; each annotation's ``rater``; and whether each mask is ``present``. Anonymous raters are put
    in an order that their masks decide, so that their names change nothing.

    Attributes:
        unlabelled: structures that no mask is taken to show, though a label map could have.
    """

    plan: Plan
    unlabelled: Sequence[str] = ()

    def __call__(self, data: CaseFingerprint) -> dict[str, np.ndarray]:
        plan = self.plan
        source = read_case(plan, data.case)
        image, grid = plan.prepare(source)
        raters = [rater for rater in raters_of(data.labels, plan.structures) if plan.anonymous or rater in plan.raters]
        label = np.zeros((len(plan.structures), len(raters), *grid.working), np.uint8)
        present = np.zeros(label.shape[:2], bool)
        for index, name in enumerate(plan.structures):
            masks = rater_masks(data.labels, plan.structures, name, whole(source.voxels.shape[1:]))
            for place, rater in enumerate(raters):
                if rater in masks and name not in self.unlabelled:
                    present[index, place] = True
                    label[index, place] = (grid.to_working(masks[rater][None])[0] * 255).round().numpy()
        if plan.anonymous:
            order = sorted(range(len(raters)), key=lambda k: (label[:, k].tobytes(), present[:, k].tobytes()))
            label, present = label[:, order], present[:, order]
        numbers = np.arange(len(raters)) if plan.anonymous else np.array(list(map(plan.raters.index, raters)), int)
        return {"image": image.numpy(), "label": label, "rater": numbers, "present": present}


@dataclass(frozen=True)
class LoadClassExample(Transform):
    """The same for class labels: ``label``, ``rater`` and ``present`` have one entry per annotation."""

    plan: ClassPlan

    @cached_property
    def _numbers(self) -> list[dict[str, int]]:
        return [{name: number for number, name in enumerate(names)} for names in (self.plan.classes, self.plan.raters)]

    def __call__(self, data: Case) -> dict[str, np.ndarray]:
        classes, raters = self._numbers
        label, rater = np.array([(classes[str(each.label)], raters[each.rater]) for each in data.annotations]).T
        return {"image": self.plan.load(data), "label": label, "rater": rater, "present": np.ones(len(label), bool)}
