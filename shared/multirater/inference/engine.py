"""The engine that predicts case after case, for inference and evaluation alike."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from monai.data import Dataset
from monai.engines import Evaluator

from ..errors import InputError
from ..io.weights import load_weights
from ..networks.blocks import folded
from ..system import processes
from ..system.workers import attempts

logger = logging.getLogger(__name__)

WORTH_PROCESSES = 32  # cases


class Predictor(Evaluator):
    """Takes each case through ``preprocessing``, the network, ``postprocessing`` and ``finish``.

    A faulty case does not stop the others: it is logged, and the run ends by raising an `InputError`. The cases are
    shared among the processes of ``torchrun``. On a CPU, many slices are also shared among the cores, since one slice
    is too small to keep several busy.

    Attributes:
        results: what the last step returned, for every sound case of every process, in the cases' order.
    """

    def __init__(
        self,
        device: torch.device | str,
        dataset: Dataset,
        preprocessing: Callable[[Any], dict[str, Any]],
        network: torch.nn.Module,
        weights: str,
        inferer: Any,
        postprocessing: Callable[[dict[str, Any]], Any],
        finish: Callable[[dict[str, Any]], Any] | None = None,
    ) -> None:
        self.indices = processes.share(range(len(dataset)))
        super().__init__(device, self.indices, decollate=False)
        self.dataset = dataset
        self.preprocessing = preprocessing
        self.network = network
        self.weights = Path(weights)
        self.inferer = inferer
        self.postprocessing = postprocessing
        self.finish = finish
        self.results: list[Any] = []

    def predicted(self, case: Any) -> Any:
        """A case's item with its post-processed ``pred``, once `run` has loaded the weights."""
        item = self.preprocessing(case)
        return self.postprocessing(item | {"pred": self.inferer.predict(item, self.folded)})

    def _complete(self, index: int) -> Any:
        item = self.predicted(self.dataset[index])
        return self.finish(item) if self.finish else item

    def _iteration(self, engine: Any, batchdata: Any) -> dict[str, Any]:
        self.outcomes[batchdata] = outcome = next(self.pending)
        if isinstance(outcome, InputError):
            logger.error("%s", outcome)
        return {}

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        """Load the weights and predict every case into ``results``."""
        load_weights(self.network, self.weights)
        self.folded = folded(self.network).to(self.state.device)
        self.outcomes: dict[int, Any] = {}
        small = self.state.device.type == "cpu" and self.inferer.plan.spatial_dims == 2 and processes.count() == 1
        self.pending = attempts(self._complete, self.indices, "Predicting", WORTH_PROCESSES if small else None, 1)
        try:
            if self.indices:
                super().run(global_epoch)
        finally:
            self.pending.close()
        outcomes = [
            outcome for _, outcome in sorted(pair for part in processes.gather(self.outcomes) for pair in part.items())
        ]
        self.results = [outcome for outcome in outcomes if not isinstance(outcome, InputError)]
        if faults := [outcome for outcome in outcomes if isinstance(outcome, InputError)]:
            raise InputError(f"{len(faults)} of {len(outcomes)} cases failed. {faults[0]}")
