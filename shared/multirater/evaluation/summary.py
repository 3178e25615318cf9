"""The statistics of a whole evaluation."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..metrics.calibration import calibration_curve, risk_coverage
from ..metrics.intervals import ratio_intervals
from .experts import expert_columns, expert_comparison
from .scores import METRICS, USES, Score, dice_from_counts

TRUST = [
    *["calibration_error", "brier", "confident_errors", "error_auc", "entropy_auc"],
    *["interval_coverage", "interval_width", "volume_crps", "relative_crps", "expected_dice", "review"],
]
SOURCES = ["error_auc", "volume_interval", "expected_dice"]


def _terms(table: pd.DataFrame, columns: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The weighted values and their weights. A missing value has none, and a share of wrong voxels their number."""
    values = table[columns].astype(float)
    weights = values.notna().astype(float)
    if "review" in columns:
        weights["review"] = weights["review"].max()  # a bundle without a calibration says nothing unless it flags
    if "confident_errors" in columns:
        weights["confident_errors"] = table["wrong_voxels"]
    return (values.fillna(0) * weights).to_numpy(), weights.to_numpy()


def patient_intervals(table: pd.DataFrame, columns: list[str]) -> dict[str, list[float]]:
    """95% intervals of the columns' means, resampling whole patients. One patient gives none."""
    bounds = ratio_intervals(*_terms(table, columns), table["patient"].tolist())
    return {name: pair.tolist() for name, pair in zip(columns, bounds, strict=True) if not np.isnan(pair).any()}


def _means(table: pd.DataFrame, columns: list[str]) -> dict[str, Any]:
    totals, weights = (terms.sum(axis=0).tolist() for terms in _terms(table, columns))
    means = [total / weight if weight else None for total, weight in zip(totals, weights, strict=True)]
    correlation = _rank_correlation(table["expected_dice"], table["dice"])
    return dict(zip(columns, means, strict=True)) | {"expected_dice_correlation": correlation}


def _rank_correlation(first: pd.Series, second: pd.Series) -> float | None:
    correlation = pd.concat([first, second], axis=1).astype(float).corr("spearman").to_numpy()[0, 1]
    return None if np.isnan(correlation) else float(correlation)


def _overlap(score: Score, reference: str | None) -> tuple[int, int] | None:
    """That of the consensus with the raters' majority, or with the reference's mask if the case has it."""
    if reference is None:
        return score.overlap
    return score.raters[reference].overlap if reference in score.raters else None


def case_table(scores: Sequence[Score], seen: Mapping[str, str | None], reference: str | None = None) -> pd.DataFrame:
    """A row per score, flagging the cases whose images training saw, if ``seen`` gives their splits by name."""
    rows = []
    for score in scores:
        row: dict[str, Any] = {"case": score.case, "patient": score.patient, "structure": score.structure}
        overlap = _overlap(score, reference)
        row |= {"raters": len(score.raters), **score.metrics, "dice": dice_from_counts(*overlap) if overlap else None}
        row |= {flag: seen.get(score.case) == split if seen else None for flag, split in USES.items()}
        row |= expert_columns(score, reference) | score.trust
        if reference and overlap and score.raters[reference].truth_dice is not None:
            row["truth_dice"] = score.raters[reference].truth_dice
        rows.append(row)
    return pd.DataFrame(rows)


def _calibration(scores: Sequence[Score], named: bool) -> dict[str, Any]:
    """The curve of all cases' voxels together and, if the raters are named, each one's."""
    votes = [np.mean([rater.calibration for rater in score.raters.values()], axis=0) for score in scores]
    by_rater = defaultdict(list)
    for score in scores if named else ():
        for name, rater in score.raters.items():
            by_rater[name].append(rater.calibration)
    raters = {name: calibration_curve(np.sum(sums, axis=0)) for name, sums in by_rater.items()}
    return calibration_curve(np.sum(votes, axis=0)) | {"raters": raters}


def summarise(
    scores: Sequence[Score], table: pd.DataFrame, named: bool = True, reference: str | None = None
) -> dict[str, Any]:
    """The content of ``metrics.json``."""
    columns = [name for name in (*METRICS, "dice", "truth_dice", *TRUST) if name in table]
    structures = {str(name): _means(rows, columns) for name, rows in table.groupby("structure", sort=False)}
    for name, means in structures.items():
        overlaps = list(filter(None, (_overlap(score, reference) for score in scores if score.structure == name)))
        means["pooled_dice"] = dice_from_counts(*np.sum(overlaps, axis=0).tolist()) if overlaps else None
    expected, dice = table[["expected_dice", "dice"]].astype(float).dropna().to_numpy().T
    leaks = {flag: table.loc[table[flag], "case"].unique().tolist() for flag in USES if table[flag].notna().any()}
    return {
        **_means(table, columns),
        "intervals": patient_intervals(table, columns),
        "structures": structures,
        "diversity_error_correlation": _rank_correlation(table["diversity"], -table["similarity"]),
        "experts": expert_comparison(scores, table, reference, named),
        "calibration": _calibration(scores, named),
        "risk_coverage": risk_coverage(expected, 1 - dice) if len(dice) else None,
        "sources": {name: ", ".join(sorted(table[f"{name}_source"].dropna().unique())) or None for name in SOURCES},
        "volume_unit": ", ".join(sorted(table["volume_unit"].unique())),
        "cases": table["case"].nunique(),
        "patients": table["patient"].nunique(),
        **(dict.fromkeys(USES) | leaks),
    }
