"""The files that an evaluation writes."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from ..storage import json_bytes
from .figures import Panel, calibration_picture, cases_picture
from .tables import csv_bytes


def evaluation_files(summary: dict[str, Any], table: pd.DataFrame, worst: Sequence[Panel]) -> dict[str, bytes]:
    """The table of cases, a picture of the worst, a page that needs no other file, and the figures."""
    picture = cases_picture(worst)
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text(encoding="utf-8"), autoescape=True)
    page = template.render(
        summary=summary,
        rows=table.sort_values("ged", ascending=False, kind="stable").to_dict("records"),
        cases_png=base64.b64encode(picture).decode(),
        calibration_png=base64.b64encode(calibration_picture(summary["calibration"])).decode(),
    )
    return {
        "cases.csv": csv_bytes(table),
        "cases.png": picture,
        "report.html": page.encode(errors="replace"),
        "metrics.json": json_bytes(summary),
    }
