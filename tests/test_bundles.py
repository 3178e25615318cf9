"""The shipped bundles, and one that the first release trained, as MONAI and users meet them."""

import re
from pathlib import Path

import monai.bundle
import numpy as np
import pytest
import torch

import multirater
from files import LIDC, PROB, QUBIQ, case_folders, evaluate, infer, read, save, train
from multirater.cli import main
from multirater.errors import InputError

SHIPPED = pytest.mark.parametrize("bundle", [QUBIQ, LIDC, PROB], ids=lambda bundle: bundle.name)
FROZEN = Path(__file__).parent / "frozen" / "format_1"
OWN = {
    "plan",
    "network_def",
    "draws",
    "epochs",
    "batch_size",
    "learning_rate",
    "raters",
    "field",
    "augmentation",
    "loss",
}


def config(bundle, name):
    return read(bundle / "configs" / f"{name}.json")


def common_part(bundle, name):
    part = {key: value for key, value in config(bundle, name).items() if key not in OWN}
    if name == "train":
        del part["optimizer"]["weight_decay"], part["validate"]["inferer"]["draws"]
    return part


@pytest.mark.parametrize("bundle", [LIDC, PROB], ids=lambda bundle: bundle.name)
@pytest.mark.parametrize("name", ["train", "inference", "evaluate"])
def test_the_common_parts_of_the_configs_are_in_step(bundle, name):
    assert common_part(bundle, name) == common_part(QUBIQ, name)


@SHIPPED
def test_a_bundle_describes_itself_alike_everywhere(bundle):
    training, inference, metadata = (config(bundle, name) for name in ("train", "inference", "metadata"))
    assert training["network_def"] == inference["network_def"]
    assert training["plan"] == inference["plan"] == {"_target_": "multirater.bundle.stored_plan", **metadata["plan"]}
    assert (bundle / "models/model.pt").stat().st_size <= 8_000_000
    assert all((bundle / name).stat().st_size for name in ("LICENSE", "docs/README.md", "docs/data_license.txt"))


@SHIPPED
@pytest.mark.parametrize(("name", "kind"), [("train", "train"), ("inference", "infer")])
def test_monai_finds_every_property_without_data(bundle, name, kind, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(bundle)
    monkeypatch.chdir(tmp_path)
    file = str(bundle / "configs" / f"{name}.json")
    workflow = monai.bundle.create_workflow(config_file=file, workflow_type=kind, logging_file=False)
    assert workflow.check_properties() == []
    assert not list(tmp_path.iterdir())


@SHIPPED
def test_the_metadata_fits_the_network(bundle, monkeypatch):
    monkeypatch.syspath_prepend(bundle)
    network = monai.bundle.ConfigParser(config(bundle, "inference")).get_parsed_content("network_def").eval()
    formats = config(bundle, "metadata")["network_data_format"]
    output = network(torch.zeros(1, formats["inputs"]["image"]["num_channels"], 20, 20))
    assert output.shape[1] == formats["outputs"]["pred"]["num_channels"]


def test_monai_loads_a_trained_bundles_network(trained):
    network = monai.bundle.load(trained.name, bundle_dir=trained.parent)
    weights = torch.load(trained / "models/model.pt")
    assert all(torch.equal(tensor, weights[name]) for name, tensor in network.state_dict().items())


@pytest.mark.parametrize("bundle", [LIDC, PROB], ids=lambda bundle: bundle.name)
def test_the_lidc_weights_outline_a_central_ball(bundle, tmp_path):
    ball = np.hypot(*(np.indices((128, 128)) - 64)) < 8
    image = np.random.default_rng(0).normal(30, 4, ball.shape) + 170 * ball
    folder = infer(bundle, save(tmp_path / "ball.png", image.astype(np.uint8)), tmp_path, draws=20) / "ball"
    consensus = read(folder / "consensus.nii.gz") > 0
    assert (consensus & ball).sum() / (consensus | ball).sum() > 0.7
    assert read(folder / "summary.json")["diversity"] > 0


def test_bundles_are_found_by_name(capsys):
    main(["path", "omba_unet_qubiq"])
    assert capsys.readouterr().out == f"{QUBIQ}\n"
    with pytest.raises(InputError, match="expected one of .*omba_unet_lidc.*found 'lidc'"):
        multirater.load("lidc")


def test_a_bundle_of_format_1_still_predicts_evaluates_and_trains(tmp_path):
    """Never regenerate the frozen bundle: it stands for what users have stored."""
    folder = infer(FROZEN, FROZEN.parent / "image.nii.gz", tmp_path / "out", amp=False) / "image"
    expected = read(FROZEN.parent / "probability.nii.gz")
    assert np.abs(read(folder / "probability.nii.gz") - expected).sum() < 0.005 * expected.sum()
    data = case_folders(tmp_path / "data")
    assert evaluate(FROZEN, data, tmp_path / "scores")["qubiq_dice"] == pytest.approx(0.636, abs=0.01)
    assert multirater.load(train(data, tmp_path / "tuned", FROZEN, finetune=True)).plan.raters[0] == "dilated"


def test_the_kidney_weights_score_as_documented(real_data, tmp_path):
    figures = evaluate(QUBIQ, real_data / "qubiq/kidney", tmp_path, draws=50)
    assert (figures["cases"], figures["trained_on"], figures["chosen_on"]) == (3, [], [])
    card = (QUBIQ / "docs/README.md").read_text(encoding="utf-8")
    stated = re.search(r"QUBIQ Dice (0.\d+), Q-score (0.\d+), GED (0.\d+)", card).groups()
    measured = [figures[name] for name in ("qubiq_dice", "q_score", "ged")]
    assert measured == pytest.approx(list(map(float, stated)), abs=0.002)
