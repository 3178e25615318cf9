import numpy as np
import pytest

from data.data_sets import read_set, touch, write_case
from dicom_files import image_dataset, write
from files import save, square
from multirater.data.checks import listing_faults, missing_masks
from multirater.data.layouts.registry import find_cases, find_labels
from multirater.errors import InputError, raise_faults

MASK = square(3, 9)
IMAGE = np.random.default_rng(0).integers(0, 256, (16, 16), np.uint8)


def write_slices(root, patients):
    """A DICOM image and a mask in each of some folders, each in a study of its own."""
    for index, (name, patient) in enumerate(patients.items()):
        save(root / name / "ann.png", MASK)
        dataset = image_dataset(IMAGE // (index + 1), PatientID=patient, StudyInstanceUID=f"1.2.{index}")
        write(root / name / "image.dcm", dataset)
    return root


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a.png", "a.nii"], "Case a has two images"),
        (["c/image.nii", "c/ann.nii", "c/ann.nii.gz"], "two masks by rater ann"),
        (["c/image.nii", "c/Ann Lee.nii", "d/image.nii", "d/ann\xa0lee.nii"], "Use one spelling"),
        (["train/p/n/images/slice-0.png", "test/p/m/images/slice-0.png"], "Patient p is in two splits"),
        (["train/sub-1_a/image.nii", "val/sub-1_b/image.nii"], "Patient sub-1 is in two splits"),
        ([f"{top}/c/{file}.nii" for top in ("train_v2", "eval") for file in ("image", "a")], "folder eval is beside"),
    ],
)
def test_faults_that_show_in_the_listing(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        raise_faults(listing_faults(find_cases(touch(tmp_path, *names))))


def test_a_copy_in_another_format_may_not_be_in_another_split(tmp_path):
    write_case(tmp_path / "train/c", {"ann": MASK}, ".png", image=IMAGE)
    write_case(tmp_path / "train/d", {"ann": MASK}, image=IMAGE.astype(np.float32))
    write_case(tmp_path / "test/e", {"ann": MASK})
    assert [case.case.patient for case in read_set(tmp_path).checked().cases] == ["test/e", "train/c", "train/c"]
    write_case(tmp_path / "test/e", {"ann": MASK}, image=IMAGE[::-1])
    with pytest.raises(InputError, match=r"One image is in two splits: test \(case test/e\) and train"):
        read_set(tmp_path).checked()


def test_copies_are_found_among_class_labels_too(tmp_path):
    for name, image in {"a": IMAGE, "b": IMAGE, "c": IMAGE // 2}.items():
        save(tmp_path / f"{name}.png", image)
    (tmp_path / "labels.csv").write_text("image,ann\na.png,1\nb.png,1\nc.png,1")
    labels, faults = find_labels(tmp_path).checked(will_split=True)
    assert ([case.patient for case in labels.cases], faults) == (["a.png", "a.png", "c.png"], [])
    (tmp_path / "labels.csv").write_text("image,ann,split\na.png,1,train\nb.png,,test\nc.png,1,test")
    (fault,) = find_labels(tmp_path).checked()[1]
    assert "One image is in two splits" in str(fault)


def test_a_dicom_patient_may_not_be_in_two_splits_unless_the_data_says_otherwise(tmp_path):
    write_slices(tmp_path, {"train/c": "P7", "test/d": "P7"})
    with pytest.raises(InputError, match="DICOM patient P7 is in two splits"):
        read_set(tmp_path).checked()
    (tmp_path / "test/d/patient.txt").write_text("another")
    assert not read_set(tmp_path).faults


def test_dicom_patients_stay_whole_but_an_anonymisers_id_is_nobodys(tmp_path):
    write_slices(tmp_path, {"a": "P7", "b": "P7", "c": "Anonymous", "d": "Anonymous", "e": "", "f": ""})
    assert [case.case.patient for case in read_set(tmp_path).cases] == list("aacdef")


def test_a_faulty_case_stops_only_work_that_needs_it(tmp_path, caplog):
    for name, raters in {"c": "ab", "d": "a", "e": "ab", "unlabelled": ""}.items():
        write_case(tmp_path / name, dict.fromkeys(raters, MASK))
    (tmp_path / "e/b.nii").write_bytes(b"cut short")
    data = read_set(tmp_path).checked(["c", "d"])
    assert "left out: unlabelled" in caplog.text
    assert "e/b.nii" in caplog.text
    missing = list(missing_masks(data.cases, data.structures))
    assert missing == ["Rater b has no mask of foreground, and so no vote, in 1 case(s): d."]
    with pytest.raises(InputError, match="Case e, rater b"):
        data.checked()
