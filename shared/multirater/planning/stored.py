"""The form in which a bundle stores its plan, once, in ``inference.json``, and the values that a user may give it."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, listed
from ..migration import FORMAT_VERSION, migrate_plan
from .class_plan import ClassPlan
from .plan import Plan

NAMES = ("raters", "classes", "channel_names")
OVERRIDABLE = ("spacing", "shrink", "window", "field", "facing", "ct_channels", "size", "assume_hounsfield")


def escape(text: str) -> str:
    r"""Text that a config leaves alone: each character that means something there is written as ``\x24`` and so on."""
    return re.sub(r"[$@%#\\]", lambda match: f"\\x{ord(match[0]):02x}", text)


def unescape(text: str) -> str:
    """The inverse of `escape`."""
    return re.sub(r"\\x([0-9a-f]{2})", lambda match: chr(int(match[1], 16)), text)


def plan_config(plan: Plan | ClassPlan) -> dict[str, Any]:
    """The config item that builds a plan. It repeats the format version, which MONAI Label would not check."""
    arguments = asdict(plan)
    arguments |= {key: list(map(escape, arguments[key])) for key in NAMES if arguments.get(key)}
    if isinstance(plan, Plan):
        arguments["structures"] = [
            {"name": escape(name), "values": [escape(each) if isinstance(each, str) else each for each in members]}
            for name, members in plan.structures.items()
        ]
    return {"_target_": "multirater.bundle.stored_plan", **arguments, "format_version": FORMAT_VERSION}


def stored_plan(format_version: int = 1, **arguments: Any) -> Plan | ClassPlan:
    """A plan, from the arguments in its `plan_config`."""
    arguments = migrate_plan(arguments, format_version)
    arguments |= {key: list(map(unescape, arguments[key])) for key in NAMES if arguments.get(key)}
    if "classes" in arguments:
        return ClassPlan(**arguments)
    structures = {
        unescape(structure["name"]): tuple(
            unescape(each) if isinstance(each, str) else each for each in structure["values"]
        )
        for structure in arguments.pop("structures")
    }
    return Plan(structures=structures, **arguments)


def _numbers(name: str, value: Any, count: int) -> np.ndarray:
    try:
        return np.broadcast_to(np.asarray(value, float), count)
    except (TypeError, ValueError):
        raise InputError(f"plan#{name} is {value!r}. Give {count} number(s).") from None


def with_overrides(plan: Any, overrides: Mapping[str, Any]) -> Any:
    """A plan with the values that a user gave. A spacing is then used as it is, and a window whatever the units."""
    allowed = [field.name for field in fields(plan) if field.name in OVERRIDABLE]
    if fixed := overrides.keys() - allowed:
        raise InputError(f"plan#{min(fixed)} cannot be set, since the data decides it. Set only {listed(allowed)}.")
    values = dict(overrides)
    for name in (name for name in ("spacing", "size") if values.get(name) is not None):
        if not ((sizes := _numbers(name, values[name], plan.spatial_dims)) > 0).all():
            raise InputError(f"plan#{name} is {values[name]!r}. Give positive numbers.")
        values[name] = sizes.astype(float if name == "spacing" else int).tolist()
    if values.get("spacing"):
        values.setdefault("shrink", 1.0)
    if values.get("window") is not None:
        low, high = values["window"] = _numbers("window", values["window"], 2).tolist()
        if not low < high:
            raise InputError(f"plan#window is {overrides['window']!r}. Give a lower and a higher intensity.")
        values.setdefault("assume_hounsfield", plan.assume_hounsfield or not plan.is_ct)
    return replace(plan, **values)


def load_plan(bundle_root: str | Path, **overrides: Any) -> Any:
    """The `Plan` or `ClassPlan` that a bundle stores, with any values that replace its own."""
    arguments = json.loads(Path(bundle_root, "configs/inference.json").read_bytes())["plan"]
    del arguments["_target_"]
    return with_overrides(stored_plan(**arguments), overrides)
