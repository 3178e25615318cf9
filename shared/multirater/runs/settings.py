"""Checking a run's settings. MONAI ignores names that it does not know, and takes values as they come."""

from __future__ import annotations

import difflib
import json
import math
import re
from collections.abc import Mapping
from typing import Any

import torch

from ..errors import InputError

CHOICES = {"raters": ("named", "anonymous"), "modality": ("ct", "other"), "backend": ("nccl", "gloo")}
LEAST = {
    "epochs": 1,
    "val_interval": 1,
    "batch_size": 1,
    "epoch_size": 1,
    "draws": 1,
    "samples": 1,
    "timeout_minutes": 1,
    "working_size": 8,
    "field": 8,
    "region": 8,
    "epoch_steps": 1,
}
BELOW = {"val_fraction": 1, "seed": 2**63, "draws": 10_001, "samples": 10_001, "save_samples": 10_001}
TEXT = ("dataset_dir", "output_dir", "split", "points")
NAMED = ("structures", "priors")  # their keys are the user's, so they are kept out of the config
SHARING: dict[str, Any] = {"backend": None, "timeout_minutes": 60}
OPTIONAL_NUMBERS = ("field", "region")


def check_names(config: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    """Refuse a top-level name that the bundle does not have and nothing refers to."""
    referred = set(re.findall(r"@(\w+)", json.dumps(config, default=str)))
    for name in config.keys() - defaults.keys() - referred - {"_meta_", "initialize", "finalize"}:
        nearest = difflib.get_close_matches(name, defaults, n=1, cutoff=0)[0]
        raise InputError(f"--{name}: expected a setting of this run, found an unknown name; the nearest is --{nearest}")


def with_literals(value: Any, default: Any, name: str = "") -> Any:
    """Read ``null``, and ``false`` for a switch, which a command line passes on as text."""
    if isinstance(value, dict) and isinstance(default, dict):
        return {key: with_literals(item, default.get(key, item), key) for key, item in value.items()}
    text = str(value).lower()
    if isinstance(default, bool) and not text.startswith(("$", "@")):
        if text not in ("true", "false", "1", "0"):
            raise InputError(f"--{name}: expected True or False, found {value!r}")
        return text in ("true", "1")
    return None if text in ("null", "none") else value


def check_value(name: str, value: Any, default: Any) -> None:
    """Refuse a top-level value of the wrong kind, or out of its range."""
    if name in CHOICES and value not in (None, *CHOICES[name]):
        raise InputError(f"--{name}: expected {' or '.join(CHOICES[name])}, found {value!r}")
    if name == "device":
        try:
            torch.zeros(1, device=value)
        except (RuntimeError, AssertionError, TypeError) as error:
            raise InputError(f"--device: expected cpu or a GPU that is present, found {value!r}") from error
    if (value is not None) if name in OPTIONAL_NUMBERS else type(default) in (int, float):
        kinds = (int, float) if isinstance(default, float) else (int,)
        least, below = LEAST.get(name, 0), BELOW.get(name, math.inf)
        if type(value) not in kinds or not least <= value < below:
            expected = f"{'a' if float in kinds else 'a whole'} number of at least {least}"
            raise InputError(f"--{name}: expected {expected}{f' and below {below}' * (name in BELOW)}, found {value!r}")


def read_priors(value: Any) -> tuple[tuple[str, float], ...]:
    """The ``priors`` setting, as pairs of a rater and their skill."""
    skills = {} if value is None else value
    if isinstance(skills, dict) and all(type(skill) in (int, float) and 0 <= skill <= 1 for skill in skills.values()):
        return tuple((str(name), float(skill)) for name, skill in skills.items())
    raise InputError(f"--priors: expected skills from 0 to 1 by rater, such as \"{{'ann': 0.95}}\", found {value!r}")
