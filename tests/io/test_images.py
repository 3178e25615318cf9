import nibabel as nib
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
import tifffile
from PIL import ImageOps
from scipy.spatial.transform import Rotation

from dicom_files import LPS, write_series
from multirater.errors import InputError
from multirater.io.formats import read_file
from multirater.io.geometry import on_grid_of
from multirater.io.nifti import nifti_bytes

RAMP = np.arange(20 * 24, dtype=np.uint16).reshape(20, 24)
VOLUME = np.arange(60, dtype=np.int16).reshape(3, 4, 5)
AFFINE = nib.affines.from_matvec(np.diag([0.5, 2, 3]), [10, -20, 30])
OBLIQUE = nib.affines.from_matvec(Rotation.from_euler("xz", [20, 50], degrees=True).as_matrix()) @ AFFINE
SHEARED = AFFINE + np.eye(4, k=1) * [0, 0, 0.9, 0]


def save(path, array, affine=AFFINE):
    nib.save(nib.Nifti1Image(array, affine), path)
    return path


def save_with_itk(path, volume, affine):
    image, lps = sitk.GetImageFromArray(volume.T), LPS @ affine
    spacing = nib.affines.voxel_sizes(lps)
    image.SetSpacing(spacing)
    image.SetOrigin(lps[:3, 3])
    image.SetDirection((lps[:3, :3] / spacing).ravel())
    sitk.WriteImage(image, path, useCompression=True)
    return path


def itk_geometry(path):
    image = sitk.ReadImage(path)
    return np.concatenate([image.GetOrigin(), image.GetSpacing(), image.GetDirection()])


@pytest.mark.parametrize("seed", range(3))
def test_a_volume_reads_back_the_same_in_every_format(tmp_path, seed):
    rng = np.random.default_rng(seed)
    volume = rng.integers(0, 3000, rng.integers(5, 12, 3), np.uint16)
    linear = Rotation.random(None, rng).as_matrix() * rng.uniform(0.3, 3, 3) * rng.choice([-1, 1], 3)
    affine = nib.affines.from_matvec(linear, rng.uniform(-200, 200, 3))
    image = read_file(save(tmp_path / "a.nii", volume, affine), 3)
    reoriented = nib.Nifti1Image(volume, affine).as_reoriented(np.c_[rng.permutation(3), rng.choice([-1, 1], 3)])
    nib.save(reoriented, tmp_path / "REORIENTED.NII.GZ")
    nib.save(nib.Nifti2Image(volume.astype(">f8"), affine), tmp_path / "second.nii")
    nib.save(nib.Nifti1Pair(volume, affine), tmp_path / "pair.img")
    write_series(tmp_path / "series", volume, affine)
    placed = ["REORIENTED.NII.GZ", "second.nii", "pair.img", "pair.hdr", "series", "a.nrrd", "a.nhdr", "a.mha", "b.mhd"]
    for name in placed[5:]:
        save_with_itk(tmp_path / name, volume, affine)
    for name in ("É 1.NRRD", "É 1.MHA"):
        (tmp_path / name).write_bytes((tmp_path / f"a{name[3:].lower()}").read_bytes())
        placed.append(name)
    for name in placed:
        other = read_file(tmp_path / name, 3)
        assert np.array_equal(on_grid_of(image, other)[0], volume), name
        assert (other.unit, other.content_hash()) == ("mm", image.content_hash()), name

    np.save(tmp_path / "a.npy", volume)
    nib.save(nib.AnalyzeImage(volume.astype(np.int16), None), tmp_path / "analyze.hdr")
    pages = [PIL.Image.fromarray(page) for page in volume.T]
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:], compression="tiff_lzw")
    sitk.WriteImage(sitk.GetImageFromArray(volume.T.astype(np.float32)), tmp_path / "float.tiff")
    (tmp_path / "slices").mkdir()
    for number, page in enumerate(pages, start=7):
        page.save(tmp_path / f"slices/slice-{number}.png")
    for name in ("a.npy", "analyze.hdr", "a.tif", "float.tiff", "slices"):
        assert np.array_equal(read_file(tmp_path / name, 3).voxels[0], volume), name


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("channels", [1, 3])
def test_a_picture_reads_back_the_same_in_every_format(tmp_path, seed, channels):
    rng = np.random.default_rng(seed)
    pixels = rng.integers(0, 256, (*rng.integers(5, 15, 2), channels), np.uint8)
    picture = PIL.Image.fromarray(pixels.squeeze())
    forms = dict.fromkeys(["a.png", "a.BMP", "a.tif", "a.ppm", "a.gif"], picture)
    forms |= {"rgb.png": picture.convert("RGB"), "rgba.tiff": picture.convert("RGBA")}
    for name, form in forms.items():
        form.save(tmp_path / name)
        image = read_file(tmp_path / name, 2)
        assert np.array_equal(image.voxels[..., 0], pixels.T), name
        assert image.unit == "voxels"


@pytest.mark.parametrize("name", ["i.png", "i.tif", "i.pgm"])
def test_pictures_keep_16_bits_and_are_column_row(tmp_path, name):
    PIL.Image.fromarray(RAMP).save(tmp_path / name)
    assert np.array_equal(read_file(tmp_path / name, 2).voxels[0, ..., 0], RAMP.T)


@pytest.mark.parametrize("name", ["i.png", "i.tif"])
def test_colour_pictures_keep_16_bits(tmp_path, name):
    pixels = np.dstack([RAMP, RAMP * 2, RAMP * 3])
    sitk.WriteImage(sitk.GetImageFromArray(pixels, isVector=True), tmp_path / name)
    assert np.array_equal(read_file(tmp_path / name, 2).voxels[..., 0], pixels.T)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "two.jpg"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_photographs_are_read_as_a_viewer_shows_them(tmp_path, name, orientation):
    stored = PIL.Image.fromarray((RAMP // 2).astype(np.uint8))
    stored.getexif()[0x0112] = orientation
    options = {"format": "MPO", "save_all": True, "append_images": [stored]} if name == "two.jpg" else {}
    stored.save(tmp_path / name, exif=stored.getexif(), **options)
    np.testing.assert_allclose(
        read_file(tmp_path / name, 2).voxels[0, ..., 0].T, ImageOps.exif_transpose(stored), atol=6
    )


def test_pages_that_imagej_calls_channels_are_channels_unless_they_are_too_many(tmp_path):
    first, *pages = (PIL.Image.fromarray(RAMP + index) for index in range(6))
    first.save(tmp_path / "a.tif", save_all=True, append_images=pages, description="ImageJ=1.54\nchannels=2\nslices=3")
    assert read_file(tmp_path / "a.tif", 3).voxels[:, 0, 0].tolist() == [[0, 2, 4], [1, 3, 5]]
    first.save(tmp_path / "a.tif", save_all=True, append_images=pages * 4, description="ImageJ=1.54\nchannels=21")
    assert read_file(tmp_path / "a.tif", 3).shape == (24, 20, 21)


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


def test_an_array_beside_a_picture_is_row_column(tmp_path):
    PIL.Image.fromarray(RAMP[:, :20]).save(tmp_path / "i.png")
    np.save(tmp_path / "m.npy", RAMP[:, :20])
    image = read_file(tmp_path / "i.png", 2)
    assert np.array_equal(on_grid_of(image, read_file(tmp_path / "m.npy", 2)), image.voxels)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.int64, np.float64])
@pytest.mark.parametrize("name", ["a.nrrd", "a.mha"])
def test_nrrd_and_metaimage_hold_any_number_type(tmp_path, dtype, name):
    assert np.array_equal(read_file(save_with_itk(tmp_path / name, VOLUME.astype(dtype), AFFINE), 3).voxels[0], VOLUME)


def test_metaimage_is_located_where_its_header_says(tmp_path):
    header = "NDims = 3\nDimSize = 20 24 1\nElementSpacing = 0.5 2 3\nOffset = -10 20 30\nElementType = MET_USHORT\n"
    (tmp_path / "i.mha").write_bytes(f"{header}ElementDataFile = LOCAL\n".encode() + RAMP.T.tobytes())
    image = read_file(tmp_path / "i.mha", 2)
    assert np.array_equal(image.voxels[0, ..., 0], RAMP)
    assert np.allclose(image.affine, AFFINE @ LPS)


@pytest.mark.parametrize(
    ("fields", "spacing", "unit"),
    [
        ("", 1, "voxels"),
        ('spacings: 50 50 50\nunits: "um" "um" "um"\n', 0.05, "mm"),
        ('space: LPS\nspace directions: (2,0,0) (0,2,0) (0,0,2)\nspace units: "cm" "cm" "cm"\n', 20, "mm"),
    ],
)
def test_nrrd_lengths_are_in_mm_or_voxels(tmp_path, fields, spacing, unit):
    header = f"NRRD0004\ntype: short\ndimension: 3\nsizes: 3 4 5\nendian: little\nencoding: raw\n{fields}\n"
    (tmp_path / "a.nrrd").write_bytes(header.encode() + VOLUME.T.tobytes())
    image = read_file(tmp_path / "a.nrrd", 3)
    assert (image.spacing.tolist(), image.unit) == (pytest.approx([spacing] * 3), unit)


@pytest.mark.parametrize(("unit", "scale"), [("micron", 1e-3), ("meter", 1e3), ("mm", 1), ("unknown", 1)])
def test_nifti_lengths_are_in_mm_and_outputs_keep_their_size(tmp_path, unit, scale):
    file = nib.Nifti1Image(VOLUME, AFFINE)
    file.header.set_xyzt_units(unit, "sec")
    nib.save(file, tmp_path / "in.nii")
    image = read_file(tmp_path / "in.nii", 3)
    np.testing.assert_allclose(image.affine[:3], AFFINE[:3] * scale)
    (tmp_path / "out.nii.gz").write_bytes(nifti_bytes(VOLUME > 9, image))
    np.testing.assert_allclose(itk_geometry(tmp_path / "out.nii.gz"), itk_geometry(tmp_path / "in.nii"))
    np.testing.assert_allclose(read_file(tmp_path / "out.nii.gz", 3).affine, image.affine)


@pytest.mark.parametrize("sform", [AFFINE, OBLIQUE @ np.diag([-1, 1, 1, 1]), SHEARED], ids=["same", "other", "shear"])
@pytest.mark.parametrize("qform_code", [0, 1, 2])
@pytest.mark.parametrize("sform_code", [0, 1, 2, 4])
def test_an_output_is_on_top_of_its_input_in_nibabel_and_itk(tmp_path, sform, qform_code, sform_code):
    file, source, output = nib.Nifti1Image(VOLUME, None), tmp_path / "in.nii", tmp_path / "out.nii.gz"
    file.set_qform(AFFINE, qform_code)
    file.set_sform(sform, sform_code)
    nib.save(file, source)
    output.write_bytes(nifti_bytes(VOLUME.astype(">f4"), read_file(source, 3)))
    assert np.array_equal(nib.load(output).affine, nib.load(source).affine)
    assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(output)).T, VOLUME)
    if sform is SHEARED and sform_code and not qform_code:  # ITK cannot open this input
        np.testing.assert_allclose(itk_geometry(output)[:3], (LPS @ sform)[:3, 3])
    else:
        np.testing.assert_allclose(itk_geometry(output), itk_geometry(source), atol=1e-6)


@pytest.mark.parametrize("affine", [OBLIQUE, SHEARED], ids=["oblique", "tilted"])
def test_an_output_is_on_top_of_its_dicom_series(tmp_path, affine):
    paths, output = write_series(tmp_path / "scan", VOLUME, affine), tmp_path / "out.nii.gz"
    output.write_bytes(nifti_bytes(VOLUME, read_file(tmp_path / "scan", 3)))
    np.testing.assert_allclose(nib.load(output).affine, affine, atol=1e-4)
    np.testing.assert_allclose(itk_geometry(output)[:12:3], itk_geometry(paths)[:12:3], atol=1e-4)
    np.testing.assert_allclose(itk_geometry(output)[:6], itk_geometry(paths)[:6], atol=1e-4)


def test_a_mask_that_itk_saved_by_the_qform_fits_its_image(tmp_path):
    file = nib.Nifti1Image(VOLUME, None)
    file.set_qform(AFFINE, 1)
    file.set_sform(OBLIQUE, 2)
    nib.save(file, tmp_path / "i.nii")
    sitk.WriteImage(sitk.ReadImage(tmp_path / "i.nii"), tmp_path / "m.nii")
    assert np.array_equal(on_grid_of(read_file(tmp_path / "i.nii", 3), read_file(tmp_path / "m.nii", 3))[0], VOLUME)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.uint16])
@pytest.mark.parametrize("values", [(0, 1), (0, 1, 2), (0, 3, 41, 100), (0, 1, 2, 250)])
def test_labels_are_rounded_after_a_stored_slope(tmp_path, dtype, values):
    labels = np.take(values, VOLUME % len(values))
    nib.save(nib.Nifti1Image(labels.astype(float), AFFINE, dtype=dtype), tmp_path / "m.nii")
    assert np.array_equal(read_file(tmp_path / "m.nii", 3, is_mask=True).voxels[0], labels)


def test_probabilities_with_a_stored_slope_are_not_rounded(tmp_path):
    nib.save(nib.Nifti1Image(VOLUME / 59, AFFINE, dtype=np.uint8), tmp_path / "m.nii")
    np.testing.assert_allclose(read_file(tmp_path / "m.nii", 3, is_mask=True).voxels[0], VOLUME / 59, atol=0.003)


def test_a_rounding_error_in_the_affine_is_accepted(tmp_path):
    image = read_file(save(tmp_path / "i.nii", VOLUME), 3)
    mask = read_file(save(tmp_path / "m.nii", VOLUME, AFFINE + np.eye(4, k=1) * 1e-6), 3)
    assert np.array_equal(on_grid_of(image, mask)[0], VOLUME)


@pytest.mark.parametrize(
    ("change", "stated"), [(np.eye(4, k=3) * 10, r"origin \[20.0"), (np.diag([0.5, 0, 0, 0]), r"spacing \[1.0")]
)
def test_a_mask_elsewhere_is_refused_with_both_values(tmp_path, change, stated):
    image = read_file(save(tmp_path / "i.nii", RAMP), 2)
    with pytest.raises(InputError, match=rf"m.nii has .*{stated}.*its image has origin \[10.0.*spacing \[0.5"):
        on_grid_of(image, read_file(save(tmp_path / "m.nii", RAMP, AFFINE + change), 2))


def test_faulty_files_are_named(tmp_path):
    whole = save(tmp_path / "whole.nii.gz", RAMP).read_bytes()
    (tmp_path / "cut.nii.gz").write_bytes(whole[:-40])
    header = nib.Nifti1Header()
    header.set_data_shape((30_000,) * 3)
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(4))
    save(tmp_path / "volume.nii", np.zeros((20, 20, 20), np.uint8))
    np.save(tmp_path / "pickled.npy", np.array([{}]))
    (tmp_path / "empty.png").touch()
    (tmp_path / "drawing.psd").write_bytes(b"8BPS")
    for name, message in {
        "cut.nii.gz": "cannot be read",
        "huge.nii": "claims",
        "volume.nii": r"20, 20, 20.*2D",
        "pickled.npy": "cannot be read",
        "empty.png": "cannot be read as a picture",
        "drawing.psd": "no format that can be read",
    }.items():
        with pytest.raises(InputError, match=f"{name} .*{message}"):
            read_file(tmp_path / name, 2)


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha"])
@pytest.mark.parametrize("compressed", [False, True])
def test_a_cut_nrrd_or_metaimage_is_named(tmp_path, name, compressed):
    sitk.WriteImage(sitk.GetImageFromArray(RAMP), tmp_path / name, useCompression=compressed)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-100])
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        read_file(tmp_path / name, 2)


def test_an_imagej_stack_with_one_page_header_is_read_if_its_pages_are_there(tmp_path):
    pages = np.arange(3 * 5 * 6, dtype=np.uint16).reshape(3, 5, 6)
    tifffile.imwrite(tmp_path / "whole.tif", pages, imagej=True, truncate=True, metadata={"axes": "ZYX"})
    assert np.array_equal(read_file(tmp_path / "whole.tif", 3).voxels[0], pages.T)
    PIL.Image.new("L", (4, 4)).save(tmp_path / "stack.tif", description="ImageJ=1.54\nimages=30\nslices=30\n")
    with pytest.raises(InputError, match="fewer pages than its ImageJ header"):
        read_file(tmp_path / "stack.tif", None)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.float64, np.float16])
@pytest.mark.parametrize("array", [RAMP % 3, VOLUME % 3])
@pytest.mark.parametrize("is_mask", [False, True])
def test_a_grey_tiff_may_hold_any_of_numpys_number_types(tmp_path, array, dtype, is_mask):
    tifffile.imwrite(tmp_path / "x.tif", array.T.astype(dtype), photometric="minisblack")
    assert np.array_equal(read_file(tmp_path / "x.tif", array.ndim, is_mask).voxels.squeeze(), array)


def test_a_numpy_mask_of_a_png_may_have_its_channel_first(tmp_path):
    PIL.Image.fromarray(RAMP).save(tmp_path / "a.png")
    np.save(tmp_path / "a.npy", RAMP[None])
    image = read_file(tmp_path / "a.png", 2)
    assert np.array_equal(on_grid_of(image, read_file(tmp_path / "a.npy", 2, is_mask=True)), image.voxels)
