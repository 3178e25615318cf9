"""Predicting masks."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..data.cases import Case
from ..data.layouts.registry import check_apart, find_cases
from ..errors import InputError, listed
from ..inference.assessment import UNCALIBRATED
from ..inference.case_list import CASE_LIST, case_list, check_case_list, saved_summaries
from ..inference.raters import check_raters
from ..io.points import Point, read_points
from ..system import processes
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


def _list_cases(run: Run, summaries: Sequence[Mapping[str, Any]]) -> None:
    """The list also has the cases that earlier runs predicted into this folder."""
    output = replace(run.output("case list"), overwrite=True)
    output.publish(case_list(saved_summaries(output.path)))
    if flagged := sum(bool(summary["review"]) for summary in summaries):
        logger.warning("%d of %d mask(s) need review: see %s", flagged, len(summaries), output.path / CASE_LIST)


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
    check_case_list(output, "case list")
    unfinished = warn_if_unfinished(Path(run["bundle_root"]))
    run.fill({"plan": plan, "dataset#data": tuple(cases), "points": points, "evaluator#finish#unfinished": unfinished})
    evaluator = run["evaluator"]
    check_raters(run.predict_raters, plan.raters if evaluator.network.named else ())
    evaluator.inferer.raters = run.predict_raters
    if not evaluator.inferer.calibration:
        logger.warning("%s", UNCALIBRATED)
    with holding(output):
        try:
            evaluator.run()
        finally:
            if evaluator.results and not processes.rank():
                _list_cases(run, [summary for case in evaluator.results for summary in case])
    logger.info("Predicted %d case(s) into %s", len(cases), output)
