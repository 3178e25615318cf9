"""The one report: a page of findings, figures, tables and cases that needs no other file."""

import base64
import logging
import numbers
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..io.tables import csv_bytes
from .viewer import Viewer

logger = logging.getLogger(__name__)

MOST_ROWS = 2000
LONGEST_FILE_NAME = 60


@dataclass(frozen=True)
class Headline:
    """One of the few numbers that matter, and what it means."""

    name: str
    value: float
    meaning: str
    interval: Sequence[float] | None = None


@dataclass(frozen=True)
class Figure:
    """A PNG file for the page, and its alternative text. `drawing.rendered` makes one from a Matplotlib figure.

    Attributes:
        svg: the same figure for publication. It is saved in ``figures/``, under its ``name`` or else its description.
    """

    png: bytes
    description: str
    svg: bytes | None = None
    name: str = ""


@dataclass(frozen=True)
class Table:
    """Rows that the page lets its reader sort and filter, and that also go into a file if it is named.

    On the page, the columns ``x_low`` and ``x_high`` become an interval beside ``x``. Choosing a row shows its ``case``
    and ``structure`` in the page's `Viewer`, with the outlines of its ``rater`` and ``other`` stressed.

    Attributes:
        shown: the columns for the page, if not all.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    file: str | None = None
    shown: Sequence[str] | None = None

    @property
    def intervals(self) -> list[str]:
        """The columns that two others bound."""
        return [name for name in self.header if f"{name}_low" in self.header and f"{name}_high" in self.header]

    @property
    def columns(self) -> list[str]:
        """The page's headings."""
        bounds = {name + end for name in self.intervals for end in ("_low", "_high")}
        return [name for name in self.shown or self.header if name not in bounds]

    @property
    def records(self) -> list[dict[str, Any]]:
        """The page's rows, by column."""
        return [dict(zip(self.header, row, strict=True)) for row in self.rows[:MOST_ROWS]]


@dataclass(frozen=True)
class Section:
    """A heading with its text. The page leaves out a section without parts, and has at most one `Viewer`."""

    title: str
    text: str
    parts: Sequence[Figure | Table | Viewer] = ()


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
        size = abs(float(value))
        return f"{value:z,.{0 if size >= 1000 else 1 if size >= 100 else 3}f}"
    return str(value)


def _figure_files(figures: Sequence[Figure]) -> dict[str, Figure]:
    """The figures for publication, by file names that hold only plain letters and digits of users' text."""
    files = {}
    uses: Counter[str] = Counter()
    for figure in figures:
        words = re.findall("[a-z0-9]+", (figure.name or figure.description).lower())
        stem = "_".join(words)[:LONGEST_FILE_NAME] or "figure"
        uses[stem] += 1
        files[f"figures/{stem}.svg" if uses[stem] == 1 else f"figures/{stem}-{uses[stem]}.svg"] = figure
    return files


def report_files(
    title: str,
    lead: str,
    headlines: Sequence[Headline],
    sections: Sequence[Section],
    warnings: Sequence[str] = (),
    findings: Sequence[str] = (),
    methods: str = "",
) -> dict[str, bytes]:
    """The tables' and figures' own files, and ``report.html``. All text is shown as it is, never as markup.

    Args:
        findings: plain sentences, with which the page opens.
        methods: a paragraph on the definitions and settings, which ends the page and is saved as ``methods.txt``.
    """
    import jinja2  # only reports need it

    sections = [section for section in sections if section.parts]
    parts = [part for section in sections for part in section.parts]
    figures = _figure_files([part for part in parts if isinstance(part, Figure) and part.svg])
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.filters["formatted"] = _formatted
    page = environment.get_template("report.html").render(
        title=title,
        lead=lead,
        headlines=headlines,
        sections=sections,
        warnings=warnings,
        findings=findings,
        methods=methods,
        figure_files={figure: name for name, figure in figures.items()},
        viewer=next((part for part in parts if isinstance(part, Viewer)), None),
    )
    files = {part.file: csv_bytes(part.header, part.rows) for part in parts if isinstance(part, Table) and part.file}
    files |= {name: figure.svg for name, figure in figures.items() if figure.svg}
    if methods:
        files["methods.txt"] = f"{methods}\n".encode(errors="replace")
    return files | {"report.html": page.encode(errors="replace")}
