"""DICOM series, structure sets and Slicer files, from a folder to the fused masks."""

import nibabel as nib
import numpy as np
import pytest

from dicom_files import AFFINE, ring, write_segmentation, write_series, write_structure_set
from multirater.cli import main
from multirater.data.layouts.registry import find_cases
from multirater.errors import InputError
from multirater.io.formats import read_file
from multirater.io.slicer import segmentation_bytes

VOLUME = np.random.default_rng(0).integers(-1000, 1000, (12, 10, 5))
LIVER, TUMOUR = np.zeros((2, *VOLUME.shape), bool)
LIVER[2:8, 2:8, 2] = True
TUMOUR[4:6, 4:6, 2] = True


def fuse(folder, *options):
    main(["fuse", str(folder / "data"), "--output_dir", str(folder / "out"), "--method", "mean", *options])
    return folder / "out/p"


def test_two_series_in_one_folder_are_two_cases(tmp_path):
    write_series(tmp_path / "scan", VOLUME, number=1, suffix=".dcm")
    write_series(tmp_path / "scan", -VOLUME, number=7)
    (tmp_path / "scan/notes.txt").write_text("no image")
    cases = find_cases(tmp_path, spatial_dims=3, channels=1)
    assert [case.name for case in cases] == ["scan/series1", "scan/series7"]
    assert np.array_equal(read_file(cases[1].path, 3).voxels[0], -VOLUME)


@pytest.mark.parametrize("kept", [100, 400, -20])
def test_a_series_with_a_cut_slice_is_a_case_that_names_the_slice(tmp_path, kept):
    last = write_series(tmp_path, VOLUME, suffix=".dcm")[-1]
    last.write_bytes(last.read_bytes()[:kept])
    (case,) = find_cases(tmp_path, spatial_dims=3, channels=1)
    with pytest.raises(InputError, match=last.name):
        read_file(case.path, 3)


def test_segments_are_matched_by_name_across_formats(tmp_path):
    case = tmp_path / "data/p"
    slices = write_series(case / "image", VOLUME)
    write_structure_set(case / "ann.dcm", {"Tumour": [ring(4, 6, 2)], "liver": [ring(2, 8, 2)], "Never drawn": []})
    write_segmentation(case / "bo.dcm", slices, [("liver", LIVER ^ TUMOUR), ("TUMOUR", TUMOUR), ("liver", TUMOUR)])
    image = read_file(case / "image", 3)
    (case / "cy.nrrd").write_bytes(segmentation_bytes(np.array([LIVER, TUMOUR]), ["Liver", "tumour"], image))
    shares = {path.parent.name.lower(): nib.load(path) for path in fuse(tmp_path).glob("*/probability.nii.gz")}
    assert shares.keys() == {"liver", "tumour"}
    assert np.array_equal([shares["liver"].get_fdata(), shares["tumour"].get_fdata()], [LIVER, TUMOUR])
    np.testing.assert_allclose(shares["liver"].affine, AFFINE, atol=1e-5)


def test_a_structure_beyond_the_scan_fails_only_a_run_that_needs_it(tmp_path):
    write_series(tmp_path / "data/p/image", VOLUME)
    write_structure_set(tmp_path / "data/p/ann.dcm", {"GTV": [ring(4, 6, 2)], "Couch": [ring(0, 9, 7)]})
    with pytest.raises(SystemExit, match="Couch of .*ann.dcm"):
        fuse(tmp_path)
    assert np.array_equal(nib.load(fuse(tmp_path, "--structures", "{'GTV': [1]}") / "consensus.nii.gz").dataobj, TUMOUR)


def test_raters_whose_segments_share_no_name_are_refused(tmp_path):
    write_series(tmp_path / "data/p/image", VOLUME)
    write_structure_set(tmp_path / "data/p/ann.dcm", {"GTV": [ring(4, 6, 2)]})
    write_structure_set(tmp_path / "data/p/bo.dcm", {"Segment_1": [ring(4, 6, 2)]})
    with pytest.raises(SystemExit, match="GTV"):
        fuse(tmp_path)
