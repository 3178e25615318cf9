"""Measurements of a trained bundle that its evaluation does not make."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from multirater.data.layouts.registry import find_cases
from multirater.io.formats import read_file
from multirater.workflows.model import Model

PROBED = 200


def median_seconds(function: Callable[[], object], repeats: int = 9, warm_ups: int = 2) -> float:
    """The median time of a call, after some that warm it up."""
    times = []
    for _ in range(repeats + warm_ups):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_ups:])


def all_maps(model: Model, image: np.ndarray, **options: Any) -> list[np.ndarray]:
    """A prediction of fifty draws, with every map computed."""
    result = model.predict(image, draws=50, **options)
    return [result.probability, result.consensus, result.disagreement, result.epistemic]


def some_images(dataset: Path, count: int = PROBED) -> list[np.ndarray]:
    """Evenly spaced images of a 2D data set."""
    cases = find_cases(dataset)
    return [read_file(case.path, 2).voxels[0, ..., 0] for case in cases[:: max(len(cases) // count, 1)][:count]]
