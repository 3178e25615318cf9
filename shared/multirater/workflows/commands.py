"""Training, prediction and evaluation, as every interface calls them."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..data.fingerprints import find_spatial_dims
from ..data.label_set import LabelSet
from ..data.layouts.datalist import from_lists
from ..data.layouts.registry import find_data
from ..data.settings import DataSettings
from ..io import tables
from ..shipped import CLASSIFIER, SEGMENTERS, find_bundle
from .classify import evaluate_classes, predict_classes
from .evaluate import evaluate_masks
from .predict import predict_masks
from .run import Run, overlay_ids, read_configs
from .train import train

FILES = {"train": ("train.json",), "predict": ("inference.json",), "evaluate": ("train.json", "evaluate.json")}
FOR_MASKS: dict[str, Callable[[Run], None]] = {"train": train, "predict": predict_masks, "evaluate": evaluate_masks}
FOR_CLASSES: dict[str, Callable[[Run], None]] = {
    "train": train,
    "predict": predict_classes,
    "evaluate": evaluate_classes,
}


def perform(command: str, run: Run, work: Callable[[Run], None] | None = None) -> None:
    """Do one of `FILES`' commands, or some other work in its place."""
    with run.started():
        (work or (FOR_CLASSES if run.classifies else FOR_MASKS)[command])(run)


def choose_bundle(data: Any, settings: Mapping[str, Any]) -> str:
    """The shipped bundle whose recipe suits a data set: for 2D masks, 3D masks or class labels."""
    if isinstance(data, list):
        return SEGMENTERS[find_spatial_dims(from_lists({"train": data}, Path.cwd() / "list", "The list of cases"))]
    if settings.get("download") or any(data.glob("*idx?-ubyte*")):
        return CLASSIFIER
    cases = find_data(data, DataSettings.from_values(settings))
    if isinstance(cases, LabelSet):
        return CLASSIFIER
    labelled = [case for case in cases if case.annotations]
    if not labelled and any(path.suffix.lower() in tables.SUFFIXES for path in data.glob("*")):
        return CLASSIFIER
    return SEGMENTERS[find_spatial_dims(labelled)]


def run_bundle(
    command: str,
    data: Any,
    bundle: str | Path | None = None,
    config_file: Sequence[str | Path] | str | Path = (),
    **settings: Any,
) -> None:
    """Run a bundle as ``python -m monai.bundle run`` would. A user's mistake raises an `InputError`.

    Args:
        data: a path or, for training, a list of dictionaries with an ``image`` and a ``label``.
        bundle: a folder or a shipped name. For training, `choose_bundle` is the default.
        config_file: overlays. One that is no file is looked for among the bundle's configs.
    """
    data = data if isinstance(data, list) else Path(data).expanduser()
    root = find_bundle(bundle or choose_bundle(data, settings))
    overlays = [config_file] if isinstance(config_file, str | Path) else config_file
    paths = [Path(file) if Path(file).is_file() else root / "configs" / file for file in overlays]
    merged = read_configs(root, [*FILES[command], *paths])
    settings["train#dataset#data" if isinstance(data, list) else "dataset_dir"] = data
    perform(command, Run(root, FILES[command], merged, settings, overlay_ids(paths)))
