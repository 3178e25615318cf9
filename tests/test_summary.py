import numpy as np
import pandas as pd
import pytest

from multirater.reports.summary import METRICS, patient_intervals, summarise


def test_intervals_resample_patients_not_cases():
    table = pd.DataFrame({"patient": ["a"] * 50 + ["b"] * 50, "ged": [0.0] * 50 + [1.0] * 50})
    assert patient_intervals(table, ["ged"]) == {"ged": [0, 1]}
    assert patient_intervals(table.assign(patient=range(100)), ["ged"])["ged"] == pytest.approx([0.4, 0.6], abs=0.011)


def test_calibration_and_the_correlation_of_diversity_with_error():
    table = pd.DataFrame(dict.fromkeys(METRICS, [0.1, 0.2, 0.9]) | {"similarity": [0.9, 0.3, 0.2], "case": list("abc")})
    table = table.assign(patient="p", structure="s", trained_on=False, chosen_on=False)
    summary = summarise(table, np.array([[10, 0, 30], [1, 0, 27], [3, 0, 27]]))
    assert summary["diversity_error_correlation"] == pytest.approx(1)
    assert summary["calibration"] == {"error": 0.05, "predicted": [0.1, 0.9], "voted": [0.3, 0.9], "voxels": [10, 30]}
