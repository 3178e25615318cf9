"""No test case is trained on, and no patient is in two splits."""

import shutil

import numpy as np
import pytest

from dicom_files import image_dataset, write
from files import FROZEN, TINY, audit, case_folders, evaluate, read, rows, save, square, train
from label_files import bars, evaluate_classifier, train_classifier

BRIEF = {"epochs": 1, "epoch_steps": 1}


def splits(bundle):
    return {row["case"]: row["split"] for row in rows(bundle / "training/split.csv")}


def dicom_case(folder, patient, seed):
    save(folder / "ann.png", square(3, 9, value=255))
    pixels = np.random.default_rng(seed).integers(0, 999, (16, 16), np.uint16)
    write(folder / "image.dcm", image_dataset(pixels, PatientID=patient))


def manifest(root, columns, cells):
    case_folders(root, len(cells))
    lines = [f"case{k},case{k}/image.nii.gz,ann,case{k}/eroded.nii.gz,{facts}" for k, facts in enumerate(cells)]
    (root / "list.csv").write_text("\n".join([f"case,image,rater,mask,{columns}", *lines]))
    return root / "list.csv"


def a_copy(root):
    shutil.copytree(case_folders(root / "train", 2) / "case1", root / "val/twin")
    return root, r"two splits.*train/case1.*val/twin"


def a_copy_stored_otherwise(root):
    for path in case_folders(root / "train", 2).glob("case1/*"):
        save(root / "test/twin" / path.stem, read(path)[::-1], np.diag([-1, 1, 1, 1]))
    return root, r"two splits.*test/twin.*train/case1"


def one_patient_id(root):
    for seed, (case, patient) in enumerate({"train/a": "P17", "train/b": "P18", "test/c": "P17"}.items()):
        dicom_case(root / case, patient, seed)
    return root, r"P17.*two splits"


def one_patient_in_a_manifest(root):
    return manifest(root, "Subject ID,subset", ["p1,Training", "p2,Training", "p2,holdout"]), r"p2.*two splits"


def an_unknown_folder(root):
    case_folders(root / "train", 2)
    case_folders(root / "unseen", 1, seed=1)
    return root, r"folder unseen"


@pytest.mark.parametrize(
    "leak", [a_copy, a_copy_stored_otherwise, one_patient_id, one_patient_in_a_manifest, an_unknown_folder]
)
def test_training_refuses_what_audit_refuses(leak, tmp_path):
    data, message = leak(tmp_path / "data")
    for job in (audit, train):
        with pytest.raises(SystemExit, match=message):
            job(data, tmp_path / job.__name__)
    assert not (tmp_path / "train").exists()


def test_a_manifests_patients_and_splits_count_under_other_usual_names(tmp_path):
    data = manifest(tmp_path / "data", "patient_id,subset", [*["p1,train", "p2,train"] * 2, "p3,test"])
    assigned = splits(train(data, tmp_path / "mine", **TINY))
    assert assigned["case0"] == assigned["case2"] != assigned["case1"] == assigned["case3"]
    assert [name for name in assigned if assigned[name] == "test"] == ["case4"]
    assert sum(map(len, read(tmp_path / "mine/models/fingerprints.json").values())) == 4


def test_the_automatic_split_keeps_a_dicom_patient_and_copies_together(tmp_path):
    for name, (patient, seed) in {"a": ("P1", 0), "b": ("P1", 1), "c": ("P2", 2), "d": ("P3", 2)}.items():
        dicom_case(tmp_path / "data" / name, patient, seed)
    assigned = splits(train(tmp_path / "data", tmp_path / "mine", val_fraction=0.75, **TINY))
    assert assigned["a"] == assigned["b"] != assigned["c"] == assigned["d"]


@pytest.fixture(scope="module", params=["current", "format_1"])
def parent(request, tmp_path_factory):
    """A bundle, and the cases that it was trained on."""
    root = tmp_path_factory.mktemp("parent")
    data = case_folders(root / "data", 4, seed=3)  # as the frozen bundle was
    if request.param == "current":
        return train(data, root / "mine", val_fraction=0, **TINY), data
    return FROZEN / request.param, data


def test_finetuning_remembers_the_parents_images_and_never_validates_on_them(parent, tmp_path):
    bundle, old = parent
    data = shutil.copytree(old, tmp_path / "data")
    shutil.rmtree(data / "case0")
    case_folders(data / "new", 2, seed=7)
    tuned = train(data, tmp_path / "tuned", bundle, finetune=True, val_fraction=0.7)
    assert {name[:4] for name, split in splits(tuned).items() if split == "val"} == {"new/"}
    figures = evaluate(tuned, old, tmp_path / "scores", split="all")
    assert figures["trained_on"] == ["case0", "case1", "case2", "case3"]
    assert "trained on 4 of these" in (tmp_path / "scores/report.html").read_text(encoding="utf-8")


def test_a_parents_data_set_is_scored_whole_and_flagged(tiny, tmp_path):
    old, bundle = tiny
    tuned = train(case_folders(tmp_path / "data", 2, seed=7), tmp_path / "tuned", bundle, finetune=True)
    figures = evaluate(tuned, old, tmp_path / "scores")
    assert (figures["split"], len(figures["trained_on"]), len(figures["chosen_on"])) == ("all", 2, 1)


def test_finetuning_refuses_a_test_case_that_the_parent_was_trained_on(parent, tmp_path):
    bundle, old = parent
    case_folders(tmp_path / "data/train", 2, seed=7)
    shutil.copytree(old / "case2", tmp_path / "data/test/renamed")
    with pytest.raises(SystemExit, match=r"trained on.*test/renamed"):
        train(tmp_path / "data", tmp_path / "tuned", bundle, finetune=True)
    assert not (tmp_path / "tuned").exists()


def picture_table(folder, name, cases):
    """From the split of each of some numbered pictures."""
    images, _ = bars(np.random.default_rng(0), 12)
    lines = [f"{save(folder / f'{k}.png', images[k]).name},{split},{k % 2},{k % 2}" for k, split in cases.items()]
    (folder / name).write_text("\n".join(["image,split,truth,ann", *lines]))
    return folder / name


def test_a_classifier_refuses_copies_across_splits_as_audit_does(tmp_path):
    table = picture_table(tmp_path / "data", "labels.csv", {0: "train", 1: "train", 2: "test"})
    shutil.copy(tmp_path / "data/0.png", tmp_path / "data/2.png")
    for job in (audit, train_classifier):
        with pytest.raises(SystemExit, match=r"two splits.*0.png.*2.png"):
            job(table, tmp_path / job.__name__)


def test_a_finetuned_classifier_neither_tests_nor_validates_on_its_parents_images(tmp_path):
    old = picture_table(tmp_path / "data", "old.csv", dict.fromkeys(range(6), "train"))
    bundle = train_classifier(old, tmp_path / "parent", val_fraction=0, **BRIEF)
    leaky = picture_table(tmp_path / "data", "leaky.csv", {6: "train", 7: "train", 8: "test", 3: "test"})
    with pytest.raises(SystemExit, match=r"trained on.* 3.png\."):
        train_classifier(leaky, tmp_path / "tuned", bundle=bundle, finetune=True, **BRIEF)
    mixed = picture_table(tmp_path / "data", "mixed.csv", dict.fromkeys(range(2, 8), "train"))
    tuned = train_classifier(mixed, tmp_path / "tuned", bundle=bundle, finetune=True, val_fraction=0.7, **BRIEF)
    assert set() < {name for name, split in splits(tuned).items() if split == "val"} <= {"6.png", "7.png"}
    assert len(read(evaluate_classifier(tuned, old, tmp_path / "scores", split="all"))["trained_on"]) == 6


def test_the_validation_cases_that_training_drew_are_found_beside_a_test_split(tmp_path):
    case_folders(tmp_path / "data/train", 5)
    case_folders(tmp_path / "data/test", 1, seed=1)
    bundle = train(tmp_path / "data", tmp_path / "mine", **TINY)
    figures = evaluate(bundle, tmp_path / "data", tmp_path / "scores", split="val")
    assert (figures["cases"], len(figures["chosen_on"]), figures["trained_on"]) == (1, 1, [])
