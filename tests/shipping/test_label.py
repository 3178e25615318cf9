"""The real MONAI Label server, in the environment that ``make test-slow`` builds for it."""

import shutil

import nibabel as nib
import numpy as np
import PIL.Image
import pytest
import requests
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

import multirater
from files import LIDC, LIVER, MNIST, PROB, QUBIQ, TINY, abdomen, contents, dice, infer, read, rows, save, train
from label_files import classify
from label_server import our_app, stock_app
from multirater.data.phantoms import phantom
from multirater.workflows.package import package

pytestmark = pytest.mark.slow
TILTED = nib.affines.from_matvec(Rotation.from_euler("xyz", [10, 5, 8], degrees=True).as_matrix(), [4, 5, 6])
STOCK_PARTS = {
    "network_def#backbone": {"_target_": "UNet", "channels": [8, 16], "strides": [2]},
    "loss#base": {"_target_": "DiceCELoss"},
    "postprocessing#transforms": [{"_target_": "KeepLargestConnectedComponentd", "keys": "pred"}],
}
FOLDED = {"folds": 2, "rater_model": "confusion"}


def studies(folder, count):
    """Images in a folder, and their masks by name."""
    rng, masks = np.random.default_rng(7), {}
    for index in range(count):
        image, masks[f"s{index}"] = phantom(rng, (32, 32))
        save(folder / f"s{index}.nii.gz", image + rng.normal(0, 12 * (index == 2), image.shape).astype(np.float32))
    return masks


def numbered_by_the_viewer(folder, mask, value):
    """A label map with the structure under this value, and another segment under 1."""
    labels = value * mask.astype(np.uint8)
    labels[:3, :3] = 1
    return save(folder / "label.nii.gz", labels)


def segments(value):
    return [{"name": "marker", "idx": 1}, {"name": "foreground", "idx": value}]


def refusal(ask, *arguments, **options):
    """The message of a request that gets the status 400."""
    with pytest.raises(requests.HTTPError, match="^400") as raised:
        ask(*arguments, **options)
    return raised.value.response.json()["detail"]


@pytest.fixture(scope="module")
def variants(phantoms, tmp_path_factory):
    """A bundle of MONAI's own parts and a cross-validated one that estimates the truth, by name."""
    folder = tmp_path_factory.mktemp("variants")
    bundles = {}
    for name, settings in {"swapped": STOCK_PARTS, "folded": TINY | FOLDED}.items():
        bundles[name] = train(phantoms, folder / name, epochs=2, epoch_size=400, batch_size=8, **settings)
        (bundles[name] / "docs/data_license.txt").write_text("Generated phantoms.")
    return bundles


@pytest.fixture(scope="module")
def stock(archives, variants, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    studies(folder / "studies", 4)
    packaged = [package(bundle, folder / "dist") for bundle in variants.values()]
    with stock_app([*archives.values(), *packaged], folder / "studies", folder) as server:
        yield server


def test_all_bundles_load_together(stock, archives, variants):
    models = stock.call("GET", "/info/").json()["models"]
    assert models.keys() == archives.keys() | variants.keys()
    assert models["omba_unet_liver3d"]["labels"] == {"liver": 1, "tumour": 2}
    assert models["mine"]["config"]["map"][-2:] == ["rater_eroded", "rater_unchanged"]
    assert [name for name, model in models.items() if "truth" in model["config"].get("map", ())] == ["folded"]


def test_a_volume_comes_back_as_the_command_writes_it(stock, tmp_path):
    volume, affine = abdomen()
    scan = save(tmp_path / "scan.nii.gz", volume.astype(np.int16), TILTED @ affine)
    written = infer(LIVER, scan, tmp_path / "out", draws=9) / "scan"
    for name in ("consensus", "rater_eroded"):
        liver, tumour = (read(written / structure / f"{name}.nii.gz") for structure in ("liver", "tumour"))
        answer, said = stock.infer("omba_unet_liver3d", scan, draws=9, **({} if name == "consensus" else {"map": name}))
        assert liver.any()
        assert np.array_equal(read(answer), np.maximum(liver, 2 * tumour))
    np.testing.assert_allclose(nib.load(answer).affine, nib.load(scan).affine, atol=1e-4)
    assert said["structures"]["liver"]["volumes"] == read(written / "liver/summary.json")["volumes"]
    answer, said = stock.infer("omba_unet_liver3d", scan, draws="9", map="epistemic", structure="liver")
    np.testing.assert_allclose(read(answer) / said["scale"], read(written / "liver/epistemic.nii.gz"), atol=0.51 / 1020)


@pytest.mark.parametrize("name", ["slice.png", "flat.nii.gz", "thin.nii.gz"])
@pytest.mark.parametrize("bundle", [QUBIQ, LIDC, PROB, None], ids=lambda bundle: bundle.name if bundle else "mine")
def test_a_slice_comes_back_as_the_command_writes_it(stock, trained, bundle, name, tmp_path):
    bundle, image = bundle or trained, phantom(np.random.default_rng(0), (53, 40))[0].clip(0, 255).astype(np.uint8)
    if bundle == QUBIQ:
        image = ndimage.zoom(image, 3)
    path = save(tmp_path / name, image[..., None] if name == "thin.nii.gz" else image, TILTED)
    options = {"draws": 9, "assume_hounsfield": True}
    (written,) = infer(bundle, path, tmp_path / "out", **options).glob("*/probability.nii.gz")
    answer, _ = stock.infer(bundle.name, path, map="probability", **options)
    pixels = np.asarray(PIL.Image.open(answer)).T if name.endswith("png") else read(answer)
    assert bundle == QUBIQ or pixels.any()
    assert np.array_equal(pixels.squeeze(), (read(written).squeeze() * 255).round())
    if not name.endswith("png"):
        np.testing.assert_allclose(nib.load(answer).affine, TILTED, atol=1e-4)


@pytest.mark.parametrize("name", ["swapped", "folded"])
def test_stock_parts_and_folds_answer_as_the_command_does(stock, variants, name, tmp_path):
    rng = np.random.default_rng(3)
    path = save(tmp_path / "pair.nii.gz", np.concatenate([phantom(rng, (32, 32))[0] for _ in range(2)]))
    written = infer(variants[name], path, tmp_path / "out", draws=9) / "pair"
    probability = read(written / "probability.nii.gz")
    consensus = read(stock.infer(name, path, draws=9)[0])[..., 0]
    assert np.array_equal(consensus, read(written / "consensus.nii.gz"))
    assert np.array_equal(
        read(stock.infer(name, path, draws=9, map="probability")[0])[..., 0], (probability * 255).round()
    )
    if name == "folded":
        assert np.array_equal(
            read(stock.infer(name, path, draws=9, map="truth")[0])[..., 0], read(written / "truth.nii.gz")
        )
    else:
        assert ndimage.label(consensus, np.ones((3, 3)))[1] == 1 < ndimage.label(probability > 0.5, np.ones((3, 3)))[1]


def test_a_digit_is_classified_as_by_the_command(stock, tmp_path):
    digit = np.zeros((28, 28), np.uint8)
    digit[7:21, 6:9], digit[18:21, 6:24] = 255, 255
    (row,) = rows(classify(MNIST, path := save(tmp_path / "digit.png", digit), tmp_path / "out"))
    answer, said = stock.infer("confusion_cnn_mnist", path)
    assert said["label"] == row["label"] == "7"
    assert said["probabilities"] == pytest.approx({str(k): float(row[f"p_{k}"]) for k in range(10)}, abs=1e-5)
    assert np.array_equal(PIL.Image.open(answer), np.full((28, 28), 7))


def test_a_ct_bundle_refuses_an_image_that_is_not_in_hounsfield_units(stock, tmp_path):
    grey = save(tmp_path / "grey.png", np.eye(64, dtype=np.uint8))
    assert "is not a CT in Hounsfield units" in refusal(stock.infer, "omba_unet_qubiq", grey)


def test_a_reply_has_the_figures_of_the_command_and_a_known_raters_style(stock, trained, tmp_path):
    image = stock.folder / "studies/s2.nii.gz"
    written = infer(trained, image, tmp_path, draws=2) / "s2"
    summary = read(written / "summary.json")
    answer, said = stock.infer("mine", image, map="my_style", client_id="Eroded")
    assert np.array_equal(read(answer)[..., 0], read(written / "rater_eroded.nii.gz"))
    assert said["structures"]["foreground"].items() <= summary.items()
    assert all(said[name] == summary[name] for name in ("volume_interval", "expected_dice", "review", "review_reasons"))


def test_an_unknown_choice_is_told_the_valid_ones(stock):
    image = stock.folder / "studies/s0.nii.gz"
    assert "rater_dilated, rater_eroded, rater_unchanged" in refusal(stock.infer, "mine", image, map="rater_nobody")
    assert "consensus, probability" in refusal(stock.infer, "mine", image, map="truth")
    assert "all, foreground" in refusal(stock.infer, "mine", image, structure="spleen")
    assert "whole number" in refusal(stock.infer, "mine", image, draws=0)
    assert "no image of that id" in refusal(stock.call, "POST", "/infer/mine", params={"image": "absent"})


def test_weights_that_do_not_fit_give_no_answer(stock):
    torch.save({"other": torch.zeros(1)}, stock.folder / "monaibundle/model/mine/models/wrong.pt")
    image = stock.folder / "studies/s0.nii.gz"
    assert "does not fit network_def" in refusal(stock.infer, "mine", image, model_filename="wrong.pt")


def test_training_on_unnamed_masks_learns_them_and_keeps_the_raters_apart(stock, trained, tmp_path):
    masks = {name: ndimage.grey_dilation(mask, 5) for name, mask in studies(tmp_path / "copy", 4).items()}
    for name, mask in masks.items():
        stock.save_label(name, save(tmp_path / "label.nii.gz", mask[..., None]))

    def rater_masks():
        names = ("rater_eroded", "rater_unchanged", "rater_dilated")
        return [
            read(stock.infer("mine", stock.folder / "studies/s0.nii.gz", map=name)[0])[..., 0] > 0 for name in names
        ]

    before = rater_masks()
    stock.finish("train", "mine", max_epochs=4, val_split=0)
    after = rater_masks()
    assert dice(after[1], masks["s0"] > 0) > dice(before[1], masks["s0"] > 0) + 0.05
    assert (np.diff([mask.sum() for mask in after]) > 0.5 * np.diff([mask.sum() for mask in before])).all()
    models = stock.folder / "monaibundle/model/mine/models"
    assert (models / "model_before_label.pt").read_bytes() == (trained / "models/model.pt").read_bytes()
    assert not stock.infer("mine", stock.folder / "studies/s0.nii.gz")[1]["structures"]["foreground"]["calibrated"]


@pytest.mark.parametrize("bundle", [LIDC, PROB], ids=lambda bundle: bundle.name)
def test_the_shipped_weights_are_fine_tuned_not_replaced(stock, bundle, tmp_path):
    for name, mask in studies(tmp_path / "copy", 4).items():
        stock.save_label(name, save(tmp_path / "label.nii.gz", mask))
    stock.finish("train", bundle.name, max_epochs=1)
    before, after = (
        torch.load(root / "models/model.pt") for root in (bundle, stock.folder / "monaibundle/model" / bundle.name)
    )
    assert 0 < max((before[name] - after[name]).abs().max() for name in before) < 0.05


@pytest.mark.parametrize("name", ["swapped", "folded"])
def test_stock_parts_and_folds_are_fine_tuned_in_place(stock, variants, name, tmp_path):
    for study, mask in studies(tmp_path / "copy", 4).items():
        stock.save_label(study, save(tmp_path / "label.nii.gz", mask))
    stock.finish("train", name, max_epochs=1)
    before = torch.load(variants[name] / "models/model.pt")
    after = torch.load(stock.folder / "monaibundle/model" / name / "models/model.pt")
    assert after.keys() == before.keys()
    assert 0 < max((before[key] - after[key]).abs().max() for key in before if "reliability" not in key) < 0.1


def test_stock_training_reads_label_info_by_name(stock, tmp_path):
    for name, mask in studies(tmp_path / "copy", 4).items():
        stock.save_label(name, numbered_by_the_viewer(tmp_path, mask, 3), label_info=segments(3))
    stock.finish("train", "mine", max_epochs=2, val_split=0)
    answer, _ = stock.infer("mine", stock.folder / f"studies/{name}.nii.gz")
    assert dice(read(answer)[..., 0] > 0, mask > 0) > 0.8


def test_our_app_serves_the_most_uncertain_and_trains_on_every_annotator(trained, tmp_path):
    masks, untouched = studies(tmp_path / "studies", 5), contents(trained)
    with our_app([trained, "omba_unet_lidc"], "studies", tmp_path) as server:
        assert "host = 127.0.0.1" in (tmp_path / "server.log").read_text(encoding="utf-8")
        server.finish("scoring", "epistemic")
        written = infer(trained, tmp_path / "studies", tmp_path / "out", draws=2)
        ranked = [row["case"] for row in rows(written / "cases.csv")]

        def next_for(annotator):
            return server.call("POST", "/activelearning/epistemic", json={"client_id": annotator}).json().get("id")

        assert [next_for("Ann"), next_for("Ann"), next_for("../$bo")] == [*ranked[:2], ranked[0]]
        for name, mask in masks.items():
            drawn = {"Ann": (ndimage.binary_erosion(mask), 2), "../$bo": (ndimage.binary_dilation(mask), 3)}
            for annotator, (changed, value) in drawn.items():
                label = numbered_by_the_viewer(tmp_path, changed, value)
                server.save_label(name, label, client_id=annotator, label_info=segments(value))
        assert (next_for("ann"), next_for("Cy")) == (None, ranked[0])
        server.finish("train", "mine", max_epochs=3, val_split=0)
        record = server.call("GET", "/info/").json()["train_stats"]["mine"]
        assert record["served"] == "1"
        assert record["trainings"]["1"]["score"] > record["trainings"]["1"]["previous_score"] > 0.5
        image = tmp_path / "studies/s0.nii.gz"
        ann, bo = (read(server.infer("mine", image, map="my_style", client_id=who)[0]).sum() for who in drawn)
        assert 0 < ann < masks["s0"].sum() < bo

        def serve(version):
            return server.call("POST", "/train/mine", params={"run_sync": True}, json={"version": version}).json()

        assert serve(0)["served"] == server.infer("mine", image)[1]["version"] == "0"
        assert "rater_dilated" in refusal(server.infer, "mine", image, rater="ann")
        assert server.infer("mine", image, rater="ann", version=1)[1]["map"] == "rater_ann"
        assert "new, 0, 1" in refusal(serve, 2)
        assert "mine, omba_unet_lidc" in refusal(server.infer, "yours", image)

        ball = np.linalg.norm((np.indices((160, 150, 12)).T - [30, 110, 6]) * [0.7, 0.7, 2.5], axis=-1).T < 6
        noise = np.random.default_rng(0).normal(0, 20, ball.shape)
        scan = save(tmp_path / "ct.nii.gz", (850 * ball - 850 + noise).astype(np.int16), np.diag([-0.7, -0.7, 2.5, 1]))
        answer, _ = server.infer("omba_unet_lidc", scan, foreground=[[32, 109, 6]])
        assert dice(read(answer) > 0, ball) > 0.75
        np.testing.assert_allclose(nib.load(answer).affine, nib.load(scan).affine, atol=1e-4)
    assert contents(trained) == untouched
    assert multirater.load(tmp_path / "label_work/model/mine/1").plan.raters == [
        *multirater.load(trained).plan.raters,
        "../$bo",
        "ann",
    ]


def test_our_app_does_not_start_on_weights_that_do_not_fit(trained, tmp_path):
    torch.save({"other": torch.zeros(1)}, shutil.copytree(trained, tmp_path / "broken") / "models/model.pt")
    refused = pytest.raises(RuntimeError, match=r"(?m)^error: .* does not fit network_def")
    with refused, our_app(["broken"], ".", tmp_path):
        pass
    assert not (tmp_path / "label_work").exists()
