"""The run of ``evaluate.json``."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch.nn import functional as F

from .. import processes
from ..data.cases import Case, plain_name
from ..data.geometry import grown, sizes, whole
from ..data.grid import Grid
from ..data.images import read_image
from ..data.layouts import find_cases
from ..data.plan import Plan
from ..data.splits import select_split
from ..data.structures import Structures
from ..data.survey import labelled
from ..errors import InputError
from ..networks.bayesian import hold_draws
from ..networks.omba_unet import OMBAUNet
from ..reports.figures import Shown
from ..reports.scores import Estimate
from ..storage import publish
from .stored import read_fingerprints
from .workflow import Run, holding, running

logger = logging.getLogger(__name__)


def _with_saved_splits(cases: Sequence[Case], seen: Mapping[str, str], spatial_dims: int) -> list[Case]:
    """Data without splits gets those that training gave it, and cases added since then are its test set."""
    if any(case.split for case in cases):
        return list(cases)
    splits = [seen.get(read_image(case.images, spatial_dims).fingerprint()) for case in cases]
    if not any(splits):
        return list(cases)
    known = {case.patient: split for case, split in zip(cases, splits, strict=True) if split}
    return [
        replace(case, split=split or known.get(case.patient, "test")) for case, split in zip(cases, splits, strict=True)
    ]


def _with_structures(plan: Plan, asked: Structures | None, cases: Sequence[Case]) -> Plan:
    """The plan, reading the data's masks as the ``structures`` setting says."""
    if asked and len(asked) == len(plan.structures) == 1:
        plan = replace(plan, structures=asked)
    elif asked:
        if asked.keys() != plan.structures.keys():
            raise InputError(f"--structures: expected the bundle's {list(plan.structures)}, found {list(asked)}")
        plan = replace(plan, structures={name: asked[name] for name in plan.structures})
    found = {mask.structure for case in cases for mask in case.masks}
    if None not in found and set(map(plain_name, filter(None, found))).isdisjoint(map(plain_name, plan.structures)):
        raise InputError(
            f"--structures: expected masks of {list(plan.structures)}, found only {sorted(map(str, found))}"
        )
    return plan


def _attention(network: OMBAUNet, item: dict[str, Any], centre: Sequence[int]) -> list[list[np.ndarray]]:
    """Per decoder, the image and each gate's coefficients, on the axial plane through an upright voxel."""
    grid = item["grid"]
    against = [axis for axis, side in enumerate(grid.facing[: len(centre)]) if side not in "RAS"]
    centre = [
        Grid.of(item["source"]).working[axis] - 1 - at if axis in against else at for axis, at in enumerate(centre)
    ]
    image = item["image"]
    at = [
        (own - side.start) * n // (side.stop - side.start)
        for own, side, n in zip(centre, grid.field, grid.working, strict=True)
    ]
    near = grown(tuple(slice(k, k + 1) for k in np.clip(at, 0, np.array(grid.working) - 1)), 64, 64, grid.working)
    tensor = image[None, :, *near].to(next(network.parameters()).device)
    with hold_draws(network, [0]):
        maps = network.attention_maps(tensor)
    padded = network.pad(tensor)
    plane: Any = (
        *whole(sizes(near)[:2]),
        *(int(np.clip(at[2] - near[2].start, 0, sizes(near)[2] - 1)) for _ in at[2:]),
    )
    return [
        [
            F.interpolate(own[None].float(), padded.shape[2:])[0, 0][plane].flip(against).cpu().numpy()
            for own in (padded[:, 0], *gates)
        ]
        for gates in maps
        if gates
    ]


def _publish(run: Run, cases: Sequence[Case], split: str, seen: Mapping[str, str]) -> None:
    from ..reports.evaluation import evaluation_files  # needs pandas, which MONAI Label's environment lacks

    evaluator, by_name = run["evaluator"], {case.name: case for case in cases}

    def shown(name: str, structure: str) -> Shown:
        item = evaluator.predicted(by_name[name])
        attend = partial(_attention, evaluator.tuned, item) if isinstance(evaluator.tuned, OMBAUNet) else None
        estimate = Estimate.of(item["pred"][structure], run["samples"])
        return Shown(f"{name}, {structure}", item["source"], item["masks"][structure], estimate, attend)

    setup = {"split": split, "samples": run["samples"], "draws": run["draws"]}
    scores = [score for own in evaluator.scores for score in own]
    files = evaluation_files(scores, setup, shown, not run["plan"].anonymous, seen)
    publish(run.path("output_dir"), files, run["overwrite"], [run.path("dataset_dir")])
    logger.info("Report: %s", run.path("output_dir") / "report.html")


def evaluate() -> None:
    """Score one split of ``dataset_dir``, and write the figures and a report into ``output_dir``."""
    with running("train.json", "evaluate.json") as run:
        dataset, plan = run.path("dataset_dir"), run["plan"]
        seen = read_fingerprints(Path(run["bundle_root"]))
        cases = labelled(find_cases(dataset, None, plan.spatial_dims), dataset)
        split, cases = select_split(_with_saved_splits(cases, seen, plan.spatial_dims), run.text.get("split"))
        run.fill({"dataset#data": tuple(cases), "plan": _with_structures(plan, run.structures, cases)})
        evaluator = run["evaluator"]
        with holding(run.path("output_dir")):
            evaluator.run()
            processes.by_first(_publish, run, cases, split, seen)
