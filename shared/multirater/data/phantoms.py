"""Generated images with a lesion, and simulated raters' masks (Hu et al. 2023, section 4.1.3)."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

RATER_NAMES = {"eroded": "tight", "unchanged": "typical", "dilated": "generous"}


def simulated_masks(
    labels: np.ndarray, radius: int = 1, spacing: Sequence[float] | None = None
) -> dict[str, np.ndarray]:
    """A label map eroded, unchanged and dilated by a disc or ball. Higher values count as inside lower ones.

    The radius is in voxels of the finest axis, so a small one leaves thick slices independent.
    """
    steps = np.ones(labels.ndim) if spacing is None else np.round(np.divide(spacing, min(spacing)))
    offsets = np.indices([2 * radius + 1] * labels.ndim) - radius
    ball = radius**2 >= ((offsets.T * steps) ** 2).sum(axis=-1).T
    return {
        "eroded": ndimage.grey_erosion(labels, footprint=ball),
        "unchanged": labels,
        "dilated": ndimage.grey_dilation(labels, footprint=ball),
    }


def phantom(rng: np.random.Generator, shape: tuple[int, ...] = (64, 64)) -> tuple[np.ndarray, np.ndarray]:
    """A noisy image of one soft-edged, lobed lesion on an uneven background, and the lesion's mask."""

    def smooth(scale: float) -> np.ndarray:
        noise = ndimage.gaussian_filter(rng.standard_normal(shape), scale)
        return noise / noise.std()

    centre, radii = rng.uniform(0.35, 0.65, len(shape)) * shape, rng.uniform(0.13, 0.24, len(shape)) * shape
    distance = np.linalg.norm((np.moveaxis(np.indices(shape), 0, -1) - centre) / radii, axis=-1)
    mask = distance + 0.12 * smooth(min(shape) / 12) < 1
    lesion = ndimage.gaussian_filter(mask * rng.uniform(0.7, 1.0), 1.2)
    image = 100 * (1 + lesion + 0.1 * smooth(min(shape) / 10) + 0.08 * rng.standard_normal(shape))
    return image.astype(np.float32), mask.astype(np.uint8)
