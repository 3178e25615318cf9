import numpy as np
import pytest
import torch

import multirater
from files import FROZEN, TINY, case_folders, dice, evaluate, infer, read, rows, save, train
from multirater.data.phantoms import phantom, simulated_masks
from multirater.networks.omba_unet import OMBAUNet
from multirater.networks.reliability import RaterReliability

SMALL = {"network_def#channels": [8, 16, 16], "network_def#skip_channels": [8, 16, 16]}
LEARNING = SMALL | {"epochs": 1, "epoch_size": 1200, "batch_size": 8, "val_fraction": 0}


def drawn_by(root, styles, count, seed=0):
    rng = np.random.default_rng(seed)
    for index in range(count):
        image, mask = phantom(rng, (32, 32))
        save(root / f"case{index}/image.nii.gz", image)
        for rater, style in styles(index).items():
            save(root / f"case{index}/{rater}.nii.gz", style(mask))
    return root


def shrunk(mask):
    return simulated_masks(mask, 2)["eroded"]


def grown(mask):
    return simulated_masks(mask, 2)["dilated"]


def masks_of(bundle, image, **options):
    prediction = multirater.load(bundle).predict(image, **options)["foreground"]
    return dict(zip(prediction.names, prediction.hypotheses, strict=True))


@pytest.mark.parametrize("head", ["embedding", "confusion"])
def test_a_step_gives_each_annotation_its_own_raters_logits(head):
    network = OMBAUNet(2, 1, 2, 5, channels=(4, 4), bayesian=(), rater_model=head).eval()
    torch.nn.init.normal_(network.branches[0].head.embeddings)
    image, raters = torch.randn(2, 1, 8, 8), torch.tensor([[4, 0], [1, 3]])
    batch = {"image": image, "rater": raters, "label": torch.zeros(2, 2, 2, 8, 8), "present": torch.ones(2, 2, 2) > 0}
    everyone = network(image).unflatten(1, (2, -1))
    expected = torch.stack([everyone[case, :, chosen] for case, chosen in enumerate(raters)])
    torch.testing.assert_close(network.forward_train(batch)["logits"], expected)
    torch.testing.assert_close(network.for_raters([4, 0])(image)[0, :2], expected[0, 0])
    torch.testing.assert_close(torch.jit.script(network)(image), network(image))


def test_a_crowd_is_predicted_by_a_few_and_by_whoever_is_asked_for(tmp_path):
    data = drawn_by(tmp_path / "data", lambda case: {f"${case}_{k}": np.copy for k in range(6)}, 5)
    bundle = train(data, tmp_path / "mine", val_fraction=0, **TINY)
    assert read(bundle / "configs/inference.json")["network_def"]["rater_model"] == "embedding"
    usual = infer(bundle, data / "case0", tmp_path / "usual") / "case0"
    assert len(list(usual.glob("rater_*"))) == 8
    asked = infer(bundle, data / "case0", tmp_path / "asked", predict_raters="$0_0,$0_1,$0_2") / "case0"
    assert {f"rater_$0_{k}" for k in range(3)} < set(read(asked / "summary.json")["hypotheses"])
    assert read(asked / "probability.nii.gz") == pytest.approx(read(usual / "probability.nii.gz"), abs=0.01)
    with pytest.raises(SystemExit, match="no rater called ann. Choose from"):
        infer(bundle, data / "case0", tmp_path / "unknown", predict_raters="ann")
    evaluate(bundle, data, tmp_path / "scores", split="all")
    assert len(rows(tmp_path / "scores/styles.csv")) == 30


def test_the_truth_follows_the_careful_raters_and_the_careless_are_named(tmp_path):
    def styles(case):
        careless = {"shrinks": shrunk, "shifts": lambda mask: np.roll(mask, 3, 0), "skips": lambda m: m * (case % 2)}
        return {"ann": np.copy, "bob": np.copy, **careless}

    bundle = train(drawn_by(tmp_path / "data", styles, 12), tmp_path / "mine", rater_model="confusion", **LEARNING)
    skills = {row["rater"]: row for row in rows(bundle / "raters.csv")}
    assert {rater for rater, row in skills.items() if row["careless"] == "True"} == {"shrinks", "shifts", "skips"}
    assert float(skills["skips"]["sensitivity_low"]) < 0.5 < float(skills["skips"]["sensitivity_high"])
    image, mask = phantom(np.random.default_rng(9), (32, 32))
    folder = infer(bundle, save(tmp_path / "new.nii.gz", image), tmp_path / "out") / "new"
    assert dice(read(folder / "truth.nii.gz") > 0, mask > 0) > 0.9
    assert read(folder / "rater_shrinks.nii.gz").sum() < 0.8 * mask.sum()


def test_a_trusted_rater_outweighs_a_majority_that_errs_alike():
    reliability = RaterReliability(4, 1)
    reliability.sums[:, :, 0] = torch.tensor([[30.0, 5, 5, 5], [100] * 4, [50] * 4])
    assert reliability.weights()[0] < 0.01
    reliability.skills[0] = 1
    assert reliability.weights()[:, 0].tolist() == pytest.approx([1, 1 / 6, 1 / 6, 1 / 6])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rater_model": "embeding"}, "--rater_model.*embedding"),
        ({"rater_model": "confusion", "raters": "anonymous"}, "needs named raters"),
        ({"priors": {"eroded": 0.9}}, "--rater_model confusion"),
        ({"rater_model": "confusion", "priors": {"ann": 0.9}}, "ann has no mask.*eroded"),
        ({"new_raters_only": True}, "needs --finetune"),
    ],
)
def test_settings_that_cannot_apply_are_refused(tiny, tmp_path, settings, message):
    with pytest.raises(SystemExit, match=message):
        train(tiny[0], tmp_path / "mine", **settings)


def test_a_new_rater_learns_from_three_masks_and_the_others_stay_as_they_were(trained, tmp_path):
    def between(mask):
        return simulated_masks(mask, 1)["dilated"]

    data = drawn_by(tmp_path / "data", lambda _: {"new": between}, 3, seed=8)
    multirater.train(data, tmp_path / "mine", bundle=trained, finetune=True)
    image, mask = phantom(np.random.default_rng(9), (32, 32))
    before, after = masks_of(trained, image), masks_of(tmp_path / "mine", image)
    assert all(np.array_equal(after[name], before[name]) for name in before)
    assert dice(after["rater_new"], between(mask) > 0) > max(dice(each, between(mask) > 0) for each in before.values())


@pytest.mark.parametrize("settings", [{"rater_model": "embedding"}, {"rater_model": "confusion", "folds": 2}], ids=str)
def test_a_new_rater_changes_no_other_weight_of_any_head_or_ensemble(tiny, tmp_path, settings):
    parent = train(tiny[0], tmp_path / "parent", **settings, **TINY)
    data = drawn_by(tmp_path / "data", lambda _: {"new": grown}, 2, seed=8)
    tuned = train(data, tmp_path / "mine", parent, finetune=True, new_raters_only=True, epoch_size=12)
    before, after = (multirater.load(bundle).network.state_dict() for bundle in (parent, tuned))
    for name in (name for name in before if "reliability" not in name):
        assert torch.equal(after[name][: len(before[name])], before[name]), name
    assert "rater_new" in masks_of(tuned, FROZEN / "image.nii.gz")


def test_absent_raters_keep_their_styles_while_everything_is_fine_tuned(trained, tmp_path):
    data = case_folders(tmp_path / "data", 12, seed=8)
    for case in data.iterdir():
        save(case / "image.nii.gz", -read(case / "image.nii.gz"))
        for name in ("eroded", "dilated"):
            (case / f"{name}.nii.gz").unlink()
    tuned = train(data, tmp_path / "mine", trained, finetune=True, epoch_size=400, batch_size=8)
    image, mask = phantom(np.random.default_rng(9), (32, 32))
    assert dice(masks_of(trained, -image)["rater_dilated"], grown(mask) > 0) < 0.5
    assert all(dice(each, mask > 0) > 0.5 for each in masks_of(tuned, -image).values())


def test_a_structure_that_nobody_labelled_is_kept(tmp_path):
    def both(mask):
        return mask + shrunk(mask)

    structures = {"organ": [1, 2], "core": [2]}
    data = drawn_by(tmp_path / "both", lambda _: {"ann": both}, 8)
    parent = train(data, tmp_path / "parent", structures=structures, **LEARNING | {"epoch_size": 800})
    data = drawn_by(tmp_path / "organ", lambda _: {"ann": np.copy}, 8, seed=1)
    tuned = train(data, tmp_path / "mine", parent, finetune=True, structures=structures, epoch_size=320, batch_size=8)
    image, mask = phantom(np.random.default_rng(9), (32, 32))
    assert dice(multirater.load(tuned).predict(image)["core"].consensus, shrunk(mask) > 0) > 0.7
