"""Batches of training examples."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, RandomSampler

from ..data.structures import is_inside
from ..io.boxes import cut
from ..networks.segmenter import Labels, Segmenter
from ..planning.plan import Plan
from ..system import processes
from ..system.devices import reduced_precision
from ..transforms.augmentation import Augmentation, outlined_voxel
from ..transforms.transplant import graft, shade, transplant
from .cache import Example, ExampleCache

OUTLINED_SHARE = 2 / 3
LOOKED_AT = 2**18  # voxels, at most, among which a region's centre is chosen


def _region(example: Example, size: int) -> Example:
    """A random cube of an example, mostly round an outlined voxel."""
    shape = np.array(example["image"].shape[1:])
    centre = torch.rand(len(shape)).numpy() * shape
    if torch.rand(()) < OUTLINED_SHARE:
        step = math.ceil((shape.prod() / LOOKED_AT) ** (1 / len(shape)))
        first = torch.randint(step, shape.shape).numpy()
        sparse = np.array(cut(example["masks"], (slice(start, None, step) for start in first)))
        if sparse.size and (voxel := outlined_voxel(torch.from_numpy(sparse))) is not None:
            centre = first + voxel.numpy() * step
    box = [slice(start, start + size) for start in np.minimum(centre - size / 2, shape - size).clip(0).astype(int)]
    return example | {key: cut(example[key], box) for key in ("image", "masks")}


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


def _collate_regions(examples: Sequence[Example], size: int) -> dict[str, Tensor]:
    return collate([_region(example, size) for example in examples])


class SharedSampler(RandomSampler):
    """One random order for all processes, of which each takes its own share."""

    def __iter__(self) -> Iterator[int]:
        yield from processes.share(processes.gather(list(super().__iter__()))[0])

    def __len__(self) -> int:
        return self.num_samples // processes.count()


def training_loader(
    dataset: ExampleCache, batch_size: int, epoch_size: int, region: int | None = None, plan: Plan | None = None
) -> DataLoader:
    """Full batches. An epoch passes over all cases, and goes on until it has shown ``epoch_size`` images.

    Args:
        batch_size: for each process.
        region: load only a cube of this size from each case, unless the plan's raters are anonymous.
    """
    step = batch_size * processes.count()
    sampler = SharedSampler(dataset, num_samples=math.ceil(max(len(dataset), epoch_size) / step) * step)
    stack = collate if region is None or (plan and plan.anonymous) else partial(_collate_regions, size=region)
    return DataLoader(dataset, batch_size, sampler=sampler, collate_fn=stack)


def validation_loader(dataset: ExampleCache, batch_size: int) -> DataLoader:
    """Every case once, in one of the processes."""
    return DataLoader(dataset, batch_size, sampler=processes.share(range(len(dataset))), collate_fn=collate)


@dataclass(frozen=True)
class PrepareBatch:
    """An engine's ``prepare_batch``: moves a batch to the device, augments it and pads it for the network.

    For anonymous raters it cuts no patches, since a hypothesis's weight is about the whole image.

    Attributes:
        transplant: the share of images whose outlined tissue is given another image's surroundings.
        graft: the share of images whose first structure is given a copy of another image's last, where that lies
            inside the first.
        shade: the share of images whose first structure is made darker or brighter.
    """

    plan: Plan
    network: Segmenter
    augmentation: Augmentation
    transplant: float = 0.0
    graft: float = 0.0
    shade: float = 0.0

    def __call__(
        self, batch: dict[str, Tensor], device: torch.device, non_blocking: bool = False
    ) -> tuple[Tensor, Labels, tuple[Labels], dict[str, Any]]:
        image, masks, present = (batch[key].to(device) for key in ("image", "masks", "present"))
        augmentation = replace(self.augmentation, patch=None) if self.plan.anonymous else self.augmentation
        masks = masks / 255
        image = transplant(image, masks, present, self.transplant) if self.transplant else image
        values = list(self.plan.structures.values())
        if self.graft and is_inside(values[-1], values[0]):
            image, masks = graft(image, masks, present, self.graft)
        image = shade(image, masks, self.shade) if self.shade else image
        image, masks = augmentation(image, masks)
        labels = Labels(self.network.pad(masks.flatten(1, 2)).unflatten(1, present.shape[1:]), present)
        return self.network.pad(image), labels, (labels,), {}


class Proposer(nn.Module):
    """Makes a network's training pass its ``forward``, the only method that DistributedDataParallel watches."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor, labels: Any) -> Any:
        return self.network.propose(image, labels)


class TrainingInferer:
    """An engine's ``inferer``: one draw, in bfloat16 if ``amp`` is set and the device has it.

    With several processes, their gradients are averaged.
    """

    def __init__(self, amp: bool = True) -> None:
        self.amp = amp
        self.shared: nn.Module | None = None

    def __call__(self, image: Tensor, network: Any, labels: Any) -> Any:
        if processes.count() > 1 and self.shared is None:
            self.shared = DistributedDataParallel(Proposer(network))
        with reduced_precision(image.device, self.amp):
            return network.propose(image, labels) if self.shared is None else self.shared(image, labels)
