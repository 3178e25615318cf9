from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage, special, stats

from files import dice, square
from multirater import metrics
from multirater.data.cases import Case
from multirater.evaluation.estimates import Estimate
from multirater.evaluation.experts import verdict
from multirater.evaluation.paired import paired_difference
from multirater.evaluation.scores import score
from multirater.evaluation.summary import case_table, patient_intervals, summarise
from multirater.io.image import from_array
from multirater.metrics.calibration import error_auc


def box(side):
    return square(10, 10 + side, 40) > 0


def scored(estimate, raters, name="x", affine=None):
    image = from_array(estimate.probability, 2, affine)
    return score(Case(name, {}, patient=name), "lesion", estimate, dict(zip("abcde", raters, strict=False)), image)


def summary_of(scores, reference=None):
    return summarise(scores, case_table(scores, {}, reference), reference=reference)


def stating(mask, **assessment):
    return replace(Estimate.from_samples([mask]), assessment=assessment)


def test_intervals_resample_patients_not_cases():
    table = pd.DataFrame({"patient": ["a"] * 50 + ["b"] * 50, "ged": [0.0] * 50 + [1.0] * 50})
    assert patient_intervals(table, ["ged"]) == {"ged": [0, 1]}
    assert patient_intervals(table.assign(patient=range(100)), ["ged"])["ged"] == pytest.approx([0.4, 0.6], abs=0.011)


def test_voxel_figures_are_those_of_the_dilated_union():
    rng = np.random.default_rng(0)
    raters = [box(6), box(9), box(12)]
    probability = np.where(box(8), rng.uniform(0.3, 1, (40, 40)), rng.uniform(0, 0.03, (40, 40))).astype(np.float32)
    epistemic = rng.random((40, 40))
    estimate = Estimate.from_probability(probability, 100)
    region = ndimage.maximum_filter(box(12), 11)
    inside = probability[region]
    wrong = (inside >= 0.5) != box(9)[region]
    bins = [(inside * 10).astype(int) == number for number in range(10)]
    gaps = [sum(abs((inside - drawn[region])[part].sum()) for part in bins) for drawn in (np.mean(raters, 0), *raters)]
    summary = summary_of([scored(estimate, raters)])
    errors = [summary["calibration_error"], *(curve["error"] for curve in summary["calibration"]["raters"].values())]
    assert errors == pytest.approx(np.array(gaps) / region.sum())
    assert summary["brier"] == pytest.approx(np.mean([(mask[region] - inside) ** 2 for mask in raters]))
    assert 0 < summary["confident_errors"] == pytest.approx((inside[wrong] < 0.01).mean())
    assert summary["error_auc"] == pytest.approx(error_auc(special.entr(inside) + special.entr(1 - inside), wrong))
    with_map = scored(replace(estimate, maps={"epistemic": lambda: epistemic}), raters).trust
    assert with_map["error_auc"] == pytest.approx(error_auc(epistemic[region], wrong))
    assert (summary["sources"]["error_auc"], with_map["error_auc_source"]) == ("entropy", "epistemic")


def test_a_missed_structure_is_miscalibrated_and_an_absent_one_has_no_figure():
    missed, absent = (scored(stating(box(0)), [box(side)], str(side)) for side in (10, 0))
    summary = summary_of([missed, absent])
    assert (summary["calibration_error"], summary["brier"], summary["confident_errors"]) == (0.25, 0.25, 1)
    assert (absent.trust["calibration_error"], absent.trust["relative_crps"]) == (None, None)


def test_confident_errors_pool_the_wrong_voxels_of_all_cases():
    sure = scored(stating(box(0)), [box(3)], "sure")
    unsure = scored(Estimate.from_probability(box(1) * 0.4, 10), [box(1)], "unsure")
    assert summary_of([sure, unsure])["confident_errors"] == pytest.approx(9 / 10)


def test_a_stated_interval_is_set_against_each_raters_volume():
    estimate = stating(box(10), volume_interval=[500, 700], calibrated=True)
    trust = scored(estimate, [box(9), box(10), box(10)], affine=np.diag([2, 3, 7, 1])).trust
    volumes = np.array([486, 600, 600])
    spread = 100 / stats.norm.ppf(0.95)
    gaps = (volumes - 600) / spread
    normal_crps = spread * (gaps * (2 * stats.norm.cdf(gaps) - 1) + 2 * stats.norm.pdf(gaps) - np.pi**-0.5)
    assert (trust["volume_unit"], trust["volume_interval_source"]) == ("mm2", "stated")
    assert (trust["interval_coverage"], trust["interval_width"]) == pytest.approx((2 / 3, 200 / volumes.mean()))
    assert trust["volume_crps"] == pytest.approx(normal_crps.mean(), rel=1e-3)


def test_samples_stand_in_for_figures_that_are_not_stated_but_not_for_a_withheld_interval():
    estimate = Estimate.from_samples([box(8)] * 10 + [box(10)] * 10)
    trust = scored(estimate, [box(8), box(11)]).trust
    assert (trust["volume_low"], trust["volume_high"], trust["interval_coverage"]) == (64, 100, 0.5)
    assert (trust["expected_dice"], trust["expected_dice_source"]) == (pytest.approx((1 + 128 / 164) / 2), "samples")
    withheld = replace(estimate, assessment={"calibrated": True, "volume_interval": None})
    assert scored(withheld, [box(8)]).trust["interval_coverage"] is None
    single = summary_of([scored(stating(box(8)), [box(10)])])
    assert (single["interval_coverage"], single["risk_coverage"], single["volume_crps"]) == (None, None, 36)


def test_expected_dice_ranks_the_cases_and_flags_are_counted_among_all():
    claims = [(10, 0.9, None), (8, 0.6, None), (6, 0.7, None), (4, 0.2, True)]
    scores = [scored(stating(box(s), expected_dice=e, review=flag), [box(10)], str(s)) for s, e, flag in claims]
    summary = summary_of(scores)
    assert (summary["expected_dice_correlation"], summary["review"]) == pytest.approx((0.8, 0.25))
    assert summary["risk_coverage"]["risk"][:2] == pytest.approx([0, (1 - 72 / 136) / 2])
    assert summary_of(scores[:3])["review"] is None


def test_diversity_is_correlated_with_error_and_pooled_dice_sums_the_voxels():
    scores = [scored(Estimate.from_samples([box(10), box(side)]), [box(10)], str(side)) for side in (10, 12, 20)]
    summary = summary_of(scores)
    assert summary["diversity_error_correlation"] == pytest.approx(1)
    assert summary["structures"]["lesion"]["pooled_dice"] == pytest.approx(600 / (300 + 100 + 144 + 400))


@pytest.mark.parametrize("count", [3, 8, 20])
def test_samples_that_agree_where_the_probability_is_smooth_score_as_the_masks(count):
    probability = ndimage.gaussian_filter(box(14).astype(np.float32), 1.5).round(3)
    samples = probability >= np.linspace(0.2, 0.8, count)[:, None, None]
    varied = ((probability > 0) & (probability < 1)).T
    estimate = Estimate(probability, probability, count, np.packbits(samples.transpose(0, 2, 1)[:, varied], axis=0))
    raters = [box(13), box(15)]
    result = scored(estimate, raters).metrics
    assert result["ged"] == pytest.approx(metrics.generalized_energy_distance(samples, raters))
    assert result["qubiq_dice"] == metrics.qubiq_dice(probability, raters)


def test_the_model_meets_the_same_masks_as_the_rater_whose_place_it_takes():
    a, b, c = raters = [box(8), box(10), box(13)]
    model = box(11)
    experts = summary_of([scored(stating(model), raters), scored(stating(box(2)), [a], "one rater")])["experts"]
    assert experts["inter_rater_dice"] == pytest.approx(np.mean([dice(a, b), dice(a, c), dice(b, c)]))
    assert experts["model_rater_dice"] == pytest.approx(np.mean([dice(model, mask) for mask in raters]))
    assert experts["raters"]["a"]["difference"] == pytest.approx(
        (dice(model, b) + dice(model, c) - dice(a, b) - dice(a, c)) / 2
    )
    assert (experts["rows"], experts["interval"], experts["verdict"]) == (1, None, "undecided")
    assert summary_of([scored(stating(model), [a])])["experts"] is None


def test_with_a_reference_the_model_and_the_other_raters_are_measured_against_it():
    a, b, c = raters = [box(8), box(10), box(13)]
    estimate = replace(stating(box(11)), truth=box(12))
    summary = summary_of([scored(estimate, raters), scored(estimate, [a, b], "no reference")], reference="c")
    assert (summary["dice"], summary["truth_dice"]) == pytest.approx((dice(box(11), c), dice(box(12), c)))
    assert summary["experts"]["model_rater_dice"] == pytest.approx(summary["dice"])
    assert summary["experts"]["inter_rater_dice"] == pytest.approx((dice(a, c) + dice(b, c)) / 2)
    assert list(summary["experts"]["raters"]) == ["a", "b"]


@pytest.mark.parametrize(
    ("interval", "expected"),
    [([0.01, 0.2], "better"), ([-0.01, 0.01], "as good"), ([-0.1, 0.1], "undecided"), ([-0.015, -0.01], "worse")],
)
def test_a_wide_interval_is_no_evidence_of_being_as_good(interval, expected):
    assert verdict(interval) == expected


def test_a_paired_interval_is_scipys_and_repeating_a_patients_rows_does_not_narrow_it():
    rows = pd.DataFrame(np.random.default_rng(0).random((7, 2)), columns=["a", "b"]).assign(patient=list("tuvwxyz"))
    expected = stats.ttest_rel(rows["b"], rows["a"]).confidence_interval()
    for table in (rows, pd.concat([rows] * 10)):
        assert paired_difference(table["a"], table["b"], table["patient"])["interval"] == pytest.approx(expected)
