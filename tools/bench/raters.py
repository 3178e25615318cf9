"""The embedding head with 2, 17 and 1,000 simulated raters."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

import multirater
from multirater.data.phantoms import phantom
from multirater.io.nifti import nifti_bytes
from multirater.system.devices import keep_freed_memory
from multirater.system.files import write_atomically
from multirater.training.handlers import Progress

from .measure import Cost, apart, call, peak_memory, row

SHAPES = {"2D, 128²": (128, 128), "3D, 40³": (40, 40, 40)}
CROWDS = {2: (20, 2), 17: (20, 17), 1000: (280, 4)}  # cases, and masks of each
STEPS, BATCH = 150, 2


def _write(folder: Path, shape: tuple[int, ...], raters: int) -> None:
    rng = np.random.default_rng(0)
    levels, (cases, each) = rng.uniform(0.3, 0.7, raters), CROWDS[raters]
    for case in range(cases):
        image, mask = phantom(rng, shape)
        soft = ndimage.gaussian_filter(mask.astype(np.float32), 2)
        masks = {f"rater{k}": soft > levels[k] for k in np.arange(case * each, (case + 1) * each) % raters}
        for name, array in {"image": image, **masks}.items():
            write_atomically(
                folder / ("val" if case >= cases - 4 else "train") / f"{case}/{name}.nii.gz", nifti_bytes(array)
            )


def _train(folder: Path) -> Cost:
    """The median step of a whole run."""
    ends = []
    average = Progress._average

    def timed(progress: Progress, engine: Any) -> None:
        ends.append(time.perf_counter())
        average(progress, engine)

    Progress._average = timed  # type: ignore[method-assign, assignment]
    keep_freed_memory()
    settings: dict[str, Any] = {"epochs": 1, "epoch_size": STEPS * BATCH, "batch_size": BATCH, "transplant": 0.0}
    multirater.train(folder / "data", folder / "bundle", rater_model="embedding", **settings)
    return Cost(float(np.median(np.diff(ends))), peak_memory())


def _consensus(bundle: Path, shape: tuple[int, ...]) -> Callable[[], Any]:
    model, image = multirater.load(bundle), phantom(np.random.default_rng(1), shape)[0]
    return lambda: model.predict(image).consensus


def raters(data: Path, scratch: Path) -> Iterator[list[str]]:
    """Each crowd beside two raters. All 17 draw every case, and each of the 1,000 draws about one."""
    for title, shape in SHAPES.items():
        costs = {}
        for count in CROWDS:
            folder = scratch / f"{len(shape)}_{count}"
            apart(partial(_write, folder / "data", shape, count))
            step = apart(partial(_train, folder))
            costs[count] = {"a step": step, "a consensus": call(partial(_consensus, folder / "bundle", shape), 25)}
        for count in list(CROWDS)[1:]:
            for work, cost in costs[count].items():
                yield row(f"{title}: {work} with {count:,} raters", cost, "With 2", costs[2][work])
