"""Is the model as good as another expert? It takes each rater's place in turn, and meets the same masks as they do."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import pandas as pd

from .paired import ROUNDING, paired_difference
from .scores import Score, dice_from_counts

MARGIN = 0.02  # of Dice
COLUMNS = ["inter_rater_dice", "model_rater_dice"]


def substitutions(score: Score, reference: str | None) -> dict[str, tuple[float, float]]:
    """By rater, their mean Dice with the others or with the reference alone, and the model's with those same masks."""
    model = {name: dice_from_counts(*rater.overlap) for name, rater in score.raters.items()}
    pairs = {}
    for name, rater in score.raters.items():
        if others := [other for other in rater.dice if reference in (None, other)]:
            pairs[name] = fmean(rater.dice[other] for other in others), fmean(model[other] for other in others)
    return pairs


def expert_columns(score: Score, reference: str | None) -> dict[str, float | None]:
    """The means of a case's `substitutions`. A case with one rater has none."""
    pairs = substitutions(score, reference).values()
    return {name: fmean(pair[side] for pair in pairs) if pairs else None for side, name in enumerate(COLUMNS)}


def verdict(interval: Sequence[float] | None) -> str:
    """What the interval of the model's Dice less the raters' shows. A wide one is no evidence of being as good."""
    if interval is None:
        return "undecided"
    low, high = interval
    if low > ROUNDING:
        return "better"
    if high < -ROUNDING:
        return "worse"
    return "as good" if low >= -MARGIN else "undecided"


def _comparison(rows: pd.DataFrame) -> dict[str, Any] | None:
    result = paired_difference(rows[COLUMNS[0]], rows[COLUMNS[1]], rows["patient"])
    if result is None:
        return None
    means = dict(zip(COLUMNS, (result.pop("first"), result.pop("second")), strict=True))
    return means | result | {"verdict": verdict(result["interval"])}


def expert_comparison(
    scores: Sequence[Score], table: pd.DataFrame, reference: str | None, named: bool
) -> dict[str, Any] | None:
    """The model beside the raters: overall, by structure and by named rater. None if no case has two raters."""
    overall = _comparison(table)
    if overall is None:
        return None
    by_rater = defaultdict(list)
    for score in scores if named else ():
        for name, pair in substitutions(score, reference).items():
            by_rater[name].append((score.patient, *pair))
    raters = {name: _comparison(pd.DataFrame(rows, columns=["patient", *COLUMNS])) for name, rows in by_rater.items()}
    structures = {name: _comparison(rows) for name, rows in table.groupby("structure", sort=False)}
    return overall | {"margin": MARGIN, "structures": structures, "raters": raters}
