"""The stored form of a plan, and the version of the format that bundles are written in."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .. import __version__
from ..errors import InputError
from .class_plan import ClassPlan
from .plan import Plan

FORMAT_VERSION = 3


def escape(text: str) -> str:
    r"""Text that a config leaves alone: each character that means something there is written as ``\x24`` and so on."""
    return re.sub(r"[$@%#\\]", lambda match: f"\\x{ord(match[0]):02x}", text)


def unescape(text: str) -> str:
    """The inverse of `escape`."""
    return re.sub(r"\\x([0-9a-f]{2})", lambda match: chr(int(match[1], 16)), text)


def plan_arguments(plan: Plan | ClassPlan) -> dict[str, Any]:
    """The arguments from which `stored_plan` or `stored_class_plan` rebuilds a plan."""
    arguments = asdict(plan) | {"raters": list(map(escape, plan.raters)), "format_version": FORMAT_VERSION}
    if isinstance(plan, ClassPlan):
        return arguments | {"classes": list(map(escape, plan.classes))}
    arguments["channel_names"] = plan.channel_names and list(map(escape, plan.channel_names))
    return arguments | {"structures": [{"name": escape(n), "values": list(own)} for n, own in plan.structures.items()]}


def _check_version(found: Any, source: object) -> None:
    if found not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{source} has the format_version {found}, but multirater {__version__} reads up to {FORMAT_VERSION}. "
            "A process uses the first copy that it imports for every bundle. Upgrade multirater."
        )


def stored_plan(
    structures: Sequence[dict[str, Any]], raters: Sequence[str], format_version: int = 1, **arguments: Any
) -> Plan:
    """A `Plan`, from its form in a config. It repeats the format version, which MONAI Label would not check."""
    _check_version(format_version, "plan")
    if format_version < 3 and arguments.get("window"):  # its training images may not have been in Hounsfield units
        arguments.setdefault("assume_hounsfield", arguments["window"][0] >= 0)
    values = {unescape(structure["name"]): tuple(structure["values"]) for structure in structures}
    if names := arguments.get("channel_names"):
        arguments["channel_names"] = list(map(unescape, names))
    return Plan(structures=values, raters=list(map(unescape, raters)), **arguments)


def stored_class_plan(
    classes: Sequence[str], raters: Sequence[str], format_version: int, **arguments: Any
) -> ClassPlan:
    """A `ClassPlan`, from its form in a config."""
    _check_version(format_version, "plan")
    if format_version < 3 and arguments.get("window"):  # its training images may not have been in Hounsfield units
        arguments.setdefault("assume_hounsfield", arguments["window"][0] >= 0)
    return ClassPlan(classes=list(map(unescape, classes)), raters=list(map(unescape, raters)), **arguments)


def check_format(bundle: Path) -> None:
    """Refuse a bundle that a later release wrote."""
    _check_version(json.loads((bundle / "configs" / "metadata.json").read_bytes()).get("format_version"), bundle)
