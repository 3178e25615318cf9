"""The last stage of training on masks: calibrating the network on cases that it did not train on."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from monai.utils import ensure_tuple

from ..data.fingerprints import CaseFingerprint
from ..inference.calibration import Calibration
from ..inference.inferer import HypothesisInferer
from ..inference.passes import mean_features
from ..inference.probabilities import interpolated
from ..planning.plan import Plan
from ..system.workers import each_result
from ..training.calibration import HeldOut, fit_features, fit_structure, usual_volumes
from ..transforms.load import PrepareCase
from .run import Run

logger = logging.getLogger(__name__)

MOST_HELD_OUT = {2: 200, 3: 60}  # cases
MOST_DESCRIBED = {2: 200, 3: 40}
MOST_VOXELS = 2**21  # of a case, on a lattice
FITTED_LOGITS = 2**20  # of a structure, over all cases and hypotheses


def spread_over_patients(cases: Sequence[CaseFingerprint], most: int) -> list[int]:
    """The numbers of at most so many cases, from as many patients as there can be."""
    turns: dict[str, int] = {}
    ranks = {}
    for index in np.random.default_rng(0).permutation(len(cases)).tolist():
        patient = cases[index].case.patient
        ranks[index] = turns[patient] = turns.get(patient, 0) + 1
    return sorted(sorted(ranks, key=ranks.__getitem__)[:most])


def mirrored_views(augmentation: Any, plan: Plan, network: Any) -> list[list[int]]:
    """One more view, flipped along every axis that training flipped. Anonymous hypotheses would not correspond."""
    flip = getattr(augmentation, "flip", None)
    axes = {*(() if flip is None else ensure_tuple(flip)), *((0, 1) if getattr(augmentation, "mirror", False) else ())}
    return [sorted(axis % plan.spatial_dims for axis in axes)] if axes and network.named else []


@dataclass(frozen=True)
class Calibrator:
    """Gathers what a calibration is fitted to.

    Attributes:
        first: the network whose features describe an image: the only one, or an ensemble's first member.
    """

    plan: Plan
    first: Any
    flips: Sequence[Sequence[int]] = ()
    amp: bool = True

    @torch.no_grad()
    def _held_out(self, case: CaseFingerprint, network: Any, cases: int) -> dict[str, HeldOut]:
        item = PrepareCase(self.plan)(case)
        grid, dims = item["grid"], self.plan.spatial_dims
        inferer = HypothesisInferer(self.plan, amp=self.amp, calibration=Calibration((), 0, self.flips))
        passes, samplings = inferer.passes(item["image"][None].to(next(network.parameters()).device), network)
        step = math.ceil((math.prod(grid.working) / grid.zoom / MOST_VOXELS) ** (1 / dims))
        parts: list[list[Any]] = [[] for _ in samplings]
        for tile, (_, core) in enumerate(passes.tiles):
            for part, logits in zip(parts, passes.mean_logits(tile)[0], strict=True):
                part += interpolated(logits, grid, core, step=step)
        sampled = {}
        for name, part, sampling in zip(self.plan.structures, parts, samplings, strict=True):
            if name in item["masks"]:
                flat, values = map(np.hstack, zip(*part, strict=True))
                masks = np.array([mask.ravel("F")[flat] for mask in item["masks"][name].values()])
                counts = np.full(len(flat), math.prod(grid.working) / len(flat), np.float32)
                whole = HeldOut(case.case.patient, sampling.weights, values, masks, counts)
                sampled[name] = whole.thinned(max(FITTED_LOGITS // (cases * len(values)), 1000))
        return sampled

    @torch.no_grad()
    def _described(self, example: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """An example's features, and each structure's mean volume, which is NaN if nobody annotated it."""
        image = torch.tensor(example["image"])[None].to(next(self.first.parameters()).device)
        passes, _ = HypothesisInferer(self.plan, 1, amp=self.amp).passes(image, self.first)
        sums: Any = sum(passes.mean_logits(tile)[1] for tile in range(len(passes.tiles)))
        label, present = example["label"], example["present"]
        volumes = label.reshape(len(label), -1).sum(axis=1) / 255
        return mean_features(sums)[0], volumes / np.where(present.any(axis=1), present.sum(axis=1), np.nan)

    def fit(self, held_out: Sequence[CaseFingerprint], network_of: Callable[[int], Any], training: Any) -> Calibration:
        """Calibrate on some cases, each predicted by the network of its number, and describe the ``training`` set."""
        dims = self.plan.spatial_dims
        numbers = spread_over_patients(held_out, MOST_HELD_OUT[dims])
        sampled = list(
            each_result(lambda k: self._held_out(held_out[k], network_of(k), len(numbers)), numbers, "Calibrating", 1)
        )
        described = spread_over_patients(training.cases, MOST_DESCRIBED[dims])
        rows = each_result(lambda index: self._described(training[index]), described, "Describing", threads=1)
        features, volumes = map(np.array, zip(*rows, strict=True))
        structures = [
            replace(
                fit_structure([case[name] for case in sampled if name in case and not np.isnan(column).all()]),
                usual_volumes=usual_volumes(column[~np.isnan(column)]),
            )
            for name, column in zip(self.plan.structures, volumes.T, strict=True)
        ]
        patients = len({held_out[index].case.patient for index in numbers})
        logger.info("Calibrated on %d held-out case(s) of %d patient(s)", len(numbers), patients)
        names = [training.cases[index].case.patient for index in described]
        calibration = Calibration(structures, patients, self.flips, fit_features(features[:, 0], names))
        shapes = {self.plan.grid(case.image).working for case in training.cases}
        if len(shapes) > 1:
            return calibration
        return replace(calibration, whole_features=fit_features(features[:, 1], names), shape=shapes.pop())


def calibrate(
    run: Run, first: Any, held_out: Sequence[CaseFingerprint], network_of: Callable[[int], Any]
) -> Calibration | None:
    """A training run's calibration, as `Calibrator.fit` makes it. A latent network's samples are left as they are."""
    if not run["calibrate"] or first.latent:
        return None
    if not held_out:
        logger.warning("No case was held out, so the bundle has no calibration. Give --val_fraction or --folds.")
        return None
    calibrator = Calibrator(run["plan"], first, mirrored_views(run["augmentation"], run["plan"], first), run["amp"])
    return calibrator.fit(held_out, network_of, run["train#dataset"])
