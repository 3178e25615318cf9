"""The figures of a case that a user can act on: its volume interval, its expected Dice, and whether to review it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .calibration import StructureCalibration

if TYPE_CHECKING:
    from .prediction import Prediction

LEAST_PATIENTS = 9  # for an interval that holds nine times in ten
MOSTLY_WRONG = 0.25  # an expected Dice
UNCALIBRATED = (
    "No calibration is stored in the bundle or in use, so the probabilities are votes and may be far too sure."
)
TOO_FEW = f"An interval needs {LEAST_PATIENTS} held-out patients with this structure. Train with more, or --folds."
CUT_OFF = "The mask reaches the edge of the field that the bundle sees."


def expected_dice(probability: np.ndarray, counts: np.ndarray) -> float:
    """The Dice of the consensus with a mask drawn from the probabilities, each of which stands for some voxels."""
    inside = probability >= 0.5
    if not counts[inside].any():
        return 1 - float(probability[counts > 0].max(initial=0))
    mass = probability * counts
    return float(2 * mass[inside].sum() / (counts[inside].sum() + mass.sum()))


def uncertain_volume(probability: np.ndarray, counts: np.ndarray) -> float:
    """The sum of p(1 - p), in voxels."""
    return float((probability * (1 - probability) * counts).sum())


@dataclass(frozen=True)
class Assessor:
    """Assesses one structure of one image.

    Attributes:
        novelty: how far the image is from the training images; sound ones stay below 1.
    """

    calibration: StructureCalibration
    novelty: float = 0.0

    def _reasons(self, volume: float, dice: float) -> Iterator[str]:
        if self.novelty > 1:
            yield "The image is unlike the training images, so the mask and its figures may not hold."
        low, high = self.calibration.usual_volumes or (0, math.inf)
        if low and not volume:
            yield "Nothing was found, though all the training images show this structure."
        elif volume < low:
            yield "The structure is much smaller than in the training images."
        elif volume > high:
            yield "The structure is much larger than in the training images."
        if volume and self.novelty <= 1 and dice < self.calibration.least_dice:
            yield "The mask is more uncertain than those of the held-out cases."
        elif volume and self.novelty <= 1 and dice < MOSTLY_WRONG:
            yield "The mask is expected to overlap little with a rater's."

    def __call__(self, prediction: Prediction) -> dict[str, Any]:
        calibration, grid, voxels = self.calibration, prediction.grid, prediction.voxels
        probability = np.append(voxels.values[0], np.float32(1))
        counts = np.append(np.ones(len(voxels.varied), np.float32), np.float32(len(voxels.unanimous)))
        consensus, *volumes = prediction.counts
        volume = float(prediction.weights @ volumes)
        dice = expected_dice(probability, counts) ** calibration.dice_power / max(self.novelty, 1)
        interval = None
        if calibration.volume_factor is not None:
            scale = uncertain_volume(probability, counts) + calibration.volume_floor / grid.zoom
            reach = calibration.volume_factor * scale
            ends = max(min(volume - reach, consensus), 0), min(max(volume + reach, consensus), math.prod(grid.shape))
            interval = [end * (grid.voxel_size or 1) for end in ends]
        reasons = [*self._reasons(volume * grid.zoom, dice), *([CUT_OFF] if prediction.is_cut_off else [])]
        return {
            "calibrated": True,
            "volume_interval": interval,
            "expected_dice": dice,
            "review": bool(reasons),
            "review_reasons": reasons,
            "novelty": self.novelty,
            "note": None if interval else TOO_FEW,
        }


def without_calibration(prediction: Prediction) -> dict[str, Any]:
    """The same keys, for a prediction of which little is known."""
    return {
        "calibrated": False,
        "volume_interval": None,
        "expected_dice": None,
        "review": prediction.is_cut_off or None,
        "review_reasons": [CUT_OFF] if prediction.is_cut_off else [],
        "novelty": None,
        "note": UNCALIBRATED,
    }
