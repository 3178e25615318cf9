"""Batches of images with their votes."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import BatchSampler, DataLoader, Dataset

from ..data.label_set import LabelSet
from ..data.votes import Votes
from ..planning.class_plan import ClassPlan
from ..system import processes
from ..system.workers import each_result
from ..transforms.augmentation import Augmentation
from .batches import SharedSampler
from .cache import IN_MEMORY, existing_folder

VALUES_A_STEP = 2**19
LEAST_BATCH = 8


class VotedImages(Dataset):
    """Prepares every item once. Past 256 MiB the images lie in a nameless file on the disk of ``near``.

    It is indexed by lists, and gives whole batches.
    """

    def __init__(self, data: LabelSet | Sequence[Any], plan: ClassPlan, near: str | Path = ".") -> None:
        items = data.cases if isinstance(data, LabelSet) else ()
        none = np.zeros(0, int)
        blank = Votes(none, none, none, 0, len(plan.raters), len(plan.classes))
        self.votes = data.votes if isinstance(data, LabelSet) else blank
        shape = (len(items), plan.channels, *plan.size)
        self.images: np.ndarray = np.empty(shape, np.float32)
        if self.images.nbytes > IN_MEMORY:
            with tempfile.TemporaryFile(dir=existing_folder(near)) as file:
                self.images = np.memmap(file, np.float32, "w+", shape=shape)
        in_memory = all(item.array is not None for item in items)
        for index, image in enumerate(map(plan.load, items) if in_memory else each_result(plan.load, items, "Loading")):
            self.images[index] = image

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, indices: Any) -> tuple[Tensor, Votes]:
        return torch.from_numpy(np.asarray(self.images[indices])), self.votes.on_items(np.asarray(indices))


def _as_it_is(batch: Any) -> Any:
    return batch


def vote_loader(dataset: VotedImages, batch_size: int, epoch_steps: int | None = None) -> DataLoader:
    """Every item once, in one of the processes; for training, shuffled and repeated to at least ``epoch_steps``.

    Large images make smaller batches, so that a step takes about as long whatever their size.
    """
    size = min(batch_size, max(VALUES_A_STEP // math.prod(dataset.images.shape[1:]), LEAST_BATCH))
    sampler: Any = processes.share(range(len(dataset)))
    if epoch_steps is not None:
        step = size * processes.count()
        sampler = SharedSampler(dataset, num_samples=max(math.ceil(len(dataset) / step), epoch_steps) * step)
    return DataLoader(dataset, None, sampler=BatchSampler(sampler, size, drop_last=False), collate_fn=_as_it_is)


@dataclass(frozen=True)
class PrepareVotes:
    """An engine's ``prepare_batch``: moves a batch to the device, and augments it unless it holds vectors."""

    augmentation: Augmentation

    def __call__(
        self, batch: tuple[Tensor, Votes], device: torch.device, non_blocking: bool = False
    ) -> tuple[Tensor, Votes, tuple[Votes], dict[str, Any]]:
        image, votes = batch[0].to(device), batch[1]
        return self.augmentation.images(image) if image.dim() > 2 else image, votes, (votes,), {}
