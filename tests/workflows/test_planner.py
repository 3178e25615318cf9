"""What the planner decides, ``--minutes`` and ``--folds``."""

import json

import numpy as np
import pytest
import torch
import yaml

import multirater
from files import LIVER, QUICK, TINY, case_folders, contents, evaluate, read, rows, save, train
from multirater.cli import main
from multirater.errors import InputError
from multirater.training.handlers import Checkpoints
from multirater.workflows import minutes
from multirater.workflows import train as training


class Planned(Exception):
    pass


@pytest.fixture
def plan_for(tmp_path, monkeypatch):
    """The config that training would store for some cases of (image, masks by rater), without training."""

    def stop(run, files, *_):
        raise Planned(json.loads(files["configs/train.json"]), json.loads(files["configs/inference.json"])["plan"])

    def plan(masks, affine=None, **settings):
        monkeypatch.setattr(training, "fit", stop)
        for case in range(3):
            noise = np.random.default_rng(case).random(masks[0].shape, np.float32)
            for name, array in {"image": noise, **{f"r{k}": mask for k, mask in enumerate(masks)}}.items():
                save(tmp_path / f"data/c{case}/{name}.nii.gz", array, affine)
        with pytest.raises(Planned) as stopped:
            multirater.train(tmp_path / "data", tmp_path / "mine", **settings)
        return stopped.value.args

    return plan


def box(shape, *sides, value=1):
    mask = np.zeros(shape, np.uint8)
    mask[tuple(slice(*side) for side in sides)] = value
    return mask


def test_thick_structures_are_shrunk_and_thin_ones_keep_their_voxels(plan_for):
    lines = np.zeros((600, 600), np.uint8)
    lines[10::20] = lines[11::20] = 1
    thin, plan = plan_for([lines])
    assert (plan["shrink"], thin["augmentation"]["share"], thin["augmentation"]["mirror"]) == (1, 0.5, True)
    thick, plan = plan_for([box((600, 600), (60, 200), (230, 370))])
    assert plan["shrink"] == pytest.approx(600 / 256, abs=1e-3)
    assert (thick["augmentation"]["mirror"], thick["augmentation"]["flip"]) == (False, [])
    assert (thin["transplant"], thick["transplant"]) == (0, 0.4)
    assert plan_for([box((600, 600), (230, 370), (60, 200))])[0]["augmentation"]["flip"] == [0]


@pytest.mark.parametrize(("shifts", "flip"), [((3, 3, 2, 3, 3, 3), [0]), ((3, -3, 2, -3, 3, -2), None)])
def test_mirroring_spares_a_raters_habit_of_direction(shifts, flip, tmp_path):
    for case, shift in enumerate(shifts):
        mask = box((96, 96), (40, 56), (40, 56))
        image = mask + np.random.default_rng(case).random(mask.shape)
        for name, array in {"image": image, "ann": mask, "bob": np.roll(mask, shift, axis=1)}.items():
            save(tmp_path / f"data/case{case}/{name}.nii.gz", array)
    augmentation = read(train(tmp_path / "data", tmp_path / "mine", **TINY) / "configs/train.json")["augmentation"]
    assert (augmentation["flip"], augmentation["mirror"]) == (flip, flip is None)


def test_thick_slices_are_pooled_late_and_a_small_volume_is_one_patch(plan_for):
    config, _ = plan_for([box((48, 48, 10), (10, 30), (10, 30), (3, 7))], np.diag([1, 1, 4.5, 1]))
    assert config["augmentation"]["patch"] == [48, 48, 10]
    assert config["network_def"]["strides"] == [[2, 2, 1], [2, 2, 1], [2, 2, 2]]


def test_label_values_decide_the_activation_and_raters_the_head(plan_for):
    mask = box((32, 32), (4, 20), (4, 20)) + box((32, 32), (8, 12), (8, 12))
    network = plan_for([mask] * 2)[0]["network_def"]
    assert (network["softmax"], network["nested"], network["rater_model"]) == (True, [], "decoders")
    network = plan_for([mask] * 5, structures={"organ": [1, 2], "lesion": [2]})[0]["network_def"]
    assert (network["softmax"], network["nested"], network["rater_model"]) == (False, [[1, 0]], "embedding")


@pytest.mark.parametrize(("counts", "share"), [((1, 3, 0, 2, 4), 0.5), ((1, 1, 1, 1, 1), 0)])
def test_lesions_in_varying_numbers_are_grafted_and_an_organs_one_core_is_not(counts, share, tmp_path):
    for case, count in enumerate(counts):
        mask = box((48, 48), (4, 44), (4, 44))
        for lesion in range(count):
            mask[8 + 8 * lesion :][:4, 20:24] = 2
        save(tmp_path / f"data/case{case}/image.nii.gz", mask + np.random.default_rng(case).random(mask.shape))
        save(tmp_path / f"data/case{case}/ann.nii.gz", mask)
    config = read(train(tmp_path / "data", tmp_path / "mine", val_fraction=0, **TINY) / "configs/train.json")
    assert (config["graft"], config["shade"]) == (share, share)


@pytest.mark.parametrize(("step", "radius"), [(0, 10), (6, None)])
def test_only_crops_that_are_centred_on_their_lesion_tell_the_network_the_centre(step, radius, tmp_path):
    for case in range(5):
        start = 21 + (case - 2) * step
        mask = box((48, 48), (start, start + 6), (21, 27))
        save(tmp_path / f"data/case{case}/image.nii.gz", mask + np.random.default_rng(case).random(mask.shape))
        save(tmp_path / f"data/case{case}/ann.nii.gz", mask)
    config = read(
        train(tmp_path / "data", tmp_path / "mine", val_fraction=0, raters="anonymous") / "configs/train.json"
    )
    assert config["network_def"].get("centre_radius") == radius


def test_a_given_value_wins_even_if_it_is_the_bundles_own(plan_for):
    mask, affine = box((200, 200), (50, 150), (50, 150)), np.diag([0.5, 0.5, 1, 1])
    widths = {"network_def#channels": [16, 32, 48, 64, 64], "val_interval": 1, "augmentation#mirror": False}
    config, plan = plan_for([mask], affine, patch=[24, 32], spacing=2, **widths)
    assert (config["augmentation"]["patch"], plan["spacing"], config["val_interval"]) == ([24, 32], [2, 2], 1)
    assert (config["network_def"]["channels"], config["augmentation"]["mirror"]) == ([16, 32, 48, 64, 64], False)


def test_the_plan_is_logged_with_reasons_and_its_overlay_repeats_the_run(tmp_path, caplog):
    data = case_folders(tmp_path / "data", 3, (20, 20, 12), affine=np.diag([1, 1, 3, 1]))
    with caplog.at_level("INFO"):
        first = train(data, tmp_path / "first", LIVER)
    assert "each axis is pooled" in caplog.text
    overlay = first / "configs/planned.yaml"
    assert yaml.safe_load(overlay.read_text())["network_def#strides"][0] == [2, 2, 1]
    second = train(data, tmp_path / "second", LIVER, [overlay])
    assert (first / "models/model.pt").read_bytes() == (second / "models/model.pt").read_bytes()


def killed_after(monkeypatch, epochs):
    write, count = Checkpoints._write, iter(range(1, 10**6))

    def dying(self, engine):
        write(self, engine)
        if next(count) == epochs:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoints, "_write", dying)


def test_minutes_set_the_steps_from_the_measured_speed_and_a_resumed_run_keeps_them(tmp_path, monkeypatch):
    data, settings = case_folders(tmp_path / "data", 3), {"minutes": 60, "batch_size": 2, **TINY}
    multirater.train(data, tmp_path / "real", **settings | {"minutes": 0.1})
    assert read(tmp_path / "real/training/timing.json")["step"] > 0
    monkeypatch.setattr(minutes, "_seconds", lambda *_: (90.0, 0.0))
    multirater.train(data, tmp_path / "whole", **settings)
    config = read(tmp_path / "whole/configs/train.json")
    assert (config["epochs"] * config["epoch_size"] / 2, config["minutes"]) == (40, None)
    killed_after(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        multirater.train(data, tmp_path / "broken", **settings)
    monkeypatch.setattr(minutes, "_seconds", lambda *_: (9.0, 0.0))
    multirater.train(data, tmp_path / "broken", **settings)
    assert contents(tmp_path / "broken/models") == contents(tmp_path / "whole/models")
    with pytest.raises(InputError, match="--minutes decides --epochs"):
        multirater.train(data, tmp_path / "both", epochs=3, **settings)


@pytest.mark.parametrize("raters", ["named", "anonymous"])
def test_folds_keep_patients_whole_resume_and_predict_with_every_member(raters, tmp_path, monkeypatch):
    data = case_folders(tmp_path / "data", 6)
    for case in range(6):
        (data / f"case{case}/patient.txt").write_text(f"p{case // 2}")
    settings = QUICK | TINY | {"folds": 3, "epochs": 2, "raters": raters}
    model = multirater.train(data, whole := tmp_path / "whole", **settings)
    assert len({(row["patient"], row["fold"]) for row in rows(whole / "cross_validation/folds.csv")}) == 3
    assert read(whole / "cross_validation/metrics.json")["cases"] == 6
    assert len({member.branches[0].head.weight.sum().item() for member in model.network.members}) == 3
    for member, logit in zip(model.network.members, (50, 50, -50), strict=True):
        for branch in member.branches:
            branch.head.bias.fill_(logit)
    prediction = model.predict(data / "case0/image.nii.gz", draws=6, calibrate=False)["foreground"]
    share = 2 / 3 if raters == "named" else prediction.weights[: 2 * model.network.each].sum()
    assert prediction.probability == pytest.approx(share, abs=1e-5)

    killed_after(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        multirater.train(data, tmp_path / "broken", **settings)
    multirater.train(data, tmp_path / "broken", **settings)
    assert contents(tmp_path / "broken/models") == contents(whole / "models")
    assert not list((whole / "training").rglob("*.pt"))


def test_a_refit_is_the_network_of_all_cases_with_the_calibration_of_the_folds(tmp_path):
    data = case_folders(tmp_path / "data")
    refitted = train(data, tmp_path / "refitted", folds=2, refit=True, **TINY)
    plain = train(data, tmp_path / "plain", val_fraction=0, seed=2, **TINY)
    assert (refitted / "models/model.pt").read_bytes() == (plain / "models/model.pt").read_bytes()
    assert multirater.load(refitted).inferer.calibration.patients == 4
    assert read(refitted / "cross_validation/metrics.json")["cases"] == 4
    with pytest.raises(SystemExit, match="Give --folds too"):
        train(data, tmp_path / "alone", refit=True)


@pytest.mark.slow
def test_a_cross_validated_bundle_evaluates_packages_and_is_fine_tuned(phantoms, tmp_path):
    mine = train(phantoms, tmp_path / "mine", folds=2, epochs=2, epoch_size=400, batch_size=8, **TINY)
    assert read(mine / "cross_validation/metrics.json")["dice"] > 0.7
    assert evaluate(mine, case_folders(tmp_path / "new", 3, seed=9, radius=2), tmp_path / "scores")["dice"] > 0.7
    (mine / "docs/data_license.txt").write_text("Generated phantoms.")
    main(["package", str(mine), "--output_dir", str(tmp_path / "dist"), "--exports"])
    assert torch.jit.load(tmp_path / "dist/mine_v0.1.0_exports/model.ts")(torch.zeros(1, 1, 9, 9)).shape == (1, 3, 9, 9)
    tuned = multirater.load(train(tmp_path / "new", tmp_path / "tuned", mine, finetune=True))
    assert not hasattr(tuned.network, "members")
    with pytest.raises(InputError, match="--folds 4 needs as many patients"):
        multirater.train(tmp_path / "new", tmp_path / "other", folds=4)
