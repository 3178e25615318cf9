"""Running a network over many draws."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer
from torch import Tensor

from ..errors import InputError
from ..io.boxes import Box, grown, relative, sizes, whole
from ..networks.bayesian import hold_draws, noise_size
from ..networks.segmenter import Segmenter
from ..planning.grid import Grid
from ..planning.plan import Plan
from ..system.devices import reduced_precision
from .accumulator import VoteAccumulator
from .prediction import Prediction, Result, Sampling, Voxels
from .regions import uncertain_boxes, windows

MAX_DRAWS = 10_000
FEATURES_AT_ONCE = 2**22  # the draws of one pass take about this many features a layer, and four times as much noise
LOGITS_AT_ONCE = 2**26
WORTH_SCREENING = 8  # draws


def checked_count(name: str, count: Any) -> int:
    """A number of draws or samples as an int. Anything else raises an `InputError` that names the setting."""
    if isinstance(count, bool) or not isinstance(count, int | np.integer) or not 1 <= count <= MAX_DRAWS:
        raise InputError(f"{name} is {count!r}. Give a whole number from 1 to {MAX_DRAWS}.")
    return int(count)


class HypothesisInferer(Inferer):
    """Slides windows over a batch, encodes each once, decodes it under each draw, and returns a `Result` per image.

    Every window of every image uses the same draws and hypotheses' weights. So the maps show no seams, and an image's
    result does not depend on the other images or their order. An `Ensemble`'s members share the draws equally.

    Args:
        draws: weight draws, or latent samples. A network with nothing random makes one.
        samples: the most samples that will be asked of a result, unless ``save_samples`` is more.
        amp: use bfloat16 where the device has it.
        exact: sample everywhere, even where two first draws find certain background.
    """

    def __init__(
        self,
        plan: Plan,
        draws: int,
        samples: int = 100,
        save_samples: int = 0,
        seed: int = 0,
        amp: bool = True,
        exact: bool = False,
    ) -> None:
        self.plan = plan
        self.draws = checked_count("draws", draws)
        self.samples = max(checked_count("samples", samples), save_samples)
        self.seed = seed
        self.amp = amp
        self.exact = exact

    @torch.no_grad()
    def __call__(
        self, inputs: Tensor, network: Any, grids: Sequence[Grid] | None = None, *args: Any, **kwargs: Any
    ) -> list[Result]:
        """Predict ``(batch, channels, *working)`` images on their ``grids``; by default, on the tensor's own."""
        members: Any = list(getattr(network, "members", [network]))
        shape = tuple(inputs.shape[2:])
        names = list(self.plan.structures)
        grids = [grid for grid in grids or [Grid.plain(shape)] * len(inputs) for _ in names]
        draws = math.ceil(self.draws / len(members)) if noise_size(network) else 1
        tiles = windows(shape, max(network.divisors))

        @lru_cache(maxsize=1)
        def encoded(tile: int) -> list[list[Tensor]]:
            with reduced_precision(inputs.device, self.amp):
                return [member.encode(member.pad(inputs[:, :, *tiles[tile][0]])) for member in members]

        samplings = self._samplings(members, self._weights(members, map(encoded, range(len(tiles)))), draws, len(grids))
        parts: list[list[Voxels]] = [[] for _ in grids]
        for tile, (window, core) in enumerate(tiles):
            for box in self._boxes(members, encoded(tile), draws, relative(core, window), sizes(window)):
                placed = tuple(slice(a.start + b.start, a.stop + b.start) for a, b in zip(box, window, strict=True))
                accumulators = list(map(VoteAccumulator, grids, repeat(placed), samplings))
                for number, (member, features) in enumerate(zip(members, encoded(tile), strict=True)):
                    for first, logits in self._logits(member, features, grown(box, 0, 1, sizes(window)), draws):
                        for accumulator, maps in zip(accumulators, logits.flatten(1, 2).unbind(1), strict=True):
                            if member.latent:
                                accumulator.add(maps.swapaxes(0, 1), first_hypothesis=number * draws + first)
                            elif member.named:
                                accumulator.add(maps, first_draw=number * draws + first)
                            else:
                                accumulator.add(maps, first, number * member.hypotheses)
                for part, accumulator in zip(parts, accumulators, strict=True):
                    part += accumulator.finish()
        predictions = map(Prediction, grids, samplings, map(Voxels.joined, samplings, parts))
        return [Result({name: next(predictions) for name in names}) for _ in inputs]

    def predict(self, item: dict[str, Any], network: Any) -> Result:
        """The prediction for what a bundle's ``preprocessing`` made of a case."""

        def on_image(image: Tensor, grid: Grid) -> Result:
            return self(image[None].to(next(network.parameters()).device), network, [grid])[0]

        return item["track"](on_image) if "track" in item else on_image(item["image"], item["grid"])

    def _weights(self, members: Sequence[Segmenter], encoded: Iterable[Sequence[list[Tensor]]]) -> np.ndarray | None:
        """The whole image's weights, from each window's. It has "nothing here" only as far as every window has."""
        weights: list[Any] = []
        for features in encoded:
            with reduced_precision(features[0][0].device, self.amp):
                weights.append([member.weigh(each) for member, each in zip(members, features, strict=True)])
            if weights[-1][0] is None:
                return None
        table = torch.stack(list(map(torch.stack, weights))).flatten(2, 3).cpu().double().numpy()
        nothing = table[..., -1:].min(axis=0)
        shares = table[..., :-1].sum(axis=0)
        shares *= (1 - nothing) / shares.sum(axis=-1, keepdims=True).clip(1e-30)
        return np.hstack([*shares, nothing.sum(axis=0)])

    def _samplings(
        self, members: Sequence[Segmenter], weights: np.ndarray | None, draws: int, count: int
    ) -> list[Sampling]:
        """One for each image and structure, given the draws of each member."""
        network = members[0]
        if network.named:
            return [
                Sampling(
                    np.ones(network.hypotheses) / network.hypotheses,
                    draws * len(members),
                    self.samples,
                    self.plan.raters,
                )
            ] * count
        equal = np.ones((count, len(members) * (draws if network.latent else network.hypotheses)))
        shares = equal if weights is None else weights
        return [Sampling(share / share.sum(), 1 if network.latent else draws, self.samples) for share in shares]

    def _boxes(
        self,
        members: Sequence[Segmenter],
        encoded: Sequence[list[Tensor]],
        draws: int,
        core: Box,
        shape: tuple[int, ...],
    ) -> list[Box]:
        if self.exact or members[0].latent or draws < WORTH_SCREENING:
            return [core]
        probes = (
            torch.cat([logits for _, logits in self._logits(member, features, whole(shape), 2)]).flatten(1, 3)
            for member, features in zip(members, encoded, strict=True)
        )
        return uncertain_boxes(probes, core)

    def _logits(self, network: Segmenter, features: list[Tensor], box: Box, draws: int) -> Iterator[tuple[int, Tensor]]:
        """Batches of `Segmenter.decode` within a box, each with the number of its first draw."""
        batch, width = features[0].shape[1], features[0].shape[-1]
        work = features[0].numel() if network.latent else batch * width * math.prod(side + 4 for side in sizes(box))
        per_pass = max(FEATURES_AT_ONCE // max(work, noise_size(network) // 4), 1)
        each = batch * len(self.plan.structures) * network.hypotheses * math.prod(sizes(box))
        for numbers in np.array_split(np.arange(draws), min(math.ceil(draws * each / LOGITS_AT_ONCE), draws)):
            logits = None
            for held in np.array_split(numbers, math.ceil(len(numbers) / per_pass)):
                with reduced_precision(features[0].device, self.amp), hold_draws(network, held.tolist(), self.seed):
                    decoded = network.decode_within(features, box)
                logits = decoded.new_empty(len(numbers), *decoded.shape[1:]) if logits is None else logits
                logits[held[0] - numbers[0] :][: len(held)] = decoded
            assert logits is not None
            yield int(numbers[0]), logits
