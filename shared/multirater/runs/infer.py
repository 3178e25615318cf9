"""The run of ``inference.json``."""

from __future__ import annotations

import logging

from ..data.layouts import find_cases
from ..storage import exclusive
from .workflow import running

logger = logging.getLogger(__name__)


def infer() -> None:
    """Predict every image of ``dataset_dir`` into ``output_dir``."""
    with running("inference.json") as run:
        cases = find_cases(run.path("dataset_dir"), run["plan"].channels)
        run.fill({"dataset#data": tuple(cases)})
        evaluator = run["evaluator"]
        with exclusive(run.path("output_dir")):
            evaluator.run()
        logger.info("Predicted %d case(s) into %s", len(cases), run.path("output_dir"))
