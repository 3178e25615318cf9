"""Cases listed in a CSV manifest or a MONAI datalist. Paths count from the listing's own folder."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import InputError
from .cases import SPLIT_NAMES, Case, MaskFile
from .images import image_stem
from .tables import locate, read_split, read_table, read_text

COLUMNS = ("case", "image", "rater", "mask")
OPTIONAL_COLUMNS = ("structure", "patient", "split")


def read_manifest(path: Path) -> list[Case]:
    """One row per mask. A row with no mask lists its image alone; patient and split may be given on any one row."""
    facts: dict[str, dict[str, str]] = {}
    masks: dict[str, list[MaskFile]] = {}
    table = read_table(path, set(COLUMNS).issubset, ", ".join(COLUMNS) + " (confusion_cnn_mnist reads class labels)")
    for where, row in table.records(COLUMNS + OPTIONAL_COLUMNS):
        for column in ["case", "image"] + ["rater"] * bool(row.get("mask")):
            if not row.get(column):
                raise InputError(f"{where}: expected a value under {column}, found none")
        row["split"] = read_split(row["split"], where) or ""
        name = row["case"]
        row["image"] = str(locate(path, row["image"]))
        known = facts.setdefault(name, {})
        for column in ("image", "patient", "split"):
            if row.get(column) and known.setdefault(column, row[column]) != row[column]:
                raise InputError(
                    f"{where}: expected one {column} for case {name}, found {known[column]} and {row[column]}"
                )
        if row.get("mask"):
            mask = MaskFile(locate(path, row["mask"]), row["rater"], row.get("structure") or None)
            masks.setdefault(name, []).append(mask)
    return [
        Case(name, (Path(known["image"]),), tuple(masks.get(name, ())), known.get("patient", name), known.get("split"))
        for name, known in facts.items()
    ]


def _datalist_case(path: Path, entry: Any, split: str) -> Case:
    entry = {"image": entry} if isinstance(entry, str) else entry
    files = [entry["image"]] if isinstance(entry["image"], str) else entry["image"]
    images = tuple(locate(path, file) for file in files)
    labels = entry.get("label") or {}
    if isinstance(labels, str):
        labels = {entry.get("rater", "rater1"): labels}
    elif isinstance(labels, list):
        labels = {f"rater{number}": label for number, label in enumerate(labels, start=1)}
    masks = tuple(MaskFile(locate(path, label), str(rater)) for rater, label in labels.items() if label)
    parts = images[0].relative_to(path.parent).parts if images[0].is_relative_to(path.parent) else images[0].parts[-2:]
    stem = image_stem(parts[-1]) or parts[-1]
    name = str(entry.get("case", "/".join(parts[:-1] if stem == "image" and parts[:-1] else (*parts[:-1], stem))))
    return Case(name, images, masks, str(entry.get("patient", name)), split)


def read_datalist(path: Path) -> list[Case]:
    """Lists under ``training``, ``validation`` and ``test``; a ``label`` is a path, a list, or a path per rater."""
    cases: dict[tuple[str, tuple[Path, ...], str | None], Case] = {}
    text = read_text(path)
    try:
        for section, entries in json.loads(text).items():
            for entry in entries if section.lower() in SPLIT_NAMES else ():
                case = _datalist_case(path, entry, SPLIT_NAMES[section.lower()])
                key = case.name, case.images, case.split
                cases[key] = replace(case, masks=cases[key].masks + case.masks) if key in cases else case
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError) as error:
        expected = '{"training": [{"image": ..., "label": ...}]}'
        raise InputError(f"{path}: expected a datalist like {expected}, found a fault: {error!r}") from error
    return list(cases.values())
