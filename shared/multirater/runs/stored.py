"""The stored form of a plan, and the version of the format that bundles are written in."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .. import __version__
from ..data.items import ClassPlan
from ..data.plan import Plan
from ..errors import InputError

FORMAT_VERSION = 2
FINGERPRINTS = Path("models/fingerprints.json")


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
    return arguments | {"structures": [{"name": escape(n), "values": list(own)} for n, own in plan.structures.items()]}


def _check_version(found: Any, source: object) -> None:
    if found not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{source}: expected a format_version of at most {FORMAT_VERSION}, found {found}; upgrade multirater "
            f"{__version__}. A process uses the first copy that it imports for every bundle"
        )


def stored_plan(
    structures: Sequence[dict[str, Any]], raters: Sequence[str], format_version: int = 1, **arguments: Any
) -> Plan:
    """A `Plan`, from its form in a config. It repeats the format version, which MONAI Label would not check."""
    _check_version(format_version, "plan")
    values = {unescape(structure["name"]): tuple(structure["values"]) for structure in structures}
    return Plan(structures=values, raters=list(map(unescape, raters)), **arguments)


def stored_class_plan(
    classes: Sequence[str], raters: Sequence[str], format_version: int, **arguments: Any
) -> ClassPlan:
    """A `ClassPlan`, from its form in a config."""
    _check_version(format_version, "plan")
    return ClassPlan(classes=list(map(unescape, classes)), raters=list(map(unescape, raters)), **arguments)


def check_format(bundle: Path) -> None:
    """Refuse a bundle that a later release wrote."""
    _check_version(json.loads((bundle / "configs" / "metadata.json").read_bytes()).get("format_version"), bundle)


def read_fingerprints(bundle: Path) -> dict[str, str]:
    """The split, ``train`` or ``val``, of each image that a bundle's training saw, by the image's fingerprint."""
    path = bundle / FINGERPRINTS
    splits = json.loads(path.read_bytes()) if path.exists() else {}
    return {fingerprint: split for split in ("val", "train") for fingerprint in splits.get(split, ())}
