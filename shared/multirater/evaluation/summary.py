"""The figures of a whole evaluation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..metrics.intervals import ratio_intervals
from .scores import METRICS, USES, Score


def patient_intervals(table: pd.DataFrame, columns: list[str]) -> dict[str, list[float]]:
    """95% intervals of the columns' means, resampling whole patients. One patient gives none."""
    values = table[columns].to_numpy(float)
    bounds = ratio_intervals(values, np.ones_like(values), table["patient"].tolist())
    return {} if np.isnan(bounds).all() else dict(zip(columns, bounds.tolist(), strict=True))


def _calibration(sums: np.ndarray) -> dict[str, Any]:
    counts, predicted, voted = sums[:, sums[0] > 0]
    return {
        "error": float(np.abs(predicted - voted).sum() / counts.sum()) if counts.size else None,
        "predicted": (predicted / counts).tolist(),
        "voted": (voted / counts).tolist(),
        "voxels": counts.astype(int).tolist(),
    }


def _dice(shared: int, total: int) -> float:
    return 2 * shared / total if total else 1.0


def case_table(scores: Sequence[Score], seen: Mapping[str, str | None]) -> pd.DataFrame:
    """A row per score, flagging the cases whose images training saw, if ``seen`` gives their splits by name."""
    return pd.DataFrame(
        {"case": own.case, "patient": own.patient, "structure": own.structure, "raters": own.raters}
        | own.metrics
        | {"dice": _dice(*own.overlap)}
        | {flag: seen.get(own.case) == split if seen else None for flag, split in USES.items()}
        for own in scores
    )


def summarise(scores: Sequence[Score], table: pd.DataFrame) -> dict[str, Any]:
    """The content of ``metrics.json``."""
    columns = [*METRICS, "dice"]
    rank_correlation = -table[["diversity", "similarity"]].corr("spearman").to_numpy()[0, 1]
    structures = table.groupby("structure", sort=False)[columns].mean().to_dict("index")
    for name, figures in structures.items():
        figures["pooled_dice"] = _dice(
            *np.sum([own.overlap for own in scores if own.structure == name], axis=0).tolist()
        )
    return {
        **table[columns].mean().to_dict(),
        "intervals": patient_intervals(table, columns),
        "structures": structures,
        "diversity_error_correlation": None if np.isnan(rank_correlation) else float(rank_correlation),
        "calibration": _calibration(np.sum([own.calibration for own in scores], axis=0)),
        "cases": table["case"].nunique(),
        "patients": table["patient"].nunique(),
        **{
            flag: None if table[flag].isna().all() else table.loc[table[flag], "case"].unique().tolist()
            for flag in USES
        },
    }
