"""Batches: plain dictionaries of ``image``, ``label``, ``rater`` and ``present``, as `LoadExample` describes them."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from monai.data import DataLoader
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import Dataset, RandomSampler

from ..errors import InputError, attempt
from ..networks.blocks import pad_to_multiple
from ..system import processes
from ..system.devices import ThinConvolutionsInFloat32, reduced_precision
from ..transforms.crop import crop_region
from ..transforms.extra import ExtraTransforms
from .cache import Example, ExampleCache

Batch = dict[str, Tensor]


def collate(examples: Sequence[Example]) -> Batch:
    """Stack examples, padding the far end of every axis with zeros: background, or an absent annotation."""
    batch = {}
    for key in examples[0]:
        arrays = [example[key] for example in examples]
        stacked = np.zeros((len(arrays), *np.max(list({array.shape for array in arrays}), axis=0)), arrays[0].dtype)
        for slot, array in zip(stacked, arrays, strict=True):
            slot[... if slot.shape == array.shape else tuple(map(slice, array.shape))] = array
        batch[key] = torch.from_numpy(stacked)
    return batch


def some_annotations(example: Example, most: int) -> Example:
    """An example with a random choice of its annotations, if it has more."""
    if len(example["rater"]) <= most:
        return example
    chosen = torch.randperm(len(example["rater"]))[:most].numpy()
    return (
        example | {"rater": example["rater"][chosen]} | {key: example[key][:, chosen] for key in ("label", "present")}
    )


class SeededBatches(RandomSampler):
    """Each batch's seed and indices. All processes draw one order, of which each takes its own share."""

    def __init__(self, dataset: ExampleCache, batch_size: int, steps: int) -> None:
        super().__init__(dataset, num_samples=steps * batch_size * processes.count())
        self.steps = steps

    def __iter__(self) -> Iterator[Any]:
        indices = processes.share(processes.gather(list(super().__iter__()))[0])
        seeds = torch.randint(2**31, [self.steps]).tolist()
        yield from zip(seeds, np.reshape(indices, (self.steps, -1)).tolist(), strict=True)

    def __len__(self) -> int:
        return self.steps


@dataclass(frozen=True)
class RandomBatches(Dataset):
    """Makes a batch from its seed and indices alone, so that it is the same with any number of workers."""

    examples: ExampleCache
    region: int | None
    extra: ExtraTransforms | None
    most_masks: int | None = None

    def _batch(self, indices: Sequence[int]) -> Batch:
        examples: list[Any] = [self.examples[index] for index in indices]
        if self.region:
            examples = [crop_region(example, self.region) for example in examples]
        if self.most_masks:
            examples = [some_annotations(example, self.most_masks) for example in examples]
        if self.extra:
            examples = [result for each in examples for result in self.extra(each, int(torch.randint(2**31, ())))]
        return collate(examples)

    def __getitem__(self, key: Any) -> Batch | Exception:
        """A user's mistake is returned, since a worker would wrap it in its traceback."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(key[0])
            return attempt(self._batch, key[1])


def _loader(dataset: Dataset, **options: Any) -> DataLoader:
    """Workers are forked, so that they share the cache. Python's default would pickle it, and import torch in each."""
    if options.get("num_workers") and sys.platform == "linux":
        options.setdefault("multiprocessing_context", "fork")
    return DataLoader(dataset, **options)


def training_loader(
    dataset: ExampleCache,
    batch_size: int,
    epoch_size: int = 0,
    epoch_steps: int = 1,
    region: int | None = None,
    transforms: Sequence[Callable[..., Any]] = (),
    most_masks: int | None = None,
    **options: Any,
) -> DataLoader:
    """Full batches. An epoch passes over all cases, and goes on to ``epoch_size`` images and ``epoch_steps`` steps.

    Args:
        batch_size: for each process.
        region: load only a cube of this size from each case.
        transforms: MONAI dictionary transforms for each example.
        most_masks: take a random choice of so many of a case's annotations in each step.
        options: of MONAI's ``DataLoader``, such as ``num_workers``.
    """
    steps = max(math.ceil(max(len(dataset), epoch_size) / (batch_size * processes.count())), epoch_steps)
    batches = RandomBatches(dataset, region, ExtraTransforms(transforms) if transforms else None, most_masks)
    options.setdefault("pin_memory", torch.cuda.is_available())
    options.setdefault("persistent_workers", bool(options.get("num_workers")))
    sampler = SeededBatches(dataset, batch_size, steps)
    generator = torch.Generator()
    return _loader(batches, batch_size=None, sampler=sampler, collate_fn=None, generator=generator, **options)


def validation_loader(dataset: ExampleCache, batch_size: int, **options: Any) -> DataLoader:
    """Every case once, in one of the processes."""
    indices = processes.share(range(len(dataset)))
    return _loader(dataset, batch_size=batch_size, sampler=indices, collate_fn=collate, **options)


@dataclass(frozen=True)
class PrepareBatch:
    """An engine's ``prepare_batch``: moves a batch to the device, transforms it there, and pads it.

    Attributes:
        transforms: each from a batch to a batch, in which masks are floats in 0..1.
        divisors: spatial sizes become multiples of these.
    """

    transforms: Sequence[Callable[[Batch], Batch]] = ()
    divisors: Sequence[int] = ()

    def __call__(
        self, batch: Batch | InputError, device: torch.device, non_blocking: bool = False
    ) -> tuple[Tensor, Batch, tuple[Batch], dict[str, Any]]:
        if isinstance(batch, InputError):
            raise batch
        batch = {key: tensor.to(device, non_blocking=True) for key, tensor in batch.items()}
        if batch["label"].dtype == torch.uint8:
            batch["label"] = batch["label"] / 255
        for transform in self.transforms:
            batch = transform(batch)
        if self.divisors:
            multiples = list(self.divisors[: batch["image"].dim() - 2])
            batch |= {key: pad_to_multiple(batch[key], multiples) for key in ("image", "label")}
        return batch["image"], batch, (batch,), {}


class TrainingPass(nn.Module):
    """Makes a network's training pass its ``forward``, the only method that DistributedDataParallel watches."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Batch) -> Any:
        return self.network.forward_train(batch)


class TrainingInferer:
    """An engine's ``inferer``: one draw, in bfloat16 if ``amp`` is set and the device has it.

    With several processes, their gradients are averaged.
    """

    def __init__(self, amp: bool = True) -> None:
        self.amp = amp
        self.shared: nn.Module | None = None

    def __call__(self, image: Tensor, network: Any, batch: Batch) -> Any:
        if processes.count() > 1 and self.shared is None:
            self.shared = DistributedDataParallel(TrainingPass(network))
        guard = ThinConvolutionsInFloat32() if image.is_cpu and image.dim() == 5 else nullcontext()
        with reduced_precision(image.device, self.amp), guard:
            return network.forward_train(batch) if self.shared is None else self.shared(batch)
