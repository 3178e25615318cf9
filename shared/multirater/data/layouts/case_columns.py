"""The columns that any table may use to give a case's patient and split."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence

from ...errors import InputError
from ...io.names import squeezed_name
from ...io.tables import Table
from ..splits import split_named
from .label_cells import NOT_AVAILABLE

ENDINGS = ("id", "uid", "no", "nr", "num", "number", "code", "name", "key", "identifier", "#")
PEOPLE = ("patient", "subject", "participant", "subj")
OWNERS = (*PEOPLE, "pat", "pt", "person", "patients", "patient's")
USUAL = (*PEOPLE, *(who + end for who in OWNERS for end in ENDINGS), "pid", "mrn")
QUALIFIERS = ("", "anon", "anonymous", "anonymised", "anonymized", "pseudo", "hashed", "unique", "study", "dicom")
PATIENT = tuple(qualifier + name for qualifier in QUALIFIERS for name in USUAL)
FLAG = re.compile(r"(?:is|in)?(train|training|validation|test|testing|h[oe]ldout)(?:set)?|(?:is|in)(val)")
SPLIT = ("split", "subset", "partition", "datasplit", "splitname")
PRECEDENCE = ("", "train", "test", "val")  # where columns differ, the last counts
YES = ("1", "1.0", "true", "yes", "y", "x")
NO = ("0", "0.0", "false", "no", "n", "")


def _are_classes(table: Table, named: Mapping[str, str | None]) -> bool:
    """Whether a column's words name no split, but for a ``train`` that several raters saw."""
    words = [cell for cell, split in named.items() if split]
    if len(words) != 1:
        return not words
    return len({column for _, row in table.rows for column, cell in enumerate(row) if cell == words[0]}) > 1


def _splits(table: Table, taken: Collection[int | None]) -> tuple[list[int], list[str]]:
    """The columns that give splits, by their name or their content, and each row's split."""
    columns = []
    splits = [""] * len(table.rows)
    for column, name in enumerate(map(squeezed_name, table.header)):
        cells = table.cells(column)
        distinct = set(cells)
        if column in taken or (len(distinct) > 20 and name not in SPLIT):
            continue
        named = {cell: split_named(cell) for cell in distinct if cell}
        flag = FLAG.fullmatch(name)
        flagged = split_named(flag[1] or flag[2]) if flag else None
        if flagged and all(cell.lower() in YES + NO for cell in distinct):
            otherwise = "test" if flagged == "train" else ""
            stated = [flagged if cell.lower() in YES else otherwise for cell in cells]
        elif name in SPLIT or (2 * sum(map(bool, named.values())) >= len(named) and not _are_classes(table, named)):
            if unknown := next((cell for cell, split in sorted(named.items()) if not split), None):
                where = table.place(cells.index(unknown))
                raise InputError(f"{where} has {unknown!r} under {table.header[column]}. Write train, val or test.")
            stated = [named.get(cell) or "" for cell in cells]
        else:
            continue
        columns.append(column)
        splits = [max(pair, key=PRECEDENCE.index) for pair in zip(splits, stated, strict=True)]
    return columns, splits


def case_columns(table: Table, taken: Collection[int | None]) -> tuple[list[int | None], dict[str, list[str]]]:
    """The columns not ``taken`` that give patients and splits; and each row's ``patient`` and ``split``."""
    patient = table.column(*PATIENT)
    columns, splits = _splits(table, {*taken, patient})
    patients = ["" if cell.lower() in NOT_AVAILABLE else cell for cell in table.cells(patient)]
    return [patient, *columns], {"patient": patients, "split": splits}


def facts_by_case(table: Table, names: Sequence[str], facts: Mapping[str, Sequence[str]]) -> dict[str, dict[str, str]]:
    """Each case's facts, which may be given on any of its rows and must not differ between them."""
    cases: dict[str, dict[str, str]] = {name: {} for name in names}
    for fact, cells in facts.items():
        for index, (name, cell) in enumerate(zip(names, cells, strict=True)):
            if cell and cases[name].setdefault(fact, cell) != cell:
                raise InputError(
                    f"{table.place(index)} gives {name} the {fact} {cell}, but another line gives it "
                    f"{cases[name][fact]}. Keep one."
                )
    return cases


def rater_cells(table: Table, column: int | None, needed: Sequence[object]) -> list[str]:
    """`required_cells`, with accents encoded in one way."""
    return [unicodedata.normalize("NFC", cell) for cell in required_cells(table, column, needed)]


def required_cells(table: Table, column: int | None, needed: Sequence[object] | None = None) -> list[str]:
    """A column's cells, which must be filled: on every row, or on those where ``needed`` is true."""
    cells = table.cells(column)
    for index, cell in enumerate(cells):
        if not cell and (needed is None or needed[index]):
            raise InputError(f"{table.place(index)} has nothing under {table.header[column or 0]}. Fill it in.")
    return cells
