"""The default consensus of masks: a vote weighted by the raters' reliability, with close calls settled by shape."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from ..io.boxes import bounding_box, grown
from .patterns import Patterns

OF_THIS_CASE = 0.3  # of a rater's variance; the rest is their median over cases
OF_NEIGHBOURS = 0.25  # of a probability, so that two thirds of the weight always win
CLOSE = 0.2  # shares within this of one half are close calls
LEAST_SIGMA = 0.6  # voxels


def rater_variances(patterns: Patterns) -> np.ndarray | None:
    """Each rater's error variance in one case, relative to a typical pair's; None if the masks cannot tell.

    Independent errors add in squares, so three raters' distances from each other give each one's from the truth
    (Grubbs 1948). A distance is the number of voxels on which two raters differ.
    """
    raters = patterns.labels.shape[1]
    alike = np.zeros((raters, raters))
    for label in range(patterns.classes):
        chosen = patterns.labels == label
        alike += (chosen.T * patterns.counts.astype(float)) @ chosen
    squares = (patterns.counts.sum() - alike) ** 2
    if raters < 3 or not squares.any():
        return None
    sums = squares.sum(axis=1) / np.median(squares[squares > 0])
    return (sums - sums.sum() / (2 * (raters - 1))) / (raters - 2)


def pooled_variances(cases: Iterable[tuple[Sequence[str], np.ndarray | None]]) -> dict[str, float]:
    """Each rater's median over cases, from each case's raters and `rater_variances`."""
    by_rater = defaultdict(list)
    for raters, variances in cases:
        for rater, variance in zip(raters, () if variances is None else variances, strict=False):
            by_rater[rater].append(variance)
    return {rater: max(float(np.median(variances)), 0) for rater, variances in by_rater.items()}


def rater_weights(patterns: Patterns, raters: Sequence[str], pooled: Mapping[str, float]) -> np.ndarray:
    """Inverse variances that sum to 1.

    Few raters give rough estimates, so no variance counts as less than 3 / raters of the median one. Of three raters,
    the best then never outvotes the other two.
    """
    here = rater_variances(patterns)
    variances = np.ones(len(raters)) if here is None else here.clip(0)
    if all(rater in pooled for rater in raters):
        usual = np.array([pooled[rater] for rater in raters])
        variances = usual if here is None else OF_THIS_CASE * variances + (1 - OF_THIS_CASE) * usual
    weights = 1 / np.maximum(variances, 3 / len(raters) * max(np.median(variances), 1e-3))
    return weights / weights.sum()


def _sigmas(shares: np.ndarray, counts: np.ndarray, places: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """In voxels: half the mean width of the band of close calls, which is its volume over its area."""
    band = area = 0.0
    for share in shares.T[1:].astype(np.float32):
        band += counts[np.abs(share - 0.5) < CLOSE].sum()
        ramp = ((share - 0.5 + CLOSE) / (2 * CLOSE)).clip(0, 1)[places]
        area += sum(np.abs(np.diff(ramp, axis=axis)).sum() / step for axis, step in enumerate(spacing))
    is_long = np.array(places.shape) > 1
    sigma = max(0.5 * band / area if area else 0, LEAST_SIGMA * spacing[is_long].min(initial=spacing.max()))
    return np.where(is_long, sigma / spacing, 0)


def weighted_vote(patterns: Patterns, weights: np.ndarray, spacing: Sequence[float]) -> tuple[Patterns, np.ndarray]:
    """``(rows, classes)`` probabilities, and the patterns whose `Patterns.map` lays rows on the voxels.

    Each disputed voxel gets a row of its own. A voxel gets only a label that somebody gave it, and a region in which
    no voxel has a majority keeps its plain shares.
    """
    shares = np.column_stack([(patterns.labels == label) @ weights for label in range(patterns.classes)]).round(9)
    if not (is_disputed := shares.max(axis=1) < 1).any():
        return patterns, shares
    box = grown(patterns.box, 1, 1, patterns.shape)  # beyond a rim of background, or the image's edge, nothing changes
    rim = [(inner.start - outer.start, outer.stop - inner.stop) for inner, outer in zip(patterns.box, box, strict=True)]
    places = np.pad(patterns.places, rim).astype(np.int32)
    regions, count = ndimage.label(places > 0)
    has_majority = np.bincount(regions[(shares[:, 0] < 0.5)[places]], minlength=count + 1) > 0
    disputed = is_disputed[places] & has_majority[regions]
    sigmas = _sigmas(shares, patterns.counts, places, np.asarray(spacing, float))
    rows = shares[places[disputed]]
    for label, share in enumerate(shares.T):
        around = grown(bounding_box((share > 0)[places]), 1, 1, places.shape)
        nearby = ndimage.gaussian_filter(share[places[around]], sigmas, mode="nearest", truncate=2.5)
        given = rows[:, label] > 0
        nearby = nearby[disputed[around] & (share > 0)[places[around]]]
        rows[given, label] += OF_NEIGHBOURS * (nearby - rows[given, label])
    places[disputed] = len(shares) + np.arange(len(rows))
    rows /= rows.sum(axis=1, keepdims=True)
    return replace(patterns, box=box, places=places), np.vstack([shares, rows.round(9)])
