"""``multirater train``, ``predict`` and ``evaluate``, and ``multirater.train``."""

import numpy as np
import pytest

import multirater
from files import QUICK, case_folders, contents, infer, read, rows, train
from label_files import idx_folder, vector_table
from multirater import options
from multirater.cli import main
from multirater.errors import InputError
from multirater.shipped import BUNDLES
from multirater.workflows.commands import FILES, choose_bundle
from multirater.workflows.run import ALIASES, read_configs
from multirater.workflows.settings import COMMON

BRIEF = [f"--{name}={value}" for name, value in QUICK.items()]


def command(*words):
    main(list(map(str, words)))


def test_the_commands_write_what_the_bundles_own_do(tmp_path):
    data = case_folders(tmp_path / "@data #1 $x")
    (overlay := tmp_path / "small.yaml").write_text("network_def#channels: [4, 8]\nnetwork_def#skip_channels: null")
    ours, theirs = tmp_path / "a/2024_01", tmp_path / "b/2024_01"
    command(
        "train",
        data,
        "--output_dir",
        ours,
        *BRIEF,
        "--config_file",
        overlay,
        "--augmentation#patch",
        24,
        "--amp",
        "false",
    )
    data = case_folders(tmp_path / "data")  # MONAI's own Python entry would respell the other name
    train(data, theirs, overlays=[overlay], amp=False, **{"augmentation#patch": 24})
    assert (ours / "models/model.pt").read_bytes() == (theirs / "models/model.pt").read_bytes()
    assert read(ours / "configs/train.json")["augmentation"]["patch"] == 24
    command("predict", ours, data, "--output_dir", tmp_path / "out", "--draws", 3)
    assert contents(tmp_path / "out") == contents(infer(theirs, data, tmp_path / "theirs"))
    command("evaluate", ours, data, "--output_dir", tmp_path / "scores", "--draws", 2)
    assert read(tmp_path / "scores/metrics.json")["split"] == "val"


def test_the_data_chooses_the_bundle(tmp_path):
    table = vector_table(tmp_path / "vectors", {"a": 0.9}, count=4)
    assert choose_bundle(case_folders(tmp_path / "slices", 1), {}) == "omba_unet_qubiq"
    assert choose_bundle(case_folders(tmp_path / "volumes", 1, (12, 12, 8)), {}) == "omba_unet_liver3d"
    assert {choose_bundle(data, {}) for data in (table, table.parent, idx_folder(tmp_path / "digits"))} == {
        "confusion_cnn_mnist"
    }


def test_classes_train_predict_and_evaluate(tmp_path):
    table = vector_table(tmp_path / "vectors", {"a": 0.9, "b": 0.9}, count=60)
    model = multirater.train(table, tmp_path / "mine", epochs=2)
    assert model.predict(5 * np.eye(6)[2]).label == "dog"
    command("predict", tmp_path / "mine", table, "--output_dir", tmp_path / "out")
    assert len(rows(tmp_path / "out/predictions.csv")) == 120
    command("evaluate", tmp_path / "mine", table, "--output_dir", tmp_path / "scores")
    assert read(tmp_path / "scores/metrics.json")["accuracy"] > 0.9


def test_python_trains_on_a_list_from_another_bundle_and_raises_mistakes(tmp_path):
    data = case_folders(tmp_path / "data", 2)
    cases = [{"image": case / "image.nii.gz", "label": {"ann": case / "eroded.nii.gz"}} for case in data.iterdir()]
    model = multirater.train(cases, tmp_path / "mine", bundle="prob_unet_lidc", **QUICK)
    assert model.network.latent
    with pytest.raises(InputError, match="Did you mean --epochs"):
        multirater.train(data, tmp_path / "other", epocs=1)


def test_a_mistake_is_one_line_that_says_what_to_do(tmp_path):
    with pytest.raises(SystemExit, match="error: --drawz is no setting of this run. Did you mean --draws"):
        command("predict", "omba_unet_lidc", tmp_path, "--output_dir", tmp_path / "out", "--drawz", 3)
    with pytest.raises(SystemExit, match="nothing.yaml"):
        command("train", case_folders(tmp_path / "data", 1), "--output_dir", tmp_path, "--config_file", "nothing.yaml")


@pytest.mark.parametrize(
    ("name", "listed"),
    [("train", options.TRAIN), ("predict", options.PREDICT | options.SAMPLING), ("evaluate", options.EVALUATE)],
)
def test_the_help_lists_real_settings(name, listed, capsys):
    with pytest.raises(SystemExit):
        command(name, "--help")
    text = capsys.readouterr().out
    real = {key for bundle in BUNDLES.iterdir() for key in read_configs(bundle, FILES[name])} | {
        *COMMON,
        *ALIASES,
        "bundle",
    }
    assert all(f"--{setting} " in text and setting in real for setting in listed)
