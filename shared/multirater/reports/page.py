"""The one report: a page of headline numbers, figures and tables that needs no other file."""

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
class Figure:
    """A PNG file and its alternative text."""

    png: bytes
    description: str


@dataclass(frozen=True)
class Table:
    """Rows that the page lets its reader sort, and that also go into a file if it is named."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    file: str | None = None


@dataclass(frozen=True)
class Section:
    """A heading with its text. The page leaves out a section without parts."""

    title: str
    text: str
    parts: Sequence[Figure | Table] = ()


def leakage_warnings(summary: Mapping[str, Any]) -> list[str]:
    """Warnings of cases that the weights have met before, and of unfinished training."""
    uses = {"trained": summary["trained_on"], "chosen": summary["chosen_on"]}
    text = "The weights were {} on {} of these cases, so the scores are optimistic."
    warnings = [text.format(use, len(cases)) for use, cases in uses.items() if cases]
    if summary.get("unfinished_training"):
        warnings.append("The bundle's training did not finish, so these are the scores of interim weights.")
    for warning in warnings:
        logger.warning("%s", warning)
    return warnings


def _formatted(value: Any) -> str:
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
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.filters["formatted"] = _formatted
    template = environment.from_string(Path(__file__).with_name("report.html").read_text(encoding="utf-8"))
    page = template.render(
        title=title, lead=lead, headlines=headlines, sections=sections, warnings=warnings, most=MOST_ROWS
    )
    tables = [part for section in sections for part in section.parts if isinstance(part, Table)]
    files = {table.file: csv_bytes(table.header, table.rows) for table in tables if table.file}
    return files | {"report.html": page.encode(errors="replace")}
