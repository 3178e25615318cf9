"""The one report: a page of headline figures, pictures and tables that needs no other file."""

from __future__ import annotations

import base64
import logging
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..io.tables import csv_bytes

logger = logging.getLogger(__name__)

MOST_ROWS = 5000


@dataclass(frozen=True)
class Headline:
    """One of the few numbers that matter, and what it means."""

    name: str
    value: float
    meaning: str
    interval: Sequence[float] | None = None


@dataclass(frozen=True)
class Picture:
    png: bytes
    description: str

    @property
    def address(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png).decode()


@dataclass(frozen=True)
class Table:
    """Rows that the page lets its reader sort, and that also go into a file if it is named."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    file: str | None = None


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    parts: Sequence[Picture | Table] = ()


def leakage_warnings(summary: Mapping[str, Any]) -> list[str]:
    """Warnings of cases that the weights have met before, and of unfinished training."""
    uses = {"trained": summary["trained_on"], "chosen": summary["chosen_on"]}
    warnings = [
        f"The weights were {use} on {len(own)} of these cases, which flatters them." for use, own in uses.items() if own
    ]
    if summary.get("unfinished_training"):
        warnings.append("The bundle's training did not finish, so these are the scores of interim weights.")
    for warning in warnings:
        logger.warning("%s", warning)
    return warnings


def _shown(value: Any) -> str:
    if value is None or value != value:
        return "unknown"
    if isinstance(value, bool):
        return "yes" if value else ""
    if isinstance(value, numbers.Integral):
        return f"{value:,}"
    if isinstance(value, numbers.Real):
        return f"{value:,.0f}" if abs(float(value)) >= 1000 else f"{value:.3f}"
    return str(value)


def report_files(
    title: str, lead: str, headlines: Sequence[Headline], sections: Sequence[Section], warnings: Sequence[str] = ()
) -> dict[str, bytes]:
    """The tables' own files, and ``report.html``."""
    import jinja2  # only reports need it

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["shown"] = _shown
    template = environment.from_string(Path(__file__).with_name("report.html").read_text(encoding="utf-8"))
    page = template.render(
        title=title, lead=lead, headlines=headlines, sections=sections, warnings=warnings, most=MOST_ROWS
    )
    tables = [part for section in sections for part in section.parts if isinstance(part, Table)]
    files = {table.file: csv_bytes(table.header, table.rows) for table in tables if table.file}
    return files | {"report.html": page.encode(errors="replace")}
