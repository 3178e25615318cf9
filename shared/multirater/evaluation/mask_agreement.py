"""How raters' masks of one structure agree: in a case, and over a data set."""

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
from .scores import dice_from_counts


@dataclass(frozen=True, eq=False)
class CaseAgreement:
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
        """The voxels of each rater's mask."""
        return self.counts @ self.patterns

    @property
    def disputed(self) -> int:
        """Voxels that some raters include and others do not."""
        return int(self.counts[self.patterns.any(axis=1) & ~self.patterns.all(axis=1)].sum())

    @property
    def means(self) -> list[float]:
        """The mean of each metric over the pairs."""
        return means(list(self.pairs.values()))


def means(rows: Sequence[Sequence[float]]) -> list[float]:
    """Each of three columns' mean over its known values; NaN if there are none."""
    table = np.array(rows, float).reshape(-1, 3)
    return [float(column[~np.isnan(column)].mean()) if not np.isnan(column).all() else np.nan for column in table.T]


def compare(case: CaseFingerprint, structures: Structures) -> list[CaseAgreement]:
    """Each structure of which the case has masks."""
    spacing = case.image.spacing.tolist()
    axes = [axis for axis, size in enumerate(case.image.shape) if size > 1]
    agreements = []
    for name in structures:
        if not (masks := rater_masks(case.labels, structures, name, case.box)):
            continue
        raters = list(masks)
        patterns = Patterns.from_maps(list(masks.values()), 2, int(np.prod(case.image.shape)))
        shared = patterns.labels.T * patterns.counts @ patterns.labels
        surfaces = [surface(mask[patterns.box], spacing, axes) for mask in masks.values()]
        pairs = {}
        for a, b in itertools.combinations(range(len(raters)), 2):
            dice = dice_from_counts(shared[a, b], shared[a, a] + shared[b, b])
            pairs[raters[a], raters[b]] = (float(dice), *surface_distances(surfaces[a], surfaces[b]))
        agreements.append(CaseAgreement(case.case, name, raters, patterns.labels.astype(bool), patterns.counts, pairs))
    return agreements


def by_pair(cases: Sequence[CaseAgreement]) -> dict[tuple[str, str], list[tuple[float, float, float]]]:
    """Each pair's metrics in every case that both labelled."""
    pairs = defaultdict(list)
    for pair, metrics in (item for case in cases for item in case.pairs.items()):
        pairs[pair].append(metrics)
    return dict(sorted(pairs.items(), key=lambda item: list(map(natural_key, item[0]))))


def _truth(cases: Sequence[CaseAgreement], raters: list[str]) -> list[np.ndarray]:
    """Per case, each pattern's probability of being foreground, from one STAPLE over all cases."""
    starts = np.cumsum([0, *(len(case.counts) for case in cases)])
    item = np.arange(starts[-1]).repeat(np.repeat([len(case.raters) for case in cases], np.diff(starts)))
    rater = np.concatenate([np.tile([raters.index(name) for name in case.raters], len(case.counts)) for case in cases])
    label = np.concatenate([case.patterns.ravel() for case in cases]).astype(int)
    votes = Votes(item, rater, label, int(starts[-1]), len(raters), 2)
    counts = np.concatenate([case.counts for case in cases])
    fused = estimate(votes, prior=normalised(counts @ normalised(votes.counts)), weights=counts, tolerance=1e-6)
    return np.split(fused.posterior[:, 1], starts[1:-1])


def rater_statistics(cases: Sequence[CaseAgreement], raters: list[str]) -> np.ndarray:
    """``(raters, 3, 3)``: sensitivity, specificity and volume bias, each with its 95% interval over patients.

    Only cases with several raters count. Bias is against the mean volume of all raters of the same cases.
    """
    if not (cases := [case for case in cases if len(case.raters) > 1]):
        return np.full((len(raters), 3, 3), np.nan)
    above, below = np.zeros((2, len(cases), len(raters), 3))
    for row, (case, inside) in enumerate(zip(cases, _truth(cases, raters), strict=True)):
        columns = [raters.index(rater) for rater in case.raters]
        volumes = case.volumes
        true, false = case.counts * inside, case.counts * (1 - inside)
        above[row, columns] = np.transpose([true @ case.patterns, false @ ~case.patterns, volumes - volumes.mean()])
        below[row, columns] = true.sum(), false.sum(), volumes.mean()
    patients = [case.case.patient for case in cases]
    bounds = ratio_intervals(above.reshape(len(cases), -1), below.reshape(len(cases), -1), patients)
    with np.errstate(invalid="ignore"):
        return np.dstack([above.sum(axis=0) / below.sum(axis=0), bounds.reshape(len(raters), 3, 2)])
