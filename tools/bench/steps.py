"""A training step in 2D and 3D, and how soon whole runs are good."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import monai.bundle
import numpy as np
import torch
from ignite.engine import Events

from multirater.bundle import Checkpoints
from multirater.workflows.simulate import simulate
from results.classifiers import accuracy
from results.experiments import DIGITS, LIDC, LIVER, MNIST, QUBIQ
from results.probes import median_seconds

from .measure import Cost, apart, bundle_command, peak_memory, row

WARM_UPS, STEPS = 5, 25


class Enough(Exception):
    """Ends a run once it has been timed."""


def _steps(bundle: Path, overlays: list[str], dataset: Path, output: Path, plain: bool) -> tuple[Cost, float]:
    """A step of the real trainer, and the share of it spent loading and augmenting; or of a bare loop on its batch."""
    found: list[Any] = []

    def time_steps(checkpoints: Checkpoints, trainer: Any) -> None:
        ends, loading, prepare = [time.perf_counter()], [], trainer.prepare_batch

        def timed(*arguments: Any) -> Any:
            batch = prepare(*arguments)
            loading.append(time.perf_counter() - ends[-1])
            found[:] = [trainer, batch]
            return batch

        def note() -> None:
            ends.append(time.perf_counter())
            if len(loading) == (1 if plain else WARM_UPS + STEPS):
                found.extend([np.diff(ends)[WARM_UPS:], loading[WARM_UPS:]])
                raise Enough

        trainer.prepare_batch = timed
        trainer.add_event_handler(Events.ITERATION_COMPLETED, note)

    Checkpoints.attach = time_steps  # type: ignore[method-assign, assignment]
    configs = [str(bundle / "configs" / name) for name in ("train.json", *overlays)]
    try:
        monai.bundle.run(
            config_file=configs,
            planner=False,
            dataset_dir=str(dataset),
            output_dir=str(output),
            val_fraction=0.0,
            epoch_size=5000,
        )
    except RuntimeError as error:
        if not isinstance(error.__cause__, Enough):
            raise
    trainer, (_, labels, *_), seconds, loading = found
    if not plain:
        return Cost(float(np.mean(seconds)), peak_memory()), float(np.sum(loading) / np.sum(seconds))
    optimizer = torch.optim.AdamW(trainer.network.parameters())

    def step() -> None:
        optimizer.zero_grad()
        trainer.loss_function(trainer.network.forward_train(labels), labels).backward()
        optimizer.step()

    return Cost(median_seconds(step), peak_memory()), 0.0


def training(data: Path, scratch: Path) -> Iterator[list[str]]:
    """The plain loop has the same network and loss, float32, AdamW and one batch that is already in memory."""
    apart(partial(simulate, data / "lits/val", scratch / "livers"))
    recipes: dict[str, tuple[Path, list[str], Path]] = {
        "2D, `omba_unet_qubiq`": (QUBIQ, [], data / "qubiq/kidney/Training"),
        "2D, `omba_unet_lidc`": (LIDC, [], data / "lidc/val"),
    }
    recipes["3D, `omba_unet_liver3d`"] = (LIVER, ["liver.yaml"], scratch / "livers")
    for title, (bundle, overlays, dataset) in recipes.items():
        run = partial(_steps, bundle, overlays, dataset)
        (ours, share), (theirs, _) = (
            apart(partial(run, scratch / f"{bundle.name}{own}", own)) for own in (False, True)
        )
        yield row(f"{title}: a step, of which loading is {share:.0%}", ours, "A plain float32 loop", theirs)
    cost = bundle_command(MNIST, ["train.json"], data / "mnist", scratch / "quick", "--epochs", 2)
    right = apart(lambda: accuracy(scratch / "quick", DIGITS.read_mnist(data / "mnist", "test")))
    yield row(f"MNIST with `--epochs 2`, the whole command, to {right:.2%}", cost)
    for title, bundle, folder, settings, metric in (
        ("The kidney with no settings", QUBIQ, "qubiq/kidney/Training", [], "qubiq_dice"),
        ("LIDC with `--epochs 1 --field 48`", LIDC, "lidc", ["--epochs", 1, "--field", 48], "ged"),
    ):
        cost = bundle_command(bundle, ["train.json"], data / folder, trained := scratch / f"{metric}_bundle", *settings)
        held_out = data / ("lidc/val" if bundle == LIDC else "qubiq/kidney/Validation")
        bundle_command(trained, ["train.json", "evaluate.json"], held_out, scratch / metric, "--draws", 8)
        figure = json.loads((scratch / metric / "metrics.json").read_bytes())[metric]
        yield row(f"{title}, the whole command, to a `{metric}` of {figure:.3f} on `{held_out.name}`", cost)
