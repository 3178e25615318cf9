"""Tables in, as people and spreadsheets save them, and CSV out."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import InputError, refusing
from .names import squeezed_name

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm")
HEADER_WITHIN = 50  # lines
MAX_CELLS = 2**26
CONTROL = re.compile(r"[\x01-\x08\x0e-\x1f]")
FORMULA = re.compile(r"(?![+-]\d+(\.\d*)?\Z)[=+\-@\t\r]")
TOTALS = ("total", "totals", "grand total", "sum")

Lines = list[tuple[int, list[str]]]


def read_text(path: Path) -> str:
    """A UTF-8 text file of the user's."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def locate(listing: Path, name: str) -> Path:
    """A path in a listing, which counts from the listing's own folder."""
    if "\0" in name:
        raise InputError(f"{listing} has {name!r} in place of a path. Correct it.")
    return listing.parent / name.replace("\\", "/")


@dataclass(frozen=True)
class Table:
    """The header as it was typed, and each row with its line number. Rows are as long as the header."""

    path: Path
    delimiter: str
    header: list[str]
    rows: Lines

    def column(self, *names: str) -> int | None:
        """The position of the first of these `squeezed_name`s that is in the header; None if none is."""
        header = list(map(squeezed_name, self.header))
        for name in names:
            if header.count(name) > 1:
                raise InputError(f"{self.path} has several columns called {name}. Keep one.")
            if name in header:
                return header.index(name)
        return None

    def cells(self, column: int | None) -> list[str]:
        """A column's cells; empty ones for None."""
        return ["" if column is None else row[column] for _, row in self.rows]

    def place(self, index: int) -> str:
        """A row's file and line, for messages."""
        return f"{self.path}, line {self.rows[index][0]},"


def _unguarded(cell: str) -> str:
    """A cell's text without the apostrophe that `csv_bytes` put before it."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell[1:]) else cell


def _csv_lines(path: Path, text: str, delimiter: str) -> Lines:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        return [(reader.line_num, [_unguarded(cell.replace("\0", "").strip()) for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}, is no row of CSV ({error}). Correct it.") from error


def _cell_text(cell: Any) -> str:
    """As Excel shows it: an id of 7 in the format 000 is ``007``."""
    if isinstance(cell.value, int | float) and cell.value % 1 == 0 and not isinstance(cell.value, bool):
        return str(int(cell.value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    return "" if cell.value is None else str(cell.value).strip()


def _sheets(path: Path) -> dict[str, Lines]:
    """The visible sheets of a workbook."""
    import openpyxl

    sheets: dict[str, Lines] = {}
    with refusing(f"{path} cannot be read as a workbook", "Save it as CSV."):
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
        size = 0
        for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
            sheet.reset_dimensions()  # some programs state them wrongly
            for number, row in enumerate(sheet.iter_rows(), start=1):
                sheets.setdefault(sheet.title, []).append((number, list(map(_cell_text, row))))
                if (size := size + len(row) + 1) > MAX_CELLS:
                    raise ValueError(f"it has over {MAX_CELLS:,} cells")
    return sheets


def _best_header(lines: Lines, rank: Callable[[set[str]], float]) -> tuple[float, int, int]:
    """The rank, width and negated position of the line that is most like a header."""
    top = enumerate(lines[:HEADER_WITHIN])
    ranks = [(rank(set(map(squeezed_name, cells))), sum(map(bool, cells)), -at) for at, (_, cells) in top]
    return max(ranks, default=(0, 0, 0))


def _checked_rows(path: Path, header: list[str], lines: Lines, delimiter: str) -> Lines:
    rows = [(number, row) for number, row in lines if any(row) and row not in (header, ["```"])]
    for number, row in rows:
        if any(row[len(header) :]):
            raise InputError(
                f"{path}, line {number}, has {len(row)} cells under a header of {len(header)}. "
                "Put quotes around a cell that holds the separator."
            )
        joined = "".join(row)
        if "\n" in joined and any(cell.count(delimiter) >= len(header) - 1 > 0 for cell in row):
            raise InputError(f"{path}, line {number}, ends a quote that holds several rows. Close the quote.")
        if CONTROL.search(joined):
            raise InputError(f"{path}, line {number}, has control characters in {row}. Remove them.")
    if rows and next(filter(None, rows[-1][1])).lower().rstrip(":") in TOTALS:
        raise InputError(f"{path}, line {rows[-1][0]}, is a row of totals. Delete it.")
    return [(number, (row + [""] * len(header))[: len(header)]) for number, row in rows]


def read_table(path: Path, rank: Callable[[set[str]], float], expected: str) -> Table:
    """The rows of a CSV file or workbook, below whichever line is most like a header.

    Args:
        rank: from a line's `squeezed_name`s to how much it is like the header; 0 if it cannot be.
        expected: the columns, for the message if no line can be.
    """
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        sheets = {title: lines for title, lines in _sheets(path).items() if _best_header(lines, rank)[0]}
        if len(sheets) > 1:
            raise InputError(f"{path} has a table on each of the sheets {', '.join(sheets)}. Keep one.")
        delimiter, lines = "\t", next(iter(sheets.values()), [])
    else:
        text = read_text(path)
        top = "".join(text.splitlines(keepends=True)[:HEADER_WITHIN])
        delimiter = max(",;\t|", key=lambda mark: _best_header(_csv_lines(path, top, mark), rank))
        lines = _csv_lines(path, text, delimiter)
    best, _, before = _best_header(lines, rank)
    if not best:
        raise InputError(f"{path} has no header line that can be recognised. Give it the columns {expected}.")
    (_, header), *body = lines[-before:]
    return Table(path, delimiter, header, _checked_rows(path, header, body, delimiter))


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if FORMULA.match(value) else value
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.6g}"
    return value


def csv_bytes(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> bytes:
    """A CSV file in which a name that a spreadsheet would take for a formula has an apostrophe before it."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(_cell, row) for row in (header, *rows))
    return buffer.getvalue().encode(errors="replace")
