"""Cases given in a dataset's ``data``, as in any MONAI bundle."""

import shutil

import pytest

from files import MNIST, TINY, case_folders, contents, evaluate, infer, rows, train
from label_files import classify, train_classifier

RATERS = ("dilated", "eroded", "unchanged")


@pytest.fixture
def data(tmp_path):
    return case_folders(tmp_path / "cohort", 5)


def entries(data, *numbers):
    folders = [data / f"case{number}" for number in numbers]
    return [
        {"image": str(folder / "image.nii.gz"), "label": {rater: str(folder / f"{rater}.nii.gz") for rater in RATERS}}
        for folder in folders
    ]


def literal(data):
    return {"train#dataset#data": entries(data, 0, 1), "validate#dataset#data": entries(data, 3)}


def expressions(data):
    return {"train#dataset#data": f"${entries(data, 0, 1)}", "validate#dataset#data": f"${entries(data, 3)}"}


def references(data):
    return {
        "cases": entries(data, 0, 1, 3),
        "train#dataset#data": "$@cases[:2]",
        "validate#dataset#data": "$@cases[2:]",
    }


@pytest.mark.parametrize("lists", [literal, expressions, references])
def test_listed_cases_train_as_folders_of_them_do_and_are_not_stored(data, tmp_path, lists):
    for name, split in {"case0": "train", "case1": "train", "case3": "val"}.items():
        shutil.copytree(data / name, tmp_path / "folders" / split / name)
    expected = train(tmp_path / "folders", tmp_path / "a/mine", **TINY)
    bundle = train(None, tmp_path / "b/mine", **TINY, **lists(data))
    assert contents(bundle / "models") == contents(expected / "models")
    assert contents(bundle / "configs") == contents(expected / "configs")
    assert not any(str(tmp_path).encode() in content for content in contents(bundle).values())


def test_a_list_counts_from_the_data_folder_and_wins_over_its_other_cases(data, tmp_path):
    listed = "$[{'image': f'case{k}/image.nii.gz', 'label': f'case{k}/eroded.nii.gz'} for k in (1, 2, 4)]"
    bundle = train(data, tmp_path / "mine", **TINY, **{"train#dataset#data": listed})
    splits = {row["case"]: row["split"] for row in rows(bundle / "training/split.csv")}
    assert list(splits) == ["case1", "case2", "case4"]
    assert sorted(splits.values()) == ["train", "train", "val"]


def test_a_list_never_replaces_the_weights_of_the_bundle_that_runs(tiny, data, tmp_path):
    bundle = shutil.copytree(tiny[1], tmp_path / "copy")
    before = contents(bundle)
    for output in (None, bundle):
        with pytest.raises(SystemExit, match="--output_dir"):
            train(None, output, bundle, overwrite=True, **literal(data))
    train(None, tmp_path / "tuned", bundle, finetune=True, **literal(data))
    assert contents(bundle) == before


def test_one_image_in_both_lists_is_refused(data, tmp_path):
    lists = {"train#dataset#data": entries(data, 0, 1), "validate#dataset#data": entries(data, 1)}
    with pytest.raises(SystemExit, match=r"two splits.*case1"):
        train(None, tmp_path / "mine", **lists)


@pytest.mark.parametrize("form", [list, "${}".format], ids=["literal", "expression"])
def test_only_the_listed_cases_are_predicted_and_scored(tiny, data, tmp_path, form):
    listed = {"dataset#data": form(entries(data, 1, 4))}
    output = infer(tiny[1], None, tmp_path / "out", **listed)
    assert sorted(path.parent.name for path in output.glob("*/summary.json")) == ["case1", "case4"]
    assert contents(output / "case4") == contents(infer(tiny[1], data / "case4", tmp_path / "alone") / "case4")
    evaluate(tiny[1], data, tmp_path / "scores", split="all", **{"dataset#data": form(entries(data, 4))})
    assert [row["case"] for row in rows(tmp_path / "scores/cases.csv")] == ["case4"]


def test_a_classifier_predicts_listed_images_and_asks_for_a_table_to_train(data, tmp_path):
    predicted = rows(classify(MNIST, data, tmp_path / "out", **{"dataset#data": entries(data, 1, 4)}))
    assert [row["image"] for row in predicted] == ["case1", "case4"]
    with pytest.raises(SystemExit, match=r"table.*--dataset_dir"):
        train_classifier(None, tmp_path / "mine", **literal(data))
