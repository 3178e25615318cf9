"""A training step in 2D and 3D, beside a stock MONAI loop."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from ignite.engine import Events
from monai.networks.nets import DynUNet

import multirater
from multirater.bundle import Checkpoints
from multirater.system.devices import reduced_precision
from results.peer import CPU, Peer

from .measure import PRECISIONS, Cost, apart, row

DATASETS = ("chase", "brain_growth", "qubiq/kidney/Training", "hippocampus", "lits/val")
WARM_UPS = 2  # rounds
SECONDS, LEAST_ROUNDS, MOST_ROUNDS = 10, 5, 100


def stock_step(bundle: Path, cases: Any, device: torch.device, workers: int = 0) -> Callable[[], None]:
    """MONAI's transforms, DynUNet and loss, with the bundle's patch, batch, widths and strides, on the raters' vote.

    On a GPU it has autocast and pinned memory too.
    """
    peer, ours = Peer.like(bundle), json.loads((bundle / "configs/train.json").read_bytes())["network_def"]
    examples, plan, widths, strides = list(map(peer.example, cases[:8])), peer.plan, ours["channels"], ours["strides"]
    outputs, on_gpu = len(examples[0]["label"]), device.type == "cuda"
    network = DynUNet(plan.spatial_dims, plan.channels, outputs, [3] * len(widths), [1, *strides], strides, widths)
    optimizer, loss = torch.optim.AdamW(network.to(device).parameters()), peer.loss
    batches = peer.batches(examples, 2 * MOST_ROUNDS, num_workers=workers, pin_memory=on_gpu)

    def step() -> None:
        image, label = (tensor.to(device, non_blocking=True) for tensor in next(batches))
        optimizer.zero_grad()
        with reduced_precision(device, on_gpu):
            value = loss(network(image), label)
        value.backward()
        optimizer.step()

    return step


def _steps(dataset: Path, bundle: Path) -> dict[str, Cost]:
    """The planned run's steps at both precisions and the stock loop's take turns, so that all meet the same machine."""
    seconds: dict[str, list[float]] = defaultdict(list)

    def take_turns(checkpoints: Checkpoints, trainer: Any) -> None:
        marks: list[float] = []
        stock: list[Callable[[], None]] = []

        def after_step() -> None:
            stock[:] = stock or [stock_step(bundle, trainer.data_loader.dataset.examples.cases, CPU)]
            seconds[PRECISIONS.get(trainer.inferer.amp, "float32")] += [time.perf_counter() - mark for mark in marks]
            trainer.inferer.amp = not trainer.inferer.amp
            if trainer.inferer.amp:
                start = time.perf_counter()
                stock[0]()
                seconds["stock"].append(time.perf_counter() - start)
            rounds = len(seconds["stock"])
            if rounds == MOST_ROUNDS or (rounds > LEAST_ROUNDS and sum(map(sum, seconds.values())) > SECONDS):
                raise KeyboardInterrupt
            marks[:] = [time.perf_counter()]

        trainer.add_event_handler(Events.ITERATION_COMPLETED, after_step)

    Checkpoints.attach = take_turns  # type: ignore[method-assign, assignment]
    with suppress(KeyboardInterrupt):
        multirater.train(dataset, bundle, val_fraction=0.0, epoch_size=5000, device="cpu")
    return {name: Cost(median(each[WARM_UPS:]), 0) for name, each in seconds.items()}


def training(data: Path, scratch: Path) -> Iterator[list[str]]:
    """Each step includes its loading and augmentation."""
    for name in DATASETS:
        costs = apart(partial(_steps, data / name, scratch / name))
        patch = "×".join(map(str, Peer.like(scratch / name).patch))
        for precision in PRECISIONS.values():
            title = f"`{name.removesuffix('/Training').removesuffix('/val')}`, {patch}, {precision}"
            yield row(title, costs[precision], "The stock loop, float32", costs["stock"])
