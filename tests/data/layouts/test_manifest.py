import pytest

from multirater.data.layouts.registry import find_cases
from multirater.errors import InputError

CLEAN = "case,image,rater,mask,patient\n01,a/i.nii,007,a/x.nii,None\n01,a/i.nii,7,a/y.nii,None\n"


def cases_in(folder, text):
    (folder / "m.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return find_cases(folder / "m.csv")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        "Study 4, second round\n" + CLEAN.replace("case,image", "Case,IMAGE") + ",,,,\n",
        CLEAN.replace("/", "\\"),
        CLEAN.replace("patient", "Patient ID"),
        *(CLEAN.replace("patient", name) for name in ("subject", "person_id", "anon_patient_id", "Patient #")),
    ],
)
def test_manifests_as_people_save_them(tmp_path, text):
    (case,) = cases_in(tmp_path, text)
    assert (case.name, case.patient, case.path) == ("01", "None", tmp_path / "a/i.nii")
    masks = [(each.rater, each.mask) for each in case.annotations]
    assert masks == [("007", tmp_path / "a/x.nii"), ("7", tmp_path / "a/y.nii")]


def test_an_unknown_patient_is_nobody_and_accents_have_one_encoding(tmp_path):
    cases = cases_in(tmp_path, "case,image,rater,mask,patient\nc,i.nii,\xe9,m.nii,NA\nd,j.nii,e\u0301,n.nii,NA")
    assert [(case.patient, case.annotations[0].rater) for case in cases] == [("c", "\xe9"), ("d", "\xe9")]


@pytest.mark.parametrize(
    ("column", "cells", "splits"),
    [
        ("subset", ["Training", "holdout"], ["train", "test"]),
        ("usage", ["train", "VALID"], ["train", "val"]),
        ("group", ["", "test"], [None, "test"]),
        ("is_test", ["False", "True"], [None, "test"]),
        ("train", ["1", "0"], ["train", "test"]),
        ("valid", ["1", "1"], [None, None]),
        ("scanner", ["GE", "Philips"], [None, None]),
    ],
)
def test_a_split_column_is_known_by_its_name_or_its_content(tmp_path, column, cells, splits):
    text = f"case,image,rater,mask,{column}\nc,i.nii,a,m.nii,{cells[0]}\nd,j.nii,a,n.nii,{cells[1]}"
    assert [case.split for case in cases_in(tmp_path, text)] == splits


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("case,image,mask\n", "lacks the column rater"),
        ("case,image,rater,file\nc,i.nii,a,m.nii", "Use case, image, rater and mask"),
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
        ("case,image,rater,mask\nc,i.nii,,m.nii", "line 2, has nothing under rater"),
        ("case,image,rater,mask\nc,i.nii,a,m.nii\nc,j.nii,b,n.nii", "line 3, gives c the image"),
        ("case,image,rater,mask\nc,i.nii,Doe, J,m.nii", "line 2, has 5 cells"),
        ("case,image,rater,mask,split\nc,i.nii,a,m.nii,B", "'B' under split"),
        ("case,image,rater,mask,set\nc,i.nii,a,m.nii,train\nd,j.nii,a,n.nii,eval", "'eval' under set"),
    ],
)
def test_faulty_manifests_name_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        cases_in(tmp_path, content)
