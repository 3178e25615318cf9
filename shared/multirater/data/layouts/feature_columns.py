"""The columns of a label table that hold its items' features, in place of a file for each."""

import logging
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from ...errors import InputError, listed
from ...io.formats import format_of
from ...io.names import squeezed_name
from ...io.tables import Table, locate
from .label_cells import NOT_AVAILABLE, names_no_rater

logger = logging.getLogger(__name__)

NUMBERED = re.compile(r"(?:features?|feat|f|x|v|pc|emb|embedding|dim)\.?\d+")
NEGATIVE = re.compile(r"^(?:\((.+)\)|(.+)-)$")
MEASURES = ("age", "sex", "gender", "year", "mean", "median", "count", "total")  # no raters, but possible features
FEW = 5  # numeric columns beside the names of absent images are remarks on them
MOST_GRADES = 20


def _number(cell: str, decimal_mark: str) -> float:
    """Accounting formats put a negative number in brackets, or its sign after it."""
    if cell.endswith((")", "-")):
        cell = NEGATIVE.sub(r"-\1\2", cell)
    try:
        return float(cell.replace(decimal_mark, ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return np.nan


def _numbers(table: Table, column: int) -> np.ndarray | None:
    """A column with NaN for what is no number, which training refuses. None if it holds mostly text, or nothing."""
    cells = table.cells(column)
    numbers = np.array([_number(cell, "." if table.delimiter == "," else ",") for cell in cells])
    filled = sum(bool(cell) and cell.lower() not in NOT_AVAILABLE for cell in cells)
    return numbers if 2 * np.isfinite(numbers).sum() >= max(filled, 1) else None


def _stated(table: Table, chosen: Sequence[str]) -> dict[int, np.ndarray]:
    places = {name: at for at, name in enumerate(table.header)}
    columns = {}
    for name in chosen:
        if name not in places or (numbers := _numbers(table, places[name])) is None:
            raise InputError(f"{table.path} has no column of numbers called {name}, which is a feature. Add it.")
        columns[places[name]] = numbers
    return columns


def _detected(table: Table, taken: Collection[int | None], is_wide: bool) -> dict[int, np.ndarray]:
    """In a wide table, a column of grades is a rater unless its name says otherwise."""
    columns = {}
    for at, name in enumerate(table.header):
        is_remark = not name or (names_no_rater(name) and squeezed_name(name) not in MEASURES)
        if at not in taken and not is_remark and (numbers := _numbers(table, at)) is not None:
            columns[at] = numbers
    if not is_wide:
        return columns
    fractions = {at: np.unique(numbers[np.floor(numbers) < numbers]) for at, numbers in columns.items()}
    numbered = {at for at in columns if NUMBERED.fullmatch(squeezed_name(table.header[at]))}
    features = {at for at in columns if len(fractions[at]) > MOST_GRADES}
    if any((fractions[at] % 0.5).any() for at in numbered):
        features |= numbered
    return {at: columns[at] for at in sorted(features)}


def read_features(
    table: Table, names: Sequence[str], taken: Collection[int | None], is_wide: bool, chosen: Sequence[str] | None
) -> tuple[list[int], dict[str, np.ndarray]]:
    """The feature columns, and each item's vector. There are none if the table's items are files.

    Args:
        names: each row's item.
        chosen: the features' names, if they are known.
    """
    columns = _detected(table, taken, is_wide) if chosen is None else _stated(table, chosen)
    if columns and chosen is None:
        paths = [locate(table.path, name) for name in dict.fromkeys(names)]
        if any(map(Path.exists, paths)) or (len(columns) < FEW and format_of(paths[0])):
            return [], {}
    if not columns:
        return [], {}
    items, first, item = np.unique(np.array(names, object), return_index=True, return_inverse=True)
    for at, numbers in list(columns.items()):
        differs = ~np.isclose(numbers, numbers[first[item]], equal_nan=True)
        if differs.any() and (chosen or squeezed_name(table.header[at]).startswith("feat")):
            row = int(differs.argmax())
            raise InputError(
                f"{table.place(row)} gives {names[row]} another {table.header[at]} than an earlier line. Keep one."
            )
        if differs.any():
            logger.info("The column %s differs within an item, so it is no feature", table.header[at])
            del columns[at]
    if not columns:
        return [], {}
    logger.info("Features: %s", listed(table.header[at] for at in columns))
    vectors = np.column_stack([numbers[first] for numbers in columns.values()]).astype(np.float32)
    return list(columns), dict(zip(items, vectors, strict=True))
