"""Class labels in a long or wide CSV."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import InputError
from .cases import natural_key, spelling_faults
from .tables import Table, locate, read_split, read_table
from .votes import Item, Labelling, Votes

IMAGE = ("image", "task", "item", "question")
RATER = ("rater", "annotator", "worker")
LABEL = ("label", "answer")
FACTS = ("truth", "split", "patient")
TRUTH = re.compile(r"ground[ _-]?truth|true[ _-]?(label|class)|gold([ _-]?(label|standard))?", re.IGNORECASE)
NUMBER = re.compile(r"[+-]?\d+(\.\d*)?")
NOT_AVAILABLE = {"na", "n/a", "#n/a", "nan", "<na>"}
MAX_CLASSES = 1000
MAX_ENTRIES = 2**26  # of all confusion matrices together


def class_name(text: str) -> str:
    """A spreadsheet or pandas writes ``3.0`` for 3 in a column with gaps, and may use a typographic minus."""
    plain = text.replace("\N{MINUS SIGN}", "-")
    return match[1] if (match := re.fullmatch(r"(-?\d+)(?:[.,]0+)?", plain)) else unicodedata.normalize("NFC", text)


def _in_order(classes: set[str]) -> list[str]:
    numeric = all(NUMBER.fullmatch(name) for name in classes)
    return sorted(classes, key=lambda name: (float(name), name)) if numeric else sorted(classes, key=natural_key)


def _long_cells(table: Table, image: int) -> Iterator[tuple[str, str, str]]:
    rater, label = table.column(*RATER), table.column(*LABEL)
    assert rater is not None
    assert label is not None
    for number, row in table.rows:
        if row[label] and not row[rater]:
            raise InputError(f"{table.path}, line {number}: expected a value under rater, found none")
        yield row[image], row[rater], row[label]


def _wide_cells(table: Table, image: int) -> Iterator[tuple[str, str, str]]:
    facts = {image, *(table.column(name) for name in FACTS)}
    raters = {at: name for at, name in enumerate(table.header) if at not in facts and name}
    if table.column(*RATER) is not None or (table.column(*LABEL) is not None and len(raters) > 1):
        raise InputError(f"{table.path}: expected image, rater and label, or a column per rater, found {table.header}")
    if len(set(raters.values())) < len(raters):
        raise InputError(f"{table.path}: expected one column per rater, found several alike in {table.header}")
    for number, row in table.rows:
        if stray := [cell for at, cell in enumerate(row) if cell and at > image and not table.header[at]]:
            raise InputError(f"{table.path}, line {number}: expected a rater's name above {stray[0]!r}, found none")
        yield from ((row[image], name, row[at]) for at, name in raters.items())


def _gaps(labels: set[str], is_wide: bool, path: Path) -> set[str]:
    """What stands for no label. ``NA`` does among numbers; among words it may be a class."""
    marks = {label for label in labels if label.lower() in NOT_AVAILABLE}
    if all(NUMBER.fullmatch(label) for label in labels - marks - {""}):
        return marks | {""}
    if marks and is_wide and "" not in labels:
        raise InputError(
            f"{path}: expected empty cells for missing labels, found {min(marks)!r}, which may be a class or a gap; "
            "empty those cells, or use the columns image, rater and label"
        )
    return {""}


def _check_columns(labelling: Labelling, path: Path) -> None:
    """In a wide table, a column of remarks or ages would pass for a rater."""
    votes = labelling.votes
    used = np.zeros((votes.raters, votes.classes), bool)
    used[votes.rater, votes.label] = True
    shared = used.sum(axis=0) > 1
    for rater in np.flatnonzero(used.any(axis=1) & ~used[:, shared].any(axis=1)).tolist() if shared.any() else ():
        raise InputError(
            f"{path}: expected a rater's labels under {labelling.raters[rater]}, found only values that no other "
            f"column has, such as {labelling.classes[used[rater].argmax()]!r}; delete it, or use the long form"
        )


def _items(table: Table, image: int) -> list[Item]:
    facts: dict[str, dict[str, str]] = {}
    for (where, row), (_, cells) in zip(table.records(FACTS), table.rows, strict=True):
        if not cells[image]:
            raise InputError(f"{where}: expected a value under image, found none")
        known = facts.setdefault(cells[image], {})
        row |= {"split": read_split(row["split"], where) or "", "truth": class_name(row["truth"])}
        for column, text in row.items():
            if text and known.setdefault(column, text) != text:
                raise InputError(f"{where}: expected one {column} for {cells[image]}, found {known[column]} and {text}")
    return [
        Item(name, locate(table.path, name), own.get("patient", name), own.get("split"), own.get("truth"))
        for name, own in sorted(facts.items(), key=lambda pair: natural_key(pair[0]))
    ]


def labelling_faults(labelling: Labelling) -> Iterator[InputError]:
    """Names that only look alike, one file under two names, and patients in two splits."""
    yield from spelling_faults("rater", labelling.raters)
    yield from spelling_faults("label", {*labelling.classes, *(item.truth for item in labelling.items if item.truth)})
    files: dict[Path, Item] = {}
    patients: dict[str, Item] = {}
    for item in labelling.items:
        if (other := files.setdefault(item.path, item)) is not item:
            yield InputError(f"image {item.name}: expected one spelling, found {other.name!a} and {item.name!a}")
        if (other := patients.setdefault(item.patient, item)).split != item.split:
            yield InputError(
                f"patient {item.patient}: expected one split, found {other.split or 'none'} ({other.name}) "
                f"and {item.split or 'none'} ({item.name})"
            )


def read_label_table(path: Path) -> Table:
    """A CSV with a column of images."""
    table = read_table(path, lambda names: not names.isdisjoint(IMAGE), "image, rater, label, or image and each rater")
    return replace(table, header=["truth" if TRUTH.fullmatch(name) else name for name in table.header])


def to_labelling(table: Table) -> Labelling:
    """The order of the rows changes nothing. If a rater labelled an image twice, both labels count."""
    image = table.column(*IMAGE)
    assert image is not None
    items = _items(table, image)
    is_wide = table.column(*RATER) is None or table.column(*LABEL) is None
    cells = list((_wide_cells if is_wide else _long_cells)(table, image))
    named = {text: class_name(text) for text in {label for *_, label in cells}}
    gaps = _gaps(set(named.values()), is_wide, table.path)
    raters, classes = sorted({r for _, r, _ in cells if r}, key=natural_key), _in_order(set(named.values()) - gaps)
    if len(classes) > MAX_CLASSES or len(raters) * len(classes) ** 2 > MAX_ENTRIES:
        raise InputError(
            f"{table.path}: expected at most {MAX_CLASSES} classes, and raters x classes x classes of at most "
            f"{MAX_ENTRIES:,}, found {len(classes)} classes and {len(raters)} raters"
        )
    numbers = [{name: k for k, name in enumerate(names)} for names in ([i.name for i in items], raters, classes)]
    cast = [(numbers[0][i], numbers[1][r], numbers[2][named[text]]) for i, r, text in cells if named[text] not in gaps]
    item, rater, label = np.array(sorted(cast), int).reshape(-1, 3).T
    items = [replace(own, truth=None) if own.truth in gaps else own for own in items]
    labelling = Labelling(items, raters, classes, Votes(item, rater, label, len(items), len(raters), len(classes)))
    if is_wide:
        _check_columns(labelling, table.path)
    return labelling


def read_labelling(path: Path) -> Labelling:
    """A table of class labels that has none of the `labelling_faults`."""
    labelling = to_labelling(read_label_table(path))
    for fault in labelling_faults(labelling):
        raise fault
    return labelling
