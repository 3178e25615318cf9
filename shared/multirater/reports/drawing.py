"""Matplotlib figures as PNG files for the page, and as SVG files for publication."""

from __future__ import annotations

import io
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import PIL.Image

from . import page

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DPI = 90
PRINT_DPI = 300  # of what an SVG file holds as an image
SVG_SETTINGS: Any = {"svg.fonttype": "none", "svg.hashsalt": "multirater"}  # text stays editable, and ids repeat


def new_figure(width: float, height: float, **options: Any) -> Figure:
    """An empty Matplotlib figure, with its size in inches."""
    from matplotlib.figure import Figure  # slow to import, and only reports need it

    return Figure(figsize=(width, height), dpi=DPI, **options)


def literal(name: str, most: int = 24) -> str:
    """A user's name as text that Matplotlib does not read as a formula, cut to its end if it is long."""
    name = "".join(letter if letter.isprintable() else "?" for letter in " ".join(name.split()))
    return (name if len(name) <= most else "…" + name[1 - most :]).replace("$", r"\$")


def _saved(figure: Figure, **options: Any) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of letters that the font lacks
        figure.savefig(buffer, **options)
    return buffer.getvalue()


def png(figure: Figure) -> bytes:
    """A figure as a PNG file, with the same bytes from run to run."""
    return _saved(figure, format="png")


def rendered(figure: Figure, description: str, name: str = "") -> page.Figure:
    """A figure for the page, which is also saved for publication as ``figures/<name>.svg``."""
    import matplotlib

    preview = png(figure)
    figure.set_layout_engine(None)  # it is laid out now
    with matplotlib.rc_context(SVG_SETTINGS):
        svg = _saved(figure, format="svg", dpi=PRINT_DPI, metadata={"Date": None})
    return page.Figure(preview, description, svg, name)


def stacked(files: Sequence[bytes]) -> bytes:
    """PNG files, one below the other."""
    images = [PIL.Image.open(io.BytesIO(file)) for file in files]
    sheet = PIL.Image.new("RGB", (max(part.width for part in images), sum(part.height for part in images)), "white")
    for index, image in enumerate(images):
        sheet.paste(image, (0, sum(part.height for part in images[:index])))
    buffer = io.BytesIO()
    sheet.save(buffer, format="png")
    return buffer.getvalue()
