"""Times each group, and rewrites its table in docs/speed.md. Nothing else should be running."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

from multirater.errors import one_line_errors
from results.pages import data_folder, markdown, write_table

from .gpu import gpu
from .labels import fusion, reports
from .parts import parts
from .raters import raters
from .slices import commands, python
from .steps import training
from .surfaces import surfaces
from .volumes import ct, scale

BESIDE = ["Work", "Time, peak memory", "Baseline", "Its time, peak memory", "Speed-up"]
GROWTH = ["Work", "Time, peak memory", "At ten times the size", "Growth in time"]
GROUPS = {
    group.__name__: group for group in (python, commands, ct, scale, training, raters, parts, fusion, surfaces, reports)
}


def main() -> None:
    """Read the command line and run."""
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    groups = GROUPS | {"gpu": gpu}
    parser.add_argument("--only", nargs="+", choices=groups, default=list(GROUPS), help="default: all but gpu")
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as scratch:
            rows = list(groups[name](data_folder(), Path(scratch)))
        headings = GROWTH if name == "scale" else BESIDE if any(cells[2] for cells in rows) else BESIDE[:2]
        write_table(name, markdown(headings, (cells[: len(headings)] for cells in rows)))


if __name__ == "__main__":
    with one_line_errors():
        main()
