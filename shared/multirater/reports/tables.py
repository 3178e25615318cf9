"""Tables as CSV."""

import pandas as pd


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def csv_bytes(table: pd.DataFrame) -> bytes:
    """A table in which a name that a spreadsheet would take for a formula has an apostrophe before it."""
    return table.map(_as_text).to_csv(index=False, float_format="%.6g", lineterminator="\n").encode(errors="replace")
