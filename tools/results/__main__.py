"""Runs the experiments that have not finished, then rewrites their tables in docs/results.md."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from multirater.errors import one_line_errors
from multirater.system.devices import keep_freed_memory

from .beside_peer import beside_peer
from .crowds import backbone, crowd_classifiers, crowd_labels
from .digits import mnist, mnist_baselines, mnist_difficulty, mnist_skill
from .experiments import EXPERIMENTS
from .fusion import mask_fusion
from .generated import generated, skill_intervals
from .heads import careless, crowd_masks, heads, newcomers
from .jobs import Job
from .pages import data_folder, write_table
from .planner import planner
from .tables import tables
from .uncertainty import review, two_maps
from .volumes import liver, nodules


def _planar(name: str, data: Path, runs: Path, jobs: int) -> dict[str, str]:
    own = EXPERIMENTS[name](data, runs)
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(Job.run, own))
    return tables(name, own, data)


MAKERS: dict[str, Callable[[Path, Path, int], dict[str, str]]] = {name: partial(_planar, name) for name in EXPERIMENTS}
MAKERS |= {
    own.__name__: own
    for own in (planner, liver, nodules, mnist, mnist_baselines, mnist_skill, mnist_difficulty, mask_fusion)
}
MAKERS |= {maker.__name__: maker for maker in (generated, skill_intervals, crowd_labels, crowd_classifiers, backbone)}
MAKERS |= {each.__name__: each for each in (beside_peer, heads, careless, crowd_masks, newcomers, two_maps, review)}


def main() -> None:
    """Read the command line and run."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MAKERS, default=list(MAKERS))
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="for bundles and scores; default: %(default)s")
    parser.add_argument("--jobs", type=int, default=2, help="at once, one core each; default: %(default)s")
    arguments = parser.parse_args()
    keep_freed_memory()
    for experiment in arguments.only:
        for name, table in MAKERS[experiment](data_folder(), arguments.runs.resolve(), arguments.jobs).items():
            write_table(name, table)


if __name__ == "__main__":
    with one_line_errors():
        main()
