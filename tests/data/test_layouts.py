import json

import pytest

from multirater.data.layouts import find_cases
from multirater.data.splits import select_split, with_validation
from multirater.errors import InputError


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def outline(cases):
    return {case.name: [(mask.rater, mask.structure) for mask in case.masks] for case in cases}


def test_case_folders_ignore_litter(tmp_path):
    touch(tmp_path, "é 1/IMAGE.NII.GZ", "é 1/007.nii", "é 1/7.png", "é 1/._image.nii.gz", "é 1/notes.txt")
    touch(tmp_path, "b/image_t1.nii", "b/image_t2.nii", "b/ann/liver.nii", "__MACOSX/b/image.nii", ".DS_Store")
    cases = find_cases(tmp_path)
    assert outline(cases) == {"b": [("ann", "liver")], "é 1": [("007", None), ("7", None)]}
    assert [path.name for path in cases[0].images] == ["image_t1.nii", "image_t2.nii"]


def test_qubiq_names_and_split_folders(tmp_path):
    touch(tmp_path, "Training/c/image.nii.gz", "Training/c/task02_seg01.nii.gz", "Validation/c/image.nii.gz")
    cases = find_cases(tmp_path)
    assert outline(cases) == {"Training/c": [("seg01", "task02")], "Validation/c": []}
    assert [case.split for case in cases] == ["train", "val"]


def test_both_lidc_layouts_are_anonymous_and_know_their_patients(tmp_path):
    slices = [f"a/p1/n0/{folder}/slice-{n}.png" for folder in ("images", "mask-0", "mask-1") for n in (10, 2)]
    touch(tmp_path, *slices, "b/images/p2/z-1_c0.png", "b/gt/p2/z-1_c0_l0.png", "b/gt/p2/z-1_c0_l1.png")
    cases = find_cases(tmp_path)
    assert [(case.name, case.patient, len(case.masks), case.anonymous) for case in cases] == [
        ("a/p1/n0/slice-2", "p1", 2, True),
        ("a/p1/n0/slice-10", "p1", 2, True),
        ("b/p2/z-1_c0", "p2", 2, True),
    ]


def test_loose_images_keep_their_relative_paths(tmp_path):
    touch(tmp_path, "image_1.png", "image_2.png", "x/scan.v2.nii.gz", "out/c/probability.nii.gz", "out/c/summary.json")
    (tmp_path / "x" / "loop").symlink_to(tmp_path)
    assert list(outline(find_cases(tmp_path, channels=1))) == ["image_1", "image_2", "x/scan.v2"]
    assert list(outline(find_cases(tmp_path / "x/scan.v2.nii.gz"))) == ["scan.v2"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "found none"),
        (["a.png", "a.nii"], "case a: expected one image"),
        (["c/image.nii", "c/ann.nii", "c/ann.nii.gz"], "one mask by rater ann"),
        (["c/image.nii", "c/Ann Lee.nii", "d/image.nii", "d/ann\xa0lee.nii"], "expected one spelling"),
        (["c/image.nii", "c/image_old.nii"], "expected one image"),
        (["train/p/n/images/slice-0.png", "test/p/m/images/slice-0.png"], "patient p: expected one split"),
    ],
)
def test_ambiguous_folders_are_refused(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        find_cases(touch(tmp_path, *names))


CLEAN = "case,image,rater,mask,patient\n01,a/i.nii,007,a/x.nii,None\n01,a/i.nii,7,a/y.nii,None\n"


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
    ],
)
def test_manifests_as_people_save_them(tmp_path, text):
    (tmp_path / "m.csv").write_bytes(text.encode())
    (case,) = find_cases(tmp_path / "m.csv")
    assert (case.name, case.patient, case.images) == ("01", "None", (tmp_path / "a/i.nii",))
    assert [(m.rater, m.path) for m in case.masks] == [("007", tmp_path / "a/x.nii"), ("7", tmp_path / "a/y.nii")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"case,image,mask\n", "expected the columns case, image, rater, mask"),
        (CLEAN.encode("utf-16"), "expected UTF-8"),
        (b"case,image,rater,mask\nc,i.nii,,m.nii", "line 2: expected a value under rater"),
        (b"case,image,rater,mask\nc,i.nii,a,m.nii\nc,j.nii,b,n.nii", "line 3: expected one image"),
        (b"case,image,rater,mask\nc,i.nii,Doe, J,m.nii", "line 2: expected 4 cells"),
        (b"case,image,rater,mask,split\nc,i.nii,a,m.nii,holdout", "found 'holdout'"),
        (b"case,image,rater,mask,patient,split\nc,i.nii,a,m.nii,p,train\nd,j.nii,a,n.nii,p,val", "patient p"),
    ],
)
def test_faulty_manifests_name_the_cause(tmp_path, content, message):
    (tmp_path / "m.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        find_cases(tmp_path / "m.csv")


def test_datalists(tmp_path):
    training = [{"image": "a/image.nii", "label": {"ann": "a/x.nii"}}, {"image": "b.nii", "label": ["x.nii", "y.nii"]}]
    (tmp_path / "d.json").write_text(json.dumps({"name": "x", "training": training, "test": ["c.nii"]}))
    expected = {"a": [("ann", None)], "b": [("rater1", None), ("rater2", None)], "c": []}
    assert outline(find_cases(tmp_path / "d.json")) == expected


def test_the_seeded_split_keeps_patients_whole_whatever_the_order(tmp_path):
    cases = find_cases(touch(tmp_path, *(f"p{p}/n/images/slice-{n}.png" for p in range(10) for n in range(3))))
    split = with_validation(cases, 0.2, seed=1)
    name, held = select_split(split, None)
    assert (name, len(held), len({case.patient for case in held})) == ("val", 6, 2)
    assert with_validation(cases[::-1], 0.2, seed=1) == split[::-1]
    assert with_validation(cases, 0.2, seed=2) != split
    assert select_split(with_validation(cases, 0, seed=1), None)[0] == "all"
