"""Time and peak memory, each side in a process of its own. This process computes nothing, so forking it is safe."""

from __future__ import annotations

import json
import multiprocessing
import resource
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from multirater.shipped import BUNDLES
from multirater.system.devices import has_bfloat16, keep_freed_memory
from results.probes import median_seconds

PYTHON = BUNDLES.parent / ".venv/bin/python"  # the users' environment, without the peers' packages
PRECISIONS = {True: "bfloat16", False: "float32"} if has_bfloat16(torch.device("cpu")) else {False: "float32"}  # by amp
LAUNCHER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(json.dumps([time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss]))
"""


@dataclass(frozen=True)
class Cost:
    """Seconds, and the peak resident memory of the largest process in KiB."""

    seconds: float
    memory: int

    def __str__(self) -> str:
        time = f"{self.seconds * 1000:.3g} ms" if self.seconds < 0.9995 else f"{self.seconds:.3g} s"
        return f"{time}, {self.memory / 2**20:.2f} GiB" if self.memory else time

    def each(self, count: float) -> Cost:
        return Cost(self.seconds / count, self.memory)


def row(work: str, ours: Cost, baseline: str = "", theirs: Cost | None = None) -> list[str]:
    """A line of a table."""
    cells = [work, str(ours), baseline, str(theirs or ""), f"{theirs.seconds / ours.seconds:.3g}" if theirs else ""]
    print(" | ".join(cells), file=sys.stderr)
    return cells


def peak_memory() -> int:
    """Of this process so far, in KiB."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def apart[Result](function: Callable[[], Result]) -> Result:
    """A function's result, from a forked process."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=lambda: sender.send(function()))
    process.start()
    sender.close()
    result: Result = receiver.recv()
    process.join()
    return result


def call(prepare: Callable[[], Callable[[], Any]], repeats: int = 9, warm_ups: int = 2) -> Cost:
    """The median cost of the function that ``prepare`` returns."""

    def measure() -> Cost:
        keep_freed_memory()
        return Cost(median_seconds(prepare(), repeats, warm_ups), peak_memory())

    return apart(measure)


def command(*arguments: Any, repeats: int = 1) -> Cost:
    """The median cost of a whole Python process."""
    launch = [sys.executable, "-S", "-c", LAUNCHER, str(PYTHON), *map(str, arguments)]
    runs = [subprocess.run(launch, capture_output=True, text=True, check=False) for _ in range(repeats)]
    if runs[-1].returncode:
        raise RuntimeError(runs[-1].stderr[-2000:])
    seconds, memory = zip(*(json.loads(own.stdout) for own in runs), strict=True)
    return Cost(statistics.median(seconds), max(memory))


def bundle_command(
    bundle: Path, configs: Sequence[str], dataset: Path, output: Path, *settings: Any, repeats: int = 1
) -> Cost:
    """The cost of ``python -m monai.bundle run``."""
    files = repr([str(bundle / "configs" / name) for name in configs])
    paths = ["--dataset_dir", dataset, "--output_dir", output]
    return command("-m", "monai.bundle", "run", "--config_file", files, *paths, *settings, repeats=repeats)


def multirater_command(*arguments: Any, repeats: int = 1) -> Cost:
    """The cost of ``multirater``."""
    return command(PYTHON.with_name("multirater"), *arguments, repeats=repeats)
