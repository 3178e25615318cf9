"""The files of the bundle that a training run creates."""

from __future__ import annotations

import json
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from ..data.cases import Case
from ..data.plan import Plan, describe
from ..data.survey import Surveyed
from ..networks.blocks import folded
from ..networks.segmenter import Segmenter
from ..reports.tables import csv_bytes
from ..storage import json_bytes
from .stored import FINGERPRINTS, FORMAT_VERSION, escape, plan_arguments

COPIED = ("LICENSE", "configs/evaluate.json", "configs/logging.conf", "scripts/*.py")
PER_RUN = ("bundle_root", "device", "overwrite", "finetune")
DATA_LICENSE = "Before you share this bundle, name its training data here, with its terms and who labelled it.\n"


def planned(config: dict[str, Any], plan: Plan) -> dict[str, Any]:
    """The entries of a config that follow from the data. They are literal, so that they build without it."""
    sizes = {"in_channels": plan.channels, "structures": len(plan.structures), "raters": len(plan.raters)}
    derived = {
        name: value for name, value in (sizes | {"anonymous": plan.anonymous}).items() if name in config["network_def"]
    }
    return {
        "plan": {"_target_": config["plan"]["_target_"], **plan_arguments(plan)},
        "network_def": config["network_def"] | derived,
    }


def _metadata(source: dict[str, Any], name: str, plan: Plan, network: Segmenter) -> dict[str, Any]:
    with torch.no_grad():
        outputs = folded(network).cpu()(torch.zeros(1, plan.channels, *[8] * plan.spatial_dims)).shape[1]
    formats = source["network_data_format"]
    structures = [escape(structure) for structure in plan.structures]
    image = formats["inputs"]["image"] | {
        "format": "hounsfield" if plan.window else "magnitude",
        "modality": "CT" if plan.window else "n/a",
        "num_channels": plan.channels,
        "channel_def": {str(index): f"channel {index}" for index in range(plan.channels)},
    }
    pred = formats["outputs"]["pred"] | {
        "num_channels": outputs,
        "channel_def": {str(index): label for index, label in enumerate(["background", *structures])},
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
        "task": f"Multi-rater segmentation of {', '.join(structures)}",
        "description": f"Trained with the recipe of {source['name']}",
        "authors": "Not stated",
        "copyright": "Not stated",
        "plan": plan_arguments(plan),
        "network_data_format": {"inputs": {"image": image}, "outputs": {"pred": pred}},
    }


def _model_card(recipe: str, plan: Plan, cases: Sequence[Case], finetuned: bool) -> str:
    counts = {split: sum(case.split == split for case in cases) for split in ("train", "val")}
    run = "    python -m monai.bundle run --config_file"
    return "\n".join(
        [
            "# A multi-rater segmentation bundle",
            "",
            f"{'Fine-tuned from' if finetuned else 'Trained with the recipe of'} {recipe}, on {counts['train']} cases; "
            f"{counts['val']} more chose the epoch. For research use; not a medical device.",
            "",
            *(f"    {' '.join(line.splitlines())}" for line in describe(plan)),
            "",
            "To predict and to score, from this folder:",
            "",
            f"{run} configs/inference.json --dataset_dir SCANS --output_dir OUT",
            f"{run} \"['configs/train.json','configs/evaluate.json']\" --dataset_dir DATA --output_dir OUT",
            "",
            "`training/` names your cases and patients. The bundle runs without it: leave it out when you share.",
            "",
        ]
    )


def bundle_files(
    source: Path,
    name: str,
    config: dict[str, Any],
    plan: Plan,
    network: Segmenter,
    cases: Sequence[Case],
    surveyed: Sequence[Surveyed],
) -> dict[str, bytes]:
    """All of a new bundle but its weights, from the bundle that trains it and that run's planned ``config``."""
    train, inference, metadata = (
        json.loads((source / "configs" / f"{part}.json").read_bytes()) for part in ("train", "inference", "metadata")
    )
    seen = {split: sorted({s.fingerprint for s in surveyed if s.case.split == split}) for split in ("train", "val")}
    splits = pd.DataFrame([{"case": case.name, "patient": case.patient, "split": case.split} for case in cases])
    terms = DATA_LICENSE
    if config["finetune"]:
        terms += "\nIt was fine-tuned from weights whose data has these terms:\n\n"
        terms += (source / "docs" / "data_license.txt").read_text(encoding="utf-8")
    return {
        **{path.relative_to(source).as_posix(): path.read_bytes() for glob in COPIED for path in source.glob(glob)},
        "configs/train.json": json_bytes(config | {key: train[key] for key in PER_RUN}),
        "configs/inference.json": json_bytes(inference | {key: config[key] for key in ("plan", "network_def")}),
        "configs/metadata.json": json_bytes(_metadata(metadata, name, plan, network)),
        "docs/README.md": _model_card(metadata["name"], plan, cases, config["finetune"]).encode(),
        "docs/data_license.txt": terms.encode(),
        FINGERPRINTS.as_posix(): json.dumps(seen).encode(),
        "training/split.csv": csv_bytes(splits),
    }
