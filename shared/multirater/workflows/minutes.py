"""``--minutes``: fitting the network and the steps to this hardware."""

import json
import math
import time
from collections.abc import Mapping, Sized
from itertools import chain, islice, repeat
from typing import Any

import torch

from ..errors import InputError
from ..planning.recipe import Choice, scaled_widths
from ..system import processes
from ..system.files import json_bytes
from .calibrate import MOST_DESCRIBED, MOST_HELD_OUT
from .fit import is_unfinished
from .planning import Planner
from .run import Run

TIMING = "training/timing.json"
WIDTHS = ("network_def#channels", "network_def#skip_channels")
WIDENING = 1.5
WORTH_WIDENING = 12_000  # steps
EPOCHS = 20
WARM_UPS = 3
TIMED_SHARE = 0.015  # of the time, for timing steps
SLOWING = 1.15  # long runs were 12 to 26% slower than their first steps
OVERHEAD = 6.0  # seconds, to start the process and to write the bundle


def _seconds(run: Run, values: Mapping[str, Any]) -> tuple[float, float]:
    """Of a training step, and of predicting one case, with a network that is then thrown away."""
    some = values["train#dataset"][: 256 if run.classifies else 1]
    run.fill({**values, "validate#dataset": some})
    trainer = run["train#trainer"]
    batches = chain.from_iterable(repeat(trainer.data_loader))

    def time_steps(count: int) -> float:
        start = time.monotonic()
        for batch in islice(batches, count):
            image, targets, arguments, _ = trainer.prepare_batch(batch, trainer.state.device)
            loss = trainer.loss_function(trainer.inferer(image, trainer.network, *arguments), targets)
            trainer.optimizer.zero_grad()
            loss.backward()
            trainer.optimizer.step()
        loss.item()  # a GPU is behind until then
        return max(processes.gather(time.monotonic() - start)) / count

    time_steps(WARM_UPS)
    step = time_steps(math.ceil(max(60 * run["minutes"] * TIMED_SHARE, 1) / time_steps(2)))
    start = time.monotonic()
    run["validate#evaluator"].run()
    return step, max(processes.gather(time.monotonic() - start)) / len(some)


def _widened(run: Run) -> Choice:
    values = {key: scaled_widths(run[key], WIDENING) for key in WIDTHS}
    return Choice(values, f"the narrower network would get over {WORTH_WIDENING:,} steps")


def _measure(planner: Planner, values: Mapping[str, Any], members: int) -> dict[str, Any]:
    run, widenings = planner.run, 0
    may_widen = any(WIDTHS[0] in choice.values for choice in planner.choices)
    step, case = _seconds(run, values)
    while may_widen and widenings < 2 and 60 * run["minutes"] / members / step > WORTH_WIDENING:
        planner.force(_widened(run))
        widenings += 1
        step, case = _seconds(run, values)
    left = 60 * run["minutes"] - OVERHEAD - max(processes.gather(time.monotonic() - run.started_at))
    return {"minutes": run["minutes"], "widenings": widenings, "step": step, "case": case, "left": left}


def _stored(run: Run) -> dict[str, Any] | None:
    """An earlier run's measurements, so that the same command makes the same plan again."""
    output = run.path("output_dir")
    timing = json.loads((output / TIMING).read_bytes()) if (output / TIMING).exists() else {}
    return (
        timing if timing.get("minutes") == run["minutes"] and (is_unfinished(output) or not run["overwrite"]) else None
    )


def _predictions_afterwards(run: Run, cases: int, validation: Sized, members: int) -> int:
    """In units of a validation case: to calibrate, and to score the folds."""
    dims = run["plan"].spatial_dims
    held_out = min(cases if members > 1 else len(validation), MOST_HELD_OUT[dims])
    calibrating = 2 * held_out + min(cases, MOST_DESCRIBED[dims]) if held_out and run["calibrate"] else 0
    return calibrating + (3 * cases if members > 1 else 0)


def fit_to_minutes(planner: Planner, values: Mapping[str, Any], members: int) -> dict[str, bytes]:
    """Plan the epochs, and perhaps wider layers, so that the command ends on time. Returns the measurements' file.

    Args:
        values: the run's items, with its datasets built.
        members: how many networks are to be trained.
    """
    run = planner.run
    length = "epoch_steps" if run.classifies else "epoch_size"
    if run.is_given("epochs") or run.is_given(length):
        raise InputError(f"--minutes decides --epochs and --{length}. Give either the time or those.")
    if timing := processes.by_first(_stored, run):
        for _ in range(timing["widenings"]):
            planner.force(_widened(run))
    else:
        with torch.random.fork_rng(devices=[]):
            timing = _measure(planner, values, members)
    run.fill(values)
    cases, batch = len(values["train#dataset"]), run["batch_size"] * processes.count()
    validations = EPOCHS / run["val_interval"] * len(values["validate#dataset"])
    afterwards = cases if run.classifies else _predictions_afterwards(run, cases, values["validate#dataset"], members)
    steps = max(
        (timing["left"] - timing["case"] * (validations + afterwards)) / (SLOWING * timing["step"]) / members, 1
    )
    epochs = int(min(max(steps // math.ceil(cases / batch), 1), EPOCHS))
    per_epoch = math.ceil(steps / epochs)
    reason = f"{run['minutes']:g} minutes allow {steps:,.0f} steps of {timing['step'] * 1000:.0f} ms"
    planner.force(Choice({"epochs": epochs, length: per_epoch if run.classifies else per_epoch * batch}, reason))
    return {TIMING: json_bytes(timing)}
