"""Scoring each case as it is predicted."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from monai.transforms import Transform

from ..metrics import Overlaps, q_score, qubiq_dice
from .figures import Panel

BINS = 10
SHOWN = 6


class ScoreCases(Transform):
    """Keeps a row of scores per case and structure.

    Attributes:
        calibration: per tenth of p, over voxels with p > 0: their count, their summed p and their summed vote.
        worst: pictures of the cases with the highest GED.
    """

    def __init__(self, samples: int = 100) -> None:
        self.samples = samples
        self.rows: list[dict[str, Any]] = []
        self.calibration = np.zeros((3, BINS))
        self.worst: list[Panel] = []

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        case = data["case"]
        for structure, raters in data["masks"].items():
            prediction = data["pred"][structure]
            overlaps = Overlaps.between(prediction.samples(self.samples), raters)
            self.rows.append(
                {
                    "case": case.name,
                    "patient": case.patient,
                    "structure": structure,
                    "raters": len(raters),
                    "qubiq_dice": qubiq_dice(prediction.probability, raters),
                    "q_score": q_score(prediction.vote, raters),
                    "ged": overlaps.ged,
                    "diversity": overlaps.diversity,
                    "similarity": overlaps.similarity,
                    "hungarian_iou": overlaps.hungarian_iou,
                    "fingerprint": data["source"].fingerprint(),
                }
            )
            self._calibrate(prediction.probability, raters)
            if len(self.worst) < SHOWN or overlaps.ged > self.worst[-1].ged:
                panel = Panel.of(f"{case.name}, {structure}", overlaps.ged, data["source"], raters, prediction)
                self.worst = sorted([*self.worst, panel], key=lambda panel: -panel.ged)[:SHOWN]
        return data

    def _calibrate(self, probability: np.ndarray, raters: np.ndarray) -> None:
        predicted, voted = probability[probability > 0], raters[:, probability > 0].mean(axis=0)
        bins = (predicted * BINS).astype(int).clip(max=BINS - 1)
        self.calibration += [np.bincount(bins, weights, BINS) for weights in (None, predicted, voted)]

    def table(self, seen: Mapping[str, str]) -> pd.DataFrame:
        """The rows, flagging the images that training saw, given their splits by fingerprint."""
        table = pd.DataFrame(self.rows)
        splits = table.pop("fingerprint").map(seen)
        return table.assign(trained_on=splits == "train", chosen_on=splits == "val")
