"""Panels of raters with a truth to compare their consensus with: real ones, and simulated ones."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from multirater.data.layouts.registry import find_cases
from multirater.data.mask_set import read_mask_set
from multirater.data.settings import DataSettings
from multirater.data.structures import rater_masks
from multirater.io.boxes import grown

GOLD = "GoldStandard"
CASES = 10
SHAPES = {"small 2D": (2, 5), "large 2D": (2, 20), "small 3D": (3, 3.5), "large 3D": (3, 8)}  # dimensions and radius


@dataclass(frozen=True)
class Panel:
    """The same raters' masks of several cases, and each case's truth."""

    masks: Sequence[dict[str, np.ndarray]]
    truths: Sequence[np.ndarray]
    voxels: Sequence[int]
    anonymous: bool = False


def real_masks(dataset: Path) -> tuple[list[dict[str, np.ndarray]], list[int]]:
    """Each case's masks by rater, cropped with a margin, and the size of its whole image."""
    data = read_mask_set(find_cases(dataset), DataSettings())
    (structure,) = data.structures
    masks = []
    for case in data.cases:
        box = grown(case.box, 8, 8, case.image.voxels.shape[1:])
        masks.append(
            {rater: m[..., 0] for rater, m in rater_masks(case.labels, data.structures, structure, box).items()}
        )
    return masks, [int(np.prod(case.image.shape)) for case in data.cases]


def real_panels(
    masks: Sequence[dict[str, np.ndarray]], voxels: Sequence[int], size: int, count: int, anonymous: bool = False
) -> Iterator[Panel]:
    """Random panels of some raters. With no gold standard, the truth is the majority of the other raters."""
    raters = sorted(masks[0].keys() - {GOLD})
    rng = np.random.default_rng(size)
    for _ in range(count if size < len(raters) else 1):
        chosen = rng.choice(raters, size, replace=False).tolist()
        judges = [GOLD] if GOLD in masks[0] else [rater for rater in raters if rater not in chosen]
        truths = [np.mean([case[rater] for rater in judges if rater in case], axis=0) >= 0.5 for case in masks]
        yield Panel([{r: case[r] for r in chosen if r in case} for case in masks], truths, voxels, anonymous)


def _smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], scale: float) -> np.ndarray:
    noise = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), scale, mode="wrap", truncate=2.5)
    return noise / noise.std()


def simulated_panel(rng: np.random.Generator, shape: str, careful: int, careless: int) -> Panel:
    """Raters who move a lobed shape's border by a bias of their own, by smooth noise and by a shift.

    A careful rater errs by 6 to 12% of the radius. A careless one errs by 20 to 40%, and in one case of ten leaves
    the mask empty or draws it a diameter away.
    """
    dims, radius = SHAPES[shape]
    grid = (int(4.5 * radius),) * dims
    offsets = np.indices(grid, np.float32) - (grid[0] - 1) / 2
    errors = radius * np.concatenate([rng.uniform(0.06, 0.12, careful), rng.uniform(0.2, 0.4, careless)])
    biases = 0.7 * errors * rng.standard_normal(len(errors))
    masks, truths = [], []
    for _ in range(CASES):
        depth = radius * (1 + 0.2 * _smooth_noise(rng, grid, radius / 3)) - np.linalg.norm(offsets, axis=0)
        truths.append(depth > 0)
        drawn = {}
        for index, (error, bias) in enumerate(zip(errors, biases, strict=True)):
            mask = depth + bias + error * _smooth_noise(rng, grid, radius / 3) > 0
            shift = 0.5 * error * rng.standard_normal(dims)
            blunder = index >= careful and rng.random() < 0.1
            if blunder and rng.random() < 0.5:
                mask[:] = False
            shift[0] += 2 * radius * blunder
            drawn[f"rater{index}"] = np.roll(mask, shift.round().astype(int).tolist(), range(dims))
        masks.append(drawn)
    return Panel(masks, truths, [(4 * grid[0]) ** dims] * CASES)
