import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.data import get_testdata_file
from pydicom.uid import RLELossless
from scipy.spatial.transform import Rotation

from dicom_files import AFFINE, ring, write_series, write_structure_set
from files import dice, save
from multirater.data.cases import MaskFile
from multirater.data.geometry import on_grid_of
from multirater.data.images import read_file, read_image
from multirater.data.labels import read_label_file
from multirater.data.layouts import find_cases
from multirater.data.structures import case_masks, find_structures
from multirater.data.survey import survey
from multirater.errors import InputError

VOLUME = np.random.default_rng(0).integers(-1000, 1000, (12, 10, 5))


def masks_in(path, image, structures=None):
    labels = read_label_file(MaskFile(path, "a"), image)
    return {
        name: own["a"] for name, own in case_masks(labels, structures or find_structures(labels), image.shape).items()
    }


def write_slicer(path, layers, fields, affine=AFFINE):
    """By another writer than ours."""
    image, lps = (
        sitk.GetImageFromArray(np.stack(layers, axis=-1).transpose(2, 1, 0, 3), True),
        np.diag([-1, -1, 1, 1]) @ affine,
    )
    spacing = nib.affines.voxel_sizes(lps)
    image.SetSpacing(spacing), image.SetOrigin(lps[:3, 3]), image.SetDirection((lps[:3, :3] / spacing).ravel())
    for index, own in enumerate(fields):
        for key, value in own.items():
            image.SetMetaData(f"Segment{index}_{key}", str(value))
    sitk.WriteImage(image, path)
    return path


@pytest.mark.parametrize("syntax", [None, RLELossless])
def test_slices_are_ordered_by_position_whatever_their_names_and_numbers(tmp_path, syntax):
    affine = nib.affines.from_matvec(Rotation.from_euler("xy", [20, 70], degrees=True).as_matrix()) @ AFFINE
    paths = write_series(tmp_path / "scan", VOLUME, affine, syntax=syntax)
    shutil.copy(paths[1], tmp_path / "scan/copy.dcm")
    (tmp_path / "scan/notes.txt").write_text("no image")
    (case,) = find_cases(tmp_path, 1, 3)
    image = read_image(case.images, 3)
    assert (case.name, image.modality) == ("scan", "CT")
    assert np.array_equal(image.voxels[0], VOLUME)
    np.testing.assert_allclose(image.affine, affine, atol=1e-4)


def test_jpeg_2000_is_decoded():
    names = ("MR_small_jp2klossless.dcm", "MR_small.dcm")
    packed, plain = (read_file(Path(get_testdata_file(name, download=False)), 2) for name in names)
    assert np.array_equal(packed.voxels, plain.voxels)


def test_a_multi_frame_file_equals_its_slices(tmp_path):
    slices = [pydicom.dcmread(path) for path in write_series(tmp_path / "scan", VOLUME)]
    merged, order = slices[0], [2, 0, 4, 1, 3]
    groups = [pydicom.Dataset() for _ in order]
    for group, index in zip(groups, order, strict=True):
        group.PlanePositionSequence = [pydicom.Dataset()]
        group.PlanePositionSequence[0].ImagePositionPatient = slices[index].ImagePositionPatient
    merged.set_pixel_data(np.array([slices[index].pixel_array for index in order]), "MONOCHROME2", 16)
    merged.PerFrameFunctionalGroupsSequence = groups
    merged.save_as(tmp_path / "all.dcm")
    image = read_file(tmp_path / "all.dcm", 3)
    assert np.array_equal(image.voxels[0], VOLUME)
    np.testing.assert_allclose(image.affine, AFFINE)


def test_two_series_are_told_apart_and_a_gap_is_named(tmp_path):
    first = write_series(tmp_path / "scan", VOLUME, number=1, suffix=".dcm")
    write_series(tmp_path / "scan", -VOLUME, number=7)
    cases = find_cases(tmp_path, 1, 3)
    assert [case.name for case in cases] == ["scan/series1", "scan/series7"]
    assert np.array_equal(read_image(cases[1].images, 3).voxels[0], -VOLUME)
    with pytest.raises(InputError, match="expected one DICOM series of images, found series 1 .*series 7"):
        read_file(tmp_path / "scan", 3)
    first[2].unlink()
    with pytest.raises(InputError, match="every 2.5 mm, found a gap of 5 mm between -27.5 and -22.5 mm"):
        read_file(first[0], 3)


@pytest.mark.parametrize("kept", [100, 400, -20])
def test_a_truncated_slice_is_named_even_at_the_end_of_its_series(tmp_path, kept):
    last = write_series(tmp_path, VOLUME, suffix=".dcm")[-1]
    last.write_bytes(last.read_bytes()[:kept])
    (case,) = find_cases(tmp_path, 1, 3)
    with pytest.raises(InputError, match=last.name):
        read_image(case.images, 3)


def test_contours_are_placed_by_position_and_keep_their_holes(tmp_path):
    write_series(tmp_path / "image", VOLUME)
    image = read_file(tmp_path / "image", 3)
    contours = {"Wall": [ring(2, 8, 1), ring(4, 6, 1), ring(3, 5, 3)], "Never drawn": []}
    expected = np.zeros(VOLUME.shape, bool)
    expected[2:8, 2:8, 1], expected[4:6, 4:6, 1], expected[3:5, 3:5, 3] = True, False, True
    ((name, mask),) = masks_in(write_structure_set(tmp_path / "a.dcm", contours), image).items()
    assert name == "Wall"
    assert np.array_equal(mask, expected)
    with pytest.raises(InputError, match="frame of reference 1.2.3.4, found 9.9"):
        masks_in(write_structure_set(tmp_path / "a.dcm", contours, frame="9.9"), image)
    with pytest.raises(InputError, match="contours on the image's 5 slices, found one from slice 1.50"):
        masks_in(write_structure_set(tmp_path / "a.dcm", {"Wall": [ring(2, 8, 1.5)]}), image)


def test_segments_are_matched_by_name_across_formats(tmp_path):
    write_series(tmp_path / "p/image", VOLUME)
    write_structure_set(tmp_path / "p/ann.dcm", {"Tumour": [ring(4, 6, 2)], "liver": [ring(2, 8, 2)]})
    cropped = np.ones((6, 6, 1), np.uint8)
    inner = np.pad(np.full((2, 2, 1), 3, np.uint8), [(2, 2), (2, 2), (0, 0)])
    fields = [{"Name": "Liver", "Layer": 0, "LabelValue": 1}, {"Name": "tumour", "Layer": 1, "LabelValue": 3}]
    flipped = AFFINE @ nib.affines.from_matvec(np.diag([-1, 1, 1]), [7, 2, 2])
    write_slicer(tmp_path / "p/bo.seg.nrrd", [cropped, inner], fields, flipped)
    (case,) = survey(find_cases(tmp_path, None, 3), 3)
    masks = case_masks(case.labels, find_structures(case.labels), VOLUME.shape)
    assert {name: own["ann"].sum() for name, own in masks.items()} == {"Liver": 36, "Tumour": 4}
    assert all(np.array_equal(own["ann"], own["bo"]) for own in masks.values())


def test_a_segment_inside_another_counts_for_both_and_one_outside_the_image_is_refused(tmp_path):
    image, labels = (
        read_file(save(tmp_path / "image.nii", VOLUME.astype(np.int16), AFFINE), 3),
        np.zeros((12, 10, 5), np.uint8),
    )
    labels[2:8, 2:8, 2], labels[4:6, 4:6, 2] = 5, 1
    fields = [
        {"Name": "liver", "LabelValue": 5},
        {"Name": "tumour", "LabelValue": 1},
        {"Name": "Ödem", "LabelValue": 1},
    ]
    path = write_slicer(tmp_path / "a.seg.nrrd", [labels], fields)
    found = masks_in(path, image, {"liver": (1, 2), "tumour": (2,), "ödem": ()})
    assert {name: mask.sum() for name, mask in found.items()} == {"liver": 36, "tumour": 4, "ödem": 4}
    for shift, message in ((6, "outlines inside the image's shape"), (0.5, "expected the image's origin")):
        write_slicer(path, [labels], fields, AFFINE @ nib.affines.from_matvec(np.eye(3), [shift, 0, 0]))
        with pytest.raises(InputError, match=message):
            masks_in(path, image)


def test_raters_whose_segments_share_no_name_are_refused(tmp_path):
    write_series(tmp_path / "image", VOLUME)
    write_structure_set(tmp_path / "ann.dcm", {"GTV": [ring(4, 6, 2)]})
    write_structure_set(tmp_path / "bo.dcm", {"Segment_1": [ring(4, 6, 2)]})
    with pytest.raises(InputError, match="segment names that raters share, found gtv by ann, segment_1 by bo"):
        find_structures(survey(find_cases(tmp_path), 3)[0].labels)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.int64, np.float64])
@pytest.mark.parametrize("name", ["a.nrrd", "a.mha"])
def test_nrrd_and_metaimage_of_any_number_type(tmp_path, dtype, name):
    sitk.WriteImage(sitk.GetImageFromArray((VOLUME.T % 100).astype(dtype)), tmp_path / name)
    assert np.array_equal(read_file(tmp_path / name, 3).voxels[0], VOLUME % 100)


@pytest.mark.parametrize(
    ("series", "mask", "reference"),
    [
        ("seg/ct-3slice", "seg/liver.dcm", "seg/liver_seg.nrrd"),
        ("seg/23x38x3/image", "seg/23x38x3/seg/label.seg", "seg/23x38x3/nrrd/label.nrrd"),
        ("seg/23x38x3/multiframe/mf.dcm", "seg/23x38x3/seg/label.seg", "seg/23x38x3/nrrd/label.nrrd"),
        ("rtstruct/dicom/image", "rtstruct/dicom/mask/RS.dcm", "rtstruct/reference_mask.nii.gz"),
    ],
)
def test_real_outlines_equal_their_references(real_data, series, mask, reference):
    image = read_file(real_data / "dicom" / series, 3)
    (found,) = masks_in(real_data / "dicom" / mask, image).values()
    assert dice(found, on_grid_of(image, read_file(real_data / "dicom" / reference, 3))[0] > 0) == 1
