"""CSV files as people and spreadsheets save them."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from .cases import SPLIT_NAMES

HEADER_WITHIN = 50  # lines
CONTROL = re.compile(r"[\x01-\x08\x0e-\x1f]")
TOTALS = ("total", "totals", "grand total", "sum")


def read_text(path: Path) -> str:
    """A text file of the user's."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: expected UTF-8 text, found another encoding; save it as UTF-8") from error


def locate(listing: Path, name: str) -> Path:
    """A path in a listing counts from the listing's own folder."""
    if "\0" in name:
        raise InputError(f"{listing}: expected a path, found {name!r}")
    return listing.parent / name.replace("\\", "/")


def read_split(text: str, where: str) -> str | None:
    """A cell under ``split``."""
    if text and text.lower() not in SPLIT_NAMES:
        raise InputError(f"{where}: expected train, val or test under split, found {text!r}")
    return SPLIT_NAMES.get(text.lower())


@dataclass(frozen=True)
class Table:
    """The header as it was typed, and each row with its line number. Rows are as long as the header."""

    path: Path
    delimiter: str
    header: list[str]
    rows: list[tuple[int, list[str]]]

    def column(self, *names: str) -> int | None:
        """Where the column with the first of these names that occurs is, in any case."""
        header = [cell.lower() for cell in self.header]
        for name in names:
            if header.count(name) > 1:
                raise InputError(f"{self.path}: expected one column called {name}, found several")
            if name in header:
                return header.index(name)
        return None

    def records(self, names: Sequence[str]) -> list[tuple[str, dict[str, str]]]:
        """Each row's place, for messages, and its cells under these columns; empty where there is no such column."""
        columns = {name: self.column(name) for name in names}
        return [
            (f"{self.path}, line {number}", {name: "" if at is None else row[at] for name, at in columns.items()})
            for number, row in self.rows
        ]


def _lines(path: Path, text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        return [(reader.line_num, [cell.replace("\0", "").strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: expected a row of CSV, found: {error}") from error


def read_table(path: Path, is_header: Callable[[set[str]], bool], expected: str) -> Table:
    """The rows under the first line whose lower-case cells make a header, whichever separator that line uses."""
    text = read_text(path)
    top = "".join(text.splitlines(keepends=True)[:HEADER_WITHIN])
    headers = [
        (start, -len(cells), delimiter)
        for delimiter in ",;\t|"
        for start, (_, cells) in enumerate(_lines(path, top, delimiter))
        if is_header({cell.lower() for cell in cells})
    ]
    if not headers:
        first = text.strip().partition("\n")[0][:80]
        raise InputError(f"{path}: expected the columns {expected}, found a first line of {first!r}")
    start, _, delimiter = min(headers)
    (_, header), *lines = _lines(path, text, delimiter)[start:]
    body = [(number, row) for number, row in lines if any(row) and row not in (header, ["```"])]
    for number, row in body:
        if any(row[len(header) :]):
            raise InputError(f"{path}, line {number}: expected {len(header)} cells, found {len(row)}")
        if any("\n" in cell for cell in row) and any(cell.count(delimiter) >= len(header) - 1 > 0 for cell in row):
            raise InputError(f"{path}, line {number}: expected a row, found several in a quote that was left open")
        if CONTROL.search("".join(row)):
            raise InputError(f"{path}, line {number}: expected plain text, found control characters in {row}")
    if body and next(filter(None, body[-1][1])).lower().rstrip(":") in TOTALS:
        raise InputError(f"{path}, line {body[-1][0]}: expected a row of data, found a row of totals; delete it")
    return Table(path, delimiter, header, [(number, (row + [""] * len(header))[: len(header)]) for number, row in body])
