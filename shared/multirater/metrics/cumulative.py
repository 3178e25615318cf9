"""The metrics as MONAI's cumulative classes, for its handlers and engines."""

from collections.abc import Callable
from typing import Any

import torch
from monai.metrics import CumulativeIterationMetric
from torch import Tensor

from . import levels, overlap


class CaseMetric(CumulativeIterationMetric):
    """Scores each case of a batch with ``function(prediction, raters)``, and aggregates to the mean.

    >>> metric = GEDMetric()
    >>> metric(y_pred=samples[None], y=raters[None])
    >>> metric.aggregate()
    """

    function: Callable[[Any, Any], float]

    def _compute_tensor(self, y_pred: Tensor, y: Tensor | None = None, **kwargs: Any) -> Tensor:
        if y is None:
            raise ValueError("y is None. Give the raters' masks.")
        return torch.tensor([[self.function(*case)] for case in zip(y_pred, y, strict=True)])

    def aggregate(self) -> Tensor:
        """The mean over all cases so far."""
        return self.get_buffer().mean()


class GEDMetric(CaseMetric):
    """``y_pred`` is ``(batch, samples, *spatial)`` and ``y`` is ``(batch, raters, *spatial)``."""

    function = staticmethod(overlap.generalized_energy_distance)


class HungarianIoUMetric(CaseMetric):
    """Shapes as for `GEDMetric`."""

    function = staticmethod(overlap.hungarian_iou)


class SimilarityMetric(CaseMetric):
    """Shapes as for `GEDMetric`."""

    function = staticmethod(overlap.similarity)


class QubiqDiceMetric(CaseMetric):
    """``y_pred`` is ``(batch, *spatial)`` probabilities and ``y`` is ``(batch, raters, *spatial)``."""

    function = staticmethod(levels.qubiq_dice)


class QScoreMetric(CaseMetric):
    """Shapes as for `QubiqDiceMetric`."""

    function = staticmethod(levels.q_score)
