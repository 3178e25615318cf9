import numpy as np
import pytest

from data.data_sets import areas_in, masks_in, read_set
from dicom_files import edit, ring, write_segmentation, write_series, write_structure_set
from multirater.data.layouts.registry import find_cases
from multirater.errors import InputError

BOTH = {"GTV": {"ann": 50, "bob": 72}}


def box(size, low=2):
    return [ring(low, low + size, height) for height in (1, 2)]


def export(folder, files, patient=1):
    """A CT of 3 slices, and an RTSTRUCT for each of ``files``, from its name, contours and header fields."""
    volume = np.random.default_rng(patient).integers(-1000, 200, (16, 16, 3))
    identity = {"PatientID": f"P{patient}", "FrameOfReferenceUID": f"1.2.{patient}"}
    slices = write_series(folder, volume, number=patient, suffix=".dcm")
    for path in slices:
        edit(path, lambda header: header.update(identity))
    for name, contours, fields in files:
        (folder / name).parent.mkdir(exist_ok=True)
        path = write_structure_set(folder / name, contours, frame=f"1.2.{patient}")
        edit(path, lambda header, fields=fields: header.update(identity | fields))
    return slices


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("RS_{patient}_{rater}.dcm", "StudyID"),
        ("RS.1.2.{number}.{patient_number}.dcm", "OperatorsName"),
        ("RS.1.2.{number}.{patient_number}.dcm", "StructureSetLabel"),
        ("case{patient_number}_{rater}.dcm", "StudyID"),
        ("{rater}/{patient}.dcm", "StudyID"),
    ],
)
@pytest.mark.parametrize("flat", [True, False])
def test_a_file_per_observer_for_several_patients(tmp_path, name, field, flat):
    for patient in (1, 2):
        files = []
        for number, rater in enumerate(("ann", "bob"), start=5):
            file = name.format(patient=f"P{patient}", patient_number=patient, rater=rater, number=number)
            files.append((file, {"GTV": box(number, 2 * patient)}, {field: rater}))
        export(tmp_path if flat else tmp_path / f"P{patient}", files, patient)
    assert areas_in(tmp_path, "P2") == BOTH
    assert [masks["GTV"]["ann"][2, 2, 1] for masks in masks_in(tmp_path).values()] == [True, False]
    assert [case.name for case in find_cases(tmp_path, spatial_dims=3, channels=1)] == ["P1", "P2"]


def test_files_that_name_nobody_are_anonymous_raters(tmp_path):
    for patient in (1, 2):
        export(tmp_path, [(f"RS.1.{patient}.{size}.dcm", {"GTV": box(size)}, {}) for size in (5, 6)], patient)
    assert areas_in(tmp_path, "P1") == {"GTV": {"rater1": 50, "rater2": 72}}
    assert read_set(tmp_path).anonymous


def test_a_seg_beside_a_structure_set_with_another_name_for_the_structure(tmp_path):
    slices = export(tmp_path, [("RS_ann.dcm", {"GTVp": box(5), "BODY": box(12)}, {})])
    mask = np.zeros((16, 16, 3), bool)
    mask[2:8, 2:8, 1:] = True
    write_segmentation(tmp_path / "SEG_bob.dcm", slices, [("GTV_bob", mask)])
    assert areas_in(tmp_path, structures={"GTV": ["GTV", "GTVp"]}) == BOTH
    for path in slices:
        path.unlink()
    assert areas_in(tmp_path, structures={"GTV": ["GTV", "GTVp"]}) == BOTH


@pytest.mark.parametrize("name", ["{rater}/{structure}.dcm", "{structure}_{rater}.dcm"])
def test_an_observer_may_have_a_file_per_structure(tmp_path, name):
    files = [
        (name.format(rater=rater, structure=structure), {structure: box(size)}, {})
        for rater, size in (("ann", 5), ("bob", 6))
        for structure in ("GTV", "CTV")
    ]
    export(tmp_path, files)
    assert areas_in(tmp_path) == BOTH | {"CTV": BOTH["GTV"]}


def test_observers_in_one_structure_set(tmp_path):
    contours = {"GTV_ann": box(5), "GTV-bob": box(6), "CTV_ann": box(8), "Lung_L": box(3), "Lung_R": box(3, 9)}
    export(tmp_path, [("RS.dcm", contours, {})])
    assert areas_in(tmp_path, reference="bob") == {"CTV": {"ann": 128}} | BOTH
    assert "left out: Lung_L, Lung_R." in read_set(tmp_path).notes[1]
    whole_names = {"GTV_ann": [], "GTV-bob": []}
    assert areas_in(tmp_path, structures=whole_names) == {"GTV_ann": {"RS": 50}, "GTV-bob": {"RS": 72}}


@pytest.mark.parametrize(
    ("first", "second", "low"),
    [("PTV_70", "PTV_54", 2), ("GTV_Mass", "GTV_Edema", 2), ("Bowel_small", "Bowel_large", 9)],
)
def test_other_endings_are_no_observers(tmp_path, first, second, low):
    export(tmp_path, [("ann.dcm", {first: box(5), second: box(6, low)}, {})])
    assert areas_in(tmp_path) == {first: {"ann": 50}, second: {"ann": 72}}


def test_numbered_observers_are_named_by_asking_for_their_structure(tmp_path):
    export(tmp_path, [("RS.dcm", {"GTV_1": box(5), "GTVp_2": box(6)}, {})])
    assert areas_in(tmp_path, structures={"GTV": ["GTVp"]}) == {"GTV": {"1": 50, "2": 72}}


def test_a_structure_that_is_there_under_its_own_name_gains_no_observers(tmp_path):
    export(tmp_path, [("ann.dcm", {"GTV": box(5), "GTV_old": box(6), "GTV_new": box(7)}, {})])
    assert areas_in(tmp_path, structures={"GTV": []}) == {"GTV": {"ann": 50}}


def test_contours_without_their_scan_keep_their_volumes(tmp_path):
    for path in export(
        tmp_path, [(f"{name}.dcm", {"GTV": box(size)}, {}) for name, size in (("ann", 25), ("bob", 30))]
    ):
        path.unlink()
    (case,) = read_set(tmp_path).checked().cases
    volumes = np.array(list(areas_in(tmp_path)["GTV"].values())) * case.image.spacing.prod()
    assert volumes == pytest.approx(2 * np.array([25, 30]) ** 2 * 0.8 * 0.6 * 2.5, rel=0.01)


def test_two_series_that_a_structure_set_may_belong_to_are_refused(tmp_path):
    for number in (1, 2):
        write_series(tmp_path, np.zeros((16, 16, 3)), number=number)
    write_structure_set(tmp_path / "ann.dcm", {"GTV": box(5)})
    with pytest.raises(InputError, match="ann.dcm does not say which of the series series1, series2"):
        find_cases(tmp_path)
