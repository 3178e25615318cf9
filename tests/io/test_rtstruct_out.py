import shutil
import subprocess

import nibabel as nib
import numpy as np
import pydicom
import pytest
from matplotlib.path import Path as Polygon
from scipy.spatial.transform import Rotation

from dicom_files import AFFINE, edit, write_series
from multirater.errors import InputError
from multirater.io.formats import read_file
from multirater.io.image import from_array
from multirater.io.rtstruct import read_segments, rtstruct_bytes

SHAPE = (22, 18, 4)
OBLIQUE = nib.affines.from_matvec(Rotation.from_rotvec([0.4, -0.7, 0.3]).as_matrix() * [0.7, 0.9, 3], [-120, 35, 410])
TILTED = AFFINE + np.outer([0, 0.8, 0, 0], [0, 0, 1, 0])
GRIDS = {"axial": AFFINE, "feet first": np.diag([-1, 1, -1, 1]) @ AFFINE, "oblique": OBLIQUE, "tilted": TILTED}


def masks():
    """Islands in holes in a ring that touches the image's edge; noise, which has every way of touching; nothing."""
    x, y, z = np.indices(SHAPE)
    rings = np.maximum(np.abs(x - 9), np.abs(y - 8)) // 2 % 2 == 0
    noise = np.random.default_rng(0).random(SHAPE) < [0.2, 0.5, 0.7, 0.9]
    return {"rings": rings & (z != 2), "noise": noise, "empty": np.zeros(SHAPE, bool)}


def written(folder, named, affine=AFFINE):
    write_series(folder / "scan", np.zeros(SHAPE), affine)
    image = read_file(folder / "scan", 3)
    (folder / "structures.dcm").write_bytes(rtstruct_bytes(image, named))
    return folder / "structures.dcm", image


def by_matplotlib(roi, slices):
    """How many contours hold each voxel's centre, placed by the headers of the slices that they refer to."""
    counts = np.zeros(SHAPE, int)
    centres = np.argwhere(np.ones(SHAPE[:2]))
    for contour in roi.get("ContourSequence", ()):
        index = [each.SOPInstanceUID for each in slices].index(contour.ContourImageSequence[0].ReferencedSOPInstanceUID)
        across, down = np.reshape(slices[index].ImageOrientationPatient, (2, 3)).astype(float)
        points = (
            np.reshape(contour.ContourData, (contour.NumberOfContourPoints, 3)) - slices[index].ImagePositionPatient
        )
        assert np.abs(points @ np.cross(across, down)).max() < 1e-4
        pixels = points @ np.transpose([across, down]) / slices[index].PixelSpacing[::-1]
        counts[..., index] += Polygon(pixels).contains_points(centres).reshape(SHAPE[:2])
    return counts


@pytest.mark.parametrize("grid", GRIDS)
def test_holes_and_islands_read_back_here_and_by_another_polygon_test(tmp_path, grid):
    path, image = written(tmp_path, masks(), GRIDS[grid])
    rois = pydicom.dcmread(path).ROIContourSequence
    for (name, mask), segment, roi in zip(masks().items(), read_segments(path, image), rois, strict=True):
        assert segment.name == name
        assert np.array_equal(segment.voxels, mask)
        assert np.array_equal(by_matplotlib(roi, image.headers), mask)
    assert rtstruct_bytes(image, iter(masks().items())) == path.read_bytes()


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed")
@pytest.mark.parametrize("grid", GRIDS)
def test_dciodvfy_finds_no_error(tmp_path, grid):
    named = masks() | dict.fromkeys(["Ödem\\左\n", "é" * 70, "é" * 71], masks()["rings"])
    path, _ = written(tmp_path, named, GRIDS[grid])
    report = subprocess.run(["dciodvfy", path], capture_output=True, errors="replace", check=False).stderr.splitlines()
    assert "RTStructureSet" in report
    assert [line for line in report if "Error" in line] == []


def test_long_and_foreign_names_fit_and_stay_apart(tmp_path):
    path, image = written(tmp_path, dict.fromkeys(["Ödem\\左\n", "é" * 70, "é" * 71], masks()["rings"]))
    assert [segment.name for segment in read_segments(path, image)] == ["Ödem/左", "é" * 32, "é" * 31 + " 2"]


def test_the_patient_is_the_scans_in_any_character_set(tmp_path):
    for path in write_series(tmp_path, np.zeros(SHAPE)):
        edit(path, lambda header: header.update({"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Zoë"}))
    (tmp_path / "out").write_bytes(rtstruct_bytes(read_file(tmp_path, 3), masks()))
    dataset = pydicom.dcmread(tmp_path / "out")
    assert (dataset.PatientName, dataset.PatientID, dataset.StudyInstanceUID) == ("Müller^Zoë", "someone", "1.2.3")


def test_a_source_that_is_no_dicom_series_is_refused():
    with pytest.raises(InputError, match="is not DICOM.*Give the DICOM series"):
        rtstruct_bytes(from_array(np.zeros(SHAPE), 3, AFFINE), masks())
