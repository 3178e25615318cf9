"""The run of ``evaluate.json``."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..data.cases import Case
from ..data.images import read_image
from ..data.labels import Structures
from ..data.layouts import find_cases
from ..data.plan import Plan
from ..data.splits import select_split
from ..data.survey import labelled
from ..errors import InputError
from ..reports.evaluation import evaluation_files
from ..reports.summary import METRICS, summarise
from ..storage import exclusive, publish
from .stored import read_fingerprints
from .workflow import running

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
    if not found & {None, *plan.structures}:
        raise InputError(
            f"--structures: expected masks of {list(plan.structures)}, found only {sorted(map(str, found))}"
        )
    return plan


def evaluate() -> None:
    """Score one split of ``dataset_dir``, and write the figures and a report into ``output_dir``."""
    with running("train.json", "evaluate.json") as run:
        dataset, plan = run.path("dataset_dir"), run["plan"]
        seen = read_fingerprints(Path(run["bundle_root"]))
        cases = _with_saved_splits(labelled(find_cases(dataset), dataset), seen, plan.spatial_dims)
        split, cases = select_split(cases, run.text.get("split"))
        run.fill({"dataset#data": tuple(cases), "plan": _with_structures(plan, run.structures, cases)})
        evaluator, scores = run["evaluator"], run["postprocessing"]
        with exclusive(run.path("output_dir")):
            evaluator.run()
            table = scores.table(seen)
            setup = {"split": split, "samples": run["samples"], "draws": run["draws"]}
            summary = summarise(table, scores.calibration) | setup
            publish(run.path("output_dir"), evaluation_files(summary, table, scores.worst), run["overwrite"])
        for key, use in (("trained_on", "trained"), ("chosen_on", "chosen")):
            if summary[key]:
                logger.warning("The weights were %s on %d of these cases, which flatters them", use, len(summary[key]))
        figures = ", ".join(f"{name} {summary[name]:.4f}" for name in METRICS)
        logger.info("Split %s, %d case(s): %s", split, summary["cases"], figures)
        logger.info("Report: %s", run.path("output_dir") / "report.html")
