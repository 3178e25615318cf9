"""Ways to fuse masks, each by its mean Dice with the truth. The default was tuned on other images and seeds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.ndimage import distance_transform_edt

from multirater.fusion.masks import fit, most_probable
from multirater.fusion.patterns import Patterns
from multirater.fusion.weighted import pooled_variances, rater_variances, rater_weights, weighted_vote

from .fusion_panels import GOLD, SHAPES, Panel, real_masks, real_panels, simulated_panel
from .pages import markdown

REGION = 0.5  # of the voxels that any rater marked: how much unanimous background STAPLE then sees
CROWDS = ((2, 0), (1, 1), (3, 0), (2, 1), (6, 0), (2, 3), (5, 12))  # careful and careless raters
SEED = 1


def _patterns(panel: Panel, in_region: bool = False) -> list[Patterns]:
    cases = [Patterns.from_maps(list(m.values()), 2, size) for m, size in zip(panel.masks, panel.voxels, strict=True)]
    for patterns in cases if in_region else ():
        patterns.counts[0] = REGION * patterns.counts[1:].sum()
    return cases


def _vote(panel: Panel) -> Iterator[np.ndarray]:
    return (np.mean(list(masks.values()), axis=0) >= 0.5 for masks in panel.masks)


def _staple(panel: Panel, in_region: bool = False) -> Iterator[np.ndarray]:
    return (patterns.map(most_probable(fit(patterns).posterior) == 1) for patterns in _patterns(panel, in_region))


def _pooled_staple(panel: Panel) -> Iterator[np.ndarray]:
    """One sensitivity and specificity for each rater, over the regions of all cases."""
    cases = _patterns(panel, in_region=True)
    labels, counts = np.vstack([case.labels for case in cases]), np.concatenate([case.counts for case in cases])
    inside = most_probable(fit(replace(cases[0], labels=labels, counts=counts)).posterior) == 1
    parts = np.split(inside, np.cumsum([len(case.counts) for case in cases])[:-1])
    return (case.map(part) for case, part in zip(cases, parts, strict=True))


def _shape_average(panel: Panel) -> Iterator[np.ndarray]:
    """The mean signed distance (Rohlfing and Maurer 2007). An empty mask has none, and is left out."""
    for masks in panel.masks:
        drawn = [mask for mask in masks.values() if mask.any()]
        depths = [np.where(m, distance_transform_edt(m) - 0.5, 0.5 - distance_transform_edt(~m)) for m in drawn]
        yield np.sum(depths, axis=0) >= 0


def _weighted(panel: Panel) -> Iterator[np.ndarray]:
    cases = list(zip(map(list, panel.masks), _patterns(panel), strict=True))
    pooled = {} if panel.anonymous else pooled_variances((raters, rater_variances(each)) for raters, each in cases)
    for raters, patterns in cases:
        weights = rater_weights(patterns, raters, pooled)
        rows, probabilities = weighted_vote(patterns, weights, [1] * len(patterns.shape))
        yield rows.map(most_probable(probabilities) == 1)


METHODS: dict[str, Callable[[Panel], Iterator[np.ndarray]]] = {
    "`vote`": _vote,
    "`staple`": _staple,
    "STAPLE in a region": partial(_staple, in_region=True),
    "The same, pooled over cases": _pooled_staple,
    "Shape-based average": _shape_average,
    "`weighted`": _weighted,
}


def _scores(panels: Iterable[Panel]) -> np.ndarray:
    """Each method's mean Dice."""
    dices = [
        [
            np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in zip(method(panel), panel.truths, strict=True)])
            for method in METHODS.values()
        ]
        for panel in panels
    ]
    return np.mean(dices, axis=0)


def _table(rows: dict[str, np.ndarray]) -> str:
    cells = [
        [name, *(f"**{x:.3f}**" if x == scores.round(3).max() else f"{x:.3f}" for x in scores.round(3))]
        for name, scores in rows.items()
    ]
    return markdown(["Raters", *METHODS], cells)


def _real_rows(data: Path) -> dict[str, np.ndarray]:
    masks, voxels = real_masks(data / "bubil/phase_contrast")
    rows = {"Cells, all 10 sets on all 35 images": _scores(real_panels(masks, voxels, 10, 1))}
    copies = {name for name in masks[0].keys() - {GOLD} if all(np.array_equal(m[name], m[GOLD]) for m in masks)}
    masks = [{rater: mask for rater, mask in case.items() if rater not in copies} for case in masks]
    for size in (2, 3, 4, 8):
        rows[f"Cells, {size} experts"] = _scores(real_panels(masks[1::2], voxels[1::2], size, 4))
    masks, voxels = real_masks(data / "bubil/fluorescence")
    for size in (2, 4):
        rows[f"Cells, {size} crowd workers"] = _scores(real_panels(masks[1::2], voxels[1::2], size, 6, anonymous=True))
    masks, voxels = real_masks(data / "brain_growth/test")
    for size in (2, 4):
        rows[f"Brain growth, {size} experts"] = _scores(real_panels(masks, voxels, size, 6))
    return rows | {"Mean of all rows but the first": np.mean(list(rows.values())[1:], axis=0)}


def mask_fusion(data: Path, runs: Path, jobs: int) -> dict[str, str]:
    """The tables of real and of simulated raters."""
    rng = np.random.default_rng(SEED)
    scores = np.array(
        [[_scores(simulated_panel(rng, s, *crowd) for _ in range(3)) for s in SHAPES] for crowd in CROWDS]
    )
    crowds = [f"{careful} careful, {careless} careless" for careful, careless in CROWDS]
    simulated = dict(zip(crowds, scores.mean(axis=1), strict=True))
    simulated |= {f"All of these, {shape}": row for shape, row in zip(SHAPES, scores.mean(axis=0), strict=True)}
    simulated["Mean"] = scores.mean(axis=(0, 1))
    return {"fusion_real": _table(_real_rows(data)), "fusion_simulated": _table(simulated)}
