"""The shipped bundles, and one that the first release trained, as MONAI and users meet them."""

import re

import monai.bundle
import numpy as np
import pytest
import torch
from monai.data import MetaTensor

import multirater
from files import (
    LIDC,
    LIVER,
    MNIST,
    PROB,
    QUBIQ,
    TINY,
    abdomen,
    evaluate,
    infer,
    lidc_slices,
    read,
    save,
    train,
)
from multirater.cli import main
from multirater.errors import InputError
from multirater.migration import FORMAT_VERSION
from multirater.templates import CONFIGS, standard_config

SHIPPED = pytest.mark.parametrize("bundle", [QUBIQ, LIDC, PROB, LIVER, MNIST], ids=lambda bundle: bundle.name)


def config(bundle, name):
    return read(bundle / "configs" / f"{name}.json")


@SHIPPED
@pytest.mark.parametrize("name", CONFIGS)
def test_the_standard_configs_come_from_the_template(bundle, name):
    task = "classification" if bundle == MNIST else "segmentation"
    assert config(bundle, name) == standard_config(task, name, config(bundle, name))


@SHIPPED
def test_a_bundle_describes_itself_alike_everywhere(bundle):
    training, inference, metadata = (config(bundle, name) for name in ("train", "inference", "metadata"))
    assert training["network_def"] == inference["network_def"]
    assert metadata["format_version"] == inference["plan"]["format_version"] == FORMAT_VERSION
    assert config(bundle, "multi_gpu_train") == config(QUBIQ, "multi_gpu_train")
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
    image = formats["inputs"]["image"]
    output = network(torch.zeros(1, image["num_channels"], *[20] * len(image["spatial_shape"])))
    pred = formats["outputs"]["pred"]
    assert output.shape[1] == pred["num_channels"] == len(set(pred["channel_def"].values()))
    assert list(pred["channel_def"]) == list(map(str, range(output.shape[1])))
    assert len(image["channel_def"]) == image["num_channels"]


def test_the_metadata_names_the_rater_of_each_channel_and_the_structure_of_each_label(trained, phantoms):
    outputs = config(trained, "metadata")["network_data_format"]["outputs"]
    assert next(iter(outputs)) == "labels"
    assert outputs["labels"]["channel_def"] == {"0": "background", "1": "foreground"}
    model = multirater.load(trained)
    image, _ = model.plan.prepare(model.read(phantoms / "case0/image.nii.gz"))
    areas = (model.network(image[None])[0] > 0).sum(dim=(1, 2))
    smallest_first = [outputs["pred"]["channel_def"][str(index)] for index in areas.argsort().tolist()]
    assert smallest_first == [f"foreground, rater {name}" for name in ("eroded", "unchanged", "dilated")]


def test_the_metadata_orders_channels_as_the_network_does_for_several_structures():
    model = multirater.load(LIVER)
    outputs = config(LIVER, "metadata")["network_data_format"]["outputs"]
    assert list(outputs["labels"]["channel_def"].values()) == ["background", *model.plan.structures]
    volume, affine = abdomen()
    image, _ = model.plan.prepare(model.read(MetaTensor(volume, affine=affine)))
    with torch.no_grad():
        counts = (model.network(image[None])[0] > 0).sum(dim=(1, 2, 3)).tolist()
    volumes = dict(zip(outputs["pred"]["channel_def"].values(), counts, strict=True))
    eroded, unchanged, dilated = (volumes.pop(f"tumour, rater {name}") for name in ("eroded", "unchanged", "dilated"))
    assert 0 < eroded < unchanged < dilated < min(volumes.values())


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
    with pytest.raises(InputError, match=r"\blidc\b.*omba_unet_lidc"):
        multirater.load("lidc")


def test_a_scan_is_turned_to_lie_as_training_images_without_geometry_did(tmp_path):
    pixels, model = np.random.default_rng(0).integers(-200, 300, (40, 30)), multirater.load(QUBIQ)
    stored, scan = model.read(pixels), model.read(MetaTensor(pixels[::-1].copy(), affine=np.diag([-0.7, -0.7, 1, 1])))
    assert torch.equal(model.plan.prepare(scan)[0], model.plan.prepare(stored)[0])
    pictures = lidc_slices(tmp_path / "data")
    model, path = multirater.load(train(pictures, tmp_path / "mine", **TINY)), next(pictures.rglob("images/*.png"))
    scan = MetaTensor(model.read(path).voxels[0, ..., 0].copy(), affine=np.diag([-0.7, -0.7, 1, 1]))
    assert torch.equal(model.plan.prepare(model.read(scan))[0], model.plan.prepare(model.read(path))[0])


def test_the_kidney_weights_score_as_documented(real_data, tmp_path):
    figures = evaluate(QUBIQ, real_data / "qubiq/kidney", tmp_path, draws=50)
    assert (figures["cases"], figures["trained_on"], figures["chosen_on"]) == (3, [], [])
    card = (QUBIQ / "docs/README.md").read_text(encoding="utf-8")
    stated = re.search(r"QUBIQ Dice (0.\d+), Q-score (0.\d+), GED (0.\d+)", card).groups()
    measured = [figures[name] for name in ("qubiq_dice", "q_score", "ged")]
    assert measured == pytest.approx(list(map(float, stated)), abs=0.002)
