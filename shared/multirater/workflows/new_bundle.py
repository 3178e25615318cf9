"""The files of the bundle that a training run creates."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from ..data.cases import Case
from ..data.seen_images import SeenImages
from ..io.tables import csv_bytes
from ..planning.class_plan import ClassPlan
from ..planning.plan import Plan
from ..planning.stored import FORMAT_VERSION, escape, plan_arguments
from ..system.files import json_bytes
from .metadata import network_data_format
from .run import Run
from .settings import COMMON

COPIED = ("LICENSE", "configs/evaluate.json", "configs/multi_gpu_train.json", "configs/logging.conf", "scripts/*.py")
PACKAGE = ("multirater/**/*.py", "multirater/**/*.html")  # an archive brings its own, and so must what it trains
PER_RUN = ("bundle_root", "device", "overwrite", "finetune", "download")
DATA_LICENSE = "Before you share this bundle, name its training data here, with its terms and who labelled it.\n"


@dataclass(frozen=True)
class Contents:
    """What a new bundle describes: its plan and network, its cases with their splits, and the images that it saw."""

    plan: Plan | ClassPlan
    network: Any
    members: Sequence[Case]
    seen: SeenImages

    @property
    def task(self) -> str:
        return "classification" if isinstance(self.plan, ClassPlan) else "segmentation"


def _metadata(source: dict[str, Any], name: str, contents: Contents) -> dict[str, Any]:
    kept = ("schema", "required_packages_version", "references", "intended_use", "pred_classes")
    return {key: source[key] for key in kept} | {
        "name": escape(name),
        "version": "0.1.0",
        "changelog": {"0.1.0": "trained"},
        "format_version": FORMAT_VERSION,
        "monai_version": version("monai"),
        "pytorch_version": version("torch").partition("+")[0],
        "numpy_version": version("numpy"),
        "task": f"Multi-rater {contents.task}",
        "description": f"Trained with the recipe of {source['name']}",
        "authors": "Not stated",
        "copyright": "Not stated",
        "plan": plan_arguments(contents.plan),
        "network_data_format": network_data_format(contents.plan, contents.network),
    }


def _model_card(recipe: str, contents: Contents, finetuned: bool) -> str:
    counts = {split: sum(member.split == split for member in contents.members) for split in ("train", "val")}
    run = "    python -m monai.bundle run --config_file"
    sections = [
        f"# A multi-rater {contents.task} bundle",
        "For research use; not a medical device.",
        "## Data and training",
        f"{'Fine-tuned from' if finetuned else 'Trained with the recipe of'} {recipe}, on {counts['train']} cases; "
        f"{counts['val']} more chose the epoch. `data_license.txt` gives the data's terms.",
        "\n".join(f"    {' '.join(line.splitlines())}" for line in contents.plan.describe()),
        "## Scores",
        "None are stated yet. Add those of an evaluation on held-out cases, with a picture that you may share.",
        "## Limits",
        "The weights know only images like those above, and raters like these.",
        "## Commands",
        "From this folder:",
        f"{run} configs/inference.json --dataset_dir SCANS --output_dir OUT\n"
        f"{run} \"['configs/train.json','configs/evaluate.json']\" --dataset_dir DATA --output_dir OUT",
    ]
    return "\n\n".join(sections) + "\n"


def bundle_files(run: Run, contents: Contents) -> dict[str, bytes]:
    """All of a new bundle but its weights, from the bundle that trains it and that run's planned config."""
    source, config = run.bundle, run.config
    train, inference, metadata = (
        json.loads((source / "configs" / f"{part}.json").read_bytes()) for part in ("train", "inference", "metadata")
    )
    stored = {key: item for key, item in config.items() if key in train or key not in COMMON}
    terms = DATA_LICENSE
    if config["finetune"]:
        terms += "\nIt was fine-tuned from weights whose data has these terms:\n\n"
        terms += (source / "docs" / "data_license.txt").read_text(encoding="utf-8")
    copied = [path for pattern in COPIED + PACKAGE for path in source.glob(pattern)]
    splits = [(member.name, member.patient, member.split) for member in contents.members]
    return {
        **{path.relative_to(source).as_posix(): path.read_bytes() for path in copied},
        "configs/train.json": json_bytes(stored | {key: train[key] for key in PER_RUN if key in train}),
        "configs/inference.json": json_bytes(inference | {key: config[key] for key in ("plan", "network_def")}),
        "configs/metadata.json": json_bytes(_metadata(metadata, run.path("output_dir").resolve().name, contents)),
        "docs/README.md": _model_card(metadata["name"], contents, config["finetune"]).encode(errors="replace"),
        "docs/data_license.txt": terms.encode(),
        **contents.seen.file(),
        "training/split.csv": csv_bytes(["case", "patient", "split"], splits),
    }


def planned(config: dict[str, Any], plan: Plan | ClassPlan, network: dict[str, Any]) -> dict[str, Any]:
    """The entries of a config that follow from the data. They are literal, so that they build without it."""
    derived = {name: value for name, value in network.items() if name in config["network_def"]}
    return {
        "plan": {"_target_": config["plan"]["_target_"], **plan_arguments(plan)},
        "network_def": config["network_def"] | derived,
    }
