"""The score that chooses among epochs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai.engines import Evaluator
from scipy import stats
from torch.utils.data import DataLoader

from ..metrics import generalized_energy_distance
from ..networks.blocks import folded
from ..system import processes

LEVEL = 0.025  # of a one-sided test


def is_clearly_worse(scores: Sequence[float], best: Sequence[float]) -> bool:
    """Whether some cases' scores are higher than their ``best`` ones by more than chance, by a paired t-test."""
    if len(scores) != len(best) or len(best) < 2:
        return False
    differences = np.subtract(scores, best)
    return bool(differences.mean() > stats.t.isf(LEVEL, len(best) - 1) * stats.sem(differences))


class Validator(Evaluator):
    """Measures ``val_ged`` on the network's own grid, over the cases of all processes. Lower is better."""

    metric, title = "val_ged", "GED"

    def __init__(
        self,
        device: torch.device | str,
        val_data_loader: DataLoader,
        network: torch.nn.Module,
        inferer: Any,
        val_handlers: Sequence[Any] | None = None,
    ) -> None:
        super().__init__(device, val_data_loader, decollate=False)
        self._register_handlers(val_handlers or ())
        self.network = network
        self.inferer = inferer
        self.scores: dict[int, float] = {}
        self.measured: list[float] = []

    def _measure(self, batch: Any) -> list[float]:
        results = self.inferer(batch["image"].to(self.state.device), self.folded)
        return [
            generalized_energy_distance(prediction.samples(self.inferer.samples), masks[present] >= 128)
            for result, *case in zip(results, batch["label"], batch["present"], strict=True)
            for prediction, masks, present in zip(result.values(), *case, strict=True)
            if present.any()
        ]

    def _iteration(self, engine: Any, batchdata: Any) -> dict[str, Any]:
        self.measured += self._measure(batchdata)
        return {}

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        """Note each case's score in ``measured``, and their mean in ``scores``, if there are cases to validate on."""
        processes.copy_from_first(list(self.network.buffers()))
        self.measured = []
        if len(self.data_loader):  # type: ignore[arg-type]
            self.folded: Any = folded(self.network)
            super().run(global_epoch)
        self.measured = [score for scores in processes.gather(self.measured) for score in scores]
        if self.measured:
            self.scores[global_epoch] = self.state.metrics[self.metric] = sum(self.measured) / len(self.measured)
