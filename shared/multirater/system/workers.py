"""Working through many items on all cores, with a progress bar."""

import ctypes
import multiprocessing
import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from typing import Any

from tqdm import tqdm

from ..errors import InputError, attempt, raise_faults

WORTH_PROCESSES = 500
MOST_WORKERS = 8
BATCH = 32
JOB: list[Any] = []


def cores() -> int:
    """How many cores a job may use: those that the process has, or ``OMP_NUM_THREADS``."""
    available = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return int(os.environ.get("OMP_NUM_THREADS") or available)


def _ahead[Item, Result](
    pool: Executor, function: Callable[[Item], Result], items: Iterable[Item], lead: int
) -> Iterator[Result]:
    """Results in order, with at most ``lead`` items under way beyond the one that the caller holds."""
    waiting: deque[Future[Result]] = deque()
    for item in items:
        waiting.append(pool.submit(function, item))
        if len(waiting) > lead:
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()


def _start_worker(function: Callable[[Any], Any], items: Sequence[Any]) -> None:
    """A forked worker inherits the job, so only numbers and results are pickled."""
    JOB[:] = function, items
    set_parent_death_signal = 1
    ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)  # an orphan would hold the output's lock
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # it would hang in the thread pool that it inherited
    else:
        os.environ["OMP_NUM_THREADS"] = "1"  # torch reads it if the job imports it


def _work(part: slice) -> list[Any]:
    function, items = JOB
    return [attempt(function, item) for item in items[part]]


def _outcomes[Item](function: Callable[[Item], Any], items: Sequence[Item], fork: bool, threads: int) -> Iterator[Any]:
    if fork:
        workers = min(cores(), MOST_WORKERS)
        size = min(len(items) // (8 * workers) + 1, BATCH)
        parts = (slice(start, start + size) for start in range(0, len(items), size))
        context = multiprocessing.get_context("fork")
        with ProcessPoolExecutor(workers, context, _start_worker, (function, items)) as pool:
            for results in _ahead(pool, _work, parts, 2 * workers):
                yield from results
    elif (workers := min(cores(), threads)) > 1:
        with ThreadPoolExecutor(workers) as threaded:
            yield from _ahead(threaded, partial(attempt, function), items, workers)
    else:
        yield from (attempt(function, item) for item in items)


def attempts[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    title: str,
    fork_from: int | None = WORTH_PROCESSES,
    threads: int = 2,
) -> Generator[Result | InputError, None, None]:
    """Each item's result or `InputError`, in order.

    Args:
        fork_from: from this many items on, use a process per core. Many items are small ones, on which threads queue.
        threads: how many items are under way at once otherwise.
    """
    fork = fork_from is not None and len(items) >= fork_from and cores() > 1 and sys.platform == "linux"
    with tqdm(total=len(items), desc=title, unit="case", leave=False, disable=None) as progress:
        for outcome in _outcomes(function, items, fork, threads):
            progress.update()
            yield outcome


def each_result[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], title: str, threads: int = 2
) -> Iterator[Result]:
    """The results of `attempts`. A faulty item does not stop the others, and all faults are raised at the end."""
    faults = []
    for outcome in attempts(function, items, title, threads=threads):
        if isinstance(outcome, InputError):
            faults.append(outcome)
        else:
            yield outcome
    raise_faults(faults)
