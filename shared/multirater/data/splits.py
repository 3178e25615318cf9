"""Which cases train, which choose the weights, and which are scored."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from ..errors import InputError
from .cases import SPLIT_NAMES

if TYPE_CHECKING:
    from .cases import Case
    from .votes import Item

Member = TypeVar("Member", "Case", "Item")


def with_validation(cases: Sequence[Member], fraction: float, seed: int) -> list[Member]:
    """Give every case a split. If none is for validation, that share of the training patients becomes so."""
    cases = [case if case.split else replace(case, split="train") for case in cases]
    patients = {case.patient for case in cases if case.split == "train"}
    if not patients:
        found = sorted({str(case.split) for case in cases})
        raise InputError(f"dataset_dir: expected labelled training cases, found only the splits {found}")
    if not fraction or any(case.split == "val" for case in cases):
        return cases
    shuffled = sorted(patients, key=lambda patient: hashlib.sha256(f"{seed} {patient!a}".encode()).digest())
    held = set(shuffled[: min(max(round(fraction * len(patients)), 1), len(patients) - 1)])
    return [replace(case, split="val") if case.patient in held else case for case in cases]


def select_split(cases: Sequence[Member], name: str | None) -> tuple[str, list[Member]]:
    """The named split; by default test, else val, else ``all``."""
    found: set[str | None] = {case.split for case in cases}
    usual = "test" if "test" in found else "val" if "val" in found else "all"
    split = SPLIT_NAMES.get(name.lower(), name.lower()) if name else usual
    if split != "all" and split not in found:
        raise InputError(f"split: expected one of {[*sorted(filter(None, found)), 'all']}, found {name!r}")
    return split, [case for case in cases if split in ("all", case.split)]
