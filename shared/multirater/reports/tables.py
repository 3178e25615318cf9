"""Tables as CSV."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

FORMULA = re.compile(r"(?![+-]\d+(\.\d*)?\Z)[=+\-@\t\r]")


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if FORMULA.match(value) else value
    if isinstance(value, float):
        return "" if value != value else f"{value:.6g}"
    return value


def csv_bytes(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> bytes:
    """A table in which a name that a spreadsheet would take for a formula has an apostrophe before it."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(_cell, row) for row in (header, *rows))
    return buffer.getvalue().encode(errors="replace")


def unguarded(cell: str) -> str:
    """A cell's text without the apostrophe that `csv_bytes` put before it."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell[1:]) else cell
