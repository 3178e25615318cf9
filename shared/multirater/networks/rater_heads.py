"""Rater heads: from a backbone's features to each rater's, or each hypothesis's, logits."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..io.boxes import Box
from .bayesian import Conv
from .blocks import Decoder
from .rater_embeddings import EmbeddingHead
from .reliability import RaterReliability
from .segmenter import Segmenter, stack_heads


class GatingNetwork(nn.Module):
    """Predicts the weight of each hypothesis, and of "nothing here", from attention-pooled features."""

    def __init__(self, spatial_dims: int, channels: Sequence[int], structures: int, hypotheses: int) -> None:
        super().__init__()
        self.structures = structures
        self.focus = nn.ModuleList(Conv(spatial_dims, width, 1, 1) for width in channels)
        outputs = structures * (hypotheses + 1)
        self.score = nn.Sequential(nn.Linear(sum(channels), 128), nn.ReLU(), nn.Linear(128, outputs))

    def forward(self, levels: list[Tensor]) -> Tensor:
        pooled: list[Tensor] = []
        for index, focus in enumerate(self.focus):
            attention = focus(levels[index])[0].flatten(1).softmax(dim=1)
            pooled.append((attention[:, None].to(levels[index].dtype) @ levels[index][0].flatten(1, -2))[:, 0])
        scores = self.score(torch.cat(pooled, dim=1)).float().unflatten(1, (self.structures, -1))
        nothing = scores[..., -1:].sigmoid()
        return torch.cat([scores[..., :-1].softmax(dim=-1) * (1 - nothing), nothing], dim=-1)


class RaterDecoder(nn.Module):
    """One decoder and its output layer."""

    def __init__(self, decoder: Decoder, head: nn.Module) -> None:
        super().__init__()
        self.decoder = decoder
        self.head = head

    def forward(self, skips: list[Tensor]) -> Tensor:
        return self.head(self.decoder(skips))

    @torch.jit.unused
    def within(self, skips: list[Tensor], box: Box) -> Tensor:
        """`forward` inside a box, with little work outside it."""
        features, part = self.decoder.around(skips, box)
        return self.head(features)[:, :, *part]


class StructureActivation(nn.Module):
    """Turns a head's outputs into logits of each structure against all else, such that the structures fit together.

    Args:
        softmax: the structures exclude each other. Each logit is then the lead over the best other or the background.
        nested: pairs of an inner structure and the one around it, by number. The inner is never the likelier.
    """

    def __init__(self, softmax: bool = False, nested: Sequence[Sequence[int]] = ()) -> None:
        super().__init__()
        self.softmax = softmax
        self.nested = [list(pair) for pair in nested] or [[0, 0]]  # TorchScript cannot tell an empty list's type

    def forward(self, logits: Tensor) -> Tensor:
        """On ``(draws, batch, structures, hypotheses, *spatial)``."""
        if self.softmax:
            best, winner = logits.max(dim=2, keepdim=True)
            numbers = torch.arange(logits.shape[2], device=logits.device).view([-1] + [1] * (logits.dim() - 3))
            second = logits.masked_fill(numbers == winner, -1e4).amax(dim=2, keepdim=True)
            return logits - torch.where(numbers == winner, second, best).relu()
        if self.nested[0][0] == self.nested[0][1]:
            return logits
        maps = list(logits.unbind(2))
        for pair in self.nested:
            maps[pair[0]] = torch.minimum(maps[pair[0]], maps[pair[1]])
        return torch.stack(maps, dim=2)


class DecoderPerRater(Segmenter):
    """A backbone, or one for each decoder, under a decoder per rater or per group of anonymous hypotheses.

    The attributes' names are keys of stored weights: ``trunks`` are the backbones, ``branches`` the decoders, and
    ``weigher`` the gating network.

    Args:
        levels: how many resolutions the backbones give.
        heads: hypotheses per decoder.
        named: hypothesis ``k`` stands for rater ``k``.
        reliability: for a `ConfusionHead`.
    """

    def __init__(
        self,
        backbones: Sequence[nn.Module],
        decoders: Sequence[RaterDecoder],
        gating: GatingNetwork | None,
        levels: int,
        structures: int,
        heads: int,
        named: bool,
        activation: StructureActivation,
        reliability: RaterReliability | None = None,
    ) -> None:
        super().__init__(levels, named=named, hypotheses=len(decoders) * heads)
        self.has_embeddings = isinstance(decoders[0].head, EmbeddingHead)
        self.has_truth = reliability is not None
        self.reliability = reliability
        self.structures = structures
        self.levels = levels
        self.trunks = nn.ModuleList(backbones)
        self.branches = nn.ModuleList(decoders)
        self.weigher = gating
        self.activation = activation

    @torch.jit.unused
    def freeze(self) -> None:
        super().freeze()
        self.branches.requires_grad_(False)

    @torch.jit.unused
    def _embedding_head(self) -> Any:
        return self.get_submodule("branches.0.head")

    @torch.jit.unused
    def styles(self) -> Tensor:
        """Each rater's embedding, as a row."""
        return self._embedding_head().embeddings.detach().flatten(1)

    @torch.jit.unused
    def for_raters(self, raters: Any) -> Any:
        """The same weights, with these raters as hypotheses, by number."""
        shared = [self.trunks, self.get_submodule("branches.0.decoder"), *self._embedding_head().parameters()]
        network = copy.deepcopy(self, {id(part): part for part in shared})
        head = network._embedding_head()
        head.chosen = head.chosen[:, raters]
        network.hypotheses = len(raters) + self.has_truth
        return network

    @torch.jit.unused
    def forward_train(self, batch: Any) -> Any:
        """With embeddings, the ``logits`` are those of the batch's own annotations, in their order."""
        if not self.has_embeddings:
            return Segmenter.forward_train(self, batch)
        head = self._embedding_head()
        everyone, head.chosen = head.chosen, batch["rater"]
        output = Segmenter.forward_train(self, batch) | {"embeddings": head.embeddings}
        head.chosen = everyone
        if self.reliability is not None:
            output["logits"], output["truth"] = output["logits"].split([batch["rater"].shape[1], 1], dim=2)
            output["reliability"] = self.reliability.update(output["truth"], batch)
        return output

    def encode(self, image: Tensor) -> list[Tensor]:
        features: list[Tensor] = []
        for backbone in self.trunks:
            features += backbone(image)
        return features

    def _skips(self, features: list[Tensor], decoder: int) -> list[Tensor]:
        start = 2 * self.levels * decoder % len(features)
        return features[start : start + self.levels]

    def decode(self, features: list[Tensor]) -> Tensor:
        heads = [decoder(self._skips(features, index)) for index, decoder in enumerate(self.branches)]
        return self.activation(stack_heads(heads, self.structures))

    @torch.jit.unused
    def decode_within(self, features: list[Tensor], box: Box) -> Tensor:
        decoders: Iterable[Any] = self.branches
        heads = [decoder.within(self._skips(features, index), box) for index, decoder in enumerate(decoders)]
        return self.activation(stack_heads(heads, self.structures))

    def weigh(self, features: list[Tensor]) -> Tensor | None:
        return None if self.weigher is None else self.weigher(features[-min(self.levels, 2) :])

    @torch.no_grad()
    def attention_maps(self, image: Tensor) -> list[list[Tensor]]:
        """The gates' coefficients under one draw: per decoder, per level from the coarsest, ``(batch, *spatial)``.

        They cover the image as `pad` extends it. Without attention the lists are empty.
        """
        features = self.encode(self.pad(image))
        maps: list[list[Tensor]] = []
        for index, decoder in enumerate(self.branches):
            *skips, coarse = self._skips(features, index)
            maps.append([])
            for skip, level in zip(skips[::-1], decoder.get_submodule("decoder.levels").children(), strict=True):
                if isinstance(level.gate, nn.Module):
                    maps[-1].append(level.gate(skip, coarse)[0, ..., 0])
                coarse = level(skip, coarse)
        return maps
