"""Running a network over many draws."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer
from torch import Tensor

from ..errors import InputError
from ..io.boxes import grown, placed, sizes
from ..planning.grid import Grid
from ..planning.plan import Plan
from .accumulator import VoteAccumulator
from .assessment import Assessor
from .calibration import Calibration
from .passes import Passes, mean_features
from .prediction import Prediction, Result, Sampling, Voxels
from .probabilities import LEVELS, calibrated_voxels, interpolated
from .raters import choose_raters

MAX_DRAWS = 10_000
DRAWS, CALIBRATED_DRAWS = 50, 2


def checked_count(name: str, count: Any) -> int:
    """A number of draws or samples as an int. Anything else raises an `InputError` that names the setting."""
    if isinstance(count, bool) or not isinstance(count, int | np.integer) or not 1 <= count <= MAX_DRAWS:
        raise InputError(f"{name} is {count!r}. Give a whole number from 1 to {MAX_DRAWS}.")
    return int(count)


class HypothesisInferer(Inferer):
    """Predicts a batch, window by window, and returns a `Result` per image.

    An image's result does not depend on the other images or their order.

    Args:
        draws: weight draws, or latent samples. By default 50, and 2 with a calibration, which needs only their mean.
        samples: the most samples that will be asked of a result, unless ``save_samples`` is more.
        amp: use bfloat16 where the device has it.
        exact: sample everywhere, even where two first draws find certain background.
        calibration: without one, probabilities are votes of the thresholded draws, as in the paper.
        raters: names whose masks are wanted, where a network has too many raters to predict them all.
    """

    def __init__(
        self,
        plan: Plan,
        draws: int | None = None,
        samples: int = 100,
        save_samples: int = 0,
        seed: int = 0,
        amp: bool = True,
        exact: bool = False,
        calibration: Calibration | None = None,
        raters: Sequence[str] | None = None,
    ) -> None:
        self.plan = plan
        self.draws = (CALIBRATED_DRAWS if calibration else DRAWS) if draws is None else checked_count("draws", draws)
        self.samples = max(checked_count("samples", samples), save_samples)
        self.seed = seed
        self.amp = amp
        self.exact = exact
        self.calibration = calibration
        self.raters = raters or ()

    def passes(self, inputs: Tensor, network: Any) -> tuple[Passes, list[Sampling]]:
        """The passes over a batch, and the hypotheses of each image and structure."""
        members, named = choose_raters(list(getattr(network, "members", [network])), self.plan.raters, self.raters)
        flips = self.calibration.flips if self.calibration else ()
        passes = Passes(inputs, members, len(self.plan.structures), self.draws, self.seed, self.amp, flips)
        count = len(inputs) * len(self.plan.structures)
        if named:
            return passes, [replace(named, draws=passes.draws * len(members), max_samples=self.samples)] * count
        weights = passes.weights()
        if weights is None:
            weights = np.ones((count, len(members) * (passes.draws if network.latent else network.hypotheses)))
        draws = 1 if network.latent else passes.draws
        return passes, [Sampling(shares / shares.sum(), draws, self.samples) for shares in weights]

    def _voted(self, passes: Passes, grids: Sequence[Grid], samplings: Sequence[Sampling]) -> list[Prediction]:
        parts: list[list[Voxels]] = [[] for _ in grids]
        for tile, (window, _) in enumerate(passes.tiles):
            for box in passes.boxes(tile, self.exact):
                accumulators = list(map(VoteAccumulator, grids, repeat(placed(box, window)), samplings))
                wide = grown(box, 0, 1, sizes(window))
                for number, (member, features) in enumerate(zip(passes.members, passes.encoded(tile), strict=True)):
                    for first, logits in passes.logits(member, features, wide, range(passes.draws)):
                        for accumulator, maps in zip(accumulators, logits.unbind(1), strict=True):
                            if member.latent:
                                accumulator.add(maps.swapaxes(0, 1), first_hypothesis=number * passes.draws + first)
                            elif member.named:
                                accumulator.add(maps, first_draw=number * passes.draws + first)
                            else:
                                accumulator.add(maps, first, number * member.hypotheses)
                for part, accumulator in zip(parts, accumulators, strict=True):
                    part += accumulator.finish()
        return list(map(Prediction, grids, samplings, map(Voxels.joined, samplings, parts)))

    def _calibrated(
        self, passes: Passes, grids: Sequence[Grid], samplings: Sequence[Sampling], calibration: Calibration
    ) -> list[Prediction]:
        structures = [*calibration.structures] * len(passes.inputs)
        parts: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in grids]
        sums: Any = 0
        for tile, (_, core) in enumerate(passes.tiles):
            logits, features = passes.mean_logits(tile, self.exact)
            sums += features
            for part, maps, grid, structure in zip(parts, logits, grids, structures, strict=True):
                part += interpolated(maps, grid, core, structure.certain[0])
        shape = passes.inputs.shape[2:]
        novelties = np.repeat([calibration.novelty(each, shape) for each in mean_features(sums)], passes.structures)
        predictions = []
        for grid, sampling, structure, novelty in zip(grids, samplings, structures, novelties.tolist(), strict=True):
            sampling = replace(sampling, levels=len(LEVELS))
            voxels = Voxels.joined(sampling, list(calibrated_voxels(parts.pop(0), sampling, structure, novelty)))
            predictions.append(Prediction(grid, sampling, voxels, assessor=Assessor(structure, novelty)))
        return predictions

    @torch.no_grad()
    def __call__(
        self, inputs: Tensor, network: Any, grids: Sequence[Grid] | None = None, *args: Any, **kwargs: Any
    ) -> list[Result]:
        """Predict ``(batch, channels, *working)`` images on their ``grids``; by default, on the tensor's own."""
        names = list(self.plan.structures)
        grids = [grid for grid in grids or [Grid.plain(tuple(inputs.shape[2:]))] * len(inputs) for _ in names]
        passes, samplings = self.passes(inputs, network)
        if self.calibration:
            predictions = iter(self._calibrated(passes, grids, samplings, self.calibration))
        else:
            predictions = iter(self._voted(passes, grids, samplings))
        return [Result({name: next(predictions) for name in names}) for _ in inputs]

    def predict(self, item: dict[str, Any], network: Any) -> Result:
        """The prediction for what a bundle's ``preprocessing`` made of a case."""

        def on_image(image: Tensor, grid: Grid) -> Result:
            return self(image[None].to(next(network.parameters()).device), network, [grid])[0]

        return item["track"](on_image) if "track" in item else on_image(item["image"], item["grid"])
