"""A user's own MONAI dictionary transforms, on predicted masks."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Compose

from ..errors import refusing
from .prediction import Prediction, Result


class Postprocess:
    """Applies transforms to the consensus and to each rater's or hypothesis's mask, one structure at a time.

    Each gets the key ``pred``: zeros and ones of ``(1, *spatial)``, with the image's affine. The maps and the samples
    stay as the network gave them.
    """

    def __init__(self, transforms: Sequence[Callable[..., Any]] = ()) -> None:
        self.compose = Compose(transforms)

    def apply(self, mask: np.ndarray, affine: Any = None) -> np.ndarray:
        """One mask after the transforms."""
        shape = [size for size in mask.shape if size > 1]
        with refusing(
            "postprocessing#transforms fails", "Give dictionary transforms on the key pred, which keep its shape."
        ):
            pred = MetaTensor(torch.tensor(mask.reshape(1, *shape), dtype=torch.float32), affine=affine)
            return np.asarray(self.compose.set_random_state(0)({"pred": pred})["pred"]).reshape(mask.shape) >= 0.5

    def _prediction(self, prediction: Prediction) -> Prediction:
        masks = (self.apply(prediction.mask(k), prediction.grid.affine) for k in range(1 + len(prediction.weights)))
        return replace(prediction, postprocessed=[np.flatnonzero(mask.ravel("F")) for mask in masks])

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        if not self.compose.transforms:
            return data
        return data | {"pred": Result({name: self._prediction(each) for name, each in data["pred"].items()})}
