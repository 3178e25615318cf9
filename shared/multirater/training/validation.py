"""The score that chooses among epochs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from ignite.metrics import Average
from monai.engines import Evaluator
from torch.utils.data import DataLoader

from ..inference.inferer import HypothesisInferer
from ..metrics import generalized_energy_distance
from ..networks.blocks import folded
from ..networks.segmenter import Segmenter


class Validator(Evaluator):
    """Measures ``val_ged`` on the network's own grid. Lower is better."""

    def __init__(
        self,
        device: torch.device | str,
        val_data_loader: DataLoader,
        network: Segmenter,
        inferer: HypothesisInferer,
        val_handlers: Sequence[Any] | None = None,
    ) -> None:
        super().__init__(device, val_data_loader, decollate=False)
        Average().attach(self, "val_ged")
        self._register_handlers(val_handlers or ())
        self.network = network
        self.inferer = inferer

    def _iteration(self, engine: Any, batchdata: dict[str, torch.Tensor]) -> Any:
        results = self.inferer(batchdata["image"].to(self.state.device), self.tuned)
        scores = [
            [generalized_energy_distance(prediction.samples(self.inferer.samples), masks[present] >= 128)]
            for result, *case in zip(results, batchdata["masks"], batchdata["present"], strict=True)
            for prediction, masks, present in zip(result.values(), *case, strict=True)
            if present.any()
        ]
        return torch.tensor(scores).view(-1, 1)

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        if len(self.data_loader):  # type: ignore[arg-type]
            self.tuned = folded(self.network)
            super().run(global_epoch)
