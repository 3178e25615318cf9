"""The files of the bundle that a training run creates."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from ..data.cases import Case
from ..data.items import ClassPlan
from ..data.plan import Plan
from ..data.votes import Item
from ..reports.tables import csv_bytes
from ..storage import json_bytes
from .stored import FINGERPRINTS, FORMAT_VERSION, escape, plan_arguments
from .workflow import Run

COPIED = ("LICENSE", "configs/evaluate.json", "configs/multi_gpu_train.json", "configs/logging.conf", "scripts/*.py")
PACKAGE = ("multirater/**/*.py", "multirater/**/*.html")  # an archive brings its own, and so must what it trains
PER_RUN = ("bundle_root", "device", "overwrite", "finetune", "download")
DATA_LICENSE = "Before you share this bundle, name its training data here, with its terms and who labelled it.\n"


@dataclass(frozen=True)
class Contents:
    """What a new bundle says of itself.

    Attributes:
        task: such as "segmentation".
        labels: the name of each value in a viewer's label map.
        outputs: how many channels the network gives.
        fingerprints: of the images in ``train`` and in ``val``.
    """

    task: str
    plan: Plan | ClassPlan
    labels: Sequence[str]
    outputs: int
    is_ct: bool
    members: Sequence[Case | Item]
    fingerprints: Mapping[str, Sequence[str]]


def _metadata(source: dict[str, Any], name: str, contents: Contents) -> dict[str, Any]:
    formats, plan = source["network_data_format"], contents.plan
    spatial = list(plan.size) if isinstance(plan, ClassPlan) else ["*"] * plan.spatial_dims
    image = formats["inputs"]["image"] | {
        "format": "hounsfield" if contents.is_ct else "magnitude",
        "modality": "CT" if contents.is_ct else "n/a",
        "num_channels": plan.channels,
        "spatial_shape": spatial,
        "channel_def": {str(index): f"channel {index}" for index in range(plan.channels if spatial else 0)},
    }
    pred = formats["outputs"]["pred"] | {
        "num_channels": contents.outputs,
        "spatial_shape": [] if isinstance(plan, ClassPlan) else spatial,
        "channel_def": {str(index): escape(label) for index, label in enumerate(contents.labels)},
    }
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
        "plan": plan_arguments(plan),
        "network_data_format": {"inputs": {"image": image}, "outputs": {"pred": pred}},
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
    terms = DATA_LICENSE
    if config["finetune"]:
        terms += "\nIt was fine-tuned from weights whose data has these terms:\n\n"
        terms += (source / "docs" / "data_license.txt").read_text(encoding="utf-8")
    copied = [path for pattern in COPIED + PACKAGE for path in source.glob(pattern)]
    splits = [(member.name, member.patient, member.split) for member in contents.members]
    return {
        **{path.relative_to(source).as_posix(): path.read_bytes() for path in copied},
        "configs/train.json": json_bytes(config | {key: train[key] for key in PER_RUN if key in train}),
        "configs/inference.json": json_bytes(inference | {key: config[key] for key in ("plan", "network_def")}),
        "configs/metadata.json": json_bytes(_metadata(metadata, run.path("output_dir").resolve().name, contents)),
        "docs/README.md": _model_card(metadata["name"], contents, config["finetune"]).encode(errors="replace"),
        "docs/data_license.txt": terms.encode(),
        FINGERPRINTS.as_posix(): json.dumps(contents.fingerprints).encode(),
        "training/split.csv": csv_bytes(["case", "patient", "split"], splits),
    }


def planned(config: dict[str, Any], plan: Plan | ClassPlan, network: dict[str, Any]) -> dict[str, Any]:
    """The entries of a config that follow from the data. They are literal, so that they build without it."""
    derived = {name: value for name, value in network.items() if name in config["network_def"]}
    return {
        "plan": {"_target_": config["plan"]["_target_"], **plan_arguments(plan)},
        "network_def": config["network_def"] | derived,
    }
