import json
import shutil

import numpy as np
import pytest
import torch
from scipy import ndimage

import multirater
from files import MNIST, TINY, dice, read, rows, save, train
from multirater.data.cases import Case
from multirater.data.phantoms import phantom
from multirater.data.seen_images import SeenImages
from multirater.errors import InputError
from multirater.label import training
from multirater.label.studies import ClassStudies, MaskStudies
from multirater.label.training import held_out_patients, verdict
from multirater.label.versions import Versions
from multirater.planning.stored import load_plan

BRIEF = {"max_epochs": 1, "epoch_size": 8}


def save_studies(folder, images, labels, ending=".nii.gz"):
    """As MONAI Label keeps them. ``labels`` has, by image and annotator, an array and its parameters."""
    objects = {}
    for name, image in images.items():
        save(folder / (name + ending), image)
        objects[name] = {"image": {"ext": ending}, "labels": {}}
        for annotator, (array, info) in labels.get(name, {}).items():
            save(folder / f"labels/rater_{annotator}/{name}{ending}", array)
            objects[name]["labels"][f"rater_{annotator}"] = {"ext": ending, "info": info}
    (folder / "datastore_v2.json").write_text(json.dumps({"objects": objects}))
    return folder


def mask_studies(folder, count, **growth):
    """Phantoms, which each annotator draws larger by so many pixels."""
    rng = np.random.default_rng(7)
    drawn = {f"s{index}": phantom(rng, (32, 32)) for index in range(count)}
    labels = {
        name: {who: (ndimage.grey_dilation(mask, 2 * more + 1), {}) for who, more in growth.items()}
        for name, (_, mask) in drawn.items()
    }
    return save_studies(folder, {name: image for name, (image, _) in drawn.items()}, labels)


def versions_of(bundle, tmp_path):
    return Versions(shutil.copytree(bundle, tmp_path / "model/mine/0").parent)


def held_out(seen, share=0.2):
    return held_out_patients([Case(name, {}) for name in seen], list(seen.values()), share)


def test_held_out_patients_stay_so_and_are_never_those_trained_on():
    first = held_out(dict.fromkeys("abcdefghij"))
    assert len(first) == 2
    seen = {name: "val" if name in first else "train" for name in "abcdefghij"}
    assert held_out(seen) == held_out(seen, 0) == first
    assert len(held_out(seen | dict.fromkeys("klmno")) - first) == 1
    assert len(held_out(dict.fromkeys("abcdefghijklmnopqr", "train") | dict.fromkeys("st"))) == 1
    assert len(held_out(dict.fromkeys("abc"), 0)) == 1
    assert held_out({"a": None}) == held_out({"a": "train", "b": "train"}) == set()
    slices = [Case(name, {}, patient="p") for name in "ab"] + [Case("c", {})]
    assert held_out_patients(slices, ["train", "val", "train"], 0.5) == set()


@pytest.mark.parametrize(("score", "served"), [(0.81, "2"), (0.8, "2"), (0.79, "1")])
def test_only_a_version_that_is_no_worse_is_served(score, served):
    assert verdict("2", "1", score, 0.8)["served"] == served


def test_a_folder_without_a_record_serves_its_latest_and_not_what_is_added(trained, tmp_path):
    versions = versions_of(trained, tmp_path)
    (versions.folder / "9").mkdir()
    (tmp_path / "next").mkdir()
    assert versions.add(tmp_path / "next") == "10"
    assert (versions.names, versions.served.name) == (["0", "9", "10"], "9")


def test_a_worse_version_is_kept_unserved_and_any_version_can_be_chosen(trained, tmp_path, monkeypatch):
    versions, studies = versions_of(trained, tmp_path), mask_studies(tmp_path / "studies", 5, DILATED=2, ann=1)
    monkeypatch.setattr(training, "LEARNING_RATE", 5.0)
    reply = training.train(versions, studies, BRIEF)
    assert reply["score"] < reply["previous_score"] - 0.1
    assert (reply["version"], reply["served"], versions.served.name) == ("1", "0", "0")
    assert reply["raters"] == ["dilated", "eroded", "unchanged", "ann"]
    assert versions.record()["trainings"] == {"1": reply}

    (name,) = (row["case"] for row in rows(versions.folder / "1/training/split.csv") if row["split"] == "val")
    (before,) = multirater.load(trained).predict(studies / f"{name}.nii.gz").values()
    ann, dilated = (read(studies / f"labels/rater_{who}/{name}.nii.gz") > 0 for who in ("ann", "DILATED"))
    by_hand = dice(before.consensus, ann) / 2 + (dice(before.consensus, dilated) + dice(before.mask(1), dilated)) / 4
    assert reply["previous_score"] == pytest.approx(by_hand)

    for version in (1, 0):
        assert training.train(versions, studies, {"version": version})["served"] == str(version)
        assert Versions(versions.folder).served.name == str(version)


def test_with_no_held_out_image_the_new_version_is_not_served(trained, tmp_path):
    reply = training.train(versions_of(trained, tmp_path), mask_studies(tmp_path / "studies", 1, ann=1), BRIEF)
    assert (reply["served"], reply["score"], reply["held_out_images"]) == ("0", None, 0)
    assert "no labelled image is held out" in reply["message"]


def test_a_newcomer_alone_learns_without_the_held_out_image(tiny, tmp_path):
    versions, studies = versions_of(tiny[1], tmp_path), mask_studies(tmp_path / "studies", 4, ann=1)
    reply = training.train(versions, studies, {"new_raters_only": True})
    assert (reply["held_out_images"], len(rows(versions.folder / "1/training/split.csv"))) == (1, 3)
    before, after = (torch.load(versions.folder / name / "models/model.pt") for name in "01")
    assert all(torch.equal(before[key], after[key]) for key in before)


def test_a_structure_that_nobody_labelled_stays_and_is_not_scored(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(3):
        image, mask = phantom(rng, (32, 32))
        mask[:4, :4] = 2
        for name, array in {"image": image, "Ann": mask, "Bo": mask}.items():
            save(tmp_path / f"data/case{index}/{name}.nii.gz", array)
    bundle = train(tmp_path / "data", tmp_path / "first", structures={"organ": [1], "marker": [2]}, **TINY)
    versions, studies = versions_of(bundle, tmp_path), mask_studies(tmp_path / "studies", 3, ann=0)
    reply = training.train(versions, studies, BRIEF)
    plan = multirater.load(versions.folder / "1").plan
    assert (plan.raters, list(plan.structures), reply["held_out_images"]) == (["Ann", "Bo"], ["organ", "marker"], 1)
    assert list(MaskStudies(studies, plan, SeenImages()).drawn) == ["organ"]


def test_class_labels_are_read_in_each_form_and_train_a_classifier(tmp_path):
    rng = np.random.default_rng(0)
    images = {f"d{index}": rng.integers(256, size=(28, 28), dtype=np.uint8) for index in range(6)}
    blank, painted = np.zeros((28, 28), np.uint8), np.eye(28, dtype=np.uint8)
    forms = {
        "ann": (blank, {"label": 7}),
        "bo": (blank + 3, {}),
        "=cy": (painted, {"label_info": [{"name": "5", "idx": 1}]}),
    }
    studies = save_studies(tmp_path / "studies", images, dict.fromkeys(list(images)[:5], forms), ".png")
    versions = versions_of(MNIST, tmp_path)
    cases = ClassStudies(studies, load_plan(MNIST), SeenImages()).cases
    assert [{each.rater: each.label for each in case.annotations} for case in cases] == [
        {"ann": "7", "bo": "3", "=cy": "5"}
    ] * 5

    config = versions.served / "configs/train.json"
    config.write_text(json.dumps(read(config) | {"batch_size": 8, "epoch_steps": 30}))
    reply = training.train(versions, studies, {"max_epochs": 1})
    assert (reply["metric"], reply["held_out_images"], reply["score"]) == ("accuracy", 1, pytest.approx(1 / 3))
    assert set(reply["raters"]) == {*multirater.load(MNIST).plan.raters, *forms}
    assert Versions(versions.folder).classes == list("0123456789")

    save_studies(studies, images, {"d0": {"ann": (painted, {})}}, ".png")
    with pytest.raises(InputError, match="d0.png shows no single class"):
        training.train(versions, studies, {})


@pytest.mark.parametrize(
    ("request_", "message"),
    [({"max_epochs": "many"}, "max_epochs is 'many'"), ({"val_split": 1}, "val_split is 1.0"), ({}, "has a label")],
)
def test_a_faulty_request_adds_no_version(trained, tmp_path, request_, message):
    versions = versions_of(trained, tmp_path)
    with pytest.raises(InputError, match=message):
        training.train(versions, mask_studies(tmp_path / "studies", 2), request_)
    assert versions.names == ["0"]
