"""The tables in docs/, and the data that they are measured on."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from multirater.errors import InputError
from multirater.shipped import BUNDLES


def data_folder() -> Path:
    """Where the real data lies."""
    if "MULTIRATER_DATA" not in os.environ:
        raise InputError("MULTIRATER_DATA: expected the folder that holds lidc/, mnist/ and so on, found no variable")
    return Path(os.environ["MULTIRATER_DATA"]).resolve()


def markdown(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])


def write_table(name: str, table: str) -> None:
    """Replace what lies between ``<!-- name -->`` and the next ``<!-- end -->``, on whichever page has that place."""
    texts = {path: path.read_text(encoding="utf-8") for path in (BUNDLES.parent / "docs").rglob("*.md")}
    pages = [path for path, text in texts.items() if f"<!-- {name} -->" in text]
    if len(pages) != 1:
        raise InputError(f"{len(pages)} pages have a place for the table {name}. Give it one.")
    between = f"(?s)(<!-- {name} -->\n).*?(?=<!-- end -->)"
    pages[0].write_text(re.sub(between, lambda at: f"{at[1]}\n{table}\n\n", texts[pages[0]]), encoding="utf-8")
