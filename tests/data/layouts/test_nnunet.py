import json

import numpy as np
import pytest

from data.data_sets import areas_in, read_set, touch
from files import save, square
from multirater.data.channels import match_channels
from multirater.data.layouts.registry import find_cases
from multirater.errors import InputError

LABELS = {"background": 0, "edge": 1, "core": 2}


def write(root, suffixes=("_0000",), raters=("",), shape=(16, 16, 2), **description):
    rng = np.random.default_rng(0)
    for kind, name in (("Tr", "a_1"), ("Ts", "a_2")):
        for suffix in suffixes:
            save(root / f"images{kind}/{name}{suffix}.nii.gz", rng.integers(0, 256, shape, np.uint8))
        for rater in raters:
            save(root / f"labels{kind}{rater}/{name}.nii.gz", np.dstack([square(3, 9) + square(5, 7)] * 2))
    (root / "dataset.json").write_text(json.dumps({"labels": LABELS} | description))
    return root


@pytest.mark.parametrize(
    ("labels", "structures"),
    [
        (LABELS | {"rare": 3}, {"edge": (1,), "core": (2,), "rare": (3,)}),
        ({"0": "background", "1": "edge", "2": "core"}, {"edge": (1,), "core": (2,)}),
        ({"background": 0, "whole": [1, 2], "core": [2]}, {"whole": (1, 2), "core": (2,)}),
    ],
)
def test_label_names_become_structures_with_their_values(tmp_path, labels, structures):
    write(tmp_path, labels=labels)
    for source in (tmp_path, tmp_path / "dataset.json"):
        data = read_set(source).checked()
        assert data.structures == structures
        assert [(case.case.name, case.case.split) for case in data.cases] == [("a_1", "train"), ("a_2", "test")]


def test_each_labels_folder_is_a_rater_and_the_users_structures_win(tmp_path):
    write(tmp_path, raters=("_ann", "_bob"))
    assert areas_in(tmp_path, "a_1", structures={"all": [1, 2]}) == {"all": {"ann": 72, "bob": 72}}


def test_one_file_may_hold_all_channels(tmp_path):
    write(tmp_path, [""], shape=(16, 16, 2, 4), modality=dict(enumerate("abcd")))
    assert [len(case.channels) for case in read_set(tmp_path).checked().cases] == [4, 4]


def test_images_alone_match_the_trained_channels_by_name_or_number(tmp_path):
    write(tmp_path, ("_0000", "_0001"), channel_names={"0": "T2", "1": "ADC"})
    names = read_set(tmp_path).checked().channel_names
    assert names == ("t2", "adc")
    (case,) = find_cases(tmp_path / "imagesTs", channels=2)
    assert (case.name, tuple(case.images)) == ("a_2", names)
    (tmp_path / "dataset.json").unlink()
    (case,) = find_cases((tmp_path / "imagesTs").rename(tmp_path / "new"), channels=2)
    assert [path.name for path in match_channels(case.images, names)] == ["a_2_0000.nii.gz", "a_2_0001.nii.gz"]


def test_four_digits_may_number_cases(tmp_path):
    touch(tmp_path, *(f"{folder}/a_000{n}.nii" for folder in ("imagesTr", "labelsTr") for n in (0, 1)))
    assert [(case.name, len(case.annotations)) for case in find_cases(tmp_path)] == [("a_0000", 1), ("a_0001", 1)]


@pytest.mark.parametrize(("labels", "message"), [(LABELS | {"ignore": 3}, "ignore label"), ([1], "does not describe")])
def test_labels_that_cannot_be_used_are_refused(tmp_path, labels, message):
    with pytest.raises(InputError, match=message):
        read_set(write(tmp_path, labels=labels))


def test_data_sets_with_different_labels_are_not_mixed(tmp_path):
    write(tmp_path / "a")
    write(tmp_path / "b", labels={"liver": 1})
    with pytest.raises(InputError, match="different labels"):
        read_set(tmp_path)
