"""A command given again: what has changed counts, and only its own earlier files are replaced."""

import shutil

import numpy as np
import pytest

import multirater
from dicom_files import edit, write_series
from files import QUBIQ, TINY, audit, case_folders, contents, evaluate, fuse, infer, interrupt, read, rows, save, train
from label_files import classify, evaluate_classifier, train_classifier, vector_table

THEIRS = b"somebody's work"


@pytest.fixture
def data(tmp_path):
    return case_folders(tmp_path / "data", 3)


def one_voxel_of_a_mask(data):
    mask = read(data / "case0/eroded.nii.gz")
    mask[0, 0] = 1
    save(data / "case0/eroded.nii.gz", mask)


def an_image(data):
    save(data / "case1/image.nii.gz", read(data / "case1/image.nii.gz").T)


def one_spacing(data):
    for path in data.glob("case2/*"):
        save(path, read(path), np.diag([1.01, 1, 1, 1]))


def a_rater_less(data):
    (data / "case1/dilated.nii.gz").unlink()


def a_case_more(data):
    case_folders(data / "new", 1, seed=1)


@pytest.mark.parametrize("change", [one_voxel_of_a_mask, an_image, one_spacing, a_rater_less, a_case_more])
def test_changed_data_is_never_already_trained(tiny, data, tmp_path, change):
    bundle = shutil.copytree(tiny[1], tmp_path / "mine")
    change(data)
    with pytest.raises(SystemExit, match=r"mine .*finished bundle.*--overwrite"):
        train(data, bundle, **TINY)
    assert contents(bundle) == contents(tiny[1])


def test_the_same_data_in_another_place_is_already_trained(tiny, data, tmp_path, caplog):
    bundle = shutil.copytree(tiny[1], tmp_path / "mine")
    with caplog.at_level("INFO"):
        train(data, bundle, **TINY)
    assert "already trained" in caplog.text
    assert contents(bundle) == contents(tiny[1])


def test_other_starting_weights_are_never_already_trained(tiny, tmp_path):
    data, parent = tiny[0], shutil.copytree(tiny[1], tmp_path / "parent")
    tuned = train(data, tmp_path / "tuned", parent, finetune=True)
    first = (tuned / "models/model.pt").read_bytes()
    (parent / "models/model.pt").write_bytes(first)
    with pytest.raises(SystemExit, match=r"tuned .*starting weights.*--overwrite"):
        train(data, tuned, parent, finetune=True)
    assert (train(data, tuned, parent, finetune=True, overwrite=True) / "models/model.pt").read_bytes() != first


def test_a_changed_label_or_vector_is_never_already_trained(tmp_path):
    table = vector_table(tmp_path / "data", {"a": 0.9, "b": 0.8}, count=20)
    settings, text = {"epochs": 1, "epoch_steps": 1}, table.read_text()
    bundle = train_classifier(table, tmp_path / "mine", **settings)
    table.write_text(text.replace(",dog\n", ",cat\n", 1))
    with pytest.raises(SystemExit, match="--overwrite"):
        train_classifier(table, bundle, **settings)
    table.write_text(text)
    np.save(table.with_name("3.npy"), np.ones(6))
    with pytest.raises(SystemExit, match="--overwrite"):
        train_classifier(table, bundle, **settings)


COMMANDS = {
    "predict": (lambda bundle, data, out: infer(bundle, data, out, overwrite=True), "case0/consensus.nii.gz"),
    "evaluate": (lambda bundle, data, out: evaluate(bundle, data, out, overwrite=True), "cases.csv"),
    "train": (lambda _, data, out: train(data, out, overwrite=True, **TINY), "models/model.pt"),
    "fuse": (lambda _, data, out: fuse(data, out, "--overwrite"), "case0/consensus.nii.gz"),
}


@pytest.mark.parametrize("command", COMMANDS)
def test_overwrite_replaces_no_file_that_somebody_else_saved(tiny, data, tmp_path, command):
    job, name = COMMANDS[command]
    path = tmp_path / "out" / name
    path.parent.mkdir(parents=True)
    path.write_bytes(THEIRS)
    with pytest.raises(SystemExit, match=f"{name}.*--output_dir"):
        job(tiny[1], data, tmp_path / "out")
    assert path.read_bytes() == THEIRS


@pytest.mark.parametrize("command", COMMANDS)
def test_overwrite_deletes_no_other_file_and_replaces_no_edited_output(tiny, data, tmp_path, command):
    job, name = COMMANDS[command]
    output = tmp_path / "out"
    job(tiny[1], data, output)
    lookalikes = ["case0/rater_1.nii.gz", "case0/samples.nii.gz", "raters.csv", "training/tensorboard/events.out.old"]
    for path in (output / lookalike for lookalike in lookalikes):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(THEIRS)
    earlier = (output / name).read_bytes()
    job(tiny[1], case_folders(data, 3, shape=(30, 30), seed=1), output)
    assert (output / name).read_bytes() != earlier
    assert [(output / lookalike).read_bytes() for lookalike in lookalikes] == [THEIRS] * 4
    (output / name).write_bytes(THEIRS)
    with pytest.raises(SystemExit, match=f"{name}.*--output_dir"):
        job(tiny[1], case_folders(data, 3, seed=2), output)
    assert (output / name).read_bytes() == THEIRS


def test_masks_saved_among_predictions_survive_and_are_the_only_raters(tiny, tmp_path):
    data = tmp_path / "scans"
    save(data / "case0/image.nii.gz", read(tiny[0] / "case0/image.nii.gz"))
    infer(tiny[1], data, data)
    for name in ("rater_1", "rater_eroded"):
        shutil.copy(tiny[0] / "case0/dilated.nii.gz", data / f"case0/{name}.nii.gz")
    before = contents(data)
    with pytest.raises(SystemExit, match=r"case0 .*--output_dir"):
        infer(tiny[1], data, data, overwrite=True)
    assert contents(data) == before
    assert [row["rater"] for row in rows(audit(data, tmp_path / "audit") / "raters.csv")] == ["rater_1", "rater_eroded"]


def test_fusing_again_leaves_what_a_first_run_would(data, tmp_path):
    output = fuse(data, tmp_path / "out", "--method", "mean")
    shutil.rmtree(data / "case2")
    for path in data.glob("*/[!i]*"):
        mask = read(path)
        mask[:3, :3] = 2
        save(path, mask)
    before = contents(output)
    with pytest.raises(SystemExit, match="--overwrite"):
        fuse(data, output, "--method", "mean")
    assert contents(output) == before
    fuse(data, output, "--method", "mean", "--overwrite")
    assert contents(output) == contents(fuse(data, tmp_path / "fresh", "--method", "mean"))
    assert not (output / "case2").exists()


def test_predicting_with_another_bundle_leaves_no_mask_of_the_earlier_raters(tiny, data, tmp_path):
    output = infer(tiny[1], data, tmp_path / "out")
    for path in data.glob("*/eroded.nii.gz"):
        path.rename(path.with_name("zed.nii.gz"))
    other = train(data, tmp_path / "other", **TINY)
    assert contents(infer(other, data, output, overwrite=True)) == contents(infer(other, data, tmp_path / "fresh"))
    assert not list(output.rglob("rater_eroded*"))


def test_training_over_an_unfinished_run_starts_afresh_and_leaves_nothing_of_it(tiny, data, tmp_path):
    interrupt(train, data, tmp_path / "mine", epochs=2, seed=1, **TINY)
    bundle = train(data, tmp_path / "mine", overwrite=True, **TINY)
    assert contents(bundle / "models") == contents(tiny[1] / "models")
    assert len(contents(bundle)) == len(contents(tiny[1]))


def test_a_scan_that_cannot_have_a_dicom_seg_gets_its_other_outputs(tmp_path):
    volume = np.random.default_rng(0).integers(-1000, 200, (32, 32, 1))
    save(tmp_path / "scans/a/image.nii", volume.astype(np.int16))
    (lacking,) = write_series(tmp_path / "scans/b/image", volume)
    edit(lacking, lambda dataset: delattr(dataset, "StudyInstanceUID"))
    write_series(tmp_path / "scans/c/image", volume)
    with pytest.raises(SystemExit, match=r"2 of 3 cases.*DICOM-SEG"):
        infer(QUBIQ, tmp_path / "scans", tmp_path / "out", dicom_seg=True)
    written = contents(tmp_path / "out")
    plain = contents(infer(QUBIQ, tmp_path / "scans", tmp_path / "plain"))
    assert sorted(map(str, written.keys() - plain.keys())) == ["c/probability.dcm", "c/segments.dcm"]
    assert all(written[name] == content for name, content in plain.items() if name.name[0] != ".")


@pytest.mark.parametrize("unfinished", [True, False])
def test_the_outputs_say_whether_training_finished(tiny, tmp_path, caplog, unfinished):
    data, bundle = tiny
    if unfinished:
        bundle = tmp_path / "mine"
        interrupt(train, data, bundle, epochs=2, **TINY)
    for job in (lambda: multirater.load(bundle), lambda: infer(bundle, data, tmp_path / "out")):
        caplog.clear()
        job()
        assert ("did not finish" in caplog.text) == unfinished
    assert read(tmp_path / "out/case0/summary.json")["unfinished_training"] is unfinished
    assert evaluate(bundle, data, tmp_path / "scores")["unfinished_training"] is unfinished
    assert ("did not finish" in (tmp_path / "scores/report.html").read_text(encoding="utf-8")) == unfinished


def test_an_unfinished_classifier_says_so(tmp_path, caplog):
    table = vector_table(tmp_path / "data", {"a": 0.9, "b": 0.8}, count=20)
    interrupt(train_classifier, table, tmp_path / "mine", epoch_steps=1)
    classify(tmp_path / "mine", table, tmp_path / "out")
    assert "did not finish" in caplog.text
    assert read(evaluate_classifier(tmp_path / "mine", table, tmp_path / "scores"))["unfinished_training"]
    assert "did not finish" in (tmp_path / "scores/report.html").read_text(encoding="utf-8")
