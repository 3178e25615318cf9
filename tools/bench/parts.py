"""The parts of training that are ours, beside the MONAI parts that would do the same."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import PersistentDataset, pad_list_data_collate
from monai.transforms import RandAffined, RandCropByPosNegLabeld

from multirater.training import cache
from multirater.training.batches import collate
from multirater.transforms.augmentation import Augmentation
from multirater.transforms.crop import crop_region

from .measure import call, row

Work = Callable[[], Any]
KEYS = ["image", "label"]


def _example(*shape: int) -> dict[str, np.ndarray]:
    label = np.zeros((3, *shape), np.uint8)
    label[:, *(slice(size // 3, size // 2) for size in shape)] = 255
    return {"image": np.random.default_rng(0).random((1, *shape), np.float32), "label": label}


def _our_crop(scratch: Path) -> Work:
    cache.IN_MEMORY = 0
    example = _example(256, 256, 160)
    dataset = cache.ExampleCache([0], lambda _: example | {"label": example["label"][None]}, scratch)
    return lambda: collate([crop_region(dataset[0], 88)])


def _monais_crop(scratch: Path) -> Work:
    crop = RandCropByPosNegLabeld(KEYS, "label", 88, pos=2)
    dataset = PersistentDataset([0], [lambda _: _example(256, 256, 160), crop], scratch)
    return lambda: dataset[0]


def _our_augmentation() -> Work:
    batch = collate([_example(256, 256)] * 8)
    return partial(Augmentation(patch=96, rotation=20, scale=0.2), batch | {"label": batch["label"][:, None] / 255})


def _monais_augmentation() -> Work:
    example: dict[Any, Any] = {key: torch.from_numpy(array).float() for key, array in _example(256, 256).items()}
    affine = RandAffined(KEYS, (96, 96), 1.0, 0.35, translate_range=80, scale_range=0.2, cache_grid=True)
    return lambda: [affine(example) for _ in range(8)]


def parts(data: Path, scratch: Path) -> Iterator[list[str]]:
    """On generated images with three masks each."""
    yield row(
        "An 88³ region of a 256×256×160 case in a cache on disk",
        call(partial(_our_crop, scratch)),
        "`PersistentDataset` and `RandCropByPosNegLabeld`",
        call(partial(_monais_crop, scratch)),
    )
    yield row(
        "Eight rotated and scaled 96² patches", call(_our_augmentation), "`RandAffined`", call(_monais_augmentation)
    )
    ours, theirs = (
        call(lambda stack=stack: partial(stack, [_example(28, 28) for _ in range(128)]))  # type: ignore[misc]
        for stack in (collate, pad_list_data_collate)
    )
    yield row("Stacking 128 examples of 28²", ours, "`pad_list_data_collate`", theirs)
