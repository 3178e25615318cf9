"""Structures that were contoured on every second or third slice only."""

from itertools import pairwise

import numpy as np

from .masks import LabelMap


def gap_axis(label: LabelMap) -> int | None:
    """The axis along which nearly every contoured slice stands alone, each above the last; None if there is none."""
    if not label.values or min(label.shape) == 1:
        return None
    marked = label.voxels > 0
    for axis in (2, 1, 0):
        slices = np.moveaxis(marked, axis, 0)
        contoured = np.flatnonzero(slices.any(axis=(1, 2)))
        if len(contoured) >= 3 and (np.diff(contoured) > 1).mean() >= 0.7:
            overlaps = (slices[contoured[1:]] & slices[contoured[:-1]]).any(axis=(1, 2))
            return axis if overlaps.mean() >= 0.7 else None
    return None


def interpolate_slices(label: LabelMap) -> LabelMap:
    """The mask with such gaps filled, by interpolating the signed distance to the contours on either side."""
    from scipy.ndimage import distance_transform_edt

    if (axis := gap_axis(label)) is None:
        return label
    dense = label.dense()
    slices = np.moveaxis(dense[label.box], axis, 0)
    contoured = np.flatnonzero(slices.any(axis=(1, 2)))
    widest = 2 * np.median(np.diff(contoured))  # a wider gap separates two parts

    def depth(mask: np.ndarray) -> np.ndarray:
        padded = np.pad(mask, 1)
        return (distance_transform_edt(padded) - distance_transform_edt(~padded))[1:-1, 1:-1]

    for below, above in pairwise(contoured):
        if not 1 < above - below <= widest:
            continue
        for value in sorted(label.values):
            if (slices[below] == value).any() and (slices[above] == value).any():
                first, second = depth(slices[below] == value), depth(slices[above] == value)
                for index in range(below + 1, above):
                    slices[index][first * (above - index) + second * (index - below) >= 0] = value
    return label.with_voxels(dense)
