import numpy as np
import pytest

from data.data_sets import areas_in, masks_in, read_set, write_case, write_slicer
from dicom_files import ring, write_series, write_structure_set
from files import square
from multirater.errors import InputError

MASK = square(3, 9)
NESTED = MASK + square(5, 7)
SWAPPED = 2 * NESTED % 3


def test_values_become_structures_which_may_overlap(tmp_path):
    write_case(tmp_path, {"a": NESTED, "b": NESTED, "empty": MASK * 0})
    assert read_set(tmp_path).structures == {"label_1": (1,), "label_2": (2,)}
    areas = areas_in(tmp_path, structures="{'liver': [1, 2], 'tumour': [2]}")
    assert areas == {"liver": {"a": 36, "b": 36, "empty": 0}, "tumour": {"a": 4, "b": 4, "empty": 0}}


@pytest.mark.parametrize(
    ("masks", "asked", "message"),
    [
        ({"a": MASK, "b": NESTED}, None, r"value 2, which only rater b uses among \[1, 2\]"),
        ({"a": MASK, "b": MASK * 2}, None, "value 1, which only rater a uses"),
        ({"a": MASK}, {"liver": [3]}, "structure liver; they have the value 1"),
        ({"a": MASK}, {"liver": [0]}, "Give positive label values"),
        ({"a": MASK * 0.4}, None, "rater a: .*value 0.4. Save whole label values"),
        ({"a": MASK[1:]}, None, r"rater a: .*\(15, 16\), but its image has \(16, 16\)"),
        ({"a": MASK, "b": np.dstack([MASK] * 3)}, None, r"rater b: .*\(16, 16, 3\)"),
        ({"a": NESTED, "b": MASK * 255}, {"x": [1], "y": [2]}, "value 255, which does not say which of x, y"),
    ],
)
def test_ambiguous_masks_are_refused(tmp_path, masks, asked, message):
    with pytest.raises(InputError, match=message):
        masks_in(write_case(tmp_path, masks), structures=asked)


def test_a_data_set_of_empty_masks_is_remarked_on(tmp_path):
    assert "No mask shows the structure foreground" in read_set(write_case(tmp_path, {"a": MASK * 0})).notes[0]


@pytest.mark.parametrize("file", ["bob.seg.nrrd", "bob.nrrd", "bob/Segmentation.nrrd", "bob/Segmentation.seg.nrrd"])
def test_segments_are_matched_by_name_under_any_file_name(tmp_path, file):
    write_slicer(write_case(tmp_path, {}) / "ann.nrrd", NESTED, ["Left Lung", "tumour"])
    write_slicer(tmp_path / file, SWAPPED, ["tumour", "left_lung"])
    assert areas_in(tmp_path) == {"Left Lung": {"ann": 32, "bob": 32}, "tumour": {"ann": 4, "bob": 4}}
    areas = areas_in(tmp_path, structures={"left-lung": [1, 2], "Tumour": [2]})
    assert areas == {"left-lung": {"ann": 36, "bob": 36}, "Tumour": {"ann": 4, "bob": 4}}


def test_two_segments_of_one_name_are_one_structure(tmp_path):
    write_slicer(write_case(tmp_path, {}, ".png") / "ann.seg.nrrd", NESTED, ["Mass", "mass"])
    assert areas_in(tmp_path) == {"Mass": {"ann": 36}}


def test_segments_with_other_names_count_by_value_only_if_all_raters_number_them_alike(tmp_path):
    asked = {"liver": [1, 2], "tumour": [2]}
    for rater in ("ann", "bob"):
        write_slicer(write_case(tmp_path, {}) / f"{rater}.nrrd", NESTED, ["Leber", "Herd"])
    assert areas_in(tmp_path, structures=asked) == {"liver": {"ann": 36, "bob": 36}, "tumour": {"ann": 4, "bob": 4}}
    assert "Herd, Leber count by label value" in read_set(tmp_path, structures=asked).notes[0]
    with pytest.raises(InputError, match="No mask shows the structure liver; they have Herd, Leber"):
        masks_in(tmp_path, structures={"liver": ["hepar"]})
    write_slicer(tmp_path / "bob.nrrd", SWAPPED, ["Herd", "Leber"])
    with pytest.raises(InputError, match="No mask shows the structure liver"):
        masks_in(tmp_path, structures=asked)


def test_a_structure_that_was_not_asked_for_cannot_fail_a_file(tmp_path):
    write_series(tmp_path / "image", np.zeros((16, 16, 3)))
    write_structure_set(tmp_path / "ann.dcm", {"GTV": [ring(3, 9, 1)], "Couch": [ring(0, 9, 40)]})
    assert areas_in(tmp_path, structures={"GTV": [1]}) == {"GTV": {"ann": 36}}
    with pytest.raises(InputError, match="Couch"):
        masks_in(tmp_path)


def test_one_raters_other_name_for_a_structure_is_refused_with_its_match(tmp_path):
    write_case(tmp_path / "c", {"ann/GTV": MASK, "bob/GTV": MASK, "cy/GTV": MASK})
    write_case(tmp_path / "d", {"ann/GTV": MASK, "bob/GTV": MASK, "cy/primary": square(4, 9)})
    with pytest.raises(InputError, match="Only rater cy has a structure called primary, .* others have GTV"):
        masks_in(tmp_path)
    areas = areas_in(tmp_path, "d", structures="{'GTV': ['GTV', 'primary']}")
    assert areas == {"GTV": {"ann": 36, "bob": 36, "cy": 25}}


def test_one_raters_extra_structure_is_only_remarked_on(tmp_path):
    write_case(tmp_path, {"ann/GTV": MASK, "bob/GTV": MASK, "bob/CTV": square(2, 10)})
    notes = read_set(tmp_path).checked().notes
    assert notes == ["Only rater bob has a structure called CTV, so it is compared with nobody's."]


def test_an_undrawn_template_segment_is_named_and_may_be_no_vote(tmp_path):
    write_slicer(write_case(tmp_path, {}) / "ann.seg.nrrd", NESTED, ["liver", "tumour", "spleen"])
    write_slicer(tmp_path / "bob.seg.nrrd", NESTED, ["liver", "tumour", "spleen"])
    write_slicer(tmp_path / "cy.seg.nrrd", MASK, ["liver", "tumour", "spleen"])
    data = read_set(tmp_path)
    assert list(data.structures) == ["liver", "tumour"]
    assert [note.startswith("Rater cy left a segment empty") for note in data.notes] == [True]
    assert areas_in(tmp_path)["tumour"] == {"ann": 4, "bob": 4, "cy": 0}
    assert areas_in(tmp_path, skip_empty_segments=True)["tumour"] == {"ann": 4, "bob": 4}
