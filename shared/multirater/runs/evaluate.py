"""The run of ``evaluate.json``."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from .. import processes
from ..data.cases import Case, plain_name
from ..data.images import read_image
from ..data.layouts import find_cases
from ..data.plan import Plan
from ..data.splits import select_split
from ..data.structures import Structures
from ..data.survey import labelled
from ..errors import InputError
from ..inference.attention import attention_planes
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


def _publish(run: Run, cases: Sequence[Case], split: str, seen: Mapping[str, str]) -> None:
    from ..reports.evaluation import evaluation_files  # needs pandas, which MONAI Label's environment lacks

    evaluator, by_name = run["evaluator"], {case.name: case for case in cases}

    def shown(name: str, structure: str) -> Shown:
        item = evaluator.predicted(by_name[name])
        attend = partial(attention_planes, evaluator.tuned, item) if isinstance(evaluator.tuned, OMBAUNet) else None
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
