"""A user's own MONAI dictionary transforms, on training examples."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from monai.transforms import Compose

from ..errors import refusing

Example = dict[str, np.ndarray]


class ExtraTransforms:
    """Shows transforms ``image`` as ``(channels, *spatial)``, and ``label`` as a channel in 0..1 per mask.

    A transform may give several examples, as MONAI's crops do. A class label is not shown.
    """

    def __init__(self, transforms: Sequence[Callable[..., Any]]) -> None:
        self.compose = Compose(transforms)

    def __call__(self, example: Example, seed: int) -> list[Example]:
        label = example["label"]
        has_masks = label.ndim > example["image"].ndim
        data = {"image": torch.tensor(example["image"])}
        if has_masks:
            data["label"] = torch.tensor(label).flatten(0, 1) / 255
        examples = []
        with refusing(
            "train#extra_transforms fails",
            "Give dictionary transforms on the keys image and label, which keep the two the same size.",
        ):
            results = self.compose.set_random_state(seed)(data)
            for result in results if isinstance(results, list) else [results]:
                changed = {"image": np.asarray(result["image"], np.float32)}
                if has_masks:
                    masks = (np.asarray(result["label"], np.float32).clip(0, 1) * 255).round().astype(np.uint8)
                    changed["label"] = masks.reshape(*label.shape[:2], *changed["image"].shape[1:])
                examples.append(example | changed)
        return examples
