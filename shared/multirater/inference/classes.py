"""Classifying items, many at a time."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer
from monai.transforms import Transform
from torch import Tensor

from ..data.cases import Case
from ..errors import attempt
from ..fusion.annotators import entropy
from ..planning.class_plan import ClassPlan
from ..system.devices import reduced_precision

VALUES_AT_ONCE = 2**17


@dataclass(frozen=True)
class Classification:
    """The likeliest class, each class's probability, and their entropy in nats."""

    label: str
    probabilities: dict[str, float]
    entropy: float

    @classmethod
    def from_probabilities(cls, classes: Sequence[str], probabilities: np.ndarray) -> Classification:
        """From one item's probabilities, in the order of ``classes``."""
        by_class = dict(zip(classes, probabilities.tolist(), strict=True))
        return cls(classes[int(probabilities.argmax())], by_class, float(entropy(probabilities)))


def items_at_once(plan: ClassPlan) -> int:
    """How many make a batch for prediction."""
    return min(max(VALUES_AT_ONCE // (plan.channels * int(np.prod(plan.size))), 1), 256)


class ClassInferer(Inferer):
    """Gives ``(batch, classes)`` probabilities; in bfloat16 if ``amp`` is set and the device has it."""

    def __init__(self, plan: ClassPlan, amp: bool = False) -> None:
        self.plan = plan
        self.amp = amp

    @torch.no_grad()
    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> np.ndarray:
        device = next(network.parameters()).device
        probabilities = [np.zeros((0, len(self.plan.classes)))]
        for batch in inputs.split(items_at_once(self.plan)) if len(inputs) else ():
            with reduced_precision(device, self.amp):
                probabilities.append(network(batch.to(device, torch.float32)).double().softmax(dim=1).cpu().numpy())
        return np.concatenate(probabilities)

    def predict(self, item: dict[str, Any], network: Any) -> np.ndarray:
        """The probabilities for what a bundle's ``preprocessing`` made of some items."""
        return self(item["image"], network)

    def over_examples(self, examples: Iterable[Any], network: Any) -> np.ndarray:
        """The probabilities for training examples, of which only a batch is in memory at a time."""
        images = (example["image"] for example in examples)
        parts = [np.zeros((0, len(self.plan.classes)))]
        while batch := list(islice(images, items_at_once(self.plan))):
            parts.append(self(torch.from_numpy(np.stack(batch)), network))
        return np.concatenate(parts)


@dataclass(frozen=True)
class LoadItems(Transform):
    """For prediction: the ``items`` that could be read, their ``image`` batch, and the others' ``faults``."""

    plan: ClassPlan

    def __call__(self, data: Sequence[Case]) -> dict[str, Any]:
        loaded = [attempt(self.plan.load, item) for item in data]
        images = [image for image in loaded if isinstance(image, np.ndarray)]
        return {
            "items": [item for item, image in zip(data, loaded, strict=True) if isinstance(image, np.ndarray)],
            "image": torch.from_numpy(np.array(images, np.float32)),
            "faults": [fault for fault in loaded if isinstance(fault, Exception)],
        }


def fingerprints(images: Iterable[np.ndarray]) -> list[str]:
    """A hash of each prepared item, which identifies it whatever its file is called."""
    return [hashlib.blake2b(np.ascontiguousarray(image).data, digest_size=8).hexdigest() for image in images]


@dataclass(frozen=True, eq=False)
class Classified:
    """The items that could be read, with their ``(items, classes)`` probabilities, and the faults of the others."""

    names: list[str]
    fingerprints: list[str]
    faults: list[Exception]
    probabilities: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence[Classified]) -> Classified:
        """The batches as one, in their order."""
        return cls(
            [name for part in parts for name in part.names],
            [fingerprint for part in parts for fingerprint in part.fingerprints],
            [fault for part in parts for fault in part.faults],
            np.concatenate([part.probabilities for part in parts]),
        )
