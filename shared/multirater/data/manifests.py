"""Cases listed in a CSV manifest or a MONAI datalist. Paths count from the listing's own folder."""

from __future__ import annotations

import csv
import io
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import InputError
from .cases import SPLIT_NAMES, Case, MaskFile
from .images import image_stem

COLUMNS = ("case", "image", "rater", "mask")
OPTIONAL_COLUMNS = ("structure", "patient", "split")


def read_text(path: Path) -> str:
    """A text file of the user's."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: expected UTF-8 text, found another encoding; save it as UTF-8") from error


def _locate(listing: Path, name: str) -> Path:
    return listing.parent / name.replace("\\", "/")


def _rows(path: Path) -> list[tuple[int, dict[str, str]]]:
    """The numbered rows under the first line that names the columns, whichever separator that line uses."""
    text = read_text(path)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: expected a row of CSV, found: {error}") from error
        for start, (_, cells) in enumerate(lines):
            header = [cell.lower() for cell in cells]
            if set(COLUMNS) <= set(header):
                if twice := [name for name in COLUMNS + OPTIONAL_COLUMNS if header.count(name) > 1]:
                    raise InputError(f"{path}: expected one column called {twice[0]}, found several")
                body = [line for line in lines[start + 1 :] if any(line[1]) and line[1] != cells]
                for number, row in body:
                    if any(row[len(header) :]):
                        raise InputError(f"{path}, line {number}: expected {len(header)} cells, found {len(row)}")
                return [(number, dict(zip(header, row, strict=False))) for number, row in body]
    first = text.strip().partition("\n")[0][:80]
    raise InputError(f"{path}: expected the columns {', '.join(COLUMNS)}, found a first line of {first!r}")


def read_manifest(path: Path) -> list[Case]:
    """One row per mask. A row with no mask lists its image alone; patient and split may be given on any one row."""
    facts: dict[str, dict[str, str]] = {}
    masks: dict[str, list[MaskFile]] = {}
    for number, row in _rows(path):
        where = f"{path}, line {number}"
        for column in ["case", "image"] + ["rater"] * bool(row.get("mask")):
            if not row.get(column):
                raise InputError(f"{where}: expected a value under {column}, found none")
        if row.get("split"):
            if row["split"].lower() not in SPLIT_NAMES:
                raise InputError(f"{where}: expected train, val or test under split, found {row['split']!r}")
            row["split"] = SPLIT_NAMES[row["split"].lower()]
        name = row["case"]
        row["image"] = str(_locate(path, row["image"]))
        known = facts.setdefault(name, {})
        for column in ("image", "patient", "split"):
            if row.get(column) and known.setdefault(column, row[column]) != row[column]:
                raise InputError(
                    f"{where}: expected one {column} for case {name}, found {known[column]} and {row[column]}"
                )
        if row.get("mask"):
            mask = MaskFile(_locate(path, row["mask"]), row["rater"], row.get("structure") or None)
            masks.setdefault(name, []).append(mask)
    return [
        Case(name, (Path(known["image"]),), tuple(masks.get(name, ())), known.get("patient", name), known.get("split"))
        for name, known in facts.items()
    ]


def _datalist_case(path: Path, entry: Any, split: str) -> Case:
    entry = {"image": entry} if isinstance(entry, str) else entry
    files = [entry["image"]] if isinstance(entry["image"], str) else entry["image"]
    images = tuple(_locate(path, file) for file in files)
    labels = entry.get("label") or {}
    if isinstance(labels, str):
        labels = {entry.get("rater", "rater1"): labels}
    elif isinstance(labels, list):
        labels = {f"rater{number}": label for number, label in enumerate(labels, start=1)}
    masks = tuple(MaskFile(_locate(path, label), str(rater)) for rater, label in labels.items() if label)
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
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        expected = '{"training": [{"image": ..., "label": ...}]}'
        raise InputError(f"{path}: expected a datalist like {expected}, found a fault: {error!r}") from error
    return list(cases.values())
