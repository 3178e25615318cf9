import pytest

from data.data_sets import touch
from multirater.data.layouts.registry import find_cases
from multirater.data.splits import select_split, with_validation


@pytest.mark.parametrize(
    ("folders", "split"),
    [
        (["Training", "train_set", "imagesTr", "training_data_v2"], "train"),
        (["valid", "Validation Set", "dev", "train/val"], "val"),
        (["TEST", "held-out", "test2", "testA", "external_test_2021"], "test"),
        (["testis", "strain", "interval", "test_retest", "train_and_test"], None),
    ],
)
def test_split_folders_have_many_names(tmp_path, folders, split):
    cases = find_cases(touch(tmp_path, *(f"{folder}/c/image.nii" for folder in folders)))
    assert [case.split for case in cases] == [split] * len(folders)


def test_patients_are_known_from_a_note_or_from_the_cases_name(tmp_path):
    touch(tmp_path, *(f"{name}/image.nii" for name in ("a", "patch1_x", "Patient07/visit2", "sub-07_ses-2")))
    (tmp_path / "a/patient.txt").write_text("Doe\n")
    assert [case.patient for case in find_cases(tmp_path)] == ["patient07", "Doe", "patch1_x", "sub-07"]


def test_the_seeded_split_keeps_patients_whole_whatever_the_order(tmp_path):
    cases = find_cases(touch(tmp_path, *(f"p{p}/n/images/slice-{n}.png" for p in range(10) for n in range(3))))
    split = with_validation(cases, 0.2, seed=1)
    name, held = select_split(split, None)
    assert (name, len(held), len({case.patient for case in held})) == ("val", 6, 2)
    assert with_validation(cases[::-1], 0.2, seed=1) == split[::-1]
    assert with_validation(cases, 0.2, seed=2) != split
    assert select_split(with_validation(cases, 0, seed=1), None)[0] == "all"
    unseen = select_split(with_validation(cases, 0.2, seed=1, known=[f"p{p}" for p in range(8)]), "validation")[1]
    assert {case.patient for case in unseen} in ({"p8"}, {"p9"})
