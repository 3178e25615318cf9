import json

import numpy as np
import pytest

from data.data_sets import areas_in, masks_in, read_set, write_case, write_slicer
from dicom_files import AFFINE
from files import save, square
from multirater.data.layouts.registry import find_cases
from multirater.errors import InputError

NOISE = np.random.default_rng(0).integers(0, 256, (2, 16, 16), np.uint8)


def write(root, form, cases=("c1", "c2"), raters=("ann", "bob")):
    """The cases' squares are apart. The first rater's have 25 pixels, and the second's 36."""
    for start, case in zip((1, 8), cases, strict=False):
        for size, rater in enumerate(raters, start=5):
            save(root / form.format(case=case, rater=rater), square(start, start + size, value=255))
    return root


def areas(root, **settings):
    return {case: areas_in(root, case, **settings) for case in masks_in(root, **settings)}


@pytest.mark.parametrize("cases", [("c1", "c2"), ("smith", "jones")])
@pytest.mark.parametrize(
    ("form", "structure"),
    [
        ("{case}/{rater}.nii", "foreground"),
        ("{rater}/{case}.png", "foreground"),
        ("masks/{rater}/seg_{case}_{rater}.nii", "foreground"),
        ("{case}/{rater}/liver.nii", "liver"),
        ("{rater}/{case}/liver.nii", "liver"),
        ("{rater}/{case}/mask.nii", "foreground"),
        ("labels/{rater}/{case}/export/segmentations/{case}_liver.nii", "liver"),
        ("study/{rater}/{case}/seg/liver.nii", "liver"),
        ("{case}_{rater}.nii", "foreground"),
        ("labelsTr_{rater}/{case}.nii", "foreground"),
    ],
)
def test_raters_are_told_from_cases_in_every_folder_layout(tmp_path, form, structure, cases):
    assert areas(write(tmp_path, form, cases)) == dict.fromkeys(cases, {structure: {"ann": 25, "bob": 36}})


def test_names_outweigh_cases_that_look_alike(tmp_path):
    for case in ("01", "02"):
        for size, rater in enumerate(("ann", "bob"), start=5):
            save(tmp_path / rater / f"{case}.nii", square(0, size))
    assert areas_in(tmp_path, "02") == {"foreground": {"ann": 25, "bob": 36}}


def test_a_rater_who_drew_elsewhere_does_not_swap_raters_and_cases(tmp_path):
    for shift, case in enumerate(("a1", "a2", "a3")):
        for rater, start in {"ann": 1, "bob": 8, "cy": 1}.items():
            save(tmp_path / rater / case / "liver.nii", np.roll(square(start, start + 6), shift, axis=0))
    assert list(masks_in(tmp_path)) == ["a1", "a2", "a3"]


@pytest.mark.parametrize("form", ["{case}/{rater}/", "{rater}/{case}/", "{rater}/{case}/liver/"])
def test_a_folder_of_slices_is_one_mask(tmp_path, form):
    for index in range(2):
        write(tmp_path, f"{form}slice-{index}.png")
    assert list(areas_in(tmp_path, "c2").values()) == [{"ann": 50, "bob": 72}]


def test_a_close_call_is_refused_and_the_layout_settles_it(tmp_path):
    for name in ("a/x", "a/y", "b/x", "b/y"):
        save(tmp_path / f"{name}.nii", square(2, 8))
    with pytest.raises(InputError, match="raters may be x, y or a, b. Pass --layout case_folders .* rater_folders"):
        read_set(tmp_path)
    assert list(masks_in(tmp_path, layout="case_folders")) == ["a", "b"]
    assert list(masks_in(tmp_path, layout="rater_folders")) == ["x", "y"]


def test_one_folder_is_a_case_or_a_rater(tmp_path):
    assert areas(write(tmp_path / "x", "{rater}.nii", ["x"])) == {"x": {"foreground": {"ann": 25, "bob": 36}}}
    assert list(areas(write(tmp_path / "truth", "{case}.nii", raters=["ann"]))) == ["c1", "c2"]


@pytest.mark.parametrize("form", ["{case}/{rater}.nii", "{rater}/{case}.nii", "{rater}/{case}/liver.nii"])
def test_splits_are_kept(tmp_path, form):
    write(tmp_path / "train", form)
    write(tmp_path / "test", form, ["c3"])
    cases = [case.case for case in read_set(tmp_path).checked().cases]
    assert [(case.name, case.split) for case in cases] == [
        ("test/c3", "test"),
        ("train/c1", "train"),
        ("train/c2", "train"),
    ]


@pytest.mark.parametrize("form", ["p/n/mask-{rater}/slice-{case}.png", "gt/p/z{case}_l{rater}.png"])
def test_lidc_needs_no_images(tmp_path, form):
    data = read_set(write(tmp_path, form, (1, 2), (0, 1))).checked()
    assert [(case.case.patient, len(case.labels)) for case in data.cases] == [("p", 2)] * 2
    assert data.anonymous


def test_manifests_and_datalists_need_no_images(tmp_path):
    write(tmp_path, "{case}/{rater}.nii")
    (tmp_path / "m.csv").write_text("case,rater,mask\nc1,ann,c1/ann.nii\nc1,bob,c1/bob.nii")
    (tmp_path / "d.json").write_text(json.dumps({"test": [{"label": {"ann": "c1/ann.nii", "bob": "c1/bob.nii"}}]}))
    for listing in ("m.csv", "d.json"):
        assert areas(tmp_path / listing) == {"c1": {"foreground": {"ann": 25, "bob": 36}}}


def test_the_grid_is_that_of_most_masks(tmp_path):
    for rater, affine in {"ann": np.eye(4), "bob": AFFINE, "cy": AFFINE}.items():
        save(tmp_path / "case1" / f"{rater}.nii", np.dstack([square(2, 8)] * 3), affine)
    data = read_set(tmp_path)
    (case,) = data.cases
    assert (case.case.images, case.case.path.name) == ({}, "ann.nii")
    assert (case.image.shape, case.image.unit) == ((16, 16, 3), "mm")
    assert case.image.spacing == pytest.approx([0.8, 0.6, 2.5])
    assert [str(fault)[:38] for _, fault in data.faults] == ["Case case1, rater ann, on the grid of "]


def test_slicer_files_of_different_extents_share_a_grid(tmp_path):
    write_slicer(tmp_path / "case1/ann.seg.nrrd", np.ones((4, 4, 2)), ["liver"])
    write_slicer(tmp_path / "case1/bob.seg.nrrd", np.ones((6, 3, 3)), ["liver"])
    assert areas(tmp_path) == {"case1": {"liver": {"ann": 32, "bob": 54}}}


def test_work_that_needs_images_refuses_masks_alone_but_prediction_takes_any_file(tmp_path):
    with pytest.raises(InputError, match=r"has masks but no image for the case\(s\) c1, c2, and only audit"):
        find_cases(write(tmp_path, "{rater}/{case}.nii"))
    assert len(find_cases(tmp_path, channels=1)) == 4


@pytest.mark.parametrize(
    "form", ["images/{case}.nii", "images/{case}/image.nii", "{rater}/{case}/CT_IMAGE.nii", "{rater}/{case}/image.nii"]
)
def test_rater_case_structure_finds_its_images(tmp_path, form):
    write(tmp_path, "{rater}/{case}/segmentations/liver.nii")
    for case, image in zip(("c1", "c2"), NOISE, strict=True):
        for rater in ("ann", "bob"):
            save(tmp_path / form.format(case=case, rater=rater), image)
    assert [case.path for case in find_cases(tmp_path)] == [
        tmp_path / form.format(case=case, rater="ann") for case in ("c1", "c2")
    ]
    assert areas_in(tmp_path, "c2") == {"liver": {"ann": 25, "bob": 36}}


def test_a_reference_must_be_a_rater(tmp_path):
    with pytest.raises(InputError, match="--reference gold is no rater of this data. Choose one of ann, bob."):
        read_set(write(tmp_path, "{case}/{rater}.nii"), reference="gold")


def test_a_folder_named_after_one_patient_in_two_splits_is_refused(tmp_path):
    for name in ("train/patient01", "test/Patient01"):
        write_case(tmp_path / name, {"ann": square(2, 8)})
    with pytest.raises(InputError, match="Patient patient01 is in two splits"):
        read_set(tmp_path).checked()
    (tmp_path / "test/Patient01/patient.txt").write_text("another")
    assert len(read_set(tmp_path).checked().cases) == 2
