"""A full-size CT, and ten times as much."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from multirater.data.phantoms import phantom, simulated_masks
from multirater.io.formats import read_file
from multirater.io.image import from_array
from multirater.io.nifti import nifti_bytes
from multirater.planning.stored import load_plan
from multirater.system.files import write_atomically
from results.experiments import LIVER

from .measure import PRECISIONS, Cost, apart, bundle_command, command, multirater_command, row

SEGRESNET = Path(__file__).with_name("segresnet.yaml")


def write_ct(data: Path, path: Path, slices: int, thickness: float) -> None:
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


def _write_phantoms(folder: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    for number in range(count):
        image, mask = phantom(rng, (32, 32, 32))
        for name, array in {"image": image, **simulated_masks(mask)}.items():
            write_atomically(folder / f"case{number}/{name}.nii.gz", nifti_bytes(array, from_array(array, 3)))


def _growth(work: str, costs: Sequence[Cost]) -> list[str]:
    usual, tenfold = costs
    return [work, str(usual), str(tenfold), f"{tenfold.seconds / usual.seconds:.2g}"]


def _segresnet(path: Path, output: Path) -> Cost:
    spacing = list(load_plan(LIVER).spacing)
    settings = ["--dataset_dir", path, "--output_dir", output, "--spacing", spacing]
    return command("-m", "monai.bundle", "run", "--config_file", SEGRESNET, *settings)


def ct(data: Path, scratch: Path) -> Iterator[list[str]]:
    """Whole commands on 512×512×300 at 1 mm."""
    apart(partial(write_ct, data, path := scratch / "ct.nii.gz", 300, 1.0))
    baseline, theirs = "A SegResNet bundle, one label map", _segresnet(path, scratch / "peer")
    variants = {name: ["--amp", amp] for amp, name in PRECISIONS.items()} | {"50 draws": ["--draws", 50]}
    for number, (name, settings) in enumerate(variants.items()):
        ours = bundle_command(LIVER, ["inference.json"], path, scratch / str(number), *settings)
        yield row(f"All maps and masks, {name}", ours, baseline, theirs)


def scale(data: Path, scratch: Path) -> Iterator[list[str]]:
    """Ten times the slices, and ten times the cases."""
    costs = []
    for slices in (300, 3000):
        apart(partial(write_ct, data, path := scratch / f"{slices}.nii.gz", slices, 300 / slices))
        costs.append(bundle_command(LIVER, ["inference.json"], path, scratch / f"ct{slices}"))
    yield _growth("Predicting a CT of 300 slices", costs)
    for count in (20, 200):
        apart(partial(_write_phantoms, scratch / f"cases{count}", count))
    brief = ["--epochs", 1, "--epoch_size", 8]
    commands: dict[str, list[Any]] = {
        "An epoch and calibration, 20 cases": ["train", *brief],
        "The same in two folds, with their report": ["train", *brief, "--folds", 2],
        "Auditing them": ["audit"],
    }
    for number, (title, (name, *settings)) in enumerate(commands.items()):
        folders = ((scratch / f"cases{count}", scratch / f"out{number}_{count}") for count in (20, 200))
        costs = [multirater_command(name, cases, "--output_dir", output, *settings) for cases, output in folders]
        yield _growth(title, costs)
