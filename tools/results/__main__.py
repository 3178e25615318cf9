"""Runs the experiments that have not finished, then rewrites their tables in docs/results.md."""

from __future__ import annotations

import argparse
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from multirater.errors import InputError, one_line_errors
from multirater.hardware import keep_freed_memory
from multirater.shipped import BUNDLES

from .experiments import EXPERIMENTS
from .jobs import Job
from .tables import tables

PAGE = BUNDLES.parent / "docs" / "results.md"


def with_table(page: str, name: str, table: str) -> str:
    """The page with what lies between ``<!-- name -->`` and the next ``<!-- end -->`` replaced."""
    page, count = re.subn(f"(?s)(<!-- {name} -->\n).*?(?=<!-- end -->)", lambda at: f"{at[1]}\n{table}\n\n", page)
    if count != 1:
        raise InputError(f"{PAGE}: expected one place for the table {name}, found {count}")
    return page


def main() -> None:
    """Read the command line and run."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="for bundles and scores; default: %(default)s")
    parser.add_argument("--jobs", type=int, default=2, help="at once, one core each; default: %(default)s")
    arguments = parser.parse_args()
    if "MULTIRATER_DATA" not in os.environ:
        raise InputError("MULTIRATER_DATA: expected the folder that holds lidc/ and qubiq/, found no such variable")
    data = Path(os.environ["MULTIRATER_DATA"]).resolve()
    jobs = {name: EXPERIMENTS[name](data, arguments.runs.resolve()) for name in arguments.only}
    with ThreadPoolExecutor(arguments.jobs) as pool:
        list(pool.map(Job.run, [job for own in jobs.values() for job in own]))
    keep_freed_memory()
    for experiment, own in jobs.items():
        for name, table in tables(experiment, own, data).items():
            PAGE.write_text(with_table(PAGE.read_text(encoding="utf-8"), name, table), encoding="utf-8")


if __name__ == "__main__":
    with one_line_errors():
        main()
