"""The engine that predicts case after case, for inference and evaluation alike."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Events
from monai.data import Dataset
from monai.engines import Evaluator
from tqdm import tqdm

from ..data.cases import Case
from ..data.survey import attempt
from ..errors import InputError
from ..networks.blocks import folded
from ..networks.segmenter import Segmenter
from ..storage import load_weights
from .inferer import HypothesisInferer

logger = logging.getLogger(__name__)


class Predictor(Evaluator):
    """Loads the weights, then takes each case through ``preprocessing``, the network and ``postprocessing``.

    A faulty case does not stop the others: it is logged, and the run ends by raising an `InputError`.
    """

    def __init__(
        self,
        device: torch.device | str,
        dataset: Dataset,
        preprocessing: Callable[[Case], dict[str, Any]],
        network: Segmenter,
        weights: str,
        inferer: HypothesisInferer,
        postprocessing: Callable[[dict[str, Any]], Any],
    ) -> None:
        super().__init__(device, range(len(dataset)), decollate=False)
        self.dataset = dataset
        self.preprocessing = preprocessing
        self.network = network
        self.weights = Path(weights)
        self.inferer = inferer
        self.postprocessing = postprocessing
        self.faults: list[InputError] = []

    def _predict(self, index: int) -> None:
        item = self.preprocessing(self.dataset[index])
        (item["pred"],) = self.inferer(item["image"][None].to(self.state.device), self.tuned, [item["grid"]])
        self.postprocessing(item)

    def _iteration(self, engine: Any, batchdata: Any) -> dict[str, Any]:
        if fault := attempt(self._predict, batchdata):
            logger.error("%s", fault)
            self.faults.append(fault)
        return {}

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        load_weights(self.network, self.weights)
        self.tuned = folded(self.network).to(self.state.device)
        self.faults = []
        progress = tqdm(total=len(self.dataset), desc="Predicting", unit="case", leave=False, disable=None)
        with progress, self.add_event_handler(Events.ITERATION_COMPLETED, partial(progress.update, 1)):
            super().run(global_epoch)
        if self.faults:
            raise InputError(f"{self.faults[0]} ({len(self.faults)} of {len(self.dataset)} cases failed)")
