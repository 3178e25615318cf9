import hashlib
import io
import json
import os
import shutil
import zipfile
from pathlib import Path

import monai.bundle
import numpy as np
import onnxruntime
import pytest
import torch
from monai.data import load_net_with_metadata

from files import LIDC, LIVER, MNIST, PROB, QUBIQ, contents, read
from multirater.errors import InputError
from multirater.networks.bayesian import hold_draws, noise_size
from multirater.workflows.model import open_bundle
from multirater.workflows.new_bundle import DATA_LICENSE
from multirater.workflows.package import package
from multirater.workflows.packaging.contents import bundle_contents
from multirater.workflows.packaging.exports import export_files
from multirater.workflows.packaging.verify import check_metadata

pytestmark = pytest.mark.slow

SHIPPED = [QUBIQ, LIDC, PROB, LIVER, MNIST]


def edit(path, change):
    content = read(path)
    change(content)
    path.write_text(json.dumps(content))


def test_an_archive_is_reproducible_and_holds_nothing_private(licensed, trained, phantoms, tmp_path):
    first = package(licensed, tmp_path / "a", url="https://example.org/zoo/")
    (shutil.copytree(licensed, tmp_path / "copy") / "docs/patients.csv").write_text("case1")
    assert package(tmp_path / "copy", tmp_path / "b").read_bytes() == first.read_bytes()
    checksum = hashlib.sha1(first.read_bytes()).hexdigest()
    assert read(tmp_path / "a/model_info.json") == {
        "mine_v0.1.0": {"checksum": checksum, "source": "https://example.org/zoo/mine_v0.1.0.zip"}
    }
    with zipfile.ZipFile(first) as archive:
        files = {Path(name).relative_to("mine"): archive.read(name) for name in archive.namelist()}
    assert files == contents(tmp_path / "a/mine")
    assert {name.parts[0] for name in files} == {"LICENSE", "configs", "docs", "models", "multirater", "scripts"}
    private = [
        b"case13",
        os.fsencode(phantoms),
        os.fsencode(trained),
        read(licensed / "models/fingerprints.json")["train"][0].encode(),
    ]
    assert not [name for name, content in files.items() if any(text in content for text in private)]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda b: (b / "docs/data_license.txt").unlink(),
            "data_license.txt is missing or empty",
        ),
        (lambda b: edit(b / "configs/metadata.json", lambda m: m.pop("authors")), "'authors' is a required property"),
        (lambda b: edit(b / "configs/metadata.json", lambda m: m.update(version="0.2.0")), "no changelog entry"),
        (lambda b: edit(b / "configs/metadata.json", lambda m: m.update(name="../x")), "schema at \\$.name"),
        (
            lambda b: edit(
                b / "configs/metadata.json",
                lambda m: m["network_data_format"]["outputs"]["pred"].update(num_channels=9),
            ),
            "verify_net_in_out",
        ),
        (
            lambda b: edit(b / "configs/inference.json", lambda c: c.pop("output_dir")),
            "check_properties for inference.json",
        ),
        (
            lambda b: edit(b / "configs/train.json", lambda c: c.update(dataset_dir="/home/ann/scans")),
            "the local path /home/ann",
        ),
        (lambda b: torch.save({"model": torch.load(b / "models/model.pt")}, b / "models/model.pt"), "does not fit"),
        (lambda b: edit(b / "training/run.json", lambda state: state.update(finished=False)), "did not finish"),
        (lambda b: (b / "docs/data_license.txt").write_text(DATA_LICENSE + "CC BY 4.0"), "placeholder"),
    ],
)
def test_a_bundle_that_fails_a_check_is_refused(licensed, tmp_path, spoil, message):
    spoil(bundle := shutil.copytree(licensed, tmp_path / "mine"))
    with pytest.raises(InputError, match=message):
        package(bundle, tmp_path / "dist")
    assert not (tmp_path / "dist").exists()


def test_packaging_never_replaces_a_bundle(licensed, tmp_path):
    before = contents(bundle := shutil.copytree(licensed, tmp_path / "mine"))
    with pytest.raises(InputError, match="Choose another --output_dir"):
        package(bundle, tmp_path)
    assert contents(bundle) == before


def test_packaging_again_removes_only_its_own_stale_files(licensed, tmp_path):
    bundle = shutil.copytree(licensed, tmp_path / "mine")
    (bundle / "configs/quick.yaml").write_text("epochs: 1")
    first = package(bundle, tmp_path / "dist")
    added = [tmp_path / "dist/mine" / name for name in ("multirater/__pycache__/cli.pyc", "results/case1.csv")]
    for path in added:
        path.parent.mkdir()
        path.write_text("kept")
    (bundle / "configs/quick.yaml").unlink()
    edit(bundle / "configs/metadata.json", lambda m: m.update(version="0.2.0", changelog={"0.2.0": "fewer files"}))
    package(bundle, tmp_path / "dist")
    assert [path.read_text() for path in added] == ["kept", "kept"]
    assert not (tmp_path / "dist/mine/configs/quick.yaml").exists()
    assert read(tmp_path / "dist/mine/configs/metadata.json")["version"] == "0.2.0"
    assert first.exists()
    assert list(read(tmp_path / "dist/model_info.json")) == ["mine_v0.1.0", "mine_v0.2.0"]


def test_weights_that_were_saved_over_a_package_are_kept(licensed, tmp_path):
    package(licensed, tmp_path)
    (tmp_path / "mine/models/model.pt").write_text("fine-tuned since")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="model.pt is in the way"):
        package(licensed, tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.skipif("MULTIRATER_SCHEMA" not in os.environ, reason="MULTIRATER_SCHEMA does not name MONAI's schema")
def test_metadata_that_follows_our_rules_follows_monais_schema(licensed, tmp_path):
    schema, accepted = Path(os.environ["MULTIRATER_SCHEMA"]), 0
    for metadata in (read(bundle / "configs/metadata.json") for bundle in (*SHIPPED, licensed)):
        for dropped in (None, *metadata):
            (path := tmp_path / "metadata.json").write_text(
                json.dumps({k: v for k, v in metadata.items() if k != dropped})
            )
            try:
                check_metadata(path, None)
            except InputError:
                continue
            accepted += bool(check_metadata(path, schema))
    assert accepted > 6


def test_monai_downloads_and_loads_the_trained_network(licensed, tmp_path):
    monai.bundle.download(
        name="mine", url=package(licensed, tmp_path / "dist").as_uri(), bundle_dir=tmp_path / "zoo", progress=False
    )
    loaded, weights = (
        monai.bundle.load("mine", bundle_dir=tmp_path / "zoo").state_dict(),
        torch.load(licensed / "models/model.pt"),
    )
    assert loaded.keys() == weights.keys()
    assert all(torch.equal(loaded[name], own) for name, own in weights.items())


@pytest.mark.parametrize("bundle", [each for each in SHIPPED if "qubiq" not in each.name], ids=lambda each: each.name)
def test_exports_stay_stochastic_and_agree_when_the_noise_is_fixed(bundle):
    """The kidney's network is the liver's in 2D."""
    metadata, network = read(bundle / "configs/metadata.json"), open_bundle(bundle)[1].eval().requires_grad_(False)
    files = export_files(network, bundle_contents(bundle))
    shape = metadata["network_data_format"]["inputs"]["image"]["spatial_shape"]
    image = torch.rand(
        1, 1, *(size if size != "*" else other for size, other in zip(shape, (37, 50, 19), strict=False))
    )

    def seeded(function):
        torch.manual_seed(1)
        return function(image)

    def by_onnx(name, **inputs):
        return onnxruntime.InferenceSession(files[name]).run(None, {"image": image.numpy(), **inputs})[0]

    scripted, stored, configs = load_net_with_metadata(io.BytesIO(files["model.ts"]), None, ["inference.json"])
    assert stored.items() >= metadata.items()
    assert json.loads(configs["inference.json"]) == read(bundle / "configs/inference.json")
    session = onnxruntime.InferenceSession(files["model.onnx"])
    torch.testing.assert_close(seeded(scripted), seeded(network), atol=2e-3, rtol=1e-3)
    first, second = (session.run(None, {"image": image.numpy()})[0] for _ in range(2))
    if not (size := noise_size(network)):
        np.testing.assert_allclose(first, network(image), atol=2e-3)
        return
    assert not np.allclose(first, second, atol=1e-3)
    assert not torch.allclose(scripted(image), scripted(image), atol=1e-3)
    with hold_draws(network, [5]):
        noise = np.random.default_rng([0, 5]).standard_normal(size, np.float32)
        np.testing.assert_allclose(by_onnx("model_noise.onnx", noise=noise), network(image), atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("bundle", SHIPPED, ids=lambda bundle: bundle.name)
def test_a_model_card_has_the_zoos_parts(bundle):
    card = (bundle / "docs/README.md").read_text(encoding="utf-8")
    for part in ("## Data and training", "data_license.txt", "## Scores", "](scores.png)", "## Limits", "## Commands"):
        assert part in card
    assert "research use; not a medical device" in card
    assert (bundle / "docs/scores.png").read_bytes().startswith(b"\x89PNG")
