"""Small generated images with a lesion, outlined by simulated raters."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from scipy import ndimage

from ..data.nifti import nifti_bytes
from ..storage import publish
from .raters import simulated_masks

HABITS = {"eroded": "tight", "unchanged": "typical", "dilated": "generous"}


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


def write_phantoms(folder: Path, counts: Mapping[str, int], seed: int = 0) -> None:
    """Case folders under each split's name, with a tight, a typical and a generous rater."""
    rng = np.random.default_rng(seed)
    for split, count in counts.items():
        for index in range(count):
            image, mask = phantom(rng)
            arrays = {HABITS[kind]: drawn for kind, drawn in simulated_masks(mask, radius=2).items()}
            files = {f"{name}.nii.gz": nifti_bytes(array, None) for name, array in {"image": image, **arrays}.items()}
            publish(folder / split / f"phantom{index:02}", files, overwrite=False)
