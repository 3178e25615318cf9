"""``cases.csv`` of a prediction: a row per case and structure, the most doubtful first."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..io.tables import csv_bytes
from ..system.outputs import RECORD, written_in
from .outputs import SUMMARY

CASE_LIST = "cases.csv"
COLUMNS = [
    *["case", "structure", "review", "review_reasons", "expected_dice", "volume", "volume_low", "volume_high"],
    *["volume_unit", "novelty", "epistemic", "calibrated", "note"],
]


def doubt(summary: Mapping[str, Any]) -> float:
    """Orders summaries: from 1 to 2 if it is flagged for review, and else from 0 to 1 by the Dice that it may lack."""
    lacking = summary["epistemic"] if summary["expected_dice"] is None else 1 - summary["expected_dice"]
    return float(bool(summary["review"]) + lacking)


def _row(summary: Mapping[str, Any]) -> list[Any]:
    low, high = summary["volume_interval"] or (None, None)
    cells = {"volume": summary["consensus_volume"], "volume_low": low, "volume_high": high}
    cells["review_reasons"] = " ".join(summary["review_reasons"])
    return [{**summary, **cells}[column] for column in COLUMNS]


def check_case_list(folder: Path, *commands: str) -> None:
    """Refuse, before any work, a folder in which a command other than these has written a file of that name."""
    if folder / CASE_LIST in written_in(folder, commands, CASE_LIST):
        raise InputError(f"{folder / CASE_LIST} is another command's list of cases. Choose another --output_dir.")


def saved_summaries(folder: Path) -> Iterator[dict[str, Any]]:
    """Those in a prediction's folder that this release wrote, and that nobody has edited since."""
    for case_folder in sorted(record.parent for record in folder.rglob(RECORD)):
        summaries = (json.loads(path.read_bytes()) for path in sorted(written_in(case_folder, named=SUMMARY)))
        yield from (summary for summary in summaries if "case" in summary)


def case_list(summaries: Iterable[Mapping[str, Any]]) -> dict[str, bytes]:
    """The file, from each structure's summary."""
    return {
        CASE_LIST: csv_bytes(
            COLUMNS, map(_row, sorted(summaries, key=lambda each: (-doubt(each), each["case"], each["structure"])))
        )
    }
