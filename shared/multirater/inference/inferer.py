"""Running a network over many draws."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer
from torch import Tensor

from ..data.grid import Grid
from ..data.plan import Plan
from ..errors import InputError
from ..hardware import reduced_precision
from ..networks.bayesian import Stochastic, hold_draws
from ..networks.segmenter import Segmenter
from .prediction import Prediction, Result

MAX_DRAWS = 10_000
FEATURES_AT_ONCE = 2**23  # the draws of one pass take about this many features a layer, and this much noise


class HypothesisInferer(Inferer):
    """Encodes a batch once, decodes it under each draw, and returns one `Result` per image.

    Every image meets the same draws, so its result does not depend on the other images or their order.

    Args:
        draws: weight draws, or latent samples. A network with nothing random makes one.
        samples: the most samples that will be asked of a result, unless ``save_samples`` is more.
        amp: use bfloat16 where the device has it.
    """

    def __init__(
        self, plan: Plan, draws: int, samples: int = 100, save_samples: int = 0, seed: int = 0, amp: bool = True
    ) -> None:
        for name, count in (("draws", draws), ("samples", samples)):
            if not 1 <= count <= MAX_DRAWS:
                raise InputError(f"{name}: expected 1 to {MAX_DRAWS}, found {count}")
        self.plan = plan
        self.draws = draws
        self.samples = max(samples, save_samples)
        self.seed = seed
        self.amp = amp

    @torch.no_grad()
    def __call__(
        self, inputs: Tensor, network: Any, grids: Sequence[Grid] | None = None, *args: Any, **kwargs: Any
    ) -> list[Result]:
        """Predict ``(batch, channels, *working)`` images on their ``grids``; by default, on the tensor's own."""
        assert isinstance(network, Segmenter)
        grids = grids or [Grid.plain(tuple(inputs.shape[2:]))] * len(inputs)
        noise = sum(layer.noise_size() for layer in network.modules() if isinstance(layer, Stochastic))
        draws = self.draws if noise else 1
        with reduced_precision(inputs.device, self.amp):
            features = network.encode(network.pad(inputs))
            weights = network.weigh(features)
        passes = math.ceil(draws * max(features[0].numel(), noise) / FEATURES_AT_ONCE)
        results: list[Result] = []
        for held in np.array_split(np.arange(draws), min(passes, draws)):
            with reduced_precision(inputs.device, self.amp), hold_draws(network, held.tolist(), self.seed):
                logits = network.decode(features)
            if not results:
                count = draws if network.latent else logits.shape[3]
                shares = np.ones((*logits.shape[1:3], count)) if weights is None else weights.cpu().double().numpy()
                results = [self._blank(network, draws, *case) for case in zip(grids, shares, strict=True)]
            for index, result in enumerate(results):
                for prediction, own in zip(result.values(), logits[:, index].unbind(1), strict=True):
                    _tally(prediction, own, int(held[0]), network.latent)
        return results

    def _blank(self, network: Segmenter, draws: int, grid: Grid, weights: np.ndarray) -> Result:
        raters = self.plan.raters if network.named else None
        return Result(
            {
                name: Prediction(grid, shares, 1 if network.latent else draws, self.samples, raters)
                for name, shares in zip(self.plan.structures, weights, strict=True)
            }
        )


def _tally(prediction: Prediction, logits: Tensor, first: int, latent: bool) -> None:
    """Add ``(draws, hypotheses, *padded)`` logits to a prediction."""
    grid = prediction.grid
    box, masks = grid.to_masks(logits.flatten(0, 1)[:, *map(slice, grid.working)])
    masks = masks.reshape(*logits.shape[:2], *masks.shape[1:])
    if latent:
        prediction.add(masks.swapaxes(0, 1), box, first_hypothesis=first)
    else:
        prediction.add(masks, box, first_draw=first)
