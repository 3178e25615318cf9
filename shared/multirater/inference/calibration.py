"""What held-out cases taught about a bundle's errors, as ``models/calibration.json`` stores it.

It holds curves, factors, and means and spreads over cases. It holds no image and no name.
"""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from scipy.special import logit

from ..errors import reading
from ..io.weights import WEIGHTS
from ..system.files import json_bytes

logger = logging.getLogger(__name__)

CALIBRATION = "models/calibration.json"
KNOTS = np.array([-64, -16, -8, -4, -2, -1, 0, 1, 2, 4, 8, 16, 64], np.float32)  # a network's logits
CERTAIN = float(logit(0.995))  # beyond this calibrated logit in every hypothesis, a probability is 0 or 1


@dataclass(frozen=True)
class StructureCalibration:
    """Volumes are in voxels of the network's grid.

    Attributes:
        curve: the calibrated logit at each of `KNOTS`. It rises, and passes through 0.
        rater_share: how much of a hypothesis's uncertainty is the raters' own scatter, and not the model's.
        sample_spread: samples are level sets. At 1 their levels span the probability, and at 0 they are all 0.5.
        volume_factor, volume_floor: the interval's half-width is ``factor * (sum of p(1 - p) + floor)``.
        dice_power: from the Dice that the probabilities promise to the one that held-out cases had.
        least_dice: an expected Dice below this is unusual.
        usual_volumes: the range of the raters' volumes. It starts at 0 if the structure may be absent.
    """

    curve: Sequence[float]
    rater_share: float = 0.0
    sample_spread: float = 1.0
    volume_factor: float | None = None
    volume_floor: float = 0.0
    dice_power: float = 1.0
    least_dice: float = 0.0
    usual_volumes: Sequence[float] | None = None

    def calibrated(self, logits: np.ndarray) -> np.ndarray:
        """A network's logits through the curve."""
        return np.interp(logits, KNOTS, self.curve).astype(np.float32)

    @property
    def certain(self) -> tuple[float, float]:
        """The network's logits below and above which a voxel is certain."""
        low, high = np.interp([-CERTAIN, CERTAIN], self.curve, KNOTS).tolist()
        return low, high


@dataclass(frozen=True)
class FeatureRange:
    """The encoder's mean features in the training images, and the distance from them that sound cases keep within."""

    mean: Sequence[float]
    spread: Sequence[float]
    limit: float = 1.0

    def novelty(self, features: np.ndarray) -> float:
        """An image's distance, as a multiple of the limit."""
        return float(np.sqrt(np.mean(((features - self.mean) / self.spread) ** 2)) / self.limit)


@dataclass(frozen=True)
class Calibration:
    """A bundle's calibration.

    Attributes:
        structures: in the plan's order.
        patients: how many were held out.
        flips: the axes of each mirrored view that prediction averages with the image itself.
        features: those in the predicted masks, which depend little on how much else a scan shows.
        whole_features: those of whole images, if all that trained have this ``shape`` on the network's grid.
    """

    structures: Sequence[StructureCalibration]
    patients: int
    flips: Sequence[Sequence[int]] = ()
    features: FeatureRange | None = None
    whole_features: FeatureRange | None = None
    shape: Sequence[int] = ()

    def novelty(self, features: np.ndarray, shape: Sequence[int]) -> float:
        """The higher of an image's distances, from its `mean_features` and its shape on the network's grid."""
        ranges = self.features, self.whole_features if list(shape) == list(self.shape) else None
        return max(usual.novelty(row) if usual else 0.0 for usual, row in zip(ranges, features, strict=True))

    def file(self, weights: bytes) -> dict[str, bytes]:
        """As a bundle with these weights stores it."""
        return {CALIBRATION: json_bytes(asdict(self) | {"weights": hashlib.sha256(weights).hexdigest()})}


@lru_cache
def _checksum(weights: Path, *stamp: int) -> str:
    """MONAI Label loads the calibration anew for each request."""
    return hashlib.sha256(weights.read_bytes()).hexdigest()


def load_calibration(bundle_root: str | Path, wanted: bool = True) -> Calibration | None:
    """A bundle's calibration. None if it has none, or has one for other weights than its present ones."""
    path, weights = Path(bundle_root, CALIBRATION), Path(bundle_root, WEIGHTS)
    if not (wanted and path.exists() and weights.exists()):
        return None
    with reading(path):
        stored = json.loads(path.read_bytes())
        status = weights.stat()
        if stored["weights"] != _checksum(weights, status.st_ino, status.st_size, status.st_ctime_ns):
            logger.warning("%s was made for other weights, and is not used", path)
            return None
        structures = [StructureCalibration(**each) for each in stored["structures"]]
        features, whole = (stored.get(key) and FeatureRange(**stored[key]) for key in ("features", "whole_features"))
        return Calibration(structures, stored["patients"], stored["flips"], features, whole, stored.get("shape", ()))
