"""Checking a run's settings. MONAI ignores names that it does not know, and takes values as they come."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import torch

from ..data.settings import DataSettings
from ..errors import InputError, nearest

CHOICES = {
    "raters": ("named", "anonymous"),
    "rater_model": ("decoders", "embedding", "confusion"),
    "new_raters_only": (True, False),
    "modality": ("ct", "other"),
    "background": ("black", "white"),
    "backend": ("nccl", "gloo"),
}
COUNTS = (
    "most_masks",
    "val_interval",
    "batch_size",
    "epoch_size",
    "epoch_steps",
    "draws",
    "samples",
    "timeout_minutes",
)
LEAST = dict.fromkeys(COUNTS, 1) | dict.fromkeys(("working_size", "field", "region"), 8) | {"folds": 2, "minutes": 0.1}
BELOW = {"val_fraction": 1, "seed": 2**63, "draws": 10_001, "samples": 10_001, "save_samples": 10_001}
OPTIONAL_NUMBERS = ("field", "region", "minutes", "folds", "draws", "most_masks")
FRACTIONS = ("val_fraction", "learning_rate", "minutes")  # a trained bundle may have stored a whole number, such as 0
TEXT = ("dataset_dir", "output_dir", "split", "points", "backbone")
USER_TEXT = (
    *TEXT,
    "structures",
    "priors",
    "no_label",
    "rater_columns",
    "feature_columns",
    "order",
    "reference",
    "predict_raters",
)  # kept out of the config, where $ and @ are code
COMMON: dict[str, Any] = asdict(DataSettings()) | {"backend": None, "timeout_minutes": 60}  # every run takes these


def referred_to(config: Mapping[str, Any]) -> set[str]:
    """The top-level names that some item of a config refers to."""
    return set(re.findall(r"[@%](\w+)", json.dumps(config, default=str)))


def check_names(config: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    """Refuse a name that the bundle does not have and nothing refers to."""
    if unknown := config.keys() - defaults.keys() - referred_to(config) - {"initialize", "finalize"}:
        name = min(unknown)
        raise InputError(f"--{name} is no setting of this run. Did you mean --{nearest(name, defaults)}?")
    for part in ("train", "validate"):
        for name in config.get(part, {}).keys() - defaults.get(part, {}).keys():
            if not re.search(rf"@{part}(#|::){re.escape(name)}\b", json.dumps(config, default=str)):
                raise InputError(f"{part}#{name} has no effect. Did you mean {part}#{nearest(name, defaults[part])}?")


def with_literals(value: Any, default: Any, name: str = "") -> Any:
    """Read ``null``, and ``false`` for a switch, which a command line passes on as text."""
    if isinstance(value, dict) and isinstance(default, dict):
        return {key: with_literals(item, default.get(key, item), key) for key, item in value.items()}
    text = str(value).lower()
    if isinstance(default, bool) and not text.startswith(("$", "@")):
        if text not in ("true", "false", "1", "0"):
            raise InputError(f"--{name} is {value!r}. Give True or False.")
        return text in ("true", "1")
    return None if text in ("null", "none") else value


def check_value(name: str, value: Any, default: Any) -> None:
    """Refuse a top-level value of the wrong kind, or out of its range."""
    if name in CHOICES and value not in (None, *CHOICES[name]):
        raise InputError(f"--{name} is {value!r}. Give {' or '.join(map(str, CHOICES[name]))}.")
    if name == "device":
        try:
            torch.zeros(1, device=value)
        except (RuntimeError, AssertionError, TypeError) as error:
            raise InputError(f"--device {value} is not present. Give cpu, or a GPU of this machine.") from error
    is_number = value is not None if name in OPTIONAL_NUMBERS else type(default) in (int, float)
    kinds = (int, float) if isinstance(default, float) or name in FRACTIONS else (int,)
    least, below = LEAST.get(name, 0), BELOW.get(name, math.inf)
    if is_number and (type(value) not in kinds or not least <= value < below):
        kind = "a number" if float in kinds else "a whole number"
        limit = f" and below {below}" if name in BELOW else ""
        raise InputError(f"--{name} is {value!r}. Give {kind} of at least {least}{limit}.")


def read_priors(value: Any) -> tuple[tuple[str, float], ...]:
    """The ``priors`` setting, as pairs of a rater and their skill."""
    skills = {} if value is None else value
    if isinstance(skills, dict) and all(type(skill) in (int, float) and 0 <= skill <= 1 for skill in skills.values()):
        return tuple((str(name), float(skill)) for name, skill in skills.items())
    raise InputError(f"--priors is {value!r}. Give skills from 0 to 1 by rater, such as \"{{'ann': 0.95}}\".")
