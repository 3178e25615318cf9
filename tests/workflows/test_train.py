import shutil

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import multirater
from files import (
    LIDC,
    LIVER,
    PROB,
    QUBIQ,
    case_folders,
    contents,
    evaluate,
    infer,
    interrupt,
    lidc_slices,
    read,
    save,
    square,
    train,
)
from multirater.metrics import similarity
from multirater.system.files import exclusive
from multirater.training.validation import is_clearly_worse


def same_weights(first, second):
    first, second = (torch.load(bundle / "models/model.pt") for bundle in (first, second))
    return all(torch.equal(first[name], second[name]) for name in first)


@pytest.fixture
def data(tmp_path):
    return case_folders(tmp_path / "data")


def test_each_head_recovers_its_own_raters_habit(trained, tmp_path):
    unseen = case_folders(tmp_path / "unseen", count=6, seed=9, radius=2)
    output = infer(trained, unseen, tmp_path / "out")
    raters = ["eroded", "unchanged", "dilated"]
    overlap = np.mean(
        [
            [
                [similarity([read(output / c.name / f"rater_{h}.nii.gz")], [read(c / f"{r}.nii.gz")]) for r in raters]
                for h in raters
            ]
            for c in unseen.iterdir()
        ],
        axis=0,
    )
    assert overlap.argmax(axis=0).tolist() == overlap.argmax(axis=1).tolist() == [0, 1, 2]
    assert overlap.diagonal().min() > 0.7


def test_training_logs_to_tensorboard(trained):
    events = EventAccumulator(str(trained / "training/tensorboard")).Reload()
    assert [event.step for event in events.Scalars("val_ged")] == [1, 2, 3, 4]
    assert events.Scalars("loss")[-1].value < events.Scalars("loss")[0].value


@pytest.mark.slow
def test_half_of_the_samples_are_empty_when_half_of_the_raters_see_nothing(tmp_path):
    data = lidc_slices(tmp_path / "data", patients=8)
    bundle = train(data, tmp_path / "mine", epochs=2, epoch_size=320, batch_size=8)
    prediction = multirater.load(bundle).predict(data / "patient0/nodule-0/images/slice-0.png", draws=4)["nodule"]
    assert prediction.sampling.raters is None
    assert prediction.samples(100).any(axis=(1, 2)).mean() == pytest.approx(0.5, abs=0.1)
    assert evaluate(bundle, data, tmp_path / "scores")["ged"] < 0.2


def test_renaming_anonymous_raters_changes_nothing(data, tmp_path):
    renamed = shutil.copytree(data, tmp_path / "renamed")
    (renamed / "case1/dilated.nii.gz").rename(renamed / "case1/zed.nii.gz")
    first, second = (
        train(d, tmp_path / f"{d.name}_bundle", raters="anonymous", val_fraction=0) for d in (data, renamed)
    )
    assert same_weights(first, second)


def test_a_resumed_run_ends_as_an_unbroken_one(data, tmp_path):
    settings = {"epochs": 3, "val_fraction": 0}
    unbroken = train(data, tmp_path / "unbroken", **settings)
    interrupt(train, data, tmp_path / "resumed", **settings)
    assert not same_weights(unbroken, tmp_path / "resumed")
    with pytest.raises(SystemExit, match="an unfinished run with other settings"):
        train(data, tmp_path / "resumed", seed=1, **settings)
    assert same_weights(unbroken, train(data, tmp_path / "resumed", **settings))


def test_resuming_remembers_the_best_scores(tmp_path, monkeypatch):
    data = case_folders(tmp_path / "data", 10)
    monkeypatch.setattr("multirater.training.validation.generalized_energy_distance", lambda *_: 0.1)
    interrupt(train, data, tmp_path / "mine", epochs=2)
    best = shutil.copytree(tmp_path / "mine", tmp_path / "best")
    monkeypatch.setattr("multirater.training.validation.generalized_energy_distance", lambda *_: 0.2)
    assert same_weights(train(data, tmp_path / "mine", epochs=2), best)


def test_a_later_epoch_is_kept_unless_it_is_clearly_worse():
    best = [0.10, 0.30, 0.20]
    assert not is_clearly_worse([0.16, 0.29, 0.24], best)
    assert is_clearly_worse([0.13, 0.34, 0.23], best)
    assert not is_clearly_worse([0.9], [0.1])


def test_a_nan_loss_stops_the_run_and_keeps_the_weights(data, tmp_path, monkeypatch):
    interrupt(train, data, tmp_path / "mine", epochs=2)
    good = shutil.copytree(tmp_path / "mine", tmp_path / "good")
    monkeypatch.setattr("multirater.losses.segmentation.DICE", lambda logits, _: logits.sum() * np.nan)
    with pytest.raises(SystemExit, match="NaN.* epoch 2"):
        train(data, tmp_path / "mine", epochs=2)
    assert same_weights(tmp_path / "mine", good)


def test_nothing_is_overwritten_unasked(data, tmp_path):
    bundle = train(data, tmp_path / "mine")
    before = contents(bundle)
    train(data, bundle)
    with pytest.raises(SystemExit, match="a finished bundle"):
        train(data, bundle, seed=1)
    with pytest.raises(SystemExit, match="the bundle that is being run"):
        train(data, bundle, bundle=bundle, overwrite=True)
    with pytest.raises(SystemExit, match="data .*empty.*case0"):
        train(data, data)
    with exclusive(bundle), pytest.raises(SystemExit, match="in use"):
        train(data, bundle, overwrite=True)
    assert contents(bundle) == before
    assert contents(train(data, bundle, seed=1, overwrite=True)) != before


def test_raters_may_be_missing_and_cases_unlabelled(data, tmp_path, caplog):
    for name in ("case0/eroded", "case1/eroded", "case1/dilated", "case2/eroded", "case2/dilated", "case2/unchanged"):
        (data / f"{name}.nii.gz").unlink()
    bundle = train(data, tmp_path / "mine", val_fraction=0)
    assert any("left out" in line and "case2" in line for line in caplog.messages)
    assert multirater.load(bundle).plan.raters == ["dilated", "eroded", "unchanged"]


def test_a_validation_case_by_strangers_is_left_out(tmp_path, caplog):
    case_folders(tmp_path / "data/train", count=1)
    for mask in case_folders(tmp_path / "data/val", count=1, seed=1).glob("*/[!i]*"):
        mask.rename(mask.with_name(f"other_{mask.name}"))
    assert (train(tmp_path / "data", tmp_path / "mine") / "models/model.pt").exists()
    assert any("left out" in line and "val/case0" in line for line in caplog.messages)


def test_a_damaged_file_stops_training_before_it_starts(data, tmp_path):
    (data / "case2/eroded.nii.gz").write_bytes(b"")
    with pytest.raises(SystemExit, match="case2, rater eroded"):
        train(data, tmp_path / "mine")
    assert not (tmp_path / "mine").exists()


def test_names_stay_text_in_configs_paths_tables_and_the_page(data, tmp_path):
    raters, structures = ["$1/0", "@plan#x", "%a::b"], {"../<b>x": [1], "$_target_": [1]}
    rows = [
        f"{name},case{index}/image.nii.gz,{rater},case{index}/{file}.nii.gz"
        for index, name in enumerate(["../../up", "=1+1", "$\\frac"])
        for rater, file in zip(raters, ["eroded", "unchanged", "dilated"], strict=True)
    ]
    (data / "list.csv").write_text("\n".join(["case,image,rater,mask", *rows]))
    bundle = train(data / "list.csv", tmp_path / "$mine", structures=structures)
    plan = multirater.load(bundle).plan
    assert (plan.raters, list(plan.structures)) == (sorted(raters), list(structures))
    output = infer(bundle, data / "list.csv", tmp_path / "a/b/out")
    assert (output / "%2E%2E/%2E%2E/up/..%2F<b>x/rater_$1%2F0.nii.gz").exists()
    evaluate(bundle, data / "list.csv", tmp_path / "scores", split="all")
    assert "\n'=1+1," in (tmp_path / "scores/cases.csv").read_text()
    assert "<b>x" not in (tmp_path / "scores/report.html").read_text()
    assert not any(str(tmp_path).encode() in content for content in contents(bundle).values())


@pytest.mark.parametrize("word", ["None", "null"])
def test_a_setting_can_be_turned_off_from_the_command_line(data, tmp_path, monkeypatch, word):
    monkeypatch.setattr("sys.argv", ["monai/bundle/__main__.py", "run", "--augmentation#patch", word])
    bundle = train(data, tmp_path / "mine", **{"augmentation#patch": None if word == "None" else word})
    assert read(bundle / "configs/train.json")["augmentation"]["patch"] is None


def test_finetuning_matches_heads_by_name(trained, data, tmp_path):
    for case in data.iterdir():
        (case / "dilated.nii.gz").rename(case / "zed.nii.gz")
    tuned = train(data, tmp_path / "tuned", bundle=trained, finetune=True, learning_rate=0.0, keep_raters=False)
    before, after = (multirater.load(bundle).network.branches for bundle in (trained, tuned))
    for old, new in [(1, 0), (2, 1), (0, 2)]:
        assert torch.equal(before[old].head.weight, after[new].head.weight)


def test_the_same_bundle_code_trains_in_3d(tmp_path):
    data = case_folders(tmp_path / "data", count=2, shape=(20, 18, 17), affine=np.diag([1, 1, 2, 1]))
    bundle = train(data, tmp_path / "mine", **{"network_def#spatial_dims": 3})
    assert read(infer(bundle, data, tmp_path / "out") / "case0/probability.nii.gz").shape == (20, 18, 17)
    assert evaluate(bundle, data, tmp_path / "scores")["cases"] == 1


QUBIQ_TASKS = {
    "kidney": ([(497, 497)] * 2, 1, 3),
    "brain_growth": ([(256, 256)] * 2, 1, 7),
    **{f"brain_tumor_task{task}": ([(240, 240, 4)] * 2, 3, 3) for task in (1, 2, 3)},
    **{f"prostate_task{task}": ([(640, 640, 1), (960, 640, 1)], 2, 6) for task in (1, 2)},
}


@pytest.mark.parametrize("preset", QUBIQ_TASKS)
def test_the_qubiq_presets_train_on_files_of_the_real_shapes(preset, tmp_path):
    shapes, tasks, raters = QUBIQ_TASKS[preset]
    data = tmp_path / "data"
    save(data / "Training/unlabelled/image.nii.gz", np.zeros(shapes[0], np.int16))
    for index, shape in enumerate(shapes):
        mask = np.zeros(shape if shape[-1] == 1 else shape[:2], np.uint8)
        mask[:200, :200].flat = square(50, 120, size=200).flat
        case = data / "Training" / f"case{index}"
        save(case / "image.nii.gz", np.broadcast_to(np.arange(shape[0], dtype=np.int16) - 200, shape[::-1]).T)
        for task, rater in np.ndindex(tasks, raters - index):
            save(case / f"task{task + 1:02}_seg{rater + 1:02}.nii.gz", mask * (rater > 0))
    bundle = train(data, tmp_path / "mine", overlays=[f"{preset}.yaml"], val_fraction=0, epoch_size=1)
    plan = multirater.load(bundle).plan
    assert list(plan.structures) == [f"task0{preset[-1] if 'task' in preset else 1}"]
    assert (len(plan.raters), plan.channels) == (raters, 4 if "tumor" in preset else 1)
    output = infer(bundle, case, tmp_path / "out", draws=1, samples=raters)
    assert read(output / "case1" / f"rater_seg{raters:02}.nii.gz").shape == mask.shape


@pytest.mark.parametrize(
    ("bundle", "overlay", "hypotheses", "bayesian"),
    [
        (LIDC, "plain_unet", 4, False),
        (LIDC, "unet_ensemble", 17, False),
        (LIDC, "bayesian_ensemble", 17, True),
        (LIDC, "bayesian_ensemble_gates", 17, True),
        (LIDC, "single_decoder", 2, True),
        (LIDC, "om_unet", 17, False),
        (LIDC, "oma_unet", 17, False),
        (LIDC, "paper_loss", 4, True),
        (PROB, None, 3, False),
        (PROB, "phiseg", 3, False),
    ],
)
def test_every_system_trains_into_a_bundle_that_runs(bundle, overlay, hypotheses, bayesian, tmp_path):
    data = lidc_slices(tmp_path / "data", patients=2, slices=1)
    mine = train(data, tmp_path / "mine", bundle, [f"{overlay}.yaml"] if overlay else [])
    summary = read(infer(mine, data, tmp_path / "out") / "patient0/nodule-0/slice-0/summary.json")
    assert (len(summary["weights"]), summary["draws"]) == (hypotheses, 3 if bayesian else 1)


@pytest.mark.parametrize(("bundle", "decoders"), [(QUBIQ, 3), (LIDC, 3)])
def test_the_paper_overlays_train_the_papers_widths(bundle, decoders, tmp_path):
    data = case_folders(tmp_path / "data", count=2)
    weights = torch.load(train(data, tmp_path / "mine", bundle, ["paper.yaml"], epoch_size=1) / "models/model.pt")
    assert weights["trunks.0.encoder.levels.4.1.conv.weight"].shape == (512, 3, 3, 512)
    assert sum(name.endswith("head.weight") for name in weights) == decoders


def test_the_wrong_bundle_is_named(data, tmp_path):
    with pytest.raises(SystemExit, match="case0.* 2D.* 3D.*omba_unet_qubiq"):
        train(data, tmp_path / "a", LIVER)
    with pytest.raises(SystemExit, match="case0.* 3D.* 2D.*omba_unet_liver3d"):
        train(case_folders(tmp_path / "volumes", 2, (16, 16, 8)), tmp_path / "b")


def test_the_last_epoch_is_validated_whatever_the_interval(data, tmp_path, caplog):
    with caplog.at_level("INFO"):
        train(data, tmp_path / "mine", epochs=3, val_interval=2)
    assert ["validation" in line for line in caplog.messages if line.startswith("Epoch ") and "loss" in line] == [
        False,
        True,
        True,
    ]


@pytest.mark.parametrize(
    ("raters", "head", "message"), [(300, "decoders", "300 raters.* 256"), (10_001, None, "10,000.*--raters anonymous")]
)
def test_too_many_raters_are_refused_before_any_file_is_read(tmp_path, raters, head, message):
    lines = [f"{k % 9},{k % 9}.png,rater{k},{k}_mask.png" for k in range(raters)]
    (tmp_path / "list.csv").write_text("\n".join(["case,image,rater,mask", *lines]))
    with pytest.raises(SystemExit, match=message):
        train(tmp_path / "list.csv", tmp_path / "mine", val_fraction=0, rater_model=head)
