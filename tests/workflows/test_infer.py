import json
import shutil
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.transforms import LoadImage
from scipy.spatial.transform import Rotation

import multirater
from files import case_folders, contents, evaluate, infer, read, rows, save
from multirater import metrics
from multirater.errors import InputError

MAPS = ["probability", "consensus", "disagreement", "epistemic"]


def test_outputs_lie_on_the_inputs_grid_and_agree_with_python(trained, tmp_path):
    rotation = Rotation.from_euler("xyz", [10, 5, 200], degrees=True).as_matrix()
    affine = nib.affines.from_matvec(rotation @ np.diag([0.5, 0.8, 3]), [4, 5, 6])
    image = read(case_folders(tmp_path / "data", count=1, shape=(37, 30)) / "case0/image.nii.gz")[..., None]
    image += np.random.default_rng(0).normal(0, 40, image.shape)  # so that some voxels are in doubt
    path = save(tmp_path / "scan.nii.gz", image, affine)
    folder = infer(trained, path, tmp_path / "out", save_samples=5, draws=50) / "scan"
    names = [*MAPS, "rater_dilated", "rater_eroded", "rater_unchanged", "samples"]
    assert {path.name for path in folder.glob("[!.]*")} == {f"{name}.nii.gz" for name in names} | {
        "summary.json",
        "sample_bits.npz",
    }
    for name in names:
        written = nib.load(folder / f"{name}.nii.gz")
        assert written.shape == (37, 30, 1) + (5,) * (name == "samples")
        np.testing.assert_allclose(written.affine, affine, atol=1e-5)
    model = multirater.load(trained)
    for source in (path, str(path), LoadImage()(path)):
        result = model.predict(source, draws=50)
        assert all(np.array_equal(getattr(result, name), read(folder / f"{name}.nii.gz")) for name in MAPS)
    summary = read(folder / "summary.json")
    assert summary["consensus_volume"] == pytest.approx(result.consensus.sum() * 0.4, rel=1e-4)
    assert 0 < summary["epistemic"] < summary["diversity"]


def test_arrays_pictures_and_flipped_files_give_the_same_prediction(trained, phantoms, tmp_path):
    model, image = multirater.load(trained), read(phantoms / "case0/image.nii.gz").astype(np.uint8)
    expected = model.predict(image).probability
    assert expected.any()
    for source in (torch.tensor(image)[None], image * 4.0, save(tmp_path / "i.png", image)):
        assert np.array_equal(model.predict(source).probability, expected)
    flipped = save(tmp_path / "i.nii", image[::-1], np.diag([-1, 1, 1, 1]))
    assert np.array_equal(model.predict(flipped).probability[::-1], expected)
    with pytest.raises(InputError, match=r"\(32, 32, 32\).*2D"):
        model.predict(np.zeros((32, 32, 32)))


def test_a_damaged_file_is_named_and_the_rest_are_finished(trained, tmp_path):
    data = case_folders(tmp_path / "data", count=3)
    whole = infer(trained, data, tmp_path / "whole")
    (data / "case0/image.nii.gz").write_bytes(b"\x1f\x8b")
    with pytest.raises(SystemExit, match=r"1 of 3 cases.*case0/image.nii.gz"):
        infer(trained, data, tmp_path / "out")
    assert all(contents(tmp_path / "out" / case) == contents(whole / case) for case in ("case1", "case2"))
    assert {row["case"] for row in rows(tmp_path / "out/cases.csv")} == {"case1", "case2"}
    assert not (tmp_path / "out/case0").exists()


def test_earlier_results_are_replaced_only_when_asked(trained, phantoms, tmp_path):
    before = contents(infer(trained, phantoms / "case0", tmp_path, save_samples=2))
    infer(trained, phantoms / "case0", tmp_path, save_samples=2)
    with pytest.raises(SystemExit, match="--overwrite True"):
        infer(trained, phantoms / "case0", tmp_path, draws=7, overwrite="false")
    assert contents(tmp_path) == before
    infer(trained, phantoms / "case0", tmp_path, draws=7, overwrite="true")
    assert read(tmp_path / "case0/summary.json")["draws"] == 7
    assert not (tmp_path / "case0/samples.nii.gz").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"drawz": 3}, "--drawz.*--draws"),
        ({"draws": 0}, "--draws.* 0.*at least 1"),
        ({"draws": "many"}, "--draws.*'many'"),
        ({"overwrite": "maybe"}, "--overwrite.*maybe.*True or False"),
        ({"device": "gpu"}, "--device"),
        ({"network_def#chanels": [4]}, "chanels"),
        ({"network_def#attention": "false"}, "model.pt.*network_def"),
    ],
)
def test_wrong_settings_are_named(trained, phantoms, tmp_path, settings, message):
    with pytest.raises(SystemExit, match=message):
        infer(trained, phantoms, tmp_path, **settings)


def test_pickled_code_and_later_formats_are_refused(trained, phantoms, tmp_path):
    bundle = shutil.copytree(trained, tmp_path / "copy")
    torch.save(torch.nn.Linear(1, 1), bundle / "models/model.pt")
    with pytest.raises(SystemExit, match="model.pt.*weights only"):
        infer(bundle, phantoms, tmp_path / "out")
    metadata = bundle / "configs/metadata.json"
    metadata.write_text(json.dumps(read(metadata) | {"format_version": 99}))
    with pytest.raises(SystemExit, match="copy.*format_version 99.* 3\\b"):
        infer(bundle, phantoms, tmp_path / "out")


def test_the_real_command_keeps_paths_as_typed_and_ends_on_one_line(trained, tmp_path):
    case_folders(tmp_path / "2024_01", count=2)
    (tmp_path / "2024_01/case1/image.nii.gz").write_bytes(b"")
    command = [sys.executable, "-m", "monai.bundle", "run", "--config_file", trained / "configs/inference.json"]
    command += ["--dataset_dir", "2024_01", "--output_dir=$run#2"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1].startswith("error: ")
    assert f"{tmp_path}/2024_01/case1/image.nii.gz" in done.stderr.splitlines()[-1]
    assert (tmp_path / "$run#2/case0/consensus.nii.gz").exists()


def test_evaluation_scores_what_inference_writes(trained, tmp_path):
    data = case_folders(tmp_path / "data", count=1, seed=5, radius=2)
    folder = infer(trained, data, tmp_path / "out", save_samples=100) / "case0"
    figures = evaluate(trained, data, tmp_path / "scores")
    raters = [read(path) for path in data.glob("case0/[!i]*")]
    samples = np.moveaxis(read(folder / "samples.nii.gz"), -1, 0)
    vote = np.mean([read(path) for path in folder.glob("rater_*")], axis=0)
    assert (figures["split"], figures["samples"], figures["trained_on"]) == ("all", 100, [])
    assert figures["ged"] == pytest.approx(metrics.generalized_energy_distance(samples, raters))
    assert figures["hungarian_iou"] == pytest.approx(metrics.hungarian_iou(samples, raters))
    assert figures["qubiq_dice"] == pytest.approx(metrics.qubiq_dice(read(folder / "probability.nii.gz"), raters))
    assert figures["q_score"] == pytest.approx(metrics.q_score(vote, raters))
    assert figures["diversity"] == pytest.approx(read(folder / "summary.json")["diversity"])


def test_evaluation_finds_the_saved_split_and_flags_what_training_saw(trained, phantoms, tmp_path):
    default = evaluate(trained, phantoms, tmp_path / "default")
    assert (default["split"], default["cases"], len(default["chosen_on"]), default["trained_on"]) == ("val", 4, 4, [])
    assert evaluate(trained, phantoms, tmp_path / "default") == default
    everything = evaluate(trained, phantoms, tmp_path / "all", split="all")
    assert len(everything["trained_on"]) == 16
    low, high = everything["intervals"]["ged"]
    assert low < everything["ged"] < high
    with pytest.raises(SystemExit, match="--split test.*train, val"):
        evaluate(trained, phantoms, tmp_path / "none", split="test")
