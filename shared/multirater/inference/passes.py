"""Running networks over the windows of a batch: each window is encoded once, and decoded under each draw."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..io.boxes import Box, cut, grown, placed, relative, sizes, whole
from ..networks.bayesian import hold_draws, noise_size
from ..system.devices import reduced_precision
from .regions import uncertain_boxes, windows

FEATURES_AT_ONCE = 2**22  # the draws of one pass take about this many features a layer, and four times as much noise
LOGITS_AT_ONCE = 2**26
WORTH_SCREENING = 8  # draws
LARGE_BOX = 2**19  # voxels
MOST_LOGIT = 60.0


class Mirrored(nn.Module):
    """A `Segmenter` that sees images flipped along some spatial axes, and flips its logits back."""

    def __init__(self, network: Any, axes: Sequence[int]) -> None:
        super().__init__()
        self.network = network
        self.axes = list(axes)
        self.pad, self.latent, self.hypotheses = network.pad, network.latent, network.hypotheses

    def encode(self, image: Tensor) -> list[Tensor]:
        return self.network.encode(image.flip([axis + 2 for axis in self.axes]))

    def decode_within(self, features: list[Tensor], box: Box) -> Tensor:
        sides = list(box)
        for axis in self.axes:
            size = features[0].shape[axis + 2]
            sides[axis] = slice(size - box[axis].stop, size - box[axis].start)
        return self.network.decode_within(features, tuple(sides)).flip([axis + 4 for axis in self.axes])


class Passes:
    """The passes of some members over ``(batch, channels, *working)`` inputs. They share the draws equally.

    Every window meets the same draws, so the maps show no seams.

    Attributes:
        tiles: each window with its core.
        draws: of each member. A network with nothing random makes one.
        flips: the axes of each mirrored view of named raters, among which `mean_logits` shares a member's draws.
    """

    def __init__(
        self,
        inputs: Tensor,
        members: Sequence[Any],
        structures: int,
        draws: int,
        seed: int = 0,
        amp: bool = True,
        flips: Sequence[Sequence[int]] = (),
    ) -> None:
        self.inputs = inputs
        self.members = members
        self.structures = structures
        self.draws = math.ceil(draws / len(members)) if noise_size(members[0]) else 1
        self.seed = seed
        self.amp = amp
        self.flips = flips
        self.tiles = windows(inputs.shape[2:], max(members[0].divisors))
        self.latest: dict[int, list[list[Tensor]]] = {}

    def _encode(self, member: Any, tile: int) -> list[Tensor]:
        with reduced_precision(self.inputs.device, self.amp):
            return member.encode(member.pad(cut(self.inputs, self.tiles[tile][0])))

    def encoded(self, tile: int) -> list[list[Tensor]]:
        """Each member's features of a window. Those of the latest window are kept."""
        if tile not in self.latest:
            self.latest.clear()
            self.latest[tile] = [self._encode(member, tile) for member in self.members]
        return self.latest[tile]

    def _features(self, number: int, tile: int) -> list[Tensor]:
        """One member's, from `encoded` if it has them. Otherwise they are not kept, which saves memory."""
        return self.latest[tile][number] if tile in self.latest else self._encode(self.members[number], tile)

    def weights(self) -> np.ndarray | None:
        """By image and structure, the weights of anonymous hypotheses; None if they are equal.

        An image has "nothing here" only as far as every window has.
        """
        weights: list[Any] = []
        for tile in range(len(self.tiles)):
            features = self.encoded(tile)
            with reduced_precision(self.inputs.device, self.amp):
                weights.append([member.weigh(each) for member, each in zip(self.members, features, strict=True)])
            if weights[-1][0] is None:
                return None
        table = torch.stack(list(map(torch.stack, weights))).flatten(2, 3).cpu().double().numpy()
        nothing = table[..., -1:].min(axis=0)
        shares = table[..., :-1].sum(axis=0)
        shares *= (1 - nothing) / shares.sum(axis=-1, keepdims=True).clip(1e-30)
        return np.hstack([*shares, nothing.sum(axis=0)])

    def logits(self, network: Any, features: list[Tensor], box: Box, draws: range) -> Iterator[tuple[int, Tensor]]:
        """Batches of ``(draws, images * structures, hypotheses, *box)`` logits, each with its first draw's number."""
        batch, width = features[0].shape[1], features[0].shape[-1]
        work = features[0].numel() if network.latent else batch * width * math.prod(side + 4 for side in sizes(box))
        per_pass = max(FEATURES_AT_ONCE // max(work, noise_size(network) // 4), 1)
        each = batch * self.structures * network.hypotheses * math.prod(sizes(box))
        for numbers in np.array_split(draws, min(math.ceil(len(draws) * each / LOGITS_AT_ONCE), len(draws))):
            logits = None
            for held in np.array_split(numbers, math.ceil(len(numbers) / per_pass)):
                with reduced_precision(features[0].device, self.amp), hold_draws(network, held.tolist(), self.seed):
                    decoded = network.decode_within(features, box)
                logits = decoded.new_empty(len(numbers), *decoded.shape[1:]) if logits is None else logits
                logits[(held[0] - numbers[0]) // draws.step :][: len(held)] = decoded
            assert logits is not None
            yield int(numbers[0]), logits.flatten(1, 2)

    def _probe(self, member: Any, features: list[Tensor], box: Box, draws: range = range(2)) -> Tensor:
        return torch.cat([logits for _, logits in self.logits(member, features, box, draws)])

    def boxes(self, tile: int, exact: bool) -> list[Box]:
        """The parts of a window's core in which all draws are worth making."""
        window, core = self.tiles[tile]
        if exact or self.members[0].latent or self.draws < WORTH_SCREENING:
            return [relative(core, window)]
        pairs = zip(self.members, self.encoded(tile), strict=True)
        probes = (self._probe(member, features, whole(sizes(window))).flatten(1, 2) for member, features in pairs)
        return uncertain_boxes(probes, relative(core, window))

    def _probabilities(self, member: Any, features: list[Tensor], box: Box, view: int, exact: bool) -> Tensor:
        """The means over a view's draws, for and against.

        Certain background gets only the first two of many draws or, in a large box, the first of a few.
        """
        draws = range(view % self.draws, self.draws, 1 + len(self.flips))
        probed = 2 if len(draws) >= WORTH_SCREENING else 1 if math.prod(sizes(box)) >= LARGE_BOX else len(draws)
        if exact or probed == len(draws):
            sums = (_for_and_against(logits) for _, logits in self.logits(member, features, box, draws))
            return reduce(Tensor.add_, sums).div_(len(draws))
        probe = self._probe(member, features, box, draws[:probed])
        means = _for_and_against(probe).div_(probed)
        for inner in uncertain_boxes([probe.flatten(1, 2)], whole(sizes(box))):
            cut(means, inner).mul_(probed / len(draws))
            for _, logits in self.logits(member, features, placed(inner, box), draws[probed:]):
                cut(means, inner).add_(_for_and_against(logits), alpha=1 / len(draws))
        return means

    def mean_logits(self, tile: int, exact: bool = False) -> tuple[Tensor, Tensor]:
        """The logits of the mean probabilities in a window's core and a voxel more, and the first member's features.

        Returns:
            ``(images * structures, hypotheses, *box)`` logits, and `_feature_sums`.
        """
        window, core = self.tiles[tile]
        box = grown(relative(core, window), 0, 1, sizes(window))
        first = self._features(0, tile)
        sums = self._probabilities(self.members[0], first, box, 0, exact)
        features = _feature_sums(first, box, (sums[0] > sums[1]).flatten(0, 1).unflatten(0, (len(self.inputs), -1)))
        del first
        for number, member in enumerate(self.members[1:], 1):
            more = self._probabilities(member, self._features(number, tile), box, 0, exact)
            sums = sums.add_(more) if member.named else torch.cat([sums, more], dim=2)
        for (view, axes), member in product(enumerate(self.flips, 1), self.members):
            mirrored = Mirrored(member, axes)
            sums += self._probabilities(mirrored, self._encode(mirrored, tile), box, view, exact)
        logs = sums.log_()
        return (logs[0] - logs[1]).clamp_(-MOST_LOGIT, MOST_LOGIT), features


def _for_and_against(logits: Tensor) -> Tensor:
    """The sums over draws of a probability and of its complement, each of which is exact where it is small."""
    sums = logits.new_zeros((2, *logits.shape[1:]), dtype=torch.float32)
    for draws in logits.split(max(FEATURES_AT_ONCE // 16 // logits[0].numel(), 1)):
        sums[0] += draws.float().sigmoid().sum(dim=0)
        sums[1] += draws.neg().float().sigmoid_().sum(dim=0)
    return sums


def _feature_sums(features: list[Tensor], box: Box, masks: Tensor) -> Tensor:
    """``(images, 2, 1 + channels)``: the voxels and the encoder's summed features in any mask, and in the whole box."""
    shape = features[0].shape[2:-1]
    regions = masks.new_zeros((len(masks), 2, *shape), dtype=torch.float32)
    cut(regions[:, 0], box).copy_(masks.any(dim=1))
    cut(regions[:, 1], box).fill_(1)
    sums = [regions.flatten(2).sum(dim=2, keepdim=True)]
    for level in (level for level in features[len(features) // 2 :] if level.dim() == features[0].dim()):
        regions = F.interpolate(regions, level.shape[2:-1], mode="area")
        pooled = regions.flatten(2).to(level.dtype) @ level[0].flatten(1, -2)
        sums.append(pooled.float() * (math.prod(shape) / math.prod(level.shape[2:-1])))
    return torch.cat(sums, dim=2)


def mean_features(sums: Tensor) -> np.ndarray:
    """``(images, 2, channels)`` from all windows' `_feature_sums`: in the masks, unless they are empty, and in all."""
    sums = torch.where(sums[..., :1] > 0, sums, sums[:, 1:])
    return (sums[..., 1:] / sums[..., :1]).cpu().numpy()
