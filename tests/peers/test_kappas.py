"""These need scikit-learn, which slows MONAI's import and so has an environment of its own."""

import numpy as np
import pytest

from files import audit, read, rows

metrics = pytest.importorskip("sklearn.metrics")
inter_rater = pytest.importorskip("statsmodels.stats.inter_rater")


def audited(folder, raters, gaps=0.0):
    rng = np.random.default_rng(0)
    truth = rng.choice(4, 200, p=[0.5, 0.3, 0.15, 0.05])
    grades = (truth[:, None] + rng.normal(np.linspace(0, 0.5, raters), 0.6, (200, raters))).round().clip(0, 3)
    grades = np.where(rng.random(grades.shape) < gaps, -1, grades).astype(int)
    lines = [f"{item},{rater},{grade}" for (item, rater), grade in np.ndenumerate(grades) if grade >= 0]
    (folder / "labels.csv").write_text("\n".join(["image,rater,label", *lines]))
    return grades, audit(folder / "labels.csv", folder / "out", "--order", "0,1,2,3")


def test_each_pairs_kappas_and_intervals_equal_statsmodels(tmp_path):
    grades, out = audited(tmp_path, 4, gaps=0.3)
    pairs = rows(out / "pairs.csv")
    assert len(pairs) == 6
    for row in pairs:
        both = grades[:, [int(row["rater"]), int(row["other"])]]
        table = metrics.confusion_matrix(*both[both.min(axis=1) >= 0].T, labels=range(4))
        for name, weights in (("kappa", None), ("weighted_kappa", "quadratic")):
            expected = inter_rater.cohens_kappa(table, wt=weights)
            assert [float(row[name + end]) for end in ("", "_low", "_high")] == pytest.approx(
                [expected.kappa, expected.kappa_low, expected.kappa_upp], abs=1e-5
            )


def test_two_raters_kappas_equal_scikit_learns_and_resampling_gives_the_large_sample_interval(tmp_path):
    grades, out = audited(tmp_path, 2, gaps=0.1)
    figures, both, (pair,) = read(out / "audit.json"), grades[grades.min(axis=1) >= 0].T, rows(out / "pairs.csv")
    assert figures["cohen_kappa"] == pytest.approx(metrics.cohen_kappa_score(*both))
    assert figures["weighted_kappa"] == pytest.approx(metrics.cohen_kappa_score(*both, weights="quadratic"))
    for key, column in (("cohen_kappa", "kappa"), ("weighted_kappa", "weighted_kappa")):
        expected = [float(pair[f"{column}_{end}"]) for end in ("low", "high")]
        assert figures["intervals"][key] == pytest.approx(expected, abs=0.02)


def test_fleiss_kappa_equals_statsmodels(tmp_path):
    grades, out = audited(tmp_path, 5)
    expected = inter_rater.fleiss_kappa(inter_rater.aggregate_raters(grades)[0])
    assert read(out / "audit.json")["fleiss_kappa"] == pytest.approx(expected)
