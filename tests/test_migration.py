"""What users stored with earlier releases. Never regenerate the frozen bundles: they stand for those."""

import shutil

import monai.bundle
import numpy as np
import pytest
import torch
from monai.data import MetaTensor

import multirater
from files import FROZEN, QUBIQ, TINY, case_folders, contents, evaluate, infer, read, rows, train
from label_files import classify, train_classifier, vector_table
from multirater.cli import main
from multirater.io.weights import load_weights
from multirater.scripts import bundle_scripts

FORMAT_1, LATENT = FROZEN / "format_1", FROZEN / "format_2_latent"


def test_a_bundle_of_format_1_still_predicts_evaluates_and_trains(tmp_path):
    """Never regenerate the frozen bundle: it stands for what users have stored."""
    folder = infer(FORMAT_1, FROZEN / "image.nii.gz", tmp_path / "out", amp=False) / "image"
    expected = read(FROZEN / "probability.nii.gz")
    assert np.abs(read(folder / "probability.nii.gz") - expected).sum() < 0.005 * expected.sum()
    data = case_folders(tmp_path / "data")
    assert evaluate(FORMAT_1, data, tmp_path / "scores")["qubiq_dice"] == pytest.approx(0.636, abs=0.01)
    assert multirater.load(train(data, tmp_path / "tuned", FORMAT_1, finetune=True)).plan.raters[0] == "dilated"


def test_an_unfinished_run_of_the_first_release_is_left_alone_and_its_weights_open(tmp_path):
    folder = shutil.copytree(FROZEN / "unfinished_1", tmp_path / "mine")
    before = contents(folder)
    for overwrite in (False, True):
        with pytest.raises(SystemExit, match=r"mine/models/model.pt.*--output_dir\.$"):
            train(case_folders(tmp_path / "data"), folder, epochs=2, overwrite=overwrite, **TINY)
    assert contents(folder) == before
    network = monai.bundle.ConfigParser(read(folder / "configs/train.json")).get_parsed_content("network_def")
    load_weights(network, folder / "models/model.pt")
    torch.testing.assert_close(network.state_dict(), torch.load(folder / "models/model.pt"))


def test_bundles_of_format_2_still_predict_and_train(tmp_path):
    volumes, classes = FROZEN / "format_2", FROZEN / "format_2_classes"
    data = case_folders(tmp_path / "data", 2, (20, 20, 16))
    assert evaluate(volumes, data, tmp_path / "scores", amp=False, split="all")["qubiq_dice"] == pytest.approx(
        0.828, abs=0.01
    )
    assert multirater.load(train(data, tmp_path / "tuned", volumes, finetune=True)).plan.spatial_dims == 3
    table = vector_table(tmp_path / "vectors", {"a": 0.9, "b": 0.8}, count=40)
    assert [row["label"] for row in rows(classify(classes, table, tmp_path / "out"))][:9] == [
        row["truth"] for row in rows(table)
    ][:9]
    assert multirater.load(
        train_classifier(table, tmp_path / "again", bundle=classes, finetune=True, epochs=1)
    ).plan.raters == ["a", "b"]


def test_a_bundle_with_the_released_scripts_predicts_as_before_and_trains_on(tmp_path):
    before = contents(LATENT / "configs")
    folder = infer(LATENT, FROZEN / "image.nii.gz", tmp_path / "out", amp=False) / "image"
    assert read(folder / "summary.json")["volumes"] == [130, 147, 119]
    tuned = train(case_folders(tmp_path / "data", seed=3), tmp_path / "tuned", LATENT, finetune=True)
    assert read(tuned / "configs/metadata.json")["format_version"] == 3
    assert multirater.load(tuned).network.latent
    assert contents(LATENT / "configs") == before


def test_a_cross_validated_bundle_of_format_3_predicts_as_before_and_trains_on(tmp_path):
    folds = FROZEN / "format_3"
    folder = infer(folds, FROZEN / "image.nii.gz", tmp_path / "out", amp=False) / "image"
    assert read(folder / "summary.json")["volumes"] == pytest.approx([141, 77, 86], abs=2)
    tuned = train(case_folders(tmp_path / "data", seed=3), tmp_path / "tuned", folds, finetune=True)
    assert multirater.load(tuned).plan.raters == ["dilated", "eroded", "unchanged"]


@pytest.mark.parametrize("bundle", [FORMAT_1, LATENT], ids=lambda bundle: bundle.name)
def test_the_items_that_label_builds_straight_from_a_stored_config_still_answer(bundle):
    parser = monai.bundle.ConfigParser(read(bundle / "configs/inference.json") | {"bundle_root": str(bundle)})
    with bundle_scripts(bundle):
        network = parser.get_parsed_content("network_def").eval()
    network.load_state_dict(torch.load(bundle / "models/model.pt"))
    (load,), (answer,) = (parser.get_parsed_content(key) for key in ("preprocessing", "postprocessing"))
    request = load({"image_path": FROZEN / "image.nii.gz"})
    assert isinstance(request["image"], MetaTensor)
    (result,) = parser.get_parsed_content("inferer")(request["image"], network)
    expected = multirater.load(bundle).predict(FROZEN / "image.nii.gz").consensus
    assert expected.any()
    assert np.array_equal(answer(request | {"pred": result})["pred"].squeeze(), expected)


def test_an_earlier_bundle_is_packaged_in_the_current_format(tmp_path):
    bundle = shutil.copytree(FORMAT_1, tmp_path / "mine")
    shutil.copy(QUBIQ / "LICENSE", bundle)
    (bundle / "docs/data_license.txt").write_text("Generated phantoms.")
    main(["package", str(bundle), "--output_dir", str(tmp_path / "dist")])
    (packaged,) = (tmp_path / "dist").glob("*/configs")
    assert read(packaged / "metadata.json")["format_version"] == 3
    assert {"isal", "scikit-image"} <= read(packaged / "metadata.json")["required_packages_version"].keys()
    maps = [multirater.load(each).predict(FROZEN / "image.nii.gz", 3).probability for each in (bundle, packaged.parent)]
    assert np.array_equal(*maps)
