"""Predicting masks."""

import logging
from collections.abc import Sequence
from pathlib import Path

from ..data.cases import Case
from ..data.layouts.registry import check_apart, find_cases
from ..errors import InputError, listed
from ..io.points import Point, read_points
from .fit import warn_if_unfinished
from .run import Run, holding

logger = logging.getLogger(__name__)


def _check_names(cases: Sequence[Case]) -> None:
    named: dict[str, Case] = {}
    for case in cases:
        if (other := named.setdefault(case.name, case)) is not case:
            raise InputError(f"{other.path} and {case.path} would both be written to {case.name}. Rename one.")


def _marked(cases: Sequence[Case], points: Sequence[Point], path: Path) -> list[Case]:
    """The cases that have points. With several scans, each point must say whose it is."""
    names = [case.name for case in cases]
    for point in points:
        if point.case not in names and (point.case or len(cases) > 1):
            raise InputError(
                f"{point.source} names {point.case or 'no case'}, and the scans are {listed(names)}. "
                f"Give one scan, or name each point's in a column called case in {path.name}."
            )
    return [case for case in cases if any(point.case in ("", case.name) for point in points)]


def predict_masks(run: Run) -> None:
    """Predict every image of ``dataset_dir`` into ``output_dir``."""
    plan, output = run.plan(), run.path("output_dir")
    points = tuple(read_points(run.path("points"))) if "points" in run.text else None
    dims = 3 if points else plan.spatial_dims
    cases = (
        run.listed_cases() if run.lists else find_cases(run.path("dataset_dir"), run.data_settings, dims, plan.channels)
    )
    _check_names(cases)
    for note in (note for case in cases for note in case.notes):
        logger.warning("%s", note)
    cases = _marked(cases, points, run.path("points")) if points else cases
    check_apart(cases, output)
    unfinished = warn_if_unfinished(Path(run["bundle_root"]))
    run.fill({"plan": plan, "dataset#data": tuple(cases), "points": points, "evaluator#finish#unfinished": unfinished})
    evaluator = run["evaluator"]
    with holding(output):
        evaluator.run()
    logger.info("Predicted %d case(s) into %s", len(cases), output)
