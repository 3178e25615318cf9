"""Batches of training examples."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from monai.data import Dataset
from torch import Tensor
from torch.utils.data import DataLoader, RandomSampler

from ..data.plan import Plan
from ..data.survey import map_cases
from ..hardware import reduced_precision
from ..networks.segmenter import Labels, Proposal, Segmenter
from .augmentation import Augmentation
from .transplant import transplant


class ExampleCache(Dataset):
    """Transforms every case once, and keeps the examples in memory."""

    def __init__(self, data: Sequence[Any], transform: Callable[[Any], dict[str, np.ndarray]]) -> None:
        super().__init__(map_cases(transform, data, "Loading"))


def collate(examples: Sequence[dict[str, np.ndarray]]) -> dict[str, Tensor]:
    """Stack examples, padding the far end of every axis with zeros: background, or an absent rater."""
    batch = {}
    for key, first in examples[0].items():
        shape = np.max([example[key].shape for example in examples], axis=0)
        stacked = np.zeros((len(examples), *shape), first.dtype)
        for slot, example in zip(stacked, examples, strict=True):
            slot[tuple(map(slice, example[key].shape))] = example[key]
        batch[key] = torch.from_numpy(stacked)
    return batch


def training_loader(dataset: ExampleCache, batch_size: int, epoch_size: int) -> DataLoader:
    """Full batches. An epoch passes over all cases, and goes on until it has shown ``epoch_size`` images."""
    images = math.ceil(max(len(dataset), epoch_size) / batch_size) * batch_size
    return DataLoader(dataset, batch_size, sampler=RandomSampler(dataset, num_samples=images), collate_fn=collate)


def validation_loader(dataset: ExampleCache, batch_size: int) -> DataLoader:
    """Every case once, in order."""
    return DataLoader(dataset, batch_size, collate_fn=collate)


@dataclass(frozen=True)
class PrepareBatch:
    """An engine's ``prepare_batch``: moves a batch to the device, augments it and pads it for the network.

    For anonymous raters it cuts no patches, since a hypothesis's weight is about the whole image.

    Attributes:
        transplant: the share of images whose outlined tissue is given another image's surroundings.
    """

    plan: Plan
    network: Segmenter
    augmentation: Augmentation
    transplant: float = 0.0

    def __call__(
        self, batch: dict[str, Tensor], device: torch.device, non_blocking: bool = False
    ) -> tuple[Tensor, Labels, tuple[Labels], dict[str, Any]]:
        image, masks, present = (batch[key].to(device) for key in ("image", "masks", "present"))
        augmentation = replace(self.augmentation, patch=None) if self.plan.anonymous else self.augmentation
        masks = masks / 255
        image = transplant(image, masks, present, self.transplant) if self.transplant else image
        image, masks = augmentation(image, masks)
        labels = Labels(self.network.pad(masks.flatten(1, 2)).unflatten(1, present.shape[1:]), present)
        return self.network.pad(image), labels, (labels,), {}


@dataclass(frozen=True)
class TrainingInferer:
    """An engine's ``inferer``: one draw, in bfloat16 if ``amp`` is set and the device has it."""

    amp: bool = True

    def __call__(self, image: Tensor, network: Segmenter, labels: Labels) -> Proposal:
        with reduced_precision(image.device, self.amp):
            return network.propose(image, labels)
