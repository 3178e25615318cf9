"""The statistics of a whole evaluation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..metrics.intervals import ratio_intervals
from .scores import METRICS, USES, Score, calibration_curve, dice_from_counts


def patient_intervals(table: pd.DataFrame, columns: list[str]) -> dict[str, list[float]]:
    """95% intervals of the columns' means, resampling whole patients. One patient gives none."""
    values = table[columns].to_numpy(float)
    bounds = ratio_intervals(values, np.ones_like(values), table["patient"].tolist())
    return {} if np.isnan(bounds).all() else dict(zip(columns, bounds.tolist(), strict=True))


def case_table(scores: Sequence[Score], seen: Mapping[str, str | None]) -> pd.DataFrame:
    """A row per score, flagging the cases whose images training saw, if ``seen`` gives their splits by name."""
    return pd.DataFrame(
        {"case": score.case, "patient": score.patient, "structure": score.structure, "raters": score.raters}
        | score.metrics
        | {"dice": dice_from_counts(*score.overlap)}
        | {flag: seen.get(score.case) == split if seen else None for flag, split in USES.items()}
        for score in scores
    )


def summarise(scores: Sequence[Score], table: pd.DataFrame) -> dict[str, Any]:
    """The content of ``metrics.json``."""
    columns = [*METRICS, "dice"]
    rank_correlation = -table[["diversity", "similarity"]].corr("spearman").to_numpy()[0, 1]
    structures = table.groupby("structure", sort=False)[columns].mean().to_dict("index")
    for name, means in structures.items():
        overlap = np.sum([score.overlap for score in scores if score.structure == name], axis=0)
        means["pooled_dice"] = dice_from_counts(*overlap.tolist())
    leaks = {flag: table.loc[table[flag], "case"].unique().tolist() for flag in USES if table[flag].notna().any()}
    return {
        **table[columns].mean().to_dict(),
        "intervals": patient_intervals(table, columns),
        "structures": structures,
        "diversity_error_correlation": None if np.isnan(rank_correlation) else float(rank_correlation),
        "calibration": calibration_curve(np.sum([score.calibration for score in scores], axis=0)),
        "cases": table["case"].nunique(),
        "patients": table["patient"].nunique(),
        **(dict.fromkeys(USES) | leaks),
    }
