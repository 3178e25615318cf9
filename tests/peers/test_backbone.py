"""These need transformers, which slows MONAI's import and so has an environment of its own."""

import shutil
import subprocess
import sys
import zipfile

import monai.bundle
import numpy as np
import PIL.Image
import pytest
import torch

import multirater
from files import read, rows
from label_files import classify, evaluate_classifier, train_classifier, vector_table
from multirater.cli import main
from multirater.networks.pretrained import PretrainedEncoder, load_backbone
from multirater.scripts import bundle_scripts

transformers = pytest.importorskip("transformers")

CONFIGS = {
    "vit": transformers.Dinov2Config(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=2, patch_size=8, image_size=32
    ),
    "cnn": transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], image_size=32),
}


def saved_model(folder, kind="vit"):
    torch.manual_seed(0)
    transformers.AutoModel.from_config(CONFIGS[kind]).save_pretrained(folder)
    return folder


def pictures(folder, raters, count=24):
    """Red and blue ones in turn."""
    folder.mkdir()
    rng, lines = np.random.default_rng(len(raters)), ["image,rater,label,truth"]
    for index in range(count):
        pixels = rng.integers(0, 90, (20, 24, 3), np.uint8)
        pixels[..., 2 * (index % 2)] += 150
        PIL.Image.fromarray(pixels).save(folder / f"{index}.png")
        colour = ["red", "blue"][index % 2]
        lines += [f"{index}.png,{rater},{colour},{colour}" for rater in raters]
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder / "labels.csv"


def encoder_weights(bundle):
    weights = torch.load(bundle / "models/model.pt")
    return {key.removeprefix("encoder."): tensor for key, tensor in weights.items() if key.startswith("encoder.")}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return pictures(tmp_path_factory.mktemp("pictures") / "data", ["ann", "bob"])


@pytest.fixture(scope="module")
def learned(table, tmp_path_factory):
    """The backbone's folder is gone by the time that the bundle is used."""
    folder = tmp_path_factory.mktemp("learned")
    bundle = train_classifier(table, folder / "mine", backbone=str(saved_model(folder / "a@b")), epochs=1)
    shutil.rmtree(folder / "a@b")
    return bundle


@pytest.mark.parametrize("kind", CONFIGS)
def test_the_encoder_sees_a_picture_as_its_library_would(kind, tmp_path):
    (saved_model(tmp_path, kind) / "preprocessor_config.json").write_text(
        '{"size": {"shortest_edge": 16}, "image_mean": [0.1, 0.2, 0.3], "image_std": [0.5, 0.5, 0.25]}'
    )
    arguments, weights = load_backbone(str(tmp_path))
    encoder = PretrainedEncoder(**arguments)
    encoder.load_state_dict(weights)
    picture = torch.rand(2, 3, 16, 16)
    normalised = (picture - torch.tensor([0.1, 0.2, 0.3])[:, None, None]) / torch.tensor([0.5, 0.5, 0.25])[
        :, None, None
    ]
    expected = transformers.AutoModel.from_pretrained(tmp_path)(normalised).pooler_output.flatten(1)
    torch.testing.assert_close(encoder.train()(picture.transpose(2, 3) * 2 - 1)[:, :16], expected, atol=1e-4, rtol=0)


def test_a_frozen_backbone_is_stored_unchanged_and_its_images_are_remembered(learned, table, tmp_path):
    torch.testing.assert_close(encoder_weights(learned), load_backbone(str(saved_model(tmp_path / "same")))[1])
    figures = read(evaluate_classifier(learned, table, tmp_path / "scores"))
    assert (figures["accuracy"], len(figures["trained_on"])) == (1, 24)


def test_an_unfrozen_backbone_changes_a_little(table, tmp_path):
    folder = saved_model(tmp_path / "model", "cnn")
    bundle = train_classifier(table, tmp_path / "mine", backbone=str(folder), freeze=False, epochs=1, batch_size=8)
    before, after = load_backbone(str(folder))[1], encoder_weights(bundle)
    assert 0 < max((after[key] - before[key]).abs().max() for key in before) < 0.01


def test_finetuning_keeps_the_backbone_and_the_absent_annotators(learned, tmp_path):
    other = pictures(tmp_path / "data", ["cy"], 8)
    tuned = train_classifier(other, tmp_path / "mine", bundle=learned, finetune=True, epochs=1, epoch_steps=5)
    torch.testing.assert_close(encoder_weights(tuned), encoder_weights(learned))
    model = multirater.load(tuned)
    assert (model.plan.raters, model.predict(other.with_name("1.png")).label) == (["ann", "bob", "cy"], "blue")


def test_the_steps_that_label_runs_give_the_commands_answer(learned, table):
    parser = monai.bundle.ConfigParser(read(learned / "configs/inference.json") | {"bundle_root": str(learned)})
    with bundle_scripts(learned):
        network = parser.get_parsed_content("network_def").eval()
    network.load_state_dict(torch.load(learned / "models/model.pt"))
    (load,), (answer,) = (parser.get_parsed_content(key) for key in ("preprocessing", "postprocessing"))
    request = load({"image_path": table.with_name("1.png")})
    (probabilities,) = parser.get_parsed_content("inferer")(request["image"], network)
    expected = multirater.load(learned).predict(table.with_name("1.png")).probabilities
    assert answer(request | {"pred": probabilities})["result"]["probabilities"] == pytest.approx(expected)


def test_an_archive_predicts_alone(learned, table, tmp_path):
    bundle = shutil.copytree(learned, tmp_path / "mine")
    (bundle / "docs/data_license.txt").write_text("Generated pictures.")
    main(["package", str(bundle), "--output_dir", str(tmp_path / "dist")])
    zipfile.ZipFile(tmp_path / "dist/mine_v0.1.0.zip").extractall(tmp_path / "unpacked")
    options = ["--config_file", "configs/inference.json", "--dataset_dir", table, "--output_dir", tmp_path / "out"]
    subprocess.run([sys.executable, "-m", "monai.bundle", "run", *options], cwd=tmp_path / "unpacked/mine", check=True)
    assert rows(tmp_path / "out/predictions.csv") == rows(classify(learned, table, tmp_path / "expected"))


def test_what_a_backbone_cannot_do_is_refused(table, tmp_path):
    folder = str(saved_model(tmp_path / "model"))
    for data, settings, message in (
        (table, {"backbone": str(tmp_path)}, "--backbone .* cannot be loaded"),
        (table, {"backbone": folder, "finetune": True}, "has no backbone"),
        (vector_table(tmp_path / "vectors", {"a": 1}, 9), {"backbone": folder}, "takes 2D"),
    ):
        with pytest.raises(SystemExit, match=message):
            train_classifier(data, tmp_path / "mine", **settings)
