"""Stock MONAI parts in place of ours, and the rule that a given value wins or is refused."""

import re

import numpy as np
import pytest
import torch
import yaml
from monai.losses import DiceCELoss, DiceLoss
from monai.networks.nets import UNet
from scipy import ndimage

import multirater
from files import LIVER, QUBIQ, QUICK, TINY, case_folders, dice, evaluate, infer, read, train
from label_files import train_classifier, vector_table
from multirater.bundle import KernelMuon, MultiRaterLoss, OMBAUNet, parameter_groups
from multirater.cli import main
from multirater.errors import InputError
from multirater.shipped import BUNDLES

EXAMPLES = re.findall(r"```yaml\n(.*?)```", (BUNDLES.parent / "docs/swapping-parts.md").read_text("utf-8"), re.DOTALL)
SMALL_UNET = {"_target_": "UNet", "channels": [8, 16], "strides": [2]}
AFFINE = np.diag([1.2, 1.2, 1.2, 1])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return case_folders(tmp_path_factory.mktemp("data"), 3, affine=AFFINE)


def weights(bundle):
    return torch.cat([tensor.flatten().float() for tensor in torch.load(bundle / "models/model.pt").values()])


@pytest.mark.parametrize(("bundle", "shape"), [(QUBIQ, (40, 34)), (LIVER, (22, 20, 18))], ids=["2D", "3D"])
@pytest.mark.slow
def test_the_pages_examples_train_and_the_new_bundle_remembers_them(bundle, shape, tmp_path):
    (overlay := tmp_path / "mine.yaml").write_text("".join(EXAMPLES))
    data = case_folders(tmp_path / "data", 3, shape, affine=AFFINE)
    mine = train(data, tmp_path / "mine", bundle, [overlay], **{"augmentation#patch": 12})
    overlay.unlink()
    model, stored = multirater.load(mine), read(mine / "configs/train.json")
    assert (model.plan.spacing, model.plan.window) == ([1.5] * len(shape), [50, 250])
    assert type(model.network.trunks[0].network).__name__ == "SegResNet"
    assert stored["optimizer"]["_target_"] == "torch.optim.SGD"
    assert stored["loss"]["base"] == yaml.safe_load("".join(EXAMPLES))["loss#base"]
    assert len(model.postprocessing.compose.transforms) == 2
    folder = infer(mine, data / "case0/image.nii.gz", tmp_path / "out") / "image"
    assert np.array_equal(
        read(folder / "probability.nii.gz"), model.predict(data / "case0/image.nii.gz", 3).probability
    )
    (mine / "docs/data_license.txt").write_text("Generated phantoms.")
    main(["package", str(mine), "--output_dir", str(tmp_path / "dist")])
    assert (tmp_path / "dist/mine_v0.1.0.zip").is_file()


@pytest.mark.parametrize("raters", ["named", "anonymous"])
def test_a_stock_network_and_loss_learn_the_raters(raters, phantoms, tmp_path):
    settings = {"network_def#backbone": SMALL_UNET, "loss#base": {"_target_": "DiceCELoss"}, "raters": raters}
    mine = train(phantoms, tmp_path / "mine", epochs=2, epoch_size=640, batch_size=8, **settings)
    result = multirater.load(mine).predict(phantoms / "case0/image.nii.gz", 3)["foreground"]
    assert dice(result.consensus, read(phantoms / "case0/unchanged.nii.gz") > 0) > 0.7
    if raters == "named":
        _, dilated, eroded, unchanged = result.counts
        assert eroded < unchanged < dilated


@pytest.mark.parametrize(
    "backbone",
    [
        {"_target_": "BasicUNet", "features": [4, 4, 4, 4, 4, 4]},
        {"_target_": "AttentionUnet", "channels": [4, 8], "strides": [2], "out_channels": 2},
        {
            "_target_": "DynUNet",
            **{"kernel_size": [3] * 3, "strides": [1, 2, 2], "upsample_kernel_size": [2, 2], "filters": [4, 4, 4]},
            "deep_supervision": True,
        },
    ],
    ids=lambda backbone: backbone["_target_"],
)
def test_other_stock_networks_predict_images_of_any_size(backbone, data, tmp_path):
    model = multirater.load(train(data, tmp_path / "mine", **{"network_def#backbone": backbone}))
    for shape in ((19, 23), (70, 21)):
        assert model.predict(np.random.default_rng(0).random(shape), 2).probability.shape == shape


@pytest.mark.slow
def test_workers_change_nothing_and_each_other_part_changes_the_weights(data, tmp_path):
    noise = {"train#extra_transforms": [{"_target_": "RandGaussianNoised", "keys": "image", "prob": 0.5}]}
    variants = {
        "plain": {},
        "noise": noise,
        "workers": noise | {"train#dataloader#num_workers": 2},
        "loss": {"loss#base": {"_target_": "TverskyLoss"}},
        "optimiser": {"optimizer#_target_": "torch.optim.AdamW"},
    }
    trained = {name: weights(train(data, tmp_path / name, epochs=2, **TINY, **each)) for name, each in variants.items()}
    assert torch.equal(trained.pop("workers"), trained["noise"])
    assert len({tensor.numpy().tobytes() for tensor in trained.values()}) == len(trained)


def test_a_crop_may_give_several_examples_and_a_classifier_takes_transforms(data, tmp_path):
    crop = {"_target_": "RandSpatialCropSamplesd", "keys": ["image", "label"], "roi_size": 16, "num_samples": 2}
    assert weights(train(data, tmp_path / "masks", **TINY, **{"train#extra_transforms": [crop]})).isfinite().all()
    table = vector_table(tmp_path / "vectors", {"a": 0.9}, count=20)
    blank = {"train#extra_transforms": [{"_target_": "Lambdad", "keys": "image", "func": "$lambda x: x * 0"}]}
    plain, blanked = (train_classifier(table, tmp_path / f"{k}", epochs=1, **s) for k, s in enumerate([{}, blank]))
    assert not torch.equal(weights(plain), weights(blanked))


def test_postprocessing_reaches_every_mask_and_both_kinds_of_scoring(trained, tmp_path):
    data = case_folders(tmp_path / "data", 2, radius=2, seed=5)
    erode = "$lambda x: -torch.nn.functional.max_pool2d(-x, 3, 1, 1)"
    setting = {"postprocessing#transforms": [{"_target_": "Lambdad", "keys": "pred", "func": erode}]}
    before, after = infer(trained, data, tmp_path / "before"), infer(trained, data, tmp_path / "after", **setting)
    for name in ("consensus", "rater_dilated"):
        mask, eroded = (read(folder / f"case0/{name}.nii.gz") for folder in (before, after))
        assert eroded.any()
        assert np.array_equal(eroded, ndimage.minimum_filter(mask, 3))
    assert np.array_equal(read(before / "case0/probability.nii.gz"), read(after / "case0/probability.nii.gz"))
    assert read(after / "case0/summary.json")["consensus_volume"] == read(after / "case0/consensus.nii.gz").sum()
    figures = evaluate(trained, data, tmp_path / "evaluated", **setting)
    main(["score", str(after), str(data), "--output_dir", str(tmp_path / "scored")])
    scored = read(tmp_path / "scored/metrics.json")
    assert (scored["dice"], scored["q_score"]) == (figures["dice"], figures["q_score"])
    assert figures["dice"] < evaluate(trained, data, tmp_path / "plain")["dice"] - 0.05


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"plan#raters": ["x"]}, "plan#raters"),
        ({"plan#spacing": [1, 2, 3]}, "plan#spacing"),
        ({"plan#window": [5, 1]}, "plan#window"),
        ({"network_def#in_channels": 2}, "in_channels is 2"),
        ({"network_def#backbone": SMALL_UNET | {"spatial_dims": 3}}, "spatial_dims is 3"),
        ({"network_def#backbone": SMALL_UNET, "network_def#attention": False}, "attention"),
        ({"network_def#backbone": {"_target_": "UNet"}}, "strides"),
        ({"network_def#backbone": {"_target_": "UNett"}}, "UNett"),
        ({"network_def#backbone": "UNet"}, "Give a component"),
        ({"loss#base": {"_target_": "DiceLoss"}, "loss#cross_entropy": 0.0}, "cross_entropy"),
        ({"optimizer#params": "$@network.parameters()"}, "parameter_groups"),
        ({"train#extra_transform": []}, "Did you mean train#extra_transforms"),
        ({"train#dataloader#workers": 2}, "workers"),
        ({"trian#dataloader#num_workers": 2}, "trian"),
        ({"train#extra_transforms": [{"_target_": "RandFlipd", "keys": "mask", "prob": 1.0}]}, "extra_transforms"),
        ({"postprocessing#transforms": [{"_target_": "FillHolesd", "keys": "label"}]}, "postprocessing#transforms"),
        ({"raters": "anonymous", "region": 16}, "augmentation#patch"),
    ],
)
def test_a_value_that_cannot_win_is_refused_by_name(settings, named, data, tmp_path):
    with pytest.raises(InputError, match=named):
        multirater.train(data, tmp_path / "mine", **QUICK, **settings)
    assert not (tmp_path / "mine/models/model.pt").exists()


@pytest.mark.parametrize("options", [{}, {"sigmoid": True}, {"softmax": True, "to_onehot_y": True}, {"softmax": True}])
def test_a_stock_loss_meets_each_raters_own_head_whatever_its_activation(options):
    masks = (torch.rand(2, 1, 2, 8, 8) > 0.5).float()
    batch = {"label": masks, "rater": torch.tensor([[2, 0], [1, 0]]), "present": torch.tensor([[[1, 1]], [[1, 0]]]) > 0}
    logits = torch.randn(2, 1, 3, 8, 8)
    logits[0, 0, [2, 0]], logits[1, 0, 1] = 60 * masks[0, 0] - 30, 60 * masks[1, 0, 0] - 30
    for kind in (DiceLoss, DiceCELoss):
        loss = MultiRaterLoss(1, base=kind(**options))
        assert loss({"logits": logits, "weights": None, "kl": 0}, batch) == pytest.approx(0, abs=1e-4)
        assert loss({"logits": -logits, "weights": None, "kl": 0}, batch) > 0.99


def test_muon_finds_the_kernels_of_a_stock_network():
    network = OMBAUNet(2, 1, 1, 2, backbone=UNet(2, 1, 16, (8, 16), (2,)), backbone_window=[8, 8])
    kernels = KernelMuon(parameter_groups(network), 0.01).param_groups[0]["params"]
    assert [tuple(kernel.shape) for kernel in kernels] == [(16, 8, 3, 3), (24, 16, 3, 3)]
