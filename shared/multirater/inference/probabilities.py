"""From logits on the network's grid to calibrated probabilities and samples on the image's."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from scipy.special import expit, logit
from scipy.stats import qmc
from torch import Tensor

from ..io.boxes import Box, cut, sizes
from ..planning.grid import Grid
from .accumulator import positive_part, tiled_axes
from .calibration import StructureCalibration
from .prediction import Sampling, Voxels

LEVELS = logit(qmc.Halton(1, scramble=False).random(128)[1:, 0])  # however few of the first are taken, they are even
BELOW_HALF = np.nextafter(np.float32(0.5), np.float32(0))
MOST_SOFTENING = 2.0


def interpolated(
    logits: Tensor, grid: Grid, box: Box, least: float = -np.inf, step: int = 1
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """In parts, the stored voxels of a box at which some logit is above ``least``, and ``(hypotheses, voxels)`` logits.

    Args:
        logits: ``(hypotheses, *spatial)``. They cover the box and, where there is one, a voxel more.
        step: take only every such voxel along each axis.
    """
    is_possible = logits.amax(dim=0) > least
    for tile in tiled_axes(grid, box, len(logits), step):
        inner = positive_part(cut(is_possible, (axis.reach for axis in tile)), tile)
        if not min(sizes(inner)):
            continue
        axes = [axis[side] for axis, side in zip(tile, inner, strict=True)]
        values = cut(logits, (axis.reach for axis in axes))
        for dim in reversed(range(len(axes))):
            values = axes[dim].interpolate(values, dim + 1)
        values = values.flatten(1)
        kept = torch.nonzero(values.amax(dim=0) > least)[:, 0]
        flat = grid.flat_indices(np.ix_(*(axis.stored for axis in axes))).ravel()
        yield flat[kept.cpu().numpy()], values[:, kept].cpu().numpy()


def pooled_probability(logits: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """From calibrated logits: p, the variance between the hypotheses, and the vote of their masks.

    The consensus stays that of the vote, so calibration cannot cost Dice. Weights beyond the logits are of empty masks.
    """
    shares = weights[: len(logits)].astype(np.float32)
    each = expit(logits)
    mean = np.einsum("h,hv->v", shares, each).clip(max=1)
    between = np.einsum("h,hv->v", shares, (each - mean) ** 2) + weights[len(logits) :].sum(dtype=np.float32) * mean**2
    vote = np.einsum("h,hv->v", weights[: len(logits)], logits > 0).astype(np.float32)
    probability = np.where(vote >= 0.5, np.maximum(mean, 0.5), np.minimum(mean, BELOW_HALF))
    return probability, np.minimum(between, probability * (1 - probability)), vote


def _level_sets(logits: np.ndarray, sampling: Sampling, spread: float) -> np.ndarray:
    """`Voxels.kept`. A hypothesis's samples are nested, so the number of levels below a voxel gives all its bits."""
    kept = np.zeros((logits.shape[1], -(-sampling.reach.sum() // 8)), np.uint8)
    for row, start, count in zip(logits, sampling.starts, sampling.reach, strict=False):
        levels = (LEVELS[:count] * spread).astype(np.float32)
        rising = np.sort(levels)
        table = np.zeros((count + 1, start % 8 + count), bool)
        table[1:, start % 8 :] = rising[:, None] >= levels
        packed = np.packbits(table, axis=1)
        kept[:, start // 8 :][:, : packed.shape[1]] |= packed.take(rising.searchsorted(row), axis=0)
    return kept.T


def calibrated_voxels(
    parts: Sequence[tuple[np.ndarray, np.ndarray]],
    sampling: Sampling,
    calibration: StructureCalibration,
    novelty: float,
) -> Iterator[Voxels]:
    """What `interpolated` gave, as parts of a prediction. An unfamiliar image gets softer probabilities."""
    softening = np.float32(np.clip(novelty, 1, MOST_SOFTENING))
    for flat, logits in parts:
        is_unanimous = (logits.min(axis=0) > calibration.certain[1]) & (len(logits) == len(sampling.weights))
        logits = calibration.calibrated(logits.compress(~is_unanimous, axis=1)) / softening
        probability, between, vote = pooled_probability(logits, sampling.weights)
        within = probability * (1 - probability) - between
        scatter = within * np.float32(calibration.rater_share / softening)
        values = np.array([probability, between + scatter, within - scatter, vote], np.float32)
        masks = np.pad(logits > 0, [(0, len(sampling.weights) - len(logits)), (0, 0)])
        kept = _level_sets(logits, sampling, calibration.sample_spread)
        yield Voxels(flat[is_unanimous], flat[~is_unanimous], values, masks, kept)
