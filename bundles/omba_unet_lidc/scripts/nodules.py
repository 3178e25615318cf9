"""Nodules in a whole CT, by a 2D network that knows only crops centred on one."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from torch import Tensor

from multirater.data.hounsfield import hounsfield_fault
from multirater.errors import InputError
from multirater.inference.prediction import Prediction, Result, Sampling, Voxels
from multirater.io.image import Image, from_array
from multirater.io.points import Mark
from multirater.planning.grid import Grid, canonical_axes
from multirater.planning.plan import Plan

logger = logging.getLogger("multirater.nodules")

CROP = 128
PIXEL_MM = (0.5, 1.0)  # the range of LIDC's scans, which are cropped as they are
AIR_HU = -1024
HYPOTHESES = 10
RECENTRINGS = 4
LEAST_SHARE = 0.25  # of raters, who would segment anything in a slice
LEAST_CONTRAST = 0.25  # of the nodule's highest
TAPER, TAPER_MM = 0.9, 2.0  # once below half of its widest, a nodule shrinks at least this much over this distance


@dataclass(frozen=True, eq=False)
class Slice:
    """The prediction for one crop.

    Attributes:
        rows, columns: the canonical voxel behind each row and column of the crop; beyond the scan at its edges.
        mask: the canonical voxels of the part nearest the centre, ``(count, 2)``.
        contrast: how much denser that is than the lung around it.
    """

    height: int
    rows: np.ndarray
    columns: np.ndarray
    prediction: Prediction
    mask: np.ndarray
    contrast: float

    def overlaps(self, other: Slice) -> bool:
        """Whether the two masks share an in-plane position."""
        return not set(map(tuple, self.mask.tolist())).isdisjoint(map(tuple, other.mask.tolist()))


def _central_part(probability: np.ndarray) -> np.ndarray:
    """The connected part nearest the centre, of what at least half of those who segment anything would include."""
    parts, count = ndimage.label((probability >= probability.max() / 2) & (probability > 0))
    inside = np.argwhere(parts)
    nearest = inside[np.linalg.norm(inside - np.array(parts.shape) / 2, axis=1).argmin()] if count else None
    return parts > 0 if nearest is None else parts == parts[*nearest]


class SlicePropagation:
    """Follows a nodule from a point in it through the axial slices, up and down to where it ends."""

    def __init__(self, scan: Image, plan: Plan, predict: Callable[[Tensor, Grid], Result]) -> None:
        if plan.spatial_dims != 2 or not plan.field or plan.channels != 1 or len(plan.structures) != 1:
            raise InputError("This bundle was not trained on centred 2D crops. Use omba_unet_lidc, or give no points.")
        if len(scan.voxels) != 1:
            raise InputError(f"{scan.source} has {len(scan.voxels)} channels. Give a CT of one.")
        if not plan.assume_hounsfield and (fault := hounsfield_fault(scan)):
            raise fault
        self.scan = scan
        self.predict = predict
        self.grid = Grid.from_image(scan)
        self.voxels = self.grid.view(scan.voxels)[0]
        self.spacing = np.array(canonical_axes(scan)[1] or (1.0, 1.0, 1.0))
        pixel = self.spacing[:2].mean()
        zoom = 1 if plan.spacing else pixel.clip(*PIXEL_MM) / pixel
        self.plan = replace(plan, shrink=plan.shrink * zoom, assume_hounsfield=True)
        self.size = round(CROP * zoom)

    def _crop(self, centre: np.ndarray, height: int) -> Slice:
        rows, columns = (round(at) + self.size // 2 - np.arange(self.size) for at in centre)  # towards left and back
        values = self.voxels[..., height].take(rows, 0, mode="clip").take(columns, 1, mode="clip")
        values = np.fmax(values.astype(np.float32), AIR_HU)
        pixels = values if self.plan.window else ((values - values.min()) / (np.ptp(values) or 1) * 255).round()
        affine = np.diag([-self.spacing[0], -self.spacing[1], 1, 1]) if self.plan.spacing else None
        (prediction,) = self.predict(*self.plan.prepare(from_array(pixels, 2, affine, self.scan.source))).values()
        part = _central_part(prediction.probability)
        contrast = float(values[part].mean() - np.percentile(values, 10)) if part.any() else 0.0
        across, down = part.nonzero()
        return Slice(height, rows, columns, prediction, np.stack([rows[across], columns[down]], axis=1), contrast)

    def _centred(self, centre: np.ndarray, height: int) -> Slice:
        """The crop moves to the middle of what was segmented until it rests, so a point need not be exact."""
        for _ in range(RECENTRINGS):
            crop = self._crop(centre, height)
            if not len(crop.mask) or np.abs(crop.mask.mean(axis=0) - centre).max() < 1.5:
                break
            centre = crop.mask.mean(axis=0)
        return crop

    def _continues(self, slices: Sequence[Slice], side: Sequence[Slice], crop: Slice) -> bool:
        """Whether a slice is part of the nodule, given all its slices so far and those on this side of the point.

        The network has hardly seen a slice beyond a nodule's end, and would go on to segment a vessel there.
        """
        widest = max(slices, key=lambda other: len(other.mask))
        diameter = 2 * math.sqrt(len(widest.mask) * self.spacing[:2].prod() / math.pi)
        before = side[max(len(side) - math.ceil(TAPER_MM / self.spacing[2]), 0)]
        past = (before.height - widest.height) * (crop.height - before.height) > 0
        tapering = past and len(before.mask) < len(widest.mask) / 2
        return bool(
            crop.prediction.probability.max() >= LEAST_SHARE
            and crop.overlaps(side[-1])
            and crop.contrast >= LEAST_CONTRAST * max(other.contrast for other in slices)
            and (not tapering or len(crop.mask) < TAPER * len(before.mask))
            and abs(crop.height - widest.height) * self.spacing[2] <= diameter
        )

    def follow(self, point: Mark) -> list[Slice]:
        """The nodule's slices, starting with the point's own."""
        *centre, height = self.grid.canonical_index(np.array(point.voxel))
        slices = [self._centred(np.array(centre), height)]
        if not len(slices[0].mask):
            logger.warning("%s: no nodule was found there", point.source)
            return slices
        for step in (1, -1):
            side = slices[:1]
            while 0 <= side[-1].height + step < self.voxels.shape[2]:
                crop = self._crop(side[-1].mask.mean(axis=0), side[-1].height + step)
                if not self._continues(slices, side, crop):
                    break
                side.append(crop)
                slices.append(crop)
        return slices

    def voxels_of(self, crop: Slice, sampling: Sampling) -> Voxels:
        """A slice's maps on the scan's grid. Hypothesis k is the mask at the k-th tenth of the weight, by size."""
        prediction = crop.prediction
        voxels = prediction.voxels
        by_size = np.argsort(prediction.counts[1:], kind="stable")
        tenths = (np.arange(HYPOTHESES) + 0.5) / HYPOTHESES
        chosen = by_size[prediction.weights[by_size].cumsum().searchsorted(tenths)]
        starts, reach = prediction.sampling.starts[chosen], prediction.sampling.reach[chosen]
        places = [start + np.arange(n) % kept for start, kept, n in zip(starts, reach, sampling.reach, strict=True)]
        kept = np.packbits(voxels.draws(np.concatenate(places)), axis=0)
        unanimous = np.tile(np.array([[1], [0], [0], [1]], np.float32), len(voxels.unanimous))
        columns = [
            np.concatenate([voxels.values, unanimous], axis=1),
            np.pad(voxels.majorities[chosen], [(0, 0), (0, len(voxels.unanimous))], constant_values=True),
            np.pad(kept, [(0, 0), (0, len(voxels.unanimous))], constant_values=255),
        ]
        down, across = np.divmod(np.concatenate([voxels.varied, voxels.unanimous]), self.size)
        at = np.stack([crop.rows[across], crop.columns[down], np.full(len(down), crop.height)])
        inside = ((at.T >= 0) & (self.voxels.shape > at.T)).all(axis=1)
        flat = self.grid.flat_indices(list(at[:, inside]))
        return Voxels(voxels.unanimous[:0], flat, *(part[:, inside] for part in columns))


def track(scan: Image, points: Sequence[Mark], plan: Plan, predict: Callable[[Tensor, Grid], Result]) -> Result:
    """The nodules at some points, together on the scan's grid."""
    propagation = SlicePropagation(scan, plan, predict)
    slices = [crop for point in points for crop in propagation.follow(point)]
    sampling = replace(slices[0].prediction.sampling, weights=np.full(HYPOTHESES, 1 / HYPOTHESES), raters=None)
    voxels = Voxels.joined(sampling, [propagation.voxels_of(crop, sampling) for crop in slices])
    return Result(dict.fromkeys(plan.structures, Prediction(propagation.grid, sampling, voxels)))
