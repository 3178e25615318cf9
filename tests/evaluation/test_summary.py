import numpy as np
import pandas as pd
import pytest

from multirater.evaluation.scores import METRICS, Score
from multirater.evaluation.summary import case_table, patient_intervals, summarise


def test_intervals_resample_patients_not_cases():
    table = pd.DataFrame({"patient": ["a"] * 50 + ["b"] * 50, "ged": [0.0] * 50 + [1.0] * 50})
    assert patient_intervals(table, ["ged"]) == {"ged": [0, 1]}
    assert patient_intervals(table.assign(patient=range(100)), ["ged"])["ged"] == pytest.approx([0.4, 0.6], abs=0.011)


def test_calibration_and_the_correlation_of_diversity_with_error():
    calibration = np.array([[10, 0, 30], [1, 0, 27], [3, 0, 27]])
    scores = [
        Score(case, "p", "s", 3, dict.fromkeys(METRICS, spread) | {"similarity": alike}, (1, total), calibration / 3)
        for case, spread, alike, total in zip("abc", [0.1, 0.2, 0.9], [0.9, 0.3, 0.2], [2, 2, 8], strict=True)
    ]
    summary = summarise(scores, case_table(scores, {}))
    assert summary["diversity_error_correlation"] == pytest.approx(1)
    assert summary["calibration"] == {"error": 0.05, "predicted": [0.1, 0.9], "voted": [0.3, 0.9], "voxels": [10, 30]}
    assert (summary["dice"], summary["structures"]["s"]["pooled_dice"]) == (0.75, 0.5)
