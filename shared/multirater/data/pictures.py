"""PNG and other pictures, alone or stacked into a volume. Their axes are (column, row), as in MONAI."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import PIL.Image

from ..errors import InputError
from .image import check_size


def _indices_are_labels(picture: PIL.Image.Image) -> bool:
    """In a palette made for labels only index 0 is black. A paint program's palette has black anywhere."""
    palette = np.reshape(picture.getpalette() or [0, 0, 0], (-1, 3))
    coloured = palette.sum(axis=1) > 0
    used = [index for index in np.union1d(np.asarray(picture), [1]) if 0 < index < len(palette)]
    return bool(coloured[used].all() or not coloured.any())


def _colour_labels(picture: PIL.Image.Image) -> np.ndarray:
    """One label value per colour, 0xRRGGBB or the grey level. Black and transparent pixels are background."""
    rgba = np.asarray(picture.convert("RGBA")).astype(np.int32)
    red, green, blue, alpha = np.moveaxis(rgba, -1, 0)
    labels = np.where((red == green) & (green == blue), red, red << 16 | green << 8 | blue) * (alpha > 0)
    return labels if labels.any() or alpha.all() else (alpha > 0) * 255


def read_picture(path: Path, labels: bool) -> np.ndarray:
    """Intensities, with any colours last, or label values."""
    with PIL.Image.open(path) as picture:
        if getattr(picture, "n_frames", 1) > 1:
            raise InputError(f"{path}: expected one page, found several; save a stack as NIfTI")
        if picture.mode != "P" and len(picture.getbands()) == 1:
            return np.asarray(picture).T
        if labels:
            indexed = picture.mode == "P" and _indices_are_labels(picture)
            return (np.asarray(picture) if indexed else _colour_labels(picture)).T
        colours = np.asarray(picture.convert("RGB")).swapaxes(0, 1)
    return colours[..., 0] if (colours == colours[..., :1]).all() else colours


def read_stack(paths: Sequence[Path], labels: bool) -> np.ndarray:
    """Pictures of one size as the slices of a volume, in the order given."""
    slices = [read_picture(paths[0], labels)]
    check_size((*slices[0].shape, len(paths)), paths[0].parent)
    for path in paths[1:]:
        slices.append(read_picture(path, labels))
        if slices[-1].shape != slices[0].shape:
            raise InputError(
                f"{path}: expected the shape {slices[0].shape} of {paths[0].name}, found {slices[-1].shape}"
            )
    return np.stack(slices, axis=2)
