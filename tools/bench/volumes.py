"""A full-size CT, and ten times as much."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.inferers import sliding_window_inference
from torch.nn import functional as F

from multirater.io.formats import read_file
from multirater.io.image import from_array
from multirater.io.nifti import nifti_bytes
from multirater.networks.bayesian import hold_draws
from multirater.workflows.model import Model
from multirater.workflows.simulate import simulate
from results.experiments import LIVER

from .measure import apart, bundle_command, call, row

DRAWS, TIMED_DRAWS = 50, 5
WINDOW = (96, 96, 96)


def _write_ct(data: Path, path: Path, slices: int, thickness: float) -> None:
    """The real liver CT at this thickness, with air beyond its ends to make up the slices."""
    scan = read_file(data / "dicom/liver_ct", 3)
    assert scan.affine is not None
    step, planes = thickness / scan.affine[2, 2], scan.voxels[0].T
    heights = (np.arange(slices) - slices / 2) * step + (len(planes) - 1) / 2
    volume = np.full((slices, *planes.shape[1:]), -1000, np.int16)
    for index in np.flatnonzero((heights >= 0) & (heights < len(planes) - 1)):
        below, share = int(heights[index]), heights[index] % 1
        volume[index] = planes[below] * (1 - share) + planes[below + 1] * share
    path.write_bytes(nifti_bytes(volume.T, from_array(volume.T, 3, scan.affine @ np.diag([1, 1, step, 1]))))


def _plain_loop(path: Path, resampled: bool) -> Callable[[], Any]:
    """Votes over some draws, on the network's grid or, as users need them, on the scan's."""
    model = Model(LIVER)
    source = model.read(path)
    image = model.plan.prepare(source)[0][None]

    def loop() -> None:
        votes = torch.zeros((), dtype=torch.uint8)
        for draw in range(TIMED_DRAWS):
            with hold_draws(model.network, [draw]):
                logits: Any = sliding_window_inference(image, WINDOW, 1, model.network)
            votes = votes + ((F.interpolate(logits, source.shape, mode="trilinear") if resampled else logits) > 0)

    return loop


def _predict(path: Path, **options: Any) -> Callable[[], Any]:
    model = Model(LIVER)
    image, grid = model.plan.prepare(model.read(path))
    vars(model.inferer).update(options)
    return partial(model.inferer, image[None], model.network, [grid])


def ct(data: Path, scratch: Path) -> Iterator[list[str]]:
    """512×512×300 at 1 mm. Each draw of the loop costs the same, so five are timed and scaled to fifty."""
    apart(partial(_write_ct, data, path := scratch / "ct.nii.gz", 300, 1.0))
    loop, full = (call(partial(_plain_loop, path, own), 1, 0).each(TIMED_DRAWS / DRAWS) for own in (False, True))
    title, ours = "Votes of 50 draws on the scan's grid", call(partial(_predict, path), 1, 0)
    yield row(f"{title}, bfloat16", ours, "MONAI's sliding window per draw, resampled to the scan", full)
    yield row("The same", ours, "The same loop, left on the network's grid", loop)
    yield row("The same, float32", call(partial(_predict, path, amp=False), 1, 0), "The loop, resampled", full)
    yield row(
        "The same, bfloat16, `exact`", call(partial(_predict, path, exact=True), 1, 0), "The loop, resampled", full
    )
    for draws in (10, 50, 200):
        cost = bundle_command(LIVER, ["inference.json"], path, scratch / f"ct{draws}", "--draws", draws)
        yield row(f"The bundle command with all files, {draws} draws", cost)


def scale(data: Path, scratch: Path) -> Iterator[list[str]]:
    """Ten times the slices, and ten times the training cases."""
    apart(partial(_write_ct, data, path := scratch / "long.nii.gz", 3000, 0.1))
    yield row(
        "The bundle command, 512×512×3000, 50 draws", bundle_command(LIVER, ["inference.json"], path, scratch / "long")
    )
    apart(partial(simulate, data / "lits/train", scratch / "lits"))
    for copies in (1, 10):
        (folder := scratch / f"copies{copies}").mkdir()
        for case in (scratch / "lits").iterdir():
            for copy in range(copies):
                (folder / f"{case.name}_{copy}").symlink_to(case)
        settings = ["--epochs", 1, "--epoch_size", 2, "--val_fraction", 0]
        cost = bundle_command(LIVER, ["train.json", "liver.yaml"], folder, scratch / f"trained{copies}", *settings)
        yield row(f"Reading {16 * copies} scans and training on each once", cost)
