"""Handlers that show a run's progress and save its checkpoints."""

import logging
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from ignite.handlers import ProgressBar
from monai.handlers import TensorBoardStatsHandler
from torch.optim.lr_scheduler import LRScheduler

from ..errors import InputError
from ..io.weights import WEIGHTS, load_tensors, tensor_bytes
from ..system import processes
from ..system.outputs import OutputFolder
from .validation import Validator, is_clearly_worse

logger = logging.getLogger(__name__)

CHECKPOINT = "training/checkpoint.pt"
READ_EVERY = 20  # steps between readings of the loss, each of which waits for a GPU
EVENTS = "training/tensorboard"


class Progress:
    """A bar within each epoch, a line after it, and the same figures in TensorBoard if it is installed."""

    def __init__(self, output_dir: str, validator: Validator) -> None:
        self.output = OutputFolder(Path(output_dir), "train")
        self.validator = validator
        self.mean: torch.Tensor | None = None

    def attach(self, engine: Engine) -> None:
        if processes.rank():
            return
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._average)
        ProgressBar(disable=None).attach(engine, "all")
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._report)
        engine.add_event_handler(Events.COMPLETED, lambda: self.board and self.board.close())

    def _average(self, engine: Any) -> None:
        loss = engine.state.output["loss"].detach()
        self.mean = loss if self.mean is None else self.mean.lerp(loss, 0.1)
        if engine.state.iteration % READ_EVERY == 0 or engine.state.iteration % engine.state.epoch_length == 0:
            engine.state.metrics["loss"] = self.mean.item()

    def _start(self) -> None:
        self.started = time.monotonic()
        logs = self.output.path / EVENTS
        earlier = set(logs.glob("*"))
        self.board = TensorBoardStatsHandler(log_dir=str(logs)) if find_spec("tensorboard") else None
        for path in set(logs.glob("*")) - earlier:
            self.output.claim(path)

    def _report(self, engine: Engine) -> None:
        state = engine.state
        line = f"Epoch {state.epoch}/{state.max_epochs}: loss {state.metrics['loss']:.4f}"
        if (score := self.validator.scores.get(state.epoch)) is not None:
            state.metrics[self.validator.metric] = score
            line += f", validation {self.validator.title} {score:.4f}"
        logger.info("%s, %.0f s", line, time.monotonic() - self.started)
        if self.board:
            self.board.epoch_completed(engine)
        state.metrics.pop(self.validator.metric, None)


class Checkpoints:
    """After each epoch, saves all that resuming needs, and the weights unless earlier ones validated clearly better.

    Each epoch is seeded by its number, so a resumed run ends with the same weights as an unbroken one. A few validation
    cases favour some early epoch by chance, and the weights are best once the learning rate has fallen.
    """

    def __init__(
        self, output_dir: str, network: torch.nn.Module, lr_scheduler: LRScheduler, validator: Validator, seed: int
    ) -> None:
        self.output = OutputFolder(Path(output_dir), "train")
        self.network = network
        self.parts: dict[str, Any] = {"network": network, "optimizer": lr_scheduler.optimizer, "schedule": lr_scheduler}
        self.validator = validator
        self.seed = seed
        self.best: list[float] = []

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._resume)
        engine.add_event_handler(Events.EPOCH_STARTED, self._seed)
        engine.add_event_handler(
            Events.ITERATION_COMPLETED(every=READ_EVERY) | Events.EPOCH_COMPLETED, self._check_loss
        )
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._save)

    def _resume(self, engine: Engine) -> None:
        path = self.output.path / CHECKPOINT
        if saved := processes.by_first(lambda: load_tensors(path) if path.exists() else None):
            for name, part in self.parts.items():
                part.load_state_dict(saved[name])
            self.best = saved["best"]
            engine.state.epoch, engine.state.iteration = saved["epoch"], saved["iteration"]
            logger.info("Resuming after epoch %d", engine.state.epoch)

    def _seed(self, engine: Engine) -> None:
        entropy = [self.seed, engine.state.epoch, processes.rank()]  # or every process would draw the same noise
        torch.manual_seed(int(np.random.default_rng(entropy).integers(2**62)))

    def _check_loss(self, engine: Any) -> None:
        self._require_finite(engine, engine.state.output["loss"])

    def _require_finite(self, engine: Engine, *tensors: torch.Tensor) -> None:
        if not all(tensor.isfinite().all() for tensor in tensors):
            raise InputError(
                f"The loss or the weights became NaN or infinite in epoch {engine.state.epoch}; any earlier weights in "
                f"{self.output.path / WEIGHTS} are kept. Lower --learning_rate."
            )

    def _save(self, engine: Engine) -> None:
        if engine.state.epoch == engine.state.max_epochs and engine.state.epoch not in self.validator.scores:
            self.validator.run(engine.state.epoch)
        processes.by_first(self._write, engine)

    def _write(self, engine: Engine) -> None:
        weights = {name: tensor.cpu() for name, tensor in self.network.state_dict().items()}
        self._require_finite(engine, *weights.values())
        is_validated = engine.state.epoch in self.validator.scores
        scores = self.validator.measured if is_validated else []
        if not self.best or (is_validated and not is_clearly_worse(scores, self.best)):
            self.output.update({WEIGHTS: tensor_bytes(weights)})
        if is_validated and (not self.best or sum(scores) <= sum(self.best)):
            self.best = scores
        state = {name: part.state_dict() for name, part in self.parts.items()}
        position = {"best": self.best, "epoch": engine.state.epoch, "iteration": engine.state.iteration}
        self.output.update({CHECKPOINT: tensor_bytes(state | position)})
