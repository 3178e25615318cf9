import pandas as pd
import pytest

from multirater.evaluation.summary import patient_intervals


def test_intervals_resample_patients_not_cases():
    table = pd.DataFrame({"patient": ["a"] * 50 + ["b"] * 50, "ged": [0.0] * 50 + [1.0] * 50})
    assert patient_intervals(table, ["ged"]) == {"ged": [0, 1]}
    assert patient_intervals(table.assign(patient=range(100)), ["ged"])["ged"] == pytest.approx([0.4, 0.6], abs=0.011)
