"""Class labels from several raters, with gaps, and the long or wide table that holds them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import sparse

from ..errors import InputError
from .cases import natural_key, spelling_faults
from .tables import Table, locate, read_split, read_table

IMAGE = ("image", "task", "item", "question")
RATER = ("rater", "annotator", "worker")
LABEL = ("label", "answer")
FACTS = ("truth", "split", "patient")
TRUTH = re.compile(r"ground[ _-]?truth|true[ _-]?(label|class)|gold([ _-]?(label|standard))?", re.IGNORECASE)
NUMBER = re.compile(r"[+-]?\d+(\.\d*)?")
NOT_AVAILABLE = {"na", "n/a", "#n/a", "nan", "<na>"}
WORTH_SPARSE = 2**12
MAX_CLASSES = 1000
MAX_ENTRIES = 2**26  # of all confusion matrices together


@dataclass(frozen=True, eq=False)
class Votes:
    """Rater ``rater[k]`` gave item ``item[k]`` the class ``label[k]``. They are in order of item."""

    item: np.ndarray
    rater: np.ndarray
    label: np.ndarray
    items: int
    raters: int
    classes: int

    @cached_property
    def matrix(self) -> sparse.csr_array | np.ndarray:
        """How often each item (row) got each class from each rater (column ``rater * classes + label``)."""
        where = (self.item, self.rater.astype(np.int64) * self.classes + self.label)
        shape = (self.items, self.raters * self.classes)
        if shape[0] * shape[1] > WORTH_SPARSE:
            return sparse.csr_array((np.ones(len(self.item)), where), shape=shape)
        np.add.at(dense := np.zeros(shape), where, 1)
        return dense

    @cached_property
    def _bounds(self) -> np.ndarray:
        return self.item.searchsorted(np.arange(self.items + 1))

    @property
    def tally(self) -> np.ndarray:
        """``(items, classes)`` counts."""
        flat = np.bincount(self.item * self.classes + self.label, minlength=self.items * self.classes)
        return flat.reshape(self.items, self.classes)

    @property
    def per_rater(self) -> np.ndarray:
        """How many labels each rater gave."""
        return np.bincount(self.rater, minlength=self.raters)

    def of_items(self, chosen: np.ndarray) -> Votes:
        """The votes on some items, numbered anew in that order."""
        counts = self._bounds[chosen + 1] - self._bounds[chosen]
        at = np.repeat(self._bounds[chosen] - counts.cumsum() + counts, counts) + np.arange(counts.sum())
        item = np.repeat(np.arange(len(chosen)), counts)
        return Votes(item, self.rater[at], self.label[at], len(chosen), self.raters, self.classes)

    def by_anyone(self) -> Votes:
        """The same votes, as if one rater had cast them all."""
        return replace(self, rater=np.zeros_like(self.rater), raters=1)

    def where(self, kept: np.ndarray) -> Votes:
        """Some of the votes, on the same items."""
        return replace(self, item=self.item[kept], rater=self.rater[kept], label=self.label[kept])


@dataclass(frozen=True, eq=False)
class Item:
    """Something to classify: a file, or ``pixels`` that are already in memory. ``truth`` is for evaluation alone."""

    name: str
    path: Path
    patient: str
    split: str | None = None
    truth: str | None = None
    pixels: np.ndarray | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class Labelling:
    """Items and the votes on them, with the names that the votes' numbers stand for."""

    items: Sequence[Item]
    raters: Sequence[str]
    classes: Sequence[str]
    votes: Votes

    def __len__(self) -> int:
        return len(self.items)

    def subset(self, kept: Iterable[bool]) -> Labelling:
        """Some of the items."""
        chosen = np.flatnonzero(np.fromiter(kept, bool, len(self)))
        return replace(self, items=[self.items[k] for k in chosen.tolist()], votes=self.votes.of_items(chosen))

    def labelled(self) -> Labelling:
        """The items that somebody labelled."""
        return self.subset(np.bincount(self.votes.item, minlength=len(self)) > 0)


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
