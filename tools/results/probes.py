"""Measurements of a trained bundle that its evaluation does not make."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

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


def unfamiliar_images(data: Path) -> dict[str, list[np.ndarray]]:
    """LIDC test slices, and sets of 128 x 128 images that are unlike them."""
    rng = np.random.default_rng(0)
    slices = some_images(data / "lidc/test")
    abdomens = some_images(data / "qubiq/kidney")
    corners = rng.integers(120, 250, (PROBED, 2))
    coarse = rng.integers(0, 256, (PROBED, 16, 16), dtype=np.uint8)
    return {
        "LIDC test slices": slices,
        "The same with noise (σ 50 of 255)": [image + rng.normal(0, 50, image.shape) for image in slices],
        "The same, inverted": [255 - image for image in slices],
        "Crops of abdominal CT": [abdomens[k % len(abdomens)][x:, y:][:128, :128] for k, (x, y) in enumerate(corners)],
        "Smooth random texture": [np.asarray(PIL.Image.fromarray(cells).resize((128, 128))) for cells in coarse],
    }


def epistemic_sums(model: Model, images: list[np.ndarray]) -> np.ndarray:
    """Per image, the sum of the epistemic map."""
    return np.array([model.predict(image).epistemic.sum() for image in images])
