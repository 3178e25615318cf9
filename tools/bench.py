"""Times each feature beside a baseline, in one run, on generated images. Run it with ``make bench``."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import PIL.Image
import torch
from monai.bundle import ConfigParser

from multirater.bundle import Labels, MultiRaterLoss, OMBAUNet, TrainingInferer
from multirater.hardware import keep_freed_memory
from multirater.metrics import generalized_energy_distance
from multirater.model import Model
from multirater.networks.blocks import folded
from multirater.simulation.phantoms import phantom
from results.experiments import LIDC, QUBIQ
from results.probes import all_maps, median_seconds
from results.tables import markdown

Row = tuple[str, float, str, float]
PRECISIONS = {True: "bfloat16 if present", False: "float32"}
SLICES = 300
RNG = np.random.default_rng(0)


def _paper_ensemble() -> OMBAUNet:
    overlay = ConfigParser.load_config_file(LIDC / "configs/paper.yaml")
    widths = {key.partition("#")[2]: value for key, value in overlay.items() if key.startswith("network_def#")}
    return folded(OMBAUNet(2, 1, 1, 4, attention=False, bayesian=(), shared_encoder=False, **widths))


def _plain_passes(model: Model, image: np.ndarray) -> None:
    tensor = model.plan.prepare(model.read(image))[0][None]
    for _ in range(50):
        model.network(tensor)


def predictions() -> Iterator[Row]:
    """Fifty draws through Python."""
    lidc, kidney = Model(LIDC, "cpu"), Model(QUBIQ, "cpu")
    ensemble = median_seconds(partial(_paper_ensemble(), torch.randn(1, 1, 128, 128)))
    for amp, precision in PRECISIONS.items():
        ours = median_seconds(partial(all_maps, lidc, phantom(RNG, (128, 128))[0], amp=amp))
        yield (
            f"`omba_unet_lidc`, 50 draws, 128², {precision}",
            ours,
            "One pass of four U-Nets of the paper's widths",
            ensemble,
        )
    for size in (256, 1024):
        image = phantom(RNG, (size, size))[0]
        loop = median_seconds(partial(_plain_passes, kidney, image), 1)
        for amp, precision in PRECISIONS.items():
            ours = median_seconds(partial(all_maps, kidney, image, amp=amp), 1)
            yield f"`omba_unet_qubiq`, 50 draws, {size}², {precision}", ours, "50 float32 passes, no maps", loop


def training() -> Iterator[Row]:
    """The forward and backward pass of the default recipe."""
    network = ConfigParser(ConfigParser.load_config_file(QUBIQ / "configs/train.json")).get_parsed_content(
        "network_def"
    )
    image, labels = torch.randn(8, 1, 96, 96), Labels(torch.rand(8, 1, 3, 96, 96), torch.ones(8, 1, 3).bool())

    def step(amp: bool) -> None:
        MultiRaterLoss(cases=8)(TrainingInferer(amp)(image, network, labels), labels).backward()

    ours, plain = (median_seconds(partial(step, amp)) for amp in PRECISIONS)
    yield "A training pass of `omba_unet_qubiq`", ours, "The same in float32", plain


def scoring() -> Iterator[Row]:
    """GED from one matrix product."""
    masks = np.array([phantom(RNG, (128, 128))[1] for _ in range(104)], bool)
    samples, raters = masks[:100], masks[100:]

    def mean(first: np.ndarray, second: np.ndarray) -> float:
        return float(np.mean([1 - (a & b).sum() / (a | b).sum() for a in first for b in second]))

    loop = median_seconds(lambda: 2 * mean(samples, raters) - mean(samples, samples) - mean(raters, raters), 3)
    ours = median_seconds(partial(generalized_energy_distance, samples, raters))
    yield "GED of 100 samples and 4 raters, 128²", ours, "A loop over pairs", loop


def commands() -> Iterator[Row]:
    """Whole processes."""

    def seconds(*arguments: str | Path, repeats: int = 1) -> float:
        return median_seconds(
            partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True), repeats
        )

    with tempfile.TemporaryDirectory() as scratch:
        scans = Path(scratch, "scans")
        scans.mkdir()
        images = [phantom(RNG, (128, 128))[0].clip(0, 255).astype(np.uint8) for _ in range(SLICES)]
        for index, image in enumerate(images):
            PIL.Image.fromarray(image).save(scans / f"{index}.png")
        run: list[str | Path] = ["-m", "monai.bundle", "run", "--config_file", LIDC / "configs/inference.json"]
        run += ["--device", "cpu", "--output_dir", Path(scratch, "out"), "--dataset_dir"]
        one = seconds(*run, scans / "0.png", repeats=3)
        yield "The inference command, one slice", one, "`import monai`", seconds("-c", "import monai", repeats=3)
        each = (seconds(*run, scans) - one) / (SLICES - 1)
        alone = median_seconds(partial(all_maps, Model(LIDC, "cpu"), images[0]))
        yield f"The same, each further slice of {SLICES}", each, "`predict` alone", alone
    ours, bare = (seconds("-c", code, repeats=9) for code in ("import multirater.cli as c; c.main(['--help'])", ""))
    yield "`multirater --help`", ours, "Bare Python", bare


if __name__ == "__main__":
    keep_freed_memory()
    rows = [
        [work, f"{ours * 1000:.0f} ms", baseline, f"{theirs * 1000:.0f} ms", f"{theirs / ours:.2f}"]
        for group in (predictions, training, scoring, commands)
        for work, ours, baseline, theirs in group()
    ]
    print(markdown(["Work", "Time", "Baseline", "Its time", "Speed-up"], rows))
