"""The one migration of stored bundles, from formats 1 and 2 to the current one. Their folders are never changed.

Their weights and plans need none. Their configs get today's template around their own settings and parts.
"""

import hashlib
import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from . import __version__
from .errors import InputError
from .scripts import find_script, import_script
from .shipped import BUNDLES, CLASSIFIER
from .system.files import json_bytes
from .templates import CONFIGS, standard_config

FORMAT_VERSION = 3
REQUIRED = "required_packages_version"
TRACKER = {"_target_": "multirater.bundle.Script", "name": "nodules.track", "bundle_root": "@bundle_root"}
RENAMED_TEXT = {
    '"beliefs": "@beliefs"': '"prior": "@confusion_prior"',
    "bundle.stored_class_plan": "bundle.stored_plan",
}
RELEASED_SCRIPTS = (
    "1f5d4ba02a17",
    "c3a23fb8dcc5",
    "cb72919bef05",
    "a0ce8d993b11",
)  # whose training passes have changed
COPIES: list[TemporaryDirectory[str]] = []  # they last as long as the process

RENAMED = {
    **dict.fromkeys(["train", "train_classifier"], "run_training"),
    **dict.fromkeys(["infer", "classify"], "run_prediction"),
    **dict.fromkeys(["evaluate", "evaluate_classifier"], "run_evaluation"),
    "stored_class_plan": "stored_plan",
    "KeepChances": "KeepProbabilities",
}
TRAINING_TYPES = ("Labels", "Proposal", "Opinion", "Beliefs", "VotedImages", "Votes", "posterior")


def earlier_name(name: str, names: dict[str, Any]) -> Any:
    """What an earlier name in `multirater.bundle` stands for, given today's.

    MONAI and MONAI Label build some items straight from a stored config or script, before any migration can run.
    """

    if name == "PlainUNet":
        return import_script(find_script(BUNDLES, "plain_unet")).PlainUNet

    def load_case(plan: Any, **_: Any) -> Any:
        tracker = names["Script"](TRACKER["name"], BUNDLES) if plan.field and plan.spatial_dims == 2 else None
        return names["PrepareCase"](plan, tracker=tracker)

    adapters = {"LoadCase": load_case, "SavePrediction": lambda **_: names["Postprocess"]()}
    earlier = adapters | dict.fromkeys(TRAINING_TYPES, object) | {old: names[new] for old, new in RENAMED.items()}
    if name not in earlier:
        raise AttributeError(f"multirater.bundle has no {name}")
    return earlier[name]


def check_version(version: Any, source: object) -> None:
    """Refuse what a later release wrote."""
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{source} has the format_version {version}, but multirater {__version__} reads up to {FORMAT_VERSION}. "
            "A process uses the first copy that it imports for every bundle. Upgrade multirater."
        )


def migrate_plan(arguments: dict[str, Any], version: int) -> dict[str, Any]:
    """A stored plan's arguments. Earlier training never checked for Hounsfield units, so the window must tell."""
    check_version(version, "The bundle")
    if version < 3 and arguments.get("window"):
        return {"assume_hounsfield": arguments["window"][0] >= 0} | arguments
    return arguments


def _migrated_config(name: str, text: str, plan: dict[str, Any]) -> dict[str, Any]:
    for earlier, later in RENAMED_TEXT.items():
        text = text.replace(earlier, later)
    config = json.loads(text)
    config.pop("beliefs", None)
    config.get("crowd", {}).pop("_target_", None)
    if (optimizer := config.get("optimizer", {})).pop("network", None):
        optimizer["params"] = "$bundle.parameter_groups(@network)"
    if name == "train" and plan.get("anonymous"):  # it was stored, and not used
        config["augmentation"]["patch"] = None
    if name == "inference" and plan.get("field") and plan["spatial_dims"] == 2:
        config["tracker"] = TRACKER
    migrated = standard_config("classification" if "classes" in plan else "segmentation", name, config)
    if name == "train" and "classes" in plan:  # an overlay may have replaced one
        migrated["train"]["handlers"] = config["train"]["handlers"]
    return migrated


def current_format(bundle: Path) -> Path:
    """The bundle's folder if it has the current format, and else that of a migrated, temporary copy."""
    metadata = json.loads((bundle / "configs/metadata.json").read_bytes())
    check_version(metadata.get("format_version"), bundle)
    if metadata["format_version"] == FORMAT_VERSION:
        return bundle
    COPIES.append(TemporaryDirectory())
    copy = Path(COPIES[-1].name, bundle.name)
    for part in (part for part in ("configs", "scripts", "models", "docs") if (bundle / part).is_dir()):
        shutil.copytree(bundle / part, copy / part, copy_function=shutil.copyfile)
        (copy / part).chmod(0o700)
    for path in bundle.glob("LICENSE"):
        shutil.copyfile(path, copy / path.name)
    for path in (copy / f"configs/{name}.json" for name in CONFIGS):
        if path.exists():
            path.write_bytes(
                json_bytes(_migrated_config(path.stem, path.read_text(encoding="utf-8"), metadata["plan"]))
            )
    for path in copy.glob("scripts/*.py"):
        if hashlib.sha256(path.read_bytes()).hexdigest().startswith(RELEASED_SCRIPTS):
            shutil.copyfile(find_script(BUNDLES, path.stem), path)
    del metadata["plan"]
    shipped = json.loads((BUNDLES / CLASSIFIER / "configs/metadata.json").read_bytes())
    for key in ("monai_version", "pytorch_version", "numpy_version"):  # its archive will hold today's package
        metadata[key] = shipped[key]
    metadata[REQUIRED] = metadata.get(REQUIRED, {}) | shipped[REQUIRED]
    (copy / "configs/metadata.json").write_bytes(json_bytes(metadata | {"format_version": FORMAT_VERSION}))
    return copy
