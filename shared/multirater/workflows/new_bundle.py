"""The files of the bundle that a training run creates."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ..data.cases import Case
from ..data.seen_images import SeenImages
from ..errors import refusing
from ..io.tables import csv_bytes
from ..migration import FORMAT_VERSION
from ..planning.class_plan import ClassPlan
from ..planning.plan import Plan
from ..planning.stored import escape, plan_config
from ..scripts import named_scripts
from ..shipped import BUNDLES
from ..system.files import json_bytes
from .metadata import network_data_format
from .run import Run, read_configs
from .settings import COMMON, referred_to

COPIED = ("LICENSE", "configs/evaluate.json", "configs/multi_gpu_train.json", "configs/logging.conf", "scripts/*.py")
SOURCES = ("*.py", "*.html", "*.yaml", "*.md", "py.typed")  # of the package, which an archive holds a copy of
PREDICTING = ("network_def", "postprocessing")  # what training decides of prediction, beside the plan
PER_RUN = (
    "bundle_root",
    "device",
    "overwrite",
    "finetune",
    "download",
    "minutes",
    "folds",
    "refit",
    "rater_model",
    "new_raters_only",
    "keep_raters",
)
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
        "network_data_format": network_data_format(contents.plan, contents.network),
    }


def _model_card(recipe: str, contents: Contents, finetuned: bool) -> str:
    counts = {split: sum(member.split == split for member in contents.members) for split in ("train", "val")}
    origin = "Fine-tuned from" if finetuned else "Trained with the recipe of"
    plan = "\n".join(f"    {' '.join(line.splitlines())}" for line in contents.plan.describe())
    template = (Path(__file__).parents[1] / "templates/model_card.md").read_text(encoding="utf-8")
    return template.format(task=contents.task, origin=origin, recipe=recipe, plan=plan, **counts)


def _copied_files(source: Path) -> dict[str, bytes]:
    """An archive brings its own package and `Script`s, and so must what it trains."""
    paths = {path for pattern in COPIED for path in source.glob(pattern)}
    if (source / "multirater").is_dir():
        paths.update(path for pattern in SOURCES for path in (source / "multirater").rglob(pattern))
    elif source.parent == BUNDLES:
        paths -= set(named_scripts(source).values())
    return {path.relative_to(source).as_posix(): path.read_bytes() for path in sorted(paths)}


def stored_configs(run: Run, plan: Plan | ClassPlan, changes: Mapping[str, Any] | None = None) -> dict[str, bytes]:
    """The new bundle's ``train.json`` and ``inference.json``. What was planned is in them, so it plans no more."""
    run_only = COMMON.keys() - read_configs(run.bundle, ["train.json"]).keys()
    train = {key: item for key, item in run.config.items() if key not in run_only}
    train |= {key: run.defaults[key] for key in PER_RUN if key in train} | {"planner": False, **(changes or {})}
    train["epochs"] = train["epochs"] or run.defaults["epochs"]
    inference = read_configs(run.bundle, ["inference.json"]) | {"imports": train["imports"], "plan": plan_config(plan)}
    inference |= {key: train[key] for key in PREDICTING if key in train}
    while missing := referred_to(inference) & train.keys() - inference.keys():
        inference |= {key: train[key] for key in sorted(missing)}
    with refusing("A setting cannot be stored", "Give objects as a _target_ with arguments.", TypeError):
        return {"configs/train.json": json_bytes(train), "configs/inference.json": json_bytes(inference)}


def bundle_files(run: Run, contents: Contents) -> dict[str, bytes]:
    """All of a new bundle but its weights, from the bundle that trains it and that run's planned config."""
    source, config = run.bundle, run.config
    metadata = json.loads((source / "configs/metadata.json").read_bytes())
    terms = DATA_LICENSE
    if config["finetune"]:
        terms += "\nIt was fine-tuned from weights whose data has these terms:\n\n"
        terms += (source / "docs" / "data_license.txt").read_text(encoding="utf-8")
    splits = [(member.name, member.patient, member.split) for member in contents.members]
    return {
        **_copied_files(source),
        **stored_configs(run, contents.plan),
        "configs/metadata.json": json_bytes(_metadata(metadata, run.path("output_dir").resolve().name, contents)),
        "docs/README.md": _model_card(metadata["name"], contents, config["finetune"]).encode(errors="replace"),
        "docs/data_license.txt": terms.encode(),
        **contents.seen.file(),
        "training/split.csv": csv_bytes(["case", "patient", "split"], splits),
    }
