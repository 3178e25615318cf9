"""Predictions for training items by networks that did not see them: to choose the head, and to calibrate."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment, minimize_scalar
from torch import Tensor

from ..data.label_set import LabelSet
from ..data.splits import shuffled_patients
from ..losses.confusion import label_losses
from ..networks.blocks import folded
from ..system import processes
from ..training.classifiers import in_batches, predict_labels
from .run import Run

logger = logging.getLogger(__name__)

FOLDS = 3
FEWEST_PATIENTS = 60
SAVING = ("ValidationHandler", "Checkpoints", "Progress")
EVIDENCE = 2.0  # standard errors of held-out likelihood that another head must gain
TEMPERATURE_SD = 0.3  # of its logarithm, before any label is seen


def _tempered(probabilities: Tensor, temperature: float) -> Tensor:
    return (probabilities.double().log() / temperature).softmax(dim=1)


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Some folds' items, and batches of their probabilities, their labels' likelihoods and which labels exist."""

    folds: list[np.ndarray]
    batches: list[tuple[Tensor, Tensor, Tensor]]

    def losses(self, temperature: float) -> np.ndarray:
        """The negative log-likelihood of each item's labels."""
        parts = [label_losses(_tempered(first, temperature), *rest).sum(dim=1) for first, *rest in self.batches]
        return torch.cat(parts).numpy()

    def temperature(self) -> float:
        """That which best predicts the labels."""

        def cost(logarithm: float) -> float:
            return self.losses(math.exp(logarithm)).sum() + (logarithm / TEMPERATURE_SD) ** 2 / 2

        return round(math.exp(minimize_scalar(cost, bounds=(-1, 2), options={"xatol": 0.01}).x), 2)

    def probabilities(self, named_as: np.ndarray | None = None) -> np.ndarray:
        """Of the true classes, calibrated, and in order of the items' numbers.

        Args:
            named_as: other probabilities, to whose names for the classes each fold's are changed. A fold may have too
                few trusted labels to settle them itself.
        """
        joined = _tempered(torch.cat([batch[0] for batch in self.batches]), self.temperature()).numpy()
        probabilities = joined[np.concatenate(self.folds).argsort()]
        if named_as is not None:
            for items in self.folds:
                renaming = linear_sum_assignment(named_as[items].T @ probabilities[items], maximize=True)[1]
                probabilities[items] = probabilities[items][:, renaming]
        return probabilities

    def beats(self, other: "HeldOut") -> bool:
        """Whether it predicts the same items' labels clearly better."""
        gains = other.losses(other.temperature()) - self.losses(self.temperature())
        return bool(gains.mean() > EVIDENCE * gains.std() / math.sqrt(len(gains)))


@contextmanager
def _quietly() -> Iterator[None]:
    logging.disable(logging.INFO)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


class CrossFit:
    """Trains the run's network on all but one fold of the patients, and writes nothing.

    Args:
        values: the run's items, but for its data.
    """

    def __init__(self, run: Run, labels: LabelSet, values: Mapping[str, Any]) -> None:
        self.run = run
        self.labels = labels
        patients = shuffled_patients((case.patient for case in labels.cases), run["seed"])
        folds = {patient: place % FOLDS for place, patient in enumerate(patients)}
        self.folds = np.array([folds[case.patient] for case in labels.cases])
        self.is_possible = len(patients) >= FEWEST_PATIENTS
        handlers = [each for each in run.config["train"]["handlers"] if not _saves(each)]
        steps = math.ceil(run["epoch_steps"] * (FOLDS - 1) / FOLDS)  # so that each item is met as often
        self.values = {**values, "train#handlers": handlers, "epoch_steps": steps}

    def fold(self, number: int) -> HeldOut:
        """The predictions for one fold, by the network that the run's config has now."""
        run, held = self.run, self.folds == number
        parts = {"train#dataset#data": ~held, "validate#dataset#data": held}
        subsets = {key: self.labels.subset(compress(self.labels.cases, kept)) for key, kept in parts.items()}
        run.fill(self.values | subsets)
        torch.manual_seed(run["seed"] + number)
        with _quietly():
            run["train#trainer"].run()
        processes.copy_from_first(list(run["network"].buffers()))  # so that all processes choose alike
        network, batches = folded(run["network"]), in_batches(run["validate#dataset"])
        predictions = [(*predict_labels(network, batch), batch["present"]) for batch in batches]
        return HeldOut([np.flatnonzero(held)], predictions)

    def completed(self, first: HeldOut) -> HeldOut:
        """The first fold's predictions with those of the others."""
        parts = [first, *map(self.fold, range(1, FOLDS))]
        return HeldOut([part.folds[0] for part in parts], [batch for part in parts for batch in part.batches])


def _saves(handler: Any) -> bool:
    return isinstance(handler, dict) and str(handler.get("_target_")).endswith(SAVING)
