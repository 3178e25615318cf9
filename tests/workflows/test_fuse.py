import nibabel as nib
import numpy as np
import pytest

from dicom_files import AFFINE, ring, write_series, write_structure_set
from files import case_folders, contents, fuse, infer, read, rows, save, square
from label_files import train_classifier
from multirater.data.layouts.registry import find_cases, find_labels
from multirater.fusion import staple
from multirater.io.formats import read_file, segment_reader


def one_case(folder, **masks):
    for name, array in {"image": square(0, 3), **masks}.items():
        save(folder / "x" / f"{name}.nii", array)
    return folder


@pytest.mark.parametrize("shape", [(21, 30), (21, 18, 15)])
def test_staple_on_files_equals_the_function_and_keeps_the_grid(tmp_path, shape):
    data = case_folders(tmp_path / "data", 2, shape, affine=AFFINE)
    written = nib.load(fuse(data, tmp_path / "out", "--method", "staple") / "case1/probability.nii.gz")
    expected = staple([read(data / f"case1/{name}.nii.gz") for name in ("dilated", "eroded", "unchanged")])
    np.testing.assert_allclose(written.get_fdata(), expected.probability, atol=1e-6)
    np.testing.assert_allclose(written.affine, AFFINE, atol=1e-6)
    assert np.array_equal(read(tmp_path / "out/case1/consensus.nii.gz"), expected.consensus)


@pytest.mark.parametrize("method", ["vote", "mean", "weighted"])
def test_an_empty_mask_votes_and_a_tie_is_included(tmp_path, method):
    out = fuse(one_case(tmp_path / "data", a=square(2, 8), b=square(0, 0)), tmp_path / "out", "--method", method)
    assert np.array_equal(read(out / "x/probability.nii.gz"), square(2, 8) / 2)
    assert np.array_equal(read(out / "x/consensus.nii.gz"), square(2, 8))


@pytest.mark.parametrize("method", ["vote", "staple", "weighted"])
def test_a_tie_between_labels_is_never_a_new_label(tmp_path, method):
    both = square(1, 4, value=2) + square(12, 15, value=6)
    data = one_case(tmp_path / "data", a=both + square(6, 8, value=2), b=both + square(6, 8, value=6))
    out = fuse(data, tmp_path / "out", "--method", method)
    assert np.array_equal(read(out / "x/consensus.nii.gz"), both + square(6, 8, value=6))
    assert np.array_equal(read(out / "x/label_2/consensus.nii.gz"), square(1, 4))
    nested = fuse(data, tmp_path / "nested", "--structures", "{'all': [2, 6], 'six': [6]}")
    assert read(nested / "x/all/consensus.nii.gz").sum() == 22


def test_a_faulty_case_is_named_and_the_rest_are_fused(tmp_path):
    data = case_folders(tmp_path / "data", 2)
    (data / "case0/eroded.nii.gz").write_bytes(b"cut")
    with pytest.raises(SystemExit, match="case0, rater eroded"):
        fuse(data, tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").glob("[!.]*")] == ["case1"]


def test_a_table_keeps_its_names(tmp_path):
    (tmp_path / "labels.csv").write_text("image,a,b,c\n=1+1,-2,-2,5\n007,5,,\ntied,5,-2,\nnobody,,,\n")
    out = fuse(tmp_path / "labels.csv", tmp_path / "out", "--method", "vote")
    assert [list(row.values()) for row in rows(out / "labels.csv")] == [["007", "5"], ["'=1+1", "-2"], ["tied", "-2"]]
    with pytest.raises(SystemExit, match="staple.*for masks"):
        fuse(tmp_path / "labels.csv", tmp_path / "out", "--method", "staple")


def test_outputs_never_replace_inputs_or_pass_for_them(trained, tmp_path):
    (table := tmp_path / "labels.csv").write_text("image,a,b,Ground Truth\nx,1,1,2\n")
    data = case_folders(tmp_path / "data", 2)
    (data / "case0/eroded.nii.gz").rename(data / "case0/consensus.nii.gz")
    before = contents(tmp_path)
    for job, message in (
        (lambda: fuse(table, tmp_path, "--overwrite"), "labels.csv.* input"),
        (lambda: train_classifier(table, tmp_path, overwrite=True), "the labels.*--output_dir"),
        (lambda: fuse(data, data), "case0 .*consensus.nii.gz.*--output_dir"),
        (lambda: infer(trained, data, data, overwrite=True), "case0 .*--output_dir"),
    ):
        with pytest.raises(SystemExit, match=message):
            job()
    assert contents(tmp_path) == before
    assert find_labels(table).raters == ["a", "b"]
    cases = find_cases(data)
    infer(trained, data, fuse(data, data / "fused").with_name("predicted"))
    assert find_cases(data) == cases


def test_the_reference_casts_no_vote(tmp_path):
    data = one_case(tmp_path / "data", ann=square(2, 8), gold=square(9, 14))
    assert np.array_equal(
        read(fuse(data, tmp_path / "out", "--reference", "gold") / "x/consensus.nii.gz"), square(2, 8)
    )
    (data / "x/ann.nii").unlink()
    with pytest.raises(SystemExit, match="gold casts no vote, and is the only rater"):
        fuse(data, tmp_path / "other", "--reference", "gold")


def test_a_rater_who_is_careless_in_other_cases_loses_to_a_careful_one_only_if_raters_are_named(tmp_path):
    for case in range(1, 4):
        masks = {"ann": square(4, 10), "bob": square(4, 10), "cy": square(case, 8)} if case > 1 else {}
        for rater, mask in (masks or {"ann": square(4, 10), "cy": square(2, 12)}).items():
            save(tmp_path / f"data/{rater}/case{case}.nii", mask)
    assert np.array_equal(read(fuse(tmp_path / "data", tmp_path / "out") / "case1/consensus.nii.gz"), square(4, 10))
    anonymous = fuse(tmp_path / "data", tmp_path / "anonymous", "--raters", "anonymous")
    assert 36 < read(anonymous / "case1/consensus.nii.gz").sum() < 100


def test_a_planning_systems_export_goes_back_as_rtstruct_and_seg(tmp_path):
    write_series(tmp_path / "data", np.zeros((16, 16, 3)))
    for rater, high in (("ann", 9), ("bob", 10), ("cy", 12)):
        contours = {"GTV": [ring(2, high, 1), ring(4, 6, 1)], "Node": [ring(12, 14, 2)]}
        path = write_structure_set(tmp_path / f"data/RS_{rater}.dcm", contours)
    out = fuse(path.parent, tmp_path / "out", "--rtstruct", "True", "--dicom_seg", "True") / "data"
    scan = read_file(tmp_path / "data", 3)
    gtv, node = segment_reader(out / "structures.dcm")(out / "structures.dcm", scan)
    (segment,) = segment_reader(out / "GTV/segments.dcm")(out / "GTV/segments.dcm", scan)
    assert (gtv.name, node.name, node.voxels.sum()) == ("GTV", "Node", 4)
    assert np.array_equal(gtv.voxels[..., 1], square(2, 10) - square(4, 6))
    assert np.array_equal([gtv.voxels, segment.voxels], [read(out / "GTV/consensus.nii.gz")] * 2)


def test_without_a_dicom_series_the_other_outputs_are_still_written(tmp_path):
    with pytest.raises(SystemExit, match="Case x has its NIfTI outputs, but lacks a DICOM one.*is not DICOM"):
        fuse(one_case(tmp_path / "data", a=square(2, 8)), tmp_path / "out", "--rtstruct", "True")
    assert read(tmp_path / "out/x/consensus.nii.gz").sum() == 36
