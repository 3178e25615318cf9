"""Reading back the ``cases.csv`` of an evaluation, of this release or an earlier one."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError, reading
from ..io.names import squeezed_name
from ..io.tables import Table, read_table
from .scores import USES

BEST_END = {
    **dict.fromkeys(["dice", "truth_dice", "qubiq_dice"], 1),
    "ged": -1,
    **dict.fromkeys(["hungarian_iou", "similarity", "q_score"], 1),
    "diversity": 0,
    **dict.fromkeys(["calibration_error", "brier", "confident_errors"], -1),
    "error_auc": 1,
    **dict.fromkeys(["interval_coverage", "interval_width"], 0),
    "relative_crps": -1,
    "correct": 1,
}
"""By column that is compared, 1 if higher is better, -1 if lower is, and 0 if neither."""

TEXTS = ("structure", "patient", "truth", *USES)
ADVICE = "Give the --output_dir of an evaluate or score command."


def _header_rank(names: set[str]) -> float:
    return {"case", "structure", "ged"} <= names or {"image", "correct"} <= names


def _numbers(table: Table, column: int) -> list[float]:
    numbers = pd.to_numeric(pd.Series(table.cells(column)), errors="coerce").tolist()
    for index, (cell, number) in enumerate(zip(table.cells(column), numbers, strict=True)):
        if cell and not np.isfinite(number):
            raise InputError(
                f"{table.place(index)} has {cell!r} as its {table.header[column]}. Give a number such as 0.9."
            )
    return numbers


@dataclass(frozen=True, eq=False)
class ScoreTable:
    """One set of scores.

    Attributes:
        rows: with a ``case``, a ``structure`` that is empty for class labels, and the other known columns it has.
        setup: the ``metrics.json`` beside it, if there is one.
    """

    path: Path
    rows: pd.DataFrame
    setup: dict[str, Any]

    @property
    def of_classes(self) -> bool:
        """Whether class labels were scored, rather than masks."""
        return "correct" in self.rows

    @classmethod
    def from_path(cls, place: Path) -> ScoreTable:
        """From an output folder, or its table."""
        path = place / "cases.csv" if place.is_dir() else place
        if not path.is_file():
            raise InputError(f"{path} does not exist. {ADVICE}")
        table = read_table(path, _header_rank, "that evaluate or score writes")
        if not table.rows:
            raise InputError(f"{path} has no scores. {ADVICE}")
        columns: dict[str, Any] = {"case": table.cells(table.column("case", "image"))}
        columns["structure"] = ""
        for name in (*TEXTS, *BEST_END, "raters", "wrong_voxels"):
            if (index := table.column(squeezed_name(name))) is not None:
                columns[name] = table.cells(index) if name in TEXTS else _numbers(table, index)
        rows = pd.DataFrame(columns)
        if (repeated := np.flatnonzero(rows.duplicated(["case", "structure"]))).size:
            raise InputError(
                f"{table.place(int(repeated[0]))} scores {rows['case'][repeated[0]]} a second time. Keep one."
            )
        metrics = path.with_name("metrics.json")
        with reading(metrics):
            setup = dict(json.loads(metrics.read_bytes())) if path.name == "cases.csv" and metrics.exists() else {}
        return cls(place, rows, setup)
