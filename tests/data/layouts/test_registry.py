import json

import numpy as np
import pytest

from data.data_sets import areas_in, read_set, touch, write_case
from dicom_files import AFFINE, write_series
from files import save, square
from multirater.data.layouts.registry import check_apart, find_cases, find_labels
from multirater.errors import InputError
from multirater.system.outputs import OutputFolder


def summary(cases):
    return {case.name: [(mask.rater, mask.structure) for mask in case.annotations] for case in cases}


def test_case_folders_ignore_litter(tmp_path):
    touch(tmp_path, "é 1/IMAGE.NII.GZ", "é 1/007.nii", "é 1/7.png", "é 1/._image.nii.gz", "é 1/notes.txt")
    touch(tmp_path, "b/image_t1.nii", "b/image_t2.nii", "b/ann/liver.nii", "__MACOSX/b/image.nii", ".DS_Store")
    touch(tmp_path, "b/image_t1.json", "b/Thumbs.db", "b/bob.hdr", "b/bob.img")
    cases = find_cases(tmp_path)
    assert summary(cases) == {"b": [("bob", None), ("ann", "liver")], "é 1": [("007", None), ("7", None)]}
    assert cases[0].images == {"t1": tmp_path / "b/image_t1.nii", "t2": tmp_path / "b/image_t2.nii"}
    assert [case.skipped for case in cases] == [(), ()]


def test_qubiq_names_and_split_folders(tmp_path):
    touch(tmp_path, "Training/c/image.nii.gz", "Training/c/task02_seg01.nii.gz", "Validation/c/image.nii.gz")
    cases = find_cases(tmp_path)
    assert summary(cases) == {"Training/c": [("seg01", "task02")], "Validation/c": []}
    assert [case.split for case in cases] == ["train", "val"]


def test_both_lidc_layouts_are_anonymous_and_know_their_patients(tmp_path):
    slices = [f"a/p1/n0/{folder}/slice-{n}.png" for folder in ("images", "mask-0", "mask-1") for n in (10, 2)]
    touch(tmp_path, *slices, "b/images/p2/z-1_c0.png", "b/gt/p2/z-1_c0_l0.png", "b/gt/p2/z-1_c0_l1.png")
    touch(tmp_path, "a/p1/n0/mask-2/slice-2.xcf")
    cases = find_cases(tmp_path)
    assert [(c.name, c.patient, len(c.annotations), len(c.skipped), c.anonymous) for c in cases] == [
        ("a/p1/n0/slice-2", "p1", 2, 1, True),
        ("a/p1/n0/slice-10", "p1", 2, 0, True),
        ("b/p2/z-1_c0", "p2", 2, 0, True),
    ]
    assert find_cases(tmp_path / "a", spatial_dims=3)[0].path == tmp_path / "a/p1/n0/images"


def test_loose_images_keep_their_relative_paths(tmp_path):
    touch(tmp_path, "image_1.png", "image_2.png", "x/scan.v2.nii.gz")
    (tmp_path / "x" / "loop").symlink_to(tmp_path)
    assert list(summary(find_cases(tmp_path, channels=1))) == ["image_1", "image_2", "x/scan.v2"]
    assert list(summary(find_cases(tmp_path / "x/scan.v2.nii.gz"))) == ["scan.v2"]


def test_only_unchanged_outputs_are_not_taken_for_raters(tmp_path):
    touch(tmp_path, "c/image.nii", "c/probability.nii")
    OutputFolder(tmp_path, "infer").for_case("c").publish({"rater_1.nii": b"ours", "rater_2.nii": b"ours"})
    (tmp_path / "c/rater_2.nii").write_bytes(b"corrected")
    assert summary(find_cases(tmp_path)) == {"c": [("probability", None), ("rater_2", None)]}


def test_simulated_cases_are_data(tmp_path):
    OutputFolder(tmp_path, "simulate").for_case("c").publish({"image.nii": b"", "eroded.nii": b""})
    assert summary(find_cases(tmp_path)) == {"c": [("eroded", None)]}


def test_outputs_do_not_go_among_masks(tmp_path):
    cases = find_cases(touch(tmp_path, "c/image.nii", "c/ann/liver.nii"))
    check_apart(cases, tmp_path / "out")
    with pytest.raises(InputError, match="holds the mask liver.nii"):
        check_apart(cases, tmp_path)


@pytest.mark.parametrize(("file", "named"), [("bob.xcf", "bob.xcf"), ("bob/a.roi", "a.roi"), ("all/bob/a.nii", "bob")])
def test_an_unread_file_where_a_raters_would_be_is_named(tmp_path, file, named):
    touch(write_case(tmp_path / "c", {}), file)
    with pytest.raises(InputError, match=f"{named} cannot be read as one"):
        read_set(tmp_path)
    write_case(tmp_path / "c", {"ann": square(3, 9)})
    assert read_set(tmp_path).notes == [f"{named} cannot be read as a rater's mask, and casts no vote in c."]


def test_a_folder_of_slices_is_one_mask(tmp_path):
    mask = np.dstack([square(3, 9)] * 3)
    write_series(tmp_path / "image", mask * 100.0)
    write_series(tmp_path / "ann", mask.astype(int), number=2)
    write_series(tmp_path / "bob", mask.astype(int), number=3)
    save(tmp_path / "cy.nii", mask, AFFINE)
    for index in range(3):
        save(tmp_path / f"di/slice-{index}.png", mask[..., index] * 255)
    assert areas_in(tmp_path) == {"foreground": dict.fromkeys(["ann", "bob", "cy", "di"], 108)}


@pytest.mark.parametrize(
    ("names", "message"), [([], "holds no case"), (["c/image.nii", "c/image_old.nii"], "has the images image.nii, ")]
)
def test_ambiguous_folders_are_refused(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        find_cases(touch(tmp_path, *names))


def test_datalists(tmp_path):
    training = [{"image": "a/image.nii", "label": {"ann": "a/x.nii"}}, {"image": "b.nii", "label": ["x.nii", "y.nii"]}]
    training[0]["patient_id"] = 7
    (tmp_path / "d.json").write_text(json.dumps({"name": "x", "training": training, "test": ["c.nii"]}))
    cases = find_cases(tmp_path / "d.json")
    assert summary(cases) == {"a": [("ann", None)], "b": [("rater1", None), ("rater2", None)], "c": []}
    assert [(case.patient, case.split) for case in cases] == [("7", "train"), ("b", "train"), ("c", "test")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"training": [], "external": [{"image": "a.nii"}]}', "cases under 'external'"),
        ('{"training": [{"label": "a.nii"}, {"image": "b.nii"}]}', "faulty entry"),
        ("[1", "is no datalist"),
    ],
)
def test_faulty_datalists_name_the_cause(tmp_path, text, message):
    (tmp_path / "d.json").write_text(text)
    with pytest.raises(InputError, match=message):
        find_cases(tmp_path / "d.json")


def test_monai_labels_studies_are_matched_by_label_info(tmp_path):
    labels = square(3, 9) + square(5, 7)
    save(tmp_path / "scan.nii.gz", labels)
    stored = {"rater_ann": (labels, ["liver", "tumour"]), "rater_bob": (2 * labels % 3, ["Tumour", "Liver"])}
    index = {}
    for tag, (mask, names) in stored.items():
        save(tmp_path / "labels" / tag / "scan.nii.gz", mask)
        index[tag] = {"info": {"label_info": [{"name": name, "idx": k} for k, name in enumerate(names, start=1)]}}
    (tmp_path / "datastore_v2.json").write_text(json.dumps({"objects": {"scan": {"labels": index}}}))
    assert areas_in(tmp_path, "scan") == {"Liver": {"ann": 32, "bob": 32}, "Tumour": {"ann": 4, "bob": 4}}
    save(tmp_path / "labels/rater_bob/scan.nii.gz", labels + square(5, 7))
    with pytest.raises(InputError, match="value 3, which its label_info lacks"):
        areas_in(tmp_path, "scan")


def test_masks_and_class_labels_are_not_taken_for_each_other(tmp_path):
    (tmp_path / "labels.csv").write_text("image,ann\nx,cat")
    assert find_labels(tmp_path).classes == ["cat"]
    with pytest.raises(InputError, match="has class labels"):
        find_cases(tmp_path / "labels.csv")
    (tmp_path / "masks.csv").write_text("case,image,rater,mask\nc,i.nii,ann,m.nii")
    with pytest.raises(InputError, match="is no table of class labels"):
        find_labels(tmp_path / "masks.csv")
