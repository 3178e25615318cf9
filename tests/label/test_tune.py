import shutil

import pytest
import torch

from files import TINY, case_folders, read, train
from multirater.inference.calibration import load_calibration
from multirater.label.tune import tune
from multirater.workflows.commands import FILES, perform
from multirater.workflows.run import Run, read_configs


def tuned(bundle, training, validation):
    """Train as the stock app does, on the rater ``dilated`` of some case folders."""
    settings = {"train#trainer#max_epochs": 1}
    for part, cases in {"train": training, "validate": validation}.items():
        entries = [{"image": str(case / "image.nii.gz"), "label": str(case / "dilated.nii.gz")} for case in cases]
        settings[f"{part}#dataset#data"] = entries
    perform("train", Run(bundle, FILES["train"], read_configs(bundle, FILES["train"]), settings), tune)


def test_new_weights_are_calibrated_only_on_held_out_images_and_the_first_calibration_is_kept(tiny, tmp_path):
    bundle = shutil.copytree(tiny[1], tmp_path / "mine")
    first, second, *others = sorted(case_folders(tmp_path / "new", 4, seed=1).iterdir())
    tuned(bundle, [first], [second, *others])
    assert load_calibration(bundle).patients == 3
    tuned(bundle, [second], [first, *others])
    assert load_calibration(bundle).patients == 2
    tuned(bundle, others, [first])
    assert not (bundle / "models/calibration.json").exists()
    assert read(bundle / "models/calibration_before_label.json") == read(tiny[1] / "models/calibration.json")


@pytest.mark.parametrize("settings", [{"rater_model": "embedding", "folds": 2}, {"rater_model": "confusion"}], ids=str)
def test_the_encoder_learns_and_the_raters_embeddings_stay(tiny, tmp_path, settings):
    bundle = train(tiny[0], tmp_path / "mine", **TINY, **settings)
    before = torch.load(bundle / "models/model.pt")
    first, *others = sorted(case_folders(tmp_path / "new", 3, seed=1).iterdir())
    tuned(bundle, others, [first])
    after = torch.load(bundle / "models/model.pt")
    changed = [key for key in before if not torch.equal(before[key].float(), after[key].float())]
    assert any("trunks" in key for key in changed)
    assert not any("branches" in key for key in changed)
    assert load_calibration(bundle).patients == 1
