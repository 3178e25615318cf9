import shutil
from pathlib import Path

import gdcm
import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.data import get_testdata_file
from pydicom.pixels import convert_color_space
from scipy.spatial.transform import Rotation

from dicom_files import AFFINE, edit, image_dataset, item, write, write_series
from multirater.errors import InputError
from multirater.io import dicom
from multirater.io.formats import format_of, read_file

VOLUME = np.random.default_rng(0).integers(-1000, 1000, (12, 10, 5))
BY_GDCM = [uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless]
NATIVE = [uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian, uid.DeflatedExplicitVRLittleEndian]
LOSSLESS = pytest.mark.parametrize(
    "syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless, *NATIVE, *BY_GDCM], ids=lambda syntax: syntax.keyword
)


def noise(high, dtype, *extra, low=0):
    """Blocks, since encoders give up on what they cannot make smaller."""
    return np.random.default_rng(0).integers(low, high, (8, 10, *extra)).astype(dtype).repeat(4, 0).repeat(4, 1)


def encoded(folder, dataset, syntax):
    path = folder / "image.dcm"
    if syntax == uid.RLELossless:
        dataset.compress(syntax, encoding_plugin="pydicom")
    elif syntax in NATIVE:
        for element in dataset.iterall() if not syntax.is_little_endian else ():
            if element.VR == "OW":
                element.value = np.frombuffer(element.value, np.uint16).byteswap().tobytes()
        dataset.file_meta.TransferSyntaxUID = syntax
    write(path, dataset)
    if syntax in BY_GDCM:
        reader, change = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax()
        reader.SetFileName(str(path))
        assert reader.Read()
        change.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.GetTSType(str(syntax))))
        change.SetInput(reader.GetImage())
        assert change.Change()
        fragments = change.GetOutput().GetDataElement().GetSequenceOfFragments()
        buffers = [fragments.GetFragment(k).GetByteValue().GetBuffer() for k in range(fragments.GetNumberOfFragments())]
        dataset.PixelData = pydicom.encaps.encapsulate([text.encode(errors="surrogateescape") for text in buffers])
        dataset["PixelData"].VR = "OB"
        dataset.file_meta.TransferSyntaxUID = syntax
        write(path, dataset)
    return path


def shown(path):
    """(rows, columns[, samples])"""
    return np.moveaxis(read_file(path, 2).voxels, 0, -1).swapaxes(0, 1).squeeze()


def bundled(name):
    return Path(get_testdata_file(name, download=False))


@LOSSLESS
@pytest.mark.parametrize(("dtype", "bits"), [("u1", 8), ("u2", 12), ("u2", 16), ("i2", 12), ("i2", 16)])
def test_grey_values_are_the_same_under_every_syntax_and_polarity(tmp_path, syntax, dtype, bits):
    low = -(2 ** (bits - 1)) if dtype[0] == "i" else 0
    pixels = noise(low + 2**bits, dtype, low=low)
    inverse = (2 * low + 2**bits - 1 - pixels.astype(int)).astype(dtype)
    for photometric, stored in (("MONOCHROME2", pixels), ("MONOCHROME1", inverse)):
        dataset = image_dataset(stored, photometric, bits, RescaleSlope=0.5, RescaleIntercept=-7)
        assert np.array_equal(shown(encoded(tmp_path, dataset, syntax)), pixels * 0.5 - 7)


@LOSSLESS
@pytest.mark.parametrize("photometric", ["RGB", "YBR_FULL", "PALETTE COLOR"])
def test_colours_are_rgb_under_every_syntax(tmp_path, syntax, photometric):
    indices, table = noise(256, np.uint8), np.random.default_rng(1).integers(0, 256, (256, 3), np.uint8)
    rgb = table[indices]
    if photometric == "PALETTE COLOR":
        dataset, rgb = image_dataset(indices, photometric), rgb * np.uint16(256)
        for colour, entries in zip(("Red", "Green", "Blue"), table.T.astype(np.uint16) * 256, strict=True):
            dataset.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
            dataset.add_new(f"{colour}PaletteColorLookupTableData", "OW", entries.tobytes())
    else:
        dataset = image_dataset(convert_color_space(rgb, "RGB", photometric), photometric)
    np.testing.assert_allclose(shown(encoded(tmp_path, dataset, syntax)), rgb, atol=photometric == "YBR_FULL")


@LOSSLESS
def test_each_frame_has_its_own_position_and_rescale(tmp_path, syntax):
    stored, frames = np.moveaxis(noise(4096, np.uint16, 3), 2, 0), [(4, 2.5, 0), (0, 1, -1024), (2, 30, 5)]
    dataset = image_dataset(stored)
    dataset.SharedFunctionalGroupsSequence = [
        item(
            PlaneOrientationSequence=[item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
            PixelMeasuresSequence=[item(PixelSpacing=[0.6, 0.8])],
        )
    ]
    dataset.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[0, 0, height])],
            PixelValueTransformationSequence=[item(RescaleSlope=slope, RescaleIntercept=intercept)],
        )
        for height, slope, intercept in frames
    ]
    image = read_file(encoded(tmp_path, dataset, syntax), 3)
    assert np.array_equal(image.voxels[0].T, [stored[1] - 1024.0, stored[2] * 30.0 + 5, stored[0] * 2.5])
    np.testing.assert_allclose(image.affine, np.diag([-0.8, -0.6, 2, 1]))


@pytest.mark.parametrize(
    ("name", "twin", "tolerance"),
    [
        ("MR_small_jp2klossless.dcm", "MR_small.dcm", 0),
        ("MR_small_bigendian.dcm", "MR_small.dcm", 0),
        ("SC_rgb_jpeg_gdcm.dcm", "SC_rgb_rle.dcm", 0),
        ("SC_rgb_dcmtk_+eb+cr.dcm", "SC_rgb_rle.dcm", 2),
        ("SC_rgb_dcmtk_+eb+cy+s4.dcm", "SC_rgb_rle.dcm", 2),
        ("SC_ybr_full_422_uncompressed.dcm", "SC_rgb_rle.dcm", 2),
    ],
)
def test_files_of_other_encoders_equal_their_twins(name, twin, tolerance):
    assert np.abs(shown(bundled(name)).astype(int) - shown(bundled(twin))).mean() <= tolerance


def test_12_bit_jpeg_is_decoded_as_itk_does():
    path = bundled("JPGExtended.dcm")
    assert np.array_equal(shown(path), sitk.GetArrayFromImage(sitk.ReadImage(path))[0])


def test_planes_of_colour_single_bits_floats_and_unused_bits_are_decoded(tmp_path):
    rgb, grey = noise(256, np.uint8, 3), noise(4096, np.uint16)
    planar = image_dataset(rgb, "RGB", PlanarConfiguration=1, PixelData=rgb.transpose(2, 0, 1).tobytes())
    packed = image_dataset(rgb[..., 0], BitsAllocated=1, BitsStored=1, HighBit=0)
    packed.PixelData = np.packbits(grey % 2, bitorder="little").tobytes()
    real = image_dataset(grey, BitsAllocated=32, FloatPixelData=(grey / np.float32(8)).tobytes())
    del real.PixelData, real.BitsStored, real.HighBit, real.PixelRepresentation
    overlaid = image_dataset(grey, bits=12, PixelData=(grey | 0x8000).tobytes())
    for dataset, expected in ((planar, rgb), (packed, grey % 2), (real, grey / 8), (overlaid, grey)):
        assert np.array_equal(shown(write(tmp_path / "a.dcm", dataset)), expected)


def test_a_modality_lookup_table_is_applied(tmp_path):
    stored, table = noise(256, np.uint8), item()
    table.add_new("LUTDescriptor", "US", [256, 0, 16])
    table.add_new("LUTData", "US", (np.arange(256) ** 2).tolist())
    path = write(tmp_path / "a.dcm", image_dataset(stored, ModalityLUTSequence=[table]))
    assert np.array_equal(shown(path), stored.astype(int) ** 2)


def test_hounsfield_units_are_kept_however_they_are_shown(tmp_path):
    for path in write_series(tmp_path, VOLUME):
        edit(path, lambda dataset: dataset.update({"PhotometricInterpretation": "MONOCHROME1"}))
    assert np.array_equal(read_file(tmp_path, 3).voxels[0], VOLUME)


@pytest.mark.parametrize(("meta", "implicit"), [(False, True), (False, False), (True, False)])
def test_files_without_a_preamble_or_an_extension_are_read(tmp_path, caplog, meta, implicit):
    for path in write_series(tmp_path, VOLUME):
        if meta:
            path.write_bytes(path.read_bytes()[132:])
            continue
        dataset = pydicom.dcmread(path)
        dataset.preamble = None
        del dataset.file_meta
        dataset.save_as(path, implicit_vr=implicit, little_endian=True)
    caplog.clear()
    assert np.array_equal(read_file(tmp_path, 3).voxels[0], VOLUME)
    assert not caplog.text


@pytest.mark.parametrize(
    "name",
    ["SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "Modality", "InstanceNumber", "SliceThickness"]
    + ["FrameOfReferenceUID", "RescaleSlope", "PhotometricInterpretation", "SamplesPerPixel", "HighBit", "BitsStored"],
)
@pytest.mark.parametrize("change", [delattr, lambda dataset, name: setattr(dataset, name, None)], ids=["gone", "empty"])
def test_a_field_that_is_not_needed_may_be_missing(tmp_path, name, change):
    for path in write_series(tmp_path, VOLUME):
        dataset = pydicom.dcmread(path)
        change(dataset, name)
        dataset.save_as(path)
    image = read_file(tmp_path, 3)
    assert np.array_equal(image.voxels[0], VOLUME)
    np.testing.assert_allclose(image.affine, AFFINE)


REGION = item(PhysicalUnitsXDirection=3, PhysicalUnitsYDirection=3, PhysicalDeltaX=0.02, PhysicalDeltaY=0.03)
TRACE = item(PhysicalUnitsXDirection=4, PhysicalUnitsYDirection=7, PhysicalDeltaX=1.0, PhysicalDeltaY=1.0)


@pytest.mark.parametrize(
    "attributes",
    [
        {"PixelSpacing": [0.3, 0.2], "ImagerPixelSpacing": [9, 9]},
        {"PixelSpacing": [0, 0], "ImagerPixelSpacing": [0.3, 0.2]},
        {"NominalScannedPixelSpacing": [0.3, 0.2]},
        {"ImagePlanePixelSpacing": [0.3, 0.2]},
        {"SequenceOfUltrasoundRegions": [TRACE, REGION]},
        {"SharedFunctionalGroupsSequence": [item(PixelMeasuresSequence=[item(PixelSpacing=[0.3, 0.2])])]},
        {
            "SharedFunctionalGroupsSequence": [
                item(FramePixelDataPropertiesSequence=[item(ImagerPixelSpacing=[0.3, 0.2])])
            ]
        },
    ],
)
def test_the_spacing_is_in_mm_wherever_it_is_kept(tmp_path, attributes):
    image = read_file(write(tmp_path / "a.dcm", image_dataset(noise(9, np.uint8), **attributes)), 2)
    assert image.unit == "mm"
    np.testing.assert_allclose(image.spacing[:2], [0.2, 0.3])


def test_without_a_spacing_sizes_are_in_voxels(tmp_path):
    assert read_file(write(tmp_path / "a.dcm", image_dataset(noise(9, np.uint8))), 2).unit == "voxels"


@pytest.mark.parametrize("tilt", [0, 0.7])
def test_slices_are_ordered_by_position_whatever_their_names_and_numbers(tmp_path, tilt):
    affine = AFFINE.copy()
    affine[1, 2] = tilt
    affine = nib.affines.from_matvec(Rotation.from_euler("xy", [20, 70], degrees=True).as_matrix()) @ affine
    paths = write_series(tmp_path, VOLUME, affine)
    shutil.copy(paths[1], tmp_path / "copy.dcm")
    (tmp_path / "notes.txt").write_text("no image")
    image = read_file(tmp_path, 3)
    assert (image.modality, format_of(tmp_path / "notes.txt")) == ("CT", None)
    assert np.array_equal(image.voxels[0], VOLUME)
    np.testing.assert_allclose(image.affine, affine, atol=1e-4)


def test_each_slice_of_a_series_has_its_own_rescale(tmp_path):
    paths = write_series(tmp_path, VOLUME)
    edit(paths[2], lambda dataset: dataset.update({"RescaleSlope": 0.25, "RescaleIntercept": 0}))
    expected = VOLUME.astype(float)
    expected[..., 2] = (expected[..., 2] + 1024) / 4
    assert np.array_equal(read_file(tmp_path, 3).voxels[0], expected)


def test_two_series_are_told_apart_and_a_gap_is_named(tmp_path):
    first = write_series(tmp_path, VOLUME, number=1, suffix=".dcm")
    second = write_series(tmp_path, -VOLUME, number=7)
    assert len(dicom.find_series(first + second)) == 2
    assert np.array_equal(read_file(second[3], 3).voxels[0], -VOLUME)
    with pytest.raises(InputError, match="must hold one DICOM series, but holds series 1 .*series 7"):
        read_file(tmp_path, 3)
    first[2].unlink()
    with pytest.raises(InputError, match="every 2.5 mm, but a gap of 5 mm between -27.5 and -22.5 mm"):
        read_file(first[0], 3)


def test_two_phases_in_one_series_are_refused(tmp_path):
    write_series(tmp_path, VOLUME)
    write_series(tmp_path, VOLUME, suffix=".dcm")
    with pytest.raises(InputError, match="several slices at -30 mm"):
        read_file(tmp_path, 3)


@pytest.mark.filterwarnings("ignore:Invalid value for VR")
def test_a_slice_that_is_cut_anywhere_is_named_even_at_the_end_of_its_series(tmp_path):
    last = write_series(tmp_path, VOLUME, suffix=".dcm")[-1]
    whole = last.read_bytes()
    for kept in range(0, len(whole), 13):
        last.write_bytes(whole[:kept])
        with pytest.raises(InputError, match=last.name):
            read_file(tmp_path, 3)


def test_a_slice_is_in_hounsfield_units_and_a_segmentation_is_no_image():
    path = bundled("CT_small.dcm")
    assert np.array_equal(shown(path), pydicom.dcmread(path).pixel_array - 1024)
    with pytest.raises(InputError, match="is a DICOM SEG and no image"):
        read_file(bundled("liver_1frame.dcm"), 2)


def test_slices_with_a_series_uid_each_are_one_volume(tmp_path):
    volume = np.arange(4 * 5 * 3).reshape(4, 5, 3)
    paths = write_series(tmp_path, volume)
    for number, path in enumerate(paths):
        edit(path, lambda header, number=number: setattr(header, "SeriesInstanceUID", f"1.2.9.{number}"))
    for path in (tmp_path, paths[1]):
        assert np.array_equal(read_file(path, 3).voxels[0], volume)
