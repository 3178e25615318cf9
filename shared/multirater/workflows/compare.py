"""``multirater compare``: paired differences between two sets of scores."""

from pathlib import Path

from ..evaluation.comparison import Comparison
from ..evaluation.score_tables import ScoreTable
from ..reports.comparison import comparison_files
from ..system.files import exclusive
from ..system.outputs import OutputFolder


def compare(first: Path, second: Path, output: Path, overwrite: bool = False) -> None:
    """Write the second's scores less the first's. Each is an evaluation's folder, or its ``cases.csv``."""
    files = comparison_files(Comparison(ScoreTable.from_path(first), ScoreTable.from_path(second)))
    with exclusive(output):
        OutputFolder(output, "compare", overwrite, [first, second]).publish(files)
