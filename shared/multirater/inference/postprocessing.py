"""A user's own MONAI dictionary transforms, on predicted masks."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Compose, get_largest_connected_component_mask

from ..errors import refusing
from ..io.boxes import bounding_box
from .prediction import Prediction, Result


class Postprocess:
    """Applies transforms to the consensus and to each rater's or hypothesis's mask, one structure at a time.

    Each gets the key ``pred``: zeros and ones of ``(1, *spatial)``, with the image's affine. The maps and the samples
    stay as the network gave them.

    Args:
        largest_component: the numbers of the structures whose masks then keep only their largest connected part.
    """

    def __init__(self, transforms: Sequence[Callable[..., Any]] = (), largest_component: Sequence[int] = ()) -> None:
        self.largest_component = largest_component
        self.compose = Compose(transforms)

    def apply(self, mask: np.ndarray, affine: Any = None) -> np.ndarray:
        """One mask after the transforms."""
        shape = [size for size in mask.shape if size > 1]
        advice = "Give dictionary transforms on the key pred, which keep its shape."
        with refusing("postprocessing#transforms fails", advice):
            pred = MetaTensor(torch.tensor(mask.reshape(1, *shape), dtype=torch.float32), affine=affine)
            return np.asarray(self.compose.set_random_state(0)({"pred": pred})["pred"]).reshape(mask.shape) >= 0.5

    def _prediction(self, prediction: Prediction, keeps_largest: bool) -> Prediction:
        if not (keeps_largest or self.compose.transforms):
            return prediction
        postprocessed = []
        for mask in map(prediction.mask, range(1 + len(prediction.weights))):
            mask = self.apply(mask, prediction.grid.affine) if self.compose.transforms else mask
            if keeps_largest and mask.any():
                inside = mask[bounding_box(mask)]
                inside[...] = get_largest_connected_component_mask(inside)
            postprocessed.append(np.flatnonzero(mask.ravel("F")))
        return replace(prediction, postprocessed=postprocessed)

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        predictions = enumerate(data["pred"].items())
        result = {
            name: self._prediction(each, number in self.largest_component) for number, (name, each) in predictions
        }
        return data | {"pred": Result(result)}
