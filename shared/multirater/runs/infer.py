"""The run of a segmentation bundle's ``inference.json``."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

from ..data.cases import Case
from ..data.layouts import check_apart, find_cases
from ..data.points import Point, read_points
from ..errors import InputError
from .workflow import holding, running

logger = logging.getLogger(__name__)


def _marked(cases: Sequence[Case], points: Sequence[Point], path: Path) -> list[Case]:
    """The cases that have points. With several scans, each point must say whose it is."""
    names = [case.name for case in cases]
    for point in points:
        if point.case not in names and (point.case or len(cases) > 1):
            raise InputError(
                f"{point.source}: expected under case one of {', '.join(names[:10])}, found {point.case or 'nothing'}; "
                f"give one scan, or a column called case in {path.name}"
            )
    return [case for case in cases if any(point.case in ("", case.name) for point in points)]


def infer() -> None:
    """Predict every image of ``dataset_dir`` into ``output_dir``."""
    with running("inference.json") as run:
        plan, points = run["plan"], tuple(read_points(run.path("points"))) if "points" in run.text else None
        cases = find_cases(run.path("dataset_dir"), plan.channels, 3 if points else plan.spatial_dims)
        cases = _marked(cases, points, run.path("points")) if points else cases
        check_apart(cases, run.path("output_dir"))
        run.fill({"dataset#data": tuple(cases), "points": points})
        evaluator = run["evaluator"]
        with holding(run.path("output_dir")):
            evaluator.run()
        logger.info("Predicted %d case(s) into %s", len(cases), run.path("output_dir"))
