"""The stored form of a plan, and the version of the format that bundles are written in."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..data.plan import Plan
from ..errors import InputError

FORMAT_VERSION = 1
FINGERPRINTS = Path("models/fingerprints.json")


def escape(text: str) -> str:
    r"""Text that a config leaves alone: each character that means something there is written as ``\x24`` and so on."""
    return re.sub(r"[$@%#\\]", lambda match: f"\\x{ord(match[0]):02x}", text)


def unescape(text: str) -> str:
    """The inverse of `escape`."""
    return re.sub(r"\\x([0-9a-f]{2})", lambda match: chr(int(match[1], 16)), text)


def plan_arguments(plan: Plan) -> dict[str, Any]:
    """The arguments from which `stored_plan` rebuilds a plan."""
    structures = [{"name": escape(name), "values": list(values)} for name, values in plan.structures.items()]
    return asdict(plan) | {"structures": structures, "raters": [escape(rater) for rater in plan.raters]}


def stored_plan(structures: Sequence[dict[str, Any]], raters: Sequence[str], **arguments: Any) -> Plan:
    """A `Plan`, from its form in a config."""
    values = {unescape(structure["name"]): tuple(structure["values"]) for structure in structures}
    return Plan(structures=values, raters=[unescape(rater) for rater in raters], **arguments)


def check_format(bundle: Path) -> None:
    """Refuse a bundle that a later release wrote."""
    found = json.loads((bundle / "configs" / "metadata.json").read_bytes()).get("format_version")
    if found not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{bundle}: expected a format_version of at most {FORMAT_VERSION}, found {found}; upgrade multirater"
        )


def read_fingerprints(bundle: Path) -> dict[str, str]:
    """The split, ``train`` or ``val``, of each image that a bundle's training saw, by the image's fingerprint."""
    path = bundle / FINGERPRINTS
    splits = json.loads(path.read_bytes()) if path.exists() else {}
    return {fingerprint: split for split in ("val", "train") for fingerprint in splits.get(split, ())}
