import nibabel as nib
import numpy as np
import PIL.Image
import pydicom
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from dicom_files import (
    AFFINE,
    LPS,
    edit,
    image_dataset,
    ring,
    write,
    write_segmentation,
    write_series,
    write_structure_set,
)
from multirater.data.cases import Annotation
from multirater.data.masks import read_mask
from multirater.errors import InputError
from multirater.io.dicom_seg import dicom_seg_bytes
from multirater.io.formats import image_stem, read_file, segment_reader
from multirater.io.geometry import on_grid_of
from multirater.io.polygons import fill_contours
from multirater.io.slicer import segmentation_bytes

SHAPE = (12, 10, 6)


def block(*sides):
    mask = np.zeros(SHAPE, bool)
    mask[sides] = True
    return mask


BLOCK = block(*np.s_[2:8, 3:7, 1:5])


def rectangle(left, right, top, bottom, height=1):
    return [[left, top, height], [right, top, height], [right, bottom, height], [left, bottom, height]]


def moved(*voxels):
    return AFFINE @ nib.affines.from_matvec(np.eye(3), voxels)


def segments(path, image):
    return {segment.name: segment.voxels for segment in segment_reader(path)(path, image)}


def write_slicer(path, layers, fields, affine=AFFINE, **metadata):
    """By another writer than ours."""
    image = sitk.GetImageFromArray(np.stack(layers, axis=-1).transpose(2, 1, 0, 3).astype(np.uint8), True)
    lps = LPS @ affine
    spacing = nib.affines.voxel_sizes(lps)
    image.SetSpacing(spacing)
    image.SetOrigin(lps[:3, 3])
    image.SetDirection((lps[:3, :3] / spacing).ravel())
    metadata |= {f"Segment{k}_{key}": value for k, segment in enumerate(fields) for key, value in segment.items()}
    for key, value in metadata.items():
        image.SetMetaData(key, str(value))
    sitk.WriteImage(image, path)
    return path


@pytest.fixture(scope="module")
def slices(tmp_path_factory):
    return write_series(tmp_path_factory.mktemp("scan"), np.zeros(SHAPE))


@pytest.fixture(scope="module")
def scan(slices):
    return read_file(slices[0].parent, 3)


@pytest.mark.parametrize("seed", range(3))
def test_a_mask_reads_back_the_same_in_every_format(tmp_path, seed):
    rng = np.random.default_rng(seed)
    mask = rng.random(SHAPE) < 0.3
    linear = Rotation.random(None, rng).as_matrix() * rng.uniform(0.5, 3, 3)
    affine = nib.affines.from_matvec(linear, rng.uniform(-200, 200, 3))
    slices = write_series(tmp_path / "scan", mask * 0, affine)
    image, folder = read_file(tmp_path / "scan", 3), tmp_path / "masks"
    write_series(folder / "series", mask * 1, affine, number=2)
    write_series(folder / "copied_intercept", mask - 1024, affine, number=3)
    for kind in ("BINARY", "FRACTIONAL", "LABELMAP"):
        write_segmentation(folder / kind, slices, [("a", mask)], kind)
    squares = [rectangle(x - 0.5, x + 0.5, y - 0.5, y + 0.5, z) for x, y, z in np.argwhere(mask)]
    write_structure_set(folder / "contours.dcm", {"a": squares}, affine)
    write_slicer(folder / "theirs.seg.nrrd", [mask], [{"Name": "a", "LabelValue": 1}], affine)
    (folder / "ours.seg.nrrd").write_bytes(segmentation_bytes(mask[None], ["a"], image))
    (folder / "ours.dcm").write_bytes(dicom_seg_bytes(image, mask[..., None], ["a"], "a"))
    nib.save(nib.Nifti1Image(mask.astype(np.float32), affine), folder / "a.nii.gz")
    np.save(folder / "a.npy", mask.T)
    first, *pages = map(PIL.Image.fromarray, mask.T)
    first.save(folder / "a.tif", save_all=True, append_images=pages)
    for path in folder.iterdir():
        (label,) = read_mask(Annotation("rater", path), image)
        assert np.array_equal(label.dense() > 0, mask), path.name


@pytest.mark.parametrize(
    ("contours", "expected"),
    [
        ([rectangle(2, 7, 3, 6)], block(*np.s_[2:8, 3:7, 1])),
        ([rectangle(2, 7, 3, 6)[::-1]] * 2, block(*np.s_[2:8, 3:7, 1])),
        ([rectangle(2, 6, 3, 6), rectangle(4, 9, 3, 6)], block(*np.s_[2:10, 3:7, 1])),
        ([rectangle(-5, 3, 8, 20)], block(*np.s_[:4, 8:, 1])),
        ([[[3, 3, 1]], [[5, 3, 1], [7, 3, 1]]], block([3, 5, 6, 7], 3, 1)),
        ([ring(4, 6, 1), ring(2, 8, 1), ring(4, 6, 1)], block(*np.s_[2:8, 2:8, 1]) ^ block(*np.s_[4:6, 4:6, 1])),
        ([rectangle(2, 7, 2, 7), rectangle(3, 6, 3, 6)], block(*np.s_[2:8, 2:8, 1]) ^ block(*np.s_[4:6, 4:6, 1])),
        (
            [ring(1, 9, 1), ring(2, 8, 1), ring(4, 6, 1)],
            block(*np.s_[1:9, 1:9, 1]) ^ block(*np.s_[2:8, 2:8, 1]) ^ block(*np.s_[4:6, 4:6, 1]),
        ),
        (
            [[*ring(2, 8, 1), [1.5, 1.5, 1], [3.5, 3.5, 1], *ring(4, 6, 1)[::-1]]],
            block(*np.s_[2:8, 2:8, 1]) ^ block(*np.s_[4:6, 4:6, 1]),
        ),
        ([[[4, y, z] for y, z, _ in rectangle(2, 6, 1, 3)]], block(*np.s_[4, 2:7, 1:4])),
    ],
    ids=[
        "centres",
        "repeated",
        "crossing",
        "clipped",
        "thin",
        "hole",
        "hole_by_centres",
        "island",
        "keyhole",
        "sagittal",
    ],
)
def test_contours_enclose_what_was_drawn(tmp_path, scan, contours, expected):
    assert np.array_equal(segments(write_structure_set(tmp_path / "a.dcm", {"a": contours}), scan)["a"], expected)


def test_exclusive_contours_cancel_where_they_overlap(tmp_path, scan):
    def exclusive(dataset):
        for contour in dataset.ROIContourSequence[0].ContourSequence:
            contour.ContourGeometricType = "CLOSEDPLANAR_XOR"

    path = edit(write_structure_set(tmp_path / "a.dcm", {"a": [ring(1, 6, 1), ring(4, 9, 1)]}), exclusive)
    assert np.array_equal(segments(path, scan)["a"], block(*np.s_[1:6, 1:6, 1]) ^ block(*np.s_[4:9, 4:9, 1]))


@pytest.mark.parametrize("seed", range(5))
def test_a_triangle_holds_the_centres_that_are_on_no_outer_side(seed):
    rng, (x, y) = np.random.default_rng(seed), np.indices((20, 16))
    for corners in (rng.integers(-4, 24, (3, 2)), rng.uniform(-4, 24, (3, 2))):
        sides = np.array([(c - a) * (y - b) - (d - b) * (x - a) for a, b, c, d in np.c_[corners, corners[[1, 2, 0]]]])
        assert np.array_equal(fill_contours([corners * 1.0], x.shape), (sides >= 0).all(0) | (sides <= 0).all(0))


@pytest.mark.parametrize(
    ("contours", "message"),
    [
        ([ring(2, 8, 1.5)], "from slice 1.50"),
        ([ring(2, 8, 5), ring(2, 8, 6)], "none of the image's 6 slices"),
        ([[[2, 2, 1], [9, 2, 1], [9, 8, 3], [2, 8, 3]]], "from slice 1.00 to 3.00"),
        ([ring(40, 50, 1)], "enclose no voxel"),
        ([rectangle(2.2, 2.8, 2.2, 2.8)], "enclose no voxel"),
    ],
)
def test_contours_that_cannot_be_placed_fail_only_their_structure(tmp_path, scan, contours, message):
    path = write_structure_set(tmp_path / "a.dcm", {"Couch": contours, "GTV": [ring(2, 8, 1)], "Template": []})
    couch, tumour, template = segments(path, scan).values()
    with pytest.raises(InputError, match=f"Segment Couch of .*a.dcm .*{message}"):
        raise couch
    assert (tumour.sum(), template.sum()) == (36, 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"ContourGeometricType": "OPEN_PLANAR"}, "open contour"), ({"ContourData": [1, 2, 3, 4]}, "cannot be read")],
)
def test_an_open_or_damaged_contour_fails_only_its_structure(tmp_path, scan, change, message):
    path = write_structure_set(tmp_path / "a.dcm", {"Wire": [ring(2, 8, 1)], "GTV": [ring(2, 8, 1)]})
    edit(path, lambda dataset: dataset.ROIContourSequence[0].ContourSequence[0].update(change))
    wire, tumour = segments(path, scan).values()
    assert isinstance(wire, InputError)
    assert "Segment Wire" in str(wire)
    assert message in str(wire)
    assert tumour.sum() == 36


def test_contours_of_another_scan_are_refused(tmp_path, scan):
    path = write_structure_set(tmp_path / "a.dcm", {"a": [ring(2, 8, 1)]}, frame="9.9")
    assert "frame of reference 9.9, but its image has 1.2.3.4" in str(segments(path, scan)["a"])


def test_a_structure_set_without_a_preamble_is_read_and_its_points_are_skipped(tmp_path, scan):
    dataset = pydicom.dcmread(write_structure_set(tmp_path / "RS", {"Isocentre": [[[1, 1, 1]]], "a": [ring(2, 8, 1)]}))
    dataset.ROIContourSequence[0].ContourSequence[0].ContourGeometricType = "POINT"
    dataset.preamble = None
    del dataset.file_meta
    dataset.save_as(tmp_path / "RS", implicit_vr=True, little_endian=True)
    assert {name: mask.sum() for name, mask in segments(tmp_path / "RS", scan).items()} == {"a": 36}


@pytest.mark.parametrize("undefined_length", [False, True])
@pytest.mark.filterwarnings("ignore:Invalid value for VR")
def test_a_cut_structure_set_is_never_a_smaller_vote(tmp_path, scan, undefined_length):
    def delimit(dataset):
        for element in dataset.iterall():
            element.is_undefined_length = undefined_length and element.VR == "SQ"

    path = edit(
        write_structure_set(tmp_path / "a.dcm", {"a": [ring(2, 8, 1), ring(2, 8, 2)], "b": [ring(2, 8, 3)]}), delimit
    )
    whole = path.read_bytes()
    for kept in range(len(whole) - 3, 0, -7):
        path.write_bytes(whole[:kept])
        with pytest.raises(InputError, match="a.dcm"):
            read_mask(Annotation("rater", path), scan)


def without_positions(dataset):
    for frame in dataset.PerFrameFunctionalGroupsSequence:
        del frame.PlanePositionSequence


def test_frames_without_a_position_are_placed_by_reference_or_refused(tmp_path, slices, scan):
    path = edit(write_segmentation(tmp_path / "a.dcm", slices, [("Mass", BLOCK)]), without_positions)
    assert np.array_equal(segments(path, scan)["Mass"], BLOCK)
    write_series(tmp_path / "other", np.zeros(SHAPE))
    fault = segments(path, read_file(tmp_path / "other", 3))["Mass"]
    assert f"Segment Mass of {path} has a frame with no position" in str(fault)


@pytest.mark.parametrize(
    ("affine", "message"),
    [
        (moved(0, 0, 0.5), "Resample it"),
        (moved(0, 0, 4), "outside the image's shape"),
        (moved(40, 0, 0), "outside the image's shape"),
        (AFFINE @ np.diag([0.5, 0.5, 1, 1]), "Resample it"),
        (AFFINE @ np.diag([1, 1, 2, 1]), "frames of 5 mm"),
    ],
)
def test_frames_off_the_grid_are_refused_by_segment_name(tmp_path, scan, affine, message):
    drawn_on = write_series(tmp_path / "other", np.zeros(SHAPE), affine)
    path = write_segmentation(tmp_path / "a.dcm", drawn_on, [("Mass", block(*np.s_[2:8, 3:7, 1:3]))])
    with pytest.raises(InputError, match=f"Segment Mass of .*{message}"):
        raise segments(path, scan)["Mass"]


def test_a_frame_thicker_than_the_slices_is_refused(tmp_path, slices, scan):
    path = write_segmentation(tmp_path / "a.dcm", slices, [("Mass", block(*np.s_[2:8, 3:7, 1::3]))])
    assert segments(path, scan)["Mass"].sum() == 48
    edit(
        path, lambda seg: seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].update({"SliceThickness": 7.5})
    )
    assert "frames of 7.5 mm" in str(segments(path, scan)["Mass"])


def test_cropped_and_flipped_frames_are_placed_by_position(tmp_path, scan):
    mask = np.random.default_rng(0).random((6, 4, 4)) < 0.5
    drawn_on = write_series(tmp_path / "other", mask * 0, moved(7, 3, 1) @ np.diag([-1, 1, 1, 1]))
    placed = segments(write_segmentation(tmp_path / "a.dcm", drawn_on, [("a", mask)]), scan)["a"]
    assert np.array_equal(placed, np.pad(mask[::-1], [(2, 4), (3, 3), (1, 1)]))


def test_fractions_are_cut_at_half_and_never_become_an_empty_vote(tmp_path, slices, scan):
    fractions = {"confident": np.where(BLOCK, 0.6, 0.4), "ones": BLOCK / 255, "faint": BLOCK * 0.3}
    path = write_segmentation(tmp_path / "a.dcm", slices, list(fractions.items()), "FRACTIONAL")
    confident, ones, faint = segments(path, scan).values()
    assert np.array_equal([confident, ones], [BLOCK, BLOCK])
    assert "nowhere reaches one half" in str(faint)


def test_a_radiograph_gets_a_segmentation_that_reads_back(tmp_path):
    dataset = image_dataset(np.zeros((10, 12), np.uint8), ImagerPixelSpacing=[0.7, 0.7], SeriesInstanceUID="1.2.9")
    dataset.update({"SOPClassUID": pydicom.uid.DigitalXRayImageStorageForPresentation, "Modality": "DX"})
    dataset.PatientOrientation = ["L", "F"]
    del dataset.FrameOfReferenceUID
    image, mask = read_file(write(tmp_path / "dx.dcm", dataset), 2), BLOCK[..., 1:2]
    (tmp_path / "a.dcm").write_bytes(dicom_seg_bytes(image, mask[..., None], ["Ödem"], "lesion"))
    assert np.array_equal(segments(tmp_path / "a.dcm", image)["Ödem"], mask)


@pytest.mark.parametrize("mask", [BLOCK, BLOCK * 0.8, block(0) & block(1)], ids=["binary", "fractional", "empty"])
def test_a_written_segmentation_is_the_same_each_time_and_needs_no_thickness(tmp_path, mask):
    for path in write_series(tmp_path / "scan", np.zeros(SHAPE)):
        edit(path, lambda dataset: delattr(dataset, "SliceThickness"))
    image = read_file(tmp_path / "scan", 3)
    first, second = (dicom_seg_bytes(image, mask[..., None], ["a"], "lesion") for _ in range(2))
    assert first == second
    (tmp_path / "a.dcm").write_bytes(first)
    assert np.array_equal(segments(tmp_path / "a.dcm", image)["a"], mask > 0)


@pytest.mark.parametrize("name", ["a.seg.nrrd", "a.nrrd", "a.seg.nhdr", "a.mha"])
def test_slicer_segments_have_names_under_any_file_name(tmp_path, scan, name):
    cropped, inner = np.ones((6, 4, 4)), np.zeros((6, 4, 4))
    inner[0] = 3
    fields = [{"Name": "Liver", "Layer": 0, "LabelValue": 1}, {"Name": "Ödem 2", "Layer": 1, "LabelValue": 3}]
    path = write_slicer(tmp_path / name, [cropped, inner], fields, moved(7, 3, 1) @ np.diag([-1, 1, 1, 1]))
    masks = segments(path, scan)
    assert np.array_equal([masks["Liver"], masks["Ödem 2"]], [BLOCK, block(*np.s_[7, 3:7, 1:5])])
    assert image_stem(name) == "a"


@pytest.mark.parametrize("spacing", [1, 0.264])
@pytest.mark.parametrize("start", [(0, 0), (2, 3)])
def test_slicer_segments_are_placed_on_the_picture_that_they_were_drawn_on(tmp_path, spacing, start):
    PIL.Image.new("L", SHAPE[:2]).save(tmp_path / "image.png")
    mask = BLOCK[..., 1:2]
    affine = LPS @ np.diag([spacing, spacing, 1, 1]) @ nib.affines.from_matvec(np.eye(3), [*start, 0])
    path = write_slicer(tmp_path / "a.nrrd", [mask[start[0] :, start[1] :]], [{"Name": "a"}], affine)
    assert np.array_equal(segments(path, read_file(tmp_path / "image.png", 2))["a"], mask)


def test_a_slicer_segment_off_the_grid_or_without_a_name_is_refused(tmp_path, scan):
    path, fields = tmp_path / "a.seg.nrrd", [{"Name": "liver", "LabelValue": 1}]
    for shift, message in ((6, "outside the image's shape"), (0.5, "but its image has origin")):
        assert message in str(segments(write_slicer(path, [BLOCK], fields, moved(shift, 0, 0)), scan)["liver"])
    with pytest.raises(InputError, match="label value 2, which none of its segments has"):
        segments(write_slicer(path, [BLOCK * 2], fields), scan)


@pytest.mark.parametrize(
    ("series", "mask", "reference"),
    [
        ("seg/ct-3slice", "seg/liver.dcm", "seg/liver_seg.nrrd"),
        ("seg/23x38x3/image", "seg/23x38x3/seg/label.seg", "seg/23x38x3/nrrd/label.nrrd"),
        ("seg/23x38x3/multiframe/mf.dcm", "seg/23x38x3/seg/label.seg", "seg/23x38x3/nrrd/label.nrrd"),
        ("rtstruct/dicom/image", "rtstruct/dicom/mask/RS.dcm", "rtstruct/reference_mask.nii.gz"),
    ],
)
def test_real_masks_equal_their_references(real_data, series, mask, reference):
    image = read_file(real_data / "dicom" / series, 3)
    (placed,) = segments(real_data / "dicom" / mask, image).values()
    assert np.array_equal(placed, on_grid_of(image, read_file(real_data / "dicom" / reference, 3))[0] > 0)
