import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import multirater
from files import FROZEN, TINY, case_folders, evaluate, infer, read, rows, save, train
from multirater.inference import passes, regions


@pytest.fixture(scope="module")
def calibrated(trained, tmp_path_factory):
    """The trained weights, calibrated on enough new patients for an interval."""
    root = tmp_path_factory.mktemp("calibrated")
    data = case_folders(root / "data", 44, seed=5, radius=2)
    return train(data, root / "mine", trained, finetune=True, epochs=0, val_fraction=0.5)


def test_no_epochs_keep_the_weights_and_need_some(trained, calibrated, tmp_path):
    torch.testing.assert_close(*(torch.load(bundle / "models/model.pt") for bundle in (trained, calibrated)))
    assert read(calibrated / "models/calibration.json")["patients"] == 22
    assert "case" not in (calibrated / "models/calibration.json").read_text()
    with pytest.raises(SystemExit, match="--epochs is 0.*--finetune"):
        train(tmp_path, tmp_path / "mine", epochs=0)


def test_calibration_mends_confident_errors_and_volumes_at_no_cost_in_dice_or_ged(calibrated, tmp_path):
    data = case_folders(tmp_path / "data/test", 20, seed=6, radius=2).parent
    after = evaluate(calibrated, data, tmp_path / "after")
    before = evaluate(calibrated, data, tmp_path / "before", calibrate=False)
    assert after["confident_errors"] <= 0.1
    assert after["brier"] < before["brier"]
    assert after["error_auc"] > before["error_auc"] + 0.1
    assert 0.8 <= after["interval_coverage"] < 1
    assert after["review"] <= 0.1
    assert after["dice"] >= before["dice"] - 0.003
    assert after["ged"] <= before["ged"]


def test_foreign_images_are_flagged_and_listed_first_across_runs(calibrated, tmp_path):
    sound = case_folders(tmp_path / "sound", 3, seed=7)
    image = read(sound / "case0/image.nii.gz")
    save(tmp_path / "foreign/=noise.nii.gz", np.random.default_rng(0).random((32, 32), np.float32))
    save(tmp_path / "foreign/inverted.nii.gz", -image)
    infer(calibrated, sound, tmp_path / "out")
    listed = rows(infer(calibrated, tmp_path / "foreign", tmp_path / "out") / "cases.csv")
    assert [row["review"] for row in listed] == ["True"] * 2 + ["False"] * 3
    assert {row["case"] for row in listed[:2]} == {"'=noise", "inverted"}
    assert "unlike the training images" in listed[0]["review_reasons"]
    summary = read(tmp_path / "out/case0/summary.json")
    assert summary["volume_interval"][0] < summary["consensus_volume"] < summary["volume_interval"][1]
    assert summary["epistemic"] < read(tmp_path / "out/inverted/summary.json")["epistemic"]


def test_few_held_out_patients_give_no_interval_and_say_why(trained):
    assessment = multirater.load(trained).predict(FROZEN / "image.nii.gz")["foreground"].assessment
    assert (assessment["calibrated"], assessment["volume_interval"]) == (True, None)
    assert "9 held-out patients" in assessment["note"]


def test_a_bundle_without_a_calibration_or_with_a_stale_one_says_so(tiny, trained, tmp_path, caplog):
    bundle = train(tiny[0], tmp_path / "mine", val_fraction=0, **TINY)
    shutil.copy(trained / "models/calibration.json", bundle / "models")
    summary = read(infer(bundle, FROZEN / "image.nii.gz", tmp_path / "out") / "image/summary.json")
    assert (summary["calibrated"], summary["expected_dice"]) == (False, None)
    assert "No calibration" in summary["note"]
    assert "made for other weights" in caplog.text


def test_a_users_own_list_of_cases_is_not_replaced(trained, tmp_path):
    (tmp_path / "cases.csv").write_text("mine")
    with pytest.raises(SystemExit, match="cases.csv is in the way"):
        infer(trained, FROZEN / "image.nii.gz", tmp_path, overwrite=True)
    assert (tmp_path / "cases.csv").read_text() == "mine"


def test_a_large_image_gets_its_later_draws_only_outside_certain_background(trained, monkeypatch):
    model, image = multirater.load(trained), np.pad(read(FROZEN / "image.nii.gz"), 48, mode="edge")
    exact = model.predict(image, draws=4, amp=False, exact=True)
    monkeypatch.setattr(passes, "LARGE_BOX", image.size)
    monkeypatch.setattr(passes, "uncertain_boxes", spy := Mock(wraps=regions.uncertain_boxes))
    screened = model.predict(image, draws=4, amp=False)
    assert spy.called
    assert exact.consensus.any()
    assert np.array_equal(screened.consensus, exact.consensus)
    assert np.abs(screened.probability - exact.probability).max() < 0.01


def test_windows_mirrored_views_and_skipped_background_give_the_whole_images_maps(trained, monkeypatch):
    model, image = multirater.load(trained), np.tile(read(FROZEN / "image.nii.gz"), (8, 2))[:-3, :-5]
    assert model.inferer.calibration.flips
    whole = model.predict(image, draws=17, amp=False, exact=True)["foreground"]
    monkeypatch.setattr(regions, "WINDOW", 100 * 64)
    monkeypatch.setitem(regions.MARGINS, 2, 48)
    windowed = model.predict(image, draws=17, amp=False)["foreground"]
    assert whole.consensus.any()
    assert np.abs(windowed.probability - whole.probability).max() < 0.05
    assert windowed.assessment["novelty"] == pytest.approx(whole.assessment["novelty"], rel=0.05)
