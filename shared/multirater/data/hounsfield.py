"""Telling a CT from other images, and Hounsfield units from what a CT is sometimes stored as."""

import math

import numpy as np

from ..errors import InputError
from ..io.image import Image

AIR_HU = -900
SOFT_TISSUE_HU = 250  # a CT that was masked or clipped at 0 stays below this, and a display range does not
SAMPLED = 2**16  # voxels
NORMALISED = 20  # values within this of zero are shares or z-scores


def sample_voxels(channel: np.ndarray, count: int = SAMPLED) -> np.ndarray:
    """The finite values among about ``count`` voxels, spread evenly over an array."""
    step = math.ceil((channel.size / count) ** (1 / max(sum(size > 1 for size in channel.shape), 1)))
    values = channel[(slice(None, None, max(step, 1)),) * channel.ndim].astype(np.float32).ravel()
    return values[np.isfinite(values)]


def looks_like_ct(image: Image, channel: int = 0) -> bool:
    """From the header if it says; else whether there is air, in Hounsfield units, and nothing far beyond them."""
    if image.modality and channel == 0:
        return image.modality == "CT"
    if image.voxels.dtype.kind in "ub":
        return False
    values = sample_voxels(image.voxels[channel])
    return bool(values.size and (values < AIR_HU).mean() > 0.001 and (values > 4000).mean() < 0.01)


def _reason(image: Image, channel: int) -> str | None:
    if channel == 0 and image.modality in ("MR", "PT", "US", "NM", "CR", "DX", "MG"):
        return f"its modality is {image.modality}"
    if image.voxels.dtype == np.uint8:
        return "it has 8 bits"
    values = sample_voxels(image.voxels[channel])
    if not values.size or not np.ptp(values):
        return None
    span = f"its values run from {values.min():.4g} to {values.max():.4g}"
    if np.abs(values).max() <= NORMALISED:
        return span
    has_air_or_fat = ((values > -1100) & (values < -30)).mean() > 0.02
    if not has_air_or_fat and np.percentile(values, 95) > 700:
        return f"{span}, as if its intercept were missing"
    low = values[(values > -2100) & (values < -1900)]
    has_low_air = low.size and (low != np.median(low)).sum() > 0.02 * values.size  # padding has no noise
    if has_low_air and np.percentile(values, 95) < -200:
        return f"{span}, as if its intercept had been added twice"
    return f"{span}, as if it had been windowed" if 0 <= values.min() <= 1 and values.max() > SOFT_TISSUE_HU else None


def hounsfield_fault(image: Image, channel: int = 0) -> InputError | None:
    """Why a channel that must be a CT is not in Hounsfield units; None if it may be."""
    if reason := _reason(image, channel):
        return InputError(
            f"{image.source} is not a CT in Hounsfield units: {reason}. "
            "Convert it, or pass --assume_hounsfield True if it is."
        )
    return None
