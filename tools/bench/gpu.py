"""Training steps and a CT on a GPU, beside stock MONAI. Each is timed in a process that has warmed up."""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Events
from monai.bundle import ConfigParser

import multirater
from multirater.bundle import Checkpoints
from multirater.planning.stored import load_plan
from multirater.workflows.commands import run_bundle
from results.experiments import LIVER
from results.peer import Peer

from .measure import Cost, apart, call, row
from .steps import stock_step
from .volumes import SEGRESNET, write_ct

DATASETS = ("brain_growth", "qubiq/kidney/Training", "lits/val")
GPU = torch.device("cuda")
STEPS = 24  # to warm up, and as many to time


def _now() -> float:
    torch.cuda.synchronize()
    return time.perf_counter()


def _steps(dataset: Path, bundle: Path) -> list[Cost]:
    """A step of the planned run, and one of the stock loop with as many workers."""
    marks: list[float] = []

    def time_steps(checkpoints: Checkpoints, trainer: Any) -> None:
        @trainer.on(Events.ITERATION_COMPLETED(every=STEPS))
        def mark() -> None:
            marks.append(_now())
            if len(marks) == 2:
                loader = trainer.data_loader
                step = stock_step(bundle, loader.dataset.examples.cases, GPU, loader.num_workers)
                for _ in range(2):
                    for _ in range(STEPS):
                        step()
                    marks.append(_now())
                raise KeyboardInterrupt

    Checkpoints.attach = time_steps  # type: ignore[method-assign, assignment]
    with suppress(KeyboardInterrupt):
        multirater.train(dataset, bundle, val_fraction=0.0)
    return [Cost((end - start) / STEPS, 0) for start, end in (marks[:2], marks[2:])]


def _segresnet(path: Path, output: Path) -> None:
    parser = ConfigParser(ConfigParser.load_config_file(SEGRESNET))
    spacing = list(load_plan(LIVER).spacing)
    parser.update({"dataset_dir": str(path), "output_dir": str(output), "spacing": spacing, "device": GPU.type})
    parser.get_parsed_content("run")


def gpu(data: Path, scratch: Path) -> Iterator[list[str]]:
    """Steps include loading and augmentation, and a CT includes reading and writing its files."""
    for name in DATASETS:
        ours, theirs = apart(partial(_steps, data / name, scratch / name))
        peer = Peer.like(scratch / name)
        size = f"{peer.batch_size} of {'×'.join(map(str, peer.patch))}"
        title = f"A step on `{name.removesuffix('/Training').removesuffix('/val')}`, {size}"
        yield row(title, ours, "The stock loop, bfloat16", theirs)
    apart(partial(write_ct, data, path := scratch / "ct.nii.gz", 300, 1.0))
    predict = partial(run_bundle, "predict", path, LIVER, output_dir=scratch / "ours", overwrite=True)
    ours = call(lambda: predict, 1, 1)
    theirs = call(lambda: partial(_segresnet, path, scratch / "peer"), 1, 1)
    yield row("A 512×512×300 CT, all maps and masks", ours, "A SegResNet bundle, one label map", theirs)
