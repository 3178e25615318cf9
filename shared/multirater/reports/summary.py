"""The figures of a whole evaluation."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

METRICS = ["qubiq_dice", "q_score", "ged", "diversity", "similarity", "hungarian_iou"]
RESAMPLES = 2000


def patient_intervals(table: pd.DataFrame, columns: list[str]) -> dict[str, list[float]]:
    """95% intervals of the columns' means, resampling whole patients. One patient gives none."""
    patients = table.groupby("patient")
    sums, counts = patients[columns].sum().to_numpy(), patients.size().to_numpy()
    if len(counts) < 2:
        return {}
    drawn = np.random.default_rng(0).multinomial(len(counts), np.ones(len(counts)) / len(counts), RESAMPLES)
    bounds = np.percentile(drawn @ sums / (drawn @ counts)[:, None], [2.5, 97.5], axis=0)
    return dict(zip(columns, bounds.T.tolist(), strict=True))


def _calibration(sums: np.ndarray) -> dict[str, Any]:
    counts, predicted, voted = sums[:, sums[0] > 0]
    return {
        "error": float(np.abs(predicted - voted).sum() / counts.sum()) if counts.size else None,
        "predicted": (predicted / counts).tolist(),
        "voted": (voted / counts).tolist(),
        "voxels": counts.astype(int).tolist(),
    }


def summarise(table: pd.DataFrame, calibration: np.ndarray) -> dict[str, Any]:
    """The content of ``metrics.json``, from what `ScoreCases` kept."""
    foresight = -table[["diversity", "similarity"]].corr("spearman").to_numpy()[0, 1]
    return {
        **table[METRICS].mean().to_dict(),
        "intervals": patient_intervals(table, METRICS),
        "structures": table.groupby("structure", sort=False)[METRICS].mean().to_dict("index"),
        "diversity_error_correlation": None if np.isnan(foresight) else float(foresight),
        "calibration": _calibration(calibration),
        "cases": table["case"].nunique(),
        "patients": table["patient"].nunique(),
        **{flag: table.loc[table[flag], "case"].unique().tolist() for flag in ("trained_on", "chosen_on")},
    }
