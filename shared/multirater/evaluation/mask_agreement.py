"""How raters' masks of one structure agree: in a case, and over a data set."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..data.cases import Case
from ..data.fingerprints import CaseFingerprint
from ..data.settings import Structures
from ..data.structures import rater_masks
from ..data.votes import Votes
from ..fusion.em import estimate, normalised
from ..fusion.patterns import Patterns
from ..io.names import natural_key
from ..metrics.agreement import surface, surface_distances
from ..metrics.intervals import ratio_intervals


@dataclass(frozen=True, eq=False)
class Compared:
    """One structure in one case.

    Attributes:
        patterns, counts: the distinct votes as ``(patterns, raters)``, and how many voxels have each.
        pairs: Dice, mean surface distance and 95th-percentile distance, by pair of raters.
    """

    case: Case
    structure: str
    raters: list[str]
    patterns: np.ndarray
    counts: np.ndarray
    pairs: dict[tuple[str, str], tuple[float, float, float]]

    @property
    def volumes(self) -> np.ndarray:
        return self.counts @ self.patterns

    @property
    def disputed(self) -> int:
        """Voxels that some raters include and others do not."""
        return int(self.counts[self.patterns.any(axis=1) & ~self.patterns.all(axis=1)].sum())

    @property
    def means(self) -> list[float]:
        """Of each figure over the pairs."""
        return means(list(self.pairs.values()))


def means(figures: Sequence[Sequence[float]]) -> list[float]:
    """Each of three columns' mean over its known values; NaN if there are none."""
    table = np.array(figures, float).reshape(-1, 3)
    return [float(own[~np.isnan(own)].mean()) if not np.isnan(own).all() else np.nan for own in table.T]


def compare(case: CaseFingerprint, structures: Structures) -> list[Compared]:
    """Each structure of which the case has masks."""
    spacing = case.image.spacing.tolist()
    axes, found = [axis for axis, size in enumerate(case.image.shape) if size > 1], []
    for name in structures:
        if not (masks := rater_masks(case.labels, structures, name, case.box)):
            continue
        patterns, raters = Patterns.from_maps(list(masks.values()), 2, int(np.prod(case.image.shape))), list(masks)
        shared = patterns.labels.T * patterns.counts @ patterns.labels
        surfaces, pairs = [surface(mask[patterns.box], spacing, axes) for mask in masks.values()], {}
        for a, b in itertools.combinations(range(len(raters)), 2):
            dice = 2 * shared[a, b] / total if (total := shared[a, a] + shared[b, b]) else 1.0
            pairs[raters[a], raters[b]] = (float(dice), *surface_distances(surfaces[a], surfaces[b]))
        found.append(Compared(case.case, name, raters, patterns.labels.astype(bool), patterns.counts, pairs))
    return found


def by_pair(cases: Sequence[Compared]) -> dict[tuple[str, str], list[tuple[float, float, float]]]:
    """Each pair's figures in every case that both labelled."""
    found = defaultdict(list)
    for pair, figures in (item for case in cases for item in case.pairs.items()):
        found[pair].append(figures)
    return dict(sorted(found.items(), key=lambda item: list(map(natural_key, item[0]))))


def _truth(cases: Sequence[Compared], raters: list[str]) -> list[np.ndarray]:
    """Per case, each pattern's chance of being inside, from one STAPLE over all cases."""
    starts = np.cumsum([0, *(len(case.counts) for case in cases)])
    item = np.concatenate(
        [np.arange(a, b).repeat(len(c.raters)) for c, a, b in zip(cases, starts, starts[1:], strict=False)]
    )
    rater = np.concatenate([np.tile([raters.index(own) for own in case.raters], len(case.counts)) for case in cases])
    label = np.concatenate([case.patterns.ravel() for case in cases]).astype(int)
    votes, counts = (
        Votes(item, rater, label, int(starts[-1]), len(raters), 2),
        np.concatenate([c.counts for c in cases]),
    )
    found = estimate(votes, prior=normalised(counts @ normalised(votes.counts)), weights=counts, tolerance=1e-6)
    return np.split(found.posterior[:, 1], starts[1:-1])


def rater_figures(cases: Sequence[Compared], raters: list[str]) -> np.ndarray:
    """``(raters, 3, 3)``: sensitivity, specificity and volume bias, each with its 95% interval over patients.

    Only cases with several raters count. Bias is against the mean volume of all raters of the same cases.
    """
    if not (cases := [case for case in cases if len(case.raters) > 1]):
        return np.full((len(raters), 3, 3), np.nan)
    above, below = np.zeros((2, len(cases), len(raters), 3))
    for row, (case, inside) in enumerate(zip(cases, _truth(cases, raters), strict=True)):
        own, volumes = [raters.index(rater) for rater in case.raters], case.volumes
        true, false = case.counts * inside, case.counts * (1 - inside)
        above[row, own] = np.transpose([true @ case.patterns, false @ ~case.patterns, volumes - volumes.mean()])
        below[row, own] = true.sum(), false.sum(), volumes.mean()
    bounds = ratio_intervals(
        above.reshape(len(cases), -1), below.reshape(len(cases), -1), [c.case.patient for c in cases]
    )
    with np.errstate(invalid="ignore"):
        return np.dstack([above.sum(axis=0) / below.sum(axis=0), bounds.reshape(len(raters), 3, 2)])
