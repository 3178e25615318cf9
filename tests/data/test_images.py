import nibabel as nib
import numpy as np
import PIL.Image
import pydicom
import pytest
from pydicom.data import get_testdata_file

from files import save, square
from multirater.data.geometry import on_grid_of
from multirater.data.images import read_file
from multirater.errors import InputError

RAMP = np.arange(20 * 24, dtype=np.uint16).reshape(20, 24)
AFFINE = nib.affines.from_matvec(np.diag([0.5, 2, 3]), [10, -20, 30])


@pytest.mark.parametrize(
    ("stored", "channels", "shape"),
    [
        ((), 1, (20, 24)),
        ((1,), 1, (20, 24, 1)),
        ((4,), 4, (20, 24)),
        ((1, 4), 4, (20, 24, 1)),
        ((1, 1, 2), 2, (20, 24, 1)),
    ],
)
def test_2d_files_get_the_right_channels(tmp_path, stored, channels, shape):
    array = np.multiply.outer(RAMP, np.arange(1, channels + 1, dtype=np.uint16).reshape(stored))
    image = read_file(save(tmp_path / "i.nii", array), 2)
    assert image.shape == shape
    assert np.array_equal(image.voxels[..., 0], [RAMP * k for k in range(1, channels + 1)])


@pytest.mark.parametrize("name", ["i.png", "i.tif"])
def test_pictures_keep_16_bits_and_are_column_row(tmp_path, name):
    PIL.Image.fromarray(RAMP).save(tmp_path / name)
    assert np.array_equal(read_file(tmp_path / name, 2).voxels[0, ..., 0], RAMP.T)


def test_grey_saved_as_rgb_is_one_channel(tmp_path):
    grey = np.stack([square(2, 5)] * 3, axis=-1)
    assert len(read_file(save(tmp_path / "grey.png", grey), 2).voxels) == 1
    assert len(read_file(save(tmp_path / "colour.png", grey * np.uint8([1, 2, 3])), 2).voxels) == 3


def test_metaimage_lies_where_its_header_says(tmp_path):
    header = "NDims = 3\nDimSize = 20 24 1\nElementSpacing = 0.5 2 3\nOffset = -10 20 30\nElementType = MET_USHORT\n"
    (tmp_path / "i.mha").write_bytes(f"{header}ElementDataFile = LOCAL\n".encode() + RAMP.T.tobytes())
    image = read_file(tmp_path / "i.mha", 2)
    assert np.array_equal(image.voxels[0, ..., 0], RAMP)
    assert np.allclose(image.affine, AFFINE @ np.diag([-1, -1, 1, 1]))


def test_a_dicom_slice_is_in_hounsfield_units():
    path = pydicom.examples.get_path("ct")
    dicom, image = pydicom.dcmread(path), read_file(path, 2)
    assert image.modality == "CT"
    assert np.array_equal(image.voxels[0, ..., 0], dicom.pixel_array.T + int(dicom.RescaleIntercept))
    with pytest.raises(InputError, match="found DICOM SEG"):
        read_file(type(path)(get_testdata_file("liver_1frame.dcm", download=False)), 2)


def test_a_mask_follows_its_header_onto_the_image(tmp_path):
    volume = np.arange(60, dtype=np.int16).reshape(3, 4, 5)
    image = read_file(save(tmp_path / "i.nii", volume, AFFINE), 3)
    turned = nib.Nifti1Image(volume, AFFINE).as_reoriented([[2, -1], [0, 1], [1, -1]])
    mask = read_file(save(tmp_path / "m.nii", np.asarray(turned.dataobj), turned.affine + np.eye(4, k=1) * 1e-6), 3)
    assert np.array_equal(on_grid_of(image, mask)[0], volume)


@pytest.mark.parametrize(
    ("change", "found"), [(np.eye(4, k=3) * 10, r"origin \[20.0"), (np.diag([0.5, 0, 0, 0]), r"spacing \[1.0")]
)
def test_a_mask_elsewhere_is_refused_with_both_values(tmp_path, change, found):
    image = read_file(save(tmp_path / "i.nii", RAMP, AFFINE), 2)
    with pytest.raises(InputError, match=rf"origin \[10.0.*spacing \[0.5.*found.*{found}"):
        on_grid_of(image, read_file(save(tmp_path / "m.nii", RAMP, AFFINE + change), 2))


def test_faulty_files_are_named(tmp_path):
    whole = save(tmp_path / "whole.nii.gz", RAMP).read_bytes()
    (tmp_path / "cut.nii.gz").write_bytes(whole[:-40])
    header = nib.Nifti1Header()
    header.set_data_shape((30_000,) * 3)
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(4))
    save(tmp_path / "volume.nii", np.zeros((20, 20, 20), np.uint8))
    for name, message in {
        "cut.nii.gz": "cannot be read",
        "huge.nii": "claims",
        "volume.nii": r"2D.*20, 20, 20",
    }.items():
        with pytest.raises(InputError, match=f"{name}: .*{message}"):
            read_file(tmp_path / name, 2)
