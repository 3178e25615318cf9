"""2D prediction, through Python, the bundle command and MONAI Label."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.bundle import ConfigParser

from label_server import Server, our_app, stock_app
from multirater.bundle import OMBAUNet, folded
from multirater.data.layouts.registry import find_cases
from multirater.system.files import json_bytes
from multirater.workflows.model import Model
from multirater.workflows.package import package
from results.experiments import LIDC, MNIST, QUBIQ
from results.probes import all_maps, median_seconds, some_images

from .measure import PRECISIONS, Cost, apart, bundle_command, call, command, multirater_command, row

DRAWS, SOME, MANY = 50, 20, 1000
Work = Callable[[], Any]


def _paper_network(**changes: Any) -> OMBAUNet:
    overlay = ConfigParser.load_config_file(LIDC / "configs/paper.yaml")
    own = {key.partition("#")[2]: value for key, value in overlay.items() if key.startswith("network_def#")}
    return folded(OMBAUNet(2, 1, 1, 4, **(own | changes)))


def _ensemble() -> Work:
    return partial(_paper_network(attention=False, bayesian=(), shared_encoder=False), torch.randn(1, 1, 128, 128))


def _predictions(bundle: Path, dataset: Path, count: int, **options: Any) -> Work:
    model, images = Model(bundle), some_images(dataset, count)
    return lambda: [all_maps(model, image, **options) for image in images]


def _passes(bundle: Path, dataset: Path, count: int) -> Work:
    model = Model(bundle)
    tensors = [model.plan.prepare(model.read(image))[0][None] for image in some_images(dataset, count)]
    return lambda: [model.network(tensor).sum() for tensor in tensors for _ in range(DRAWS)]


def python(data: Path, scratch: Path) -> Iterator[list[str]]:
    """Fifty draws and all four maps, per image."""
    lidc, kidney, ensemble = data / "lidc/test", data / "qubiq/kidney/Validation", call(_ensemble)
    paper = scratch / "paper"
    brief = ["--epochs", 1, "--val_fraction", 0, "--field", 64, "--learning_rate", 0.002, "--loss#cross_entropy", 1.0]
    bundle_command(LIDC, ["train.json", "paper.yaml"], data / "lidc/val", paper, *brief)
    config = json.loads((paper / "configs/inference.json").read_bytes())
    config["plan"]["field"] = None  # it was trained on the middle to save time, and is timed on the whole
    (paper / "configs/inference.json").write_bytes(json_bytes(config))
    cases = [
        ("`omba_unet_lidc`, 128²", LIDC, lidc, SOME, "One float32 pass of four U-Nets of the paper's widths", ensemble),
        (
            "`omba_unet_qubiq`, 497²",
            QUBIQ,
            kidney,
            3,
            "50 float32 passes",
            call(partial(_passes, QUBIQ, kidney, 3), 3, 1).each(3),
        ),
        (
            "`paper.yaml`, 128²",
            paper,
            lidc,
            4,
            "50 float32 passes",
            call(partial(_passes, paper, lidc, 1), 1, 0),
        ),
    ]
    variants = {name: {"amp": amp} for amp, name in PRECISIONS.items()} | {"`exact`": {"exact": True}}
    for title, bundle, dataset, count, baseline, theirs in cases:
        for name, options in variants.items():
            ours = call(
                partial(_predictions, bundle, dataset, count, **options), *((1, 0) if bundle == paper else (3, 1))
            )
            yield row(f"{title}, {name}", ours.each(count), baseline, theirs)


def _network_alone(dataset: Path) -> Work:
    model = Model(LIDC)
    prepared = [model.plan.prepare(model.read(image)) for image in some_images(dataset, MANY)]
    return lambda: [model.inferer(tensor[None], model.network, [grid]) for tensor, grid in prepared]


def _through_label(app: AbstractContextManager[Server], images: list[Path]) -> Cost:
    with app as server:
        return Cost(median_seconds(lambda: [server.infer(LIDC.name, image) for image in images], 3, 1) / len(images), 0)


def commands(data: Path, scratch: Path) -> Iterator[list[str]]:
    """Whole processes, and a request to MONAI Label."""
    (scans := scratch / "slices").mkdir()
    for index, case in enumerate(find_cases(data / "lidc/test")[:MANY]):
        shutil.copy(case.path, scans / f"{index}.png")
    one = bundle_command(LIDC, ["inference.json"], scans / "0.png", scratch / "one", repeats=5)
    yield row("The bundle command, one slice", one, "`import monai`", command("-c", "import monai", repeats=5))
    many, alone = (
        bundle_command(LIDC, ["inference.json"], scans, scratch / "many"),
        call(partial(_network_alone, scans), 1, 0),
    )
    yield row("The bundle command, 1,000 slices", many, "Our own network time", alone)
    yield row(
        "The same, less its start-up", Cost(many.seconds - one.seconds, many.memory), "Our own network time", alone
    )
    yield row(
        "Classifying 10,000 digits", bundle_command(MNIST, ["inference.json"], data / "mnist", scratch / "digits")
    )
    images = [scans / f"{index}.png" for index in np.linspace(0, MANY - 1, SOME).astype(int)]
    archive = apart(partial(package, LIDC, scratch / "dist"))
    (studies := scratch / "studies").mkdir()
    apps = {"our app": our_app([LIDC], studies, scratch), "its stock app": stock_app([archive], studies, scratch)}
    for name, app in apps.items():
        cost = _through_label(app, images)
        yield row(f"A slice through MONAI Label, {name}", cost, "Our own network time", alone.each(MANY))
    yield row(
        "`multirater --help`", multirater_command("--help", repeats=9), "Bare Python", command("-c", "", repeats=9)
    )
