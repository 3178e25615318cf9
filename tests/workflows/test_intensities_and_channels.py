"""Images that are not what a bundle was trained on: other units, or other channels."""

import shutil

import numpy as np
import pytest
import torch

import multirater
from files import QUBIQ, TINY, audit, contents, evaluate, infer, read, rows, save, train
from label_files import classify, train_classifier
from multirater.data.phantoms import phantom
from multirater.errors import InputError

NOT_HOUNSFIELD = {
    "unit_range": lambda ct: (ct - ct.min()) / np.ptp(ct),
    "z_scores": lambda ct: (ct - ct.mean()) / ct.std(),
    "no_intercept": lambda ct: ct + 1024,
    "eight_bits": lambda ct: (ct + 100).clip(0, 255).astype(np.uint8),
}


def ct_slice(seed):
    """A lesion in soft tissue, with air along one side; and its mask."""
    rng = np.random.default_rng(seed)
    _, mask = phantom(rng, (32, 32))
    image = rng.normal(20, 10, mask.shape) + 100 * mask
    image[:3] = -1000
    return image.astype(np.float32), mask


def pet_ct_cases(root, ct="ct", pet="pet"):
    for index in range(3):
        image, mask = ct_slice(index)
        uptake = np.random.default_rng(index).uniform(0, 2, mask.shape) + 9 * mask
        for name, array in {f"image_{ct}": image, f"image_{pet}": uptake.astype(np.float32), "ann": mask}.items():
            save(root / f"case{index}/{name}.nii", array)
    return root


@pytest.fixture(scope="module")
def pet_ct(tmp_path_factory):
    """Cases with the channels ``ct`` and ``pet``, and a bundle that was trained on them."""
    root = tmp_path_factory.mktemp("pair")
    return pet_ct_cases(root / "data"), train(root / "data", root / "mine", **TINY)


def test_a_ct_bundle_refuses_other_units_by_name_and_finishes_the_rest(tmp_path):
    image, _ = ct_slice(0)
    save(tmp_path / "scans/sound.nii", image)
    save(tmp_path / "scans/scaled.nii", NOT_HOUNSFIELD["unit_range"](image))
    with pytest.raises(SystemExit, match=r"scaled.nii.*Hounsfield.*--assume_hounsfield"):
        infer(QUBIQ, tmp_path / "scans", tmp_path / "out")
    assert [path.parent.name for path in tmp_path.glob("out/*/summary.json")] == ["sound"]
    infer(QUBIQ, tmp_path / "scans", tmp_path / "out", assume_hounsfield=True)
    assert read(tmp_path / "out/scaled/probability.nii.gz").shape == image.shape


@pytest.mark.parametrize("form", NOT_HOUNSFIELD)
def test_python_refuses_other_units_unless_told_to_assume_them(form, tmp_path):
    model, image = multirater.load(QUBIQ), NOT_HOUNSFIELD[form](ct_slice(0)[0])
    assert model.predict(image, draws=1, assume_hounsfield=True).probability.shape == image.shape
    for source, name in ((image, ""), (save(tmp_path / "scan.nii", image), "scan.nii")):
        with pytest.raises(InputError, match=f"{name}.*Hounsfield.*assume_hounsfield"):
            model.predict(source, draws=1)


def test_a_ct_classifier_refuses_other_units(tmp_path):
    images = [save(tmp_path / f"data/{index}.nii", ct_slice(index)[0]) for index in range(6)]
    lines = [f"{path.name},ann,{index % 2}" for index, path in enumerate(images)]
    (tmp_path / "data/labels.csv").write_text("\n".join(["image,rater,label", *lines]))
    bundle = train_classifier(tmp_path / "data", tmp_path / "mine", epochs=1, epoch_steps=1)
    save(images[2], NOT_HOUNSFIELD["no_intercept"](ct_slice(2)[0]))
    message = r"2.nii.*Hounsfield.*assume_hounsfield"
    with pytest.raises(SystemExit, match=message):
        classify(bundle, tmp_path / "data", tmp_path / "out")
    assert len(rows(tmp_path / "out/predictions.csv")) == 5
    with pytest.raises(SystemExit, match=message):
        train_classifier(tmp_path / "data", tmp_path / "again", epochs=1, epoch_steps=1)
    model = multirater.load(bundle)
    with pytest.raises(InputError, match=message):
        model.predict(images[2])
    assumed = rows(classify(bundle, tmp_path / "data", tmp_path / "out", assume_hounsfield=True))
    assert model.predict(images[2], assume_hounsfield=True).probabilities["1"] == pytest.approx(
        float(assumed[2]["p_1"]), abs=1e-4
    )


def test_audit_training_and_evaluation_refuse_one_scan_without_its_intercept(pet_ct, tmp_path):
    data = pet_ct_cases(tmp_path / "data")
    save(data / "case1/image_ct.nii", NOT_HOUNSFIELD["no_intercept"](ct_slice(1)[0]))
    for job in (
        lambda: audit(data, tmp_path / "audit"),
        lambda: train(data, tmp_path / "mine", **TINY),
        lambda: evaluate(pet_ct[1], data, tmp_path / "scores", split="all"),
    ):
        with pytest.raises(SystemExit, match=r"case1/image_ct.nii.*Hounsfield"):
            job()
    assert not (tmp_path / "mine").exists()
    assert multirater.load(train(data, tmp_path / "mine", assume_hounsfield=True, **TINY)).plan.is_ct


@pytest.mark.parametrize(("pet", "ct_index"), [("pet", 0), ("avidity", 1)])
def test_only_the_ct_of_a_pet_ct_pair_is_windowed(tmp_path, pet, ct_index):
    data = pet_ct_cases(tmp_path / "data", pet=pet)
    model = multirater.load(train(data, tmp_path / "mine", **TINY))
    ct, uptake = (read(data / f"case0/image_{name}.nii") for name in ("ct", pet))

    def prepared(gain):
        files = {"ct": data / "case0/image_ct.nii", pet: save(tmp_path / "uptake.nii", uptake * gain)}
        return model.plan.prepare(model.read(files))[0]

    low, high = model.plan.window
    assert low < 120 < high < 300
    np.testing.assert_allclose(prepared(1)[ct_index], np.interp(ct, [low, high], [-1, 1]), atol=1e-5)
    torch.testing.assert_close(prepared(1), prepared(4096))
    assert np.ptp(prepared(1)[1 - ct_index].numpy()) >= 2


def test_python_matches_channels_by_name_in_a_list_or_a_dictionary(pet_ct, tmp_path):
    data, bundle = pet_ct
    model, ct, pet = multirater.load(bundle), data / "case0/image_ct.nii", data / "case0/image_pet.nii"
    expected = np.stack([read(ct), read(pet)])
    nameless = [shutil.copy(ct, tmp_path / "z.nii"), shutil.copy(pet, tmp_path / "a.nii")]
    suffixed = [shutil.copy(pet, tmp_path / "p7_PET.nii"), shutil.copy(ct, tmp_path / "p7_CT.nii")]
    for source in ([pet, ct], {"PET": pet, "CT": ct}, nameless, suffixed, expected):
        assert np.array_equal(model.read(source).voxels[..., 0], expected)
    written = read(infer(bundle, data / "case0", tmp_path / "out") / "case0/probability.nii.gz")
    assert np.array_equal(model.predict([pet, ct], draws=3).probability, written)
    for source in ([ct, shutil.copy(pet, tmp_path / "image_mr.nii")], {"ct": ct, "mr": pet}):
        with pytest.raises(InputError, match=r"ct, mr.*ct, pet"):
            model.predict(source)
    with pytest.raises(InputError, match=r"\bct\b.*ct, pet"):
        model.predict(ct)


def test_the_commands_match_channels_by_name_or_refuse_them(pet_ct, tmp_path):
    data, bundle = pet_ct
    inputs = read(bundle / "configs/metadata.json")["network_data_format"]["inputs"]
    assert inputs["image"]["channel_def"] == {"0": "ct", "1": "pet"}
    spelt = pet_ct_cases(tmp_path / "spelt", ct="ct", pet="PET")
    save(spelt / "case0/image_adc.nii", ct_slice(9)[0])
    assert contents(infer(bundle, spelt, tmp_path / "a")) == contents(infer(bundle, data, tmp_path / "b"))
    other = pet_ct_cases(tmp_path / "other", pet="adc")
    for job in (
        lambda: infer(bundle, other, tmp_path / "out"),
        lambda: evaluate(bundle, other, tmp_path / "out"),
        lambda: train(other, tmp_path / "out", bundle, finetune=True),
    ):
        with pytest.raises(SystemExit, match=r"case0.*adc, ct.*ct, pet"):
            job()
    assert not contents(tmp_path / "out")


def test_a_one_channel_bundle_takes_an_unnamed_image_but_not_another_channel(tmp_path):
    data = pet_ct_cases(tmp_path / "data")
    for path in data.glob("*/image_ct.nii"):
        path.unlink()
    bundle = train(data, tmp_path / "mine", **TINY)
    named = read(infer(bundle, data, tmp_path / "named") / "case0/probability.nii.gz")
    path = (data / "case0/image_pet.nii").rename(data / "case0/image.nii")
    assert np.array_equal(read(infer(bundle, data, tmp_path / "unnamed") / "case0/probability.nii.gz"), named)
    path.rename(data / "case0/image_adc.nii")
    with pytest.raises(SystemExit, match=r"case0.* adc.* pet"):
        infer(bundle, data, tmp_path / "out")
