"""3D training and inference, DICOM in and out, and nodules in a whole scan."""

import json

import highdicom
import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from scipy import ndimage

import multirater
from dicom_files import AFFINE, write_series
from files import LIDC, LIVER, abdomen, contents, dice, evaluate, infer, lidc_slices, read, save, train
from multirater.data.cases import Annotation
from multirater.data.masks import read_mask
from multirater.data.phantoms import phantom, simulated_masks
from multirater.training import cache
from results.nodules import point_rows

SMALL = {
    "network_def#channels": [8, 16, 16],
    "network_def#skip_channels": [8, 8, 8],
    "augmentation#patch": 16,
    "region": 20,
}
SHAPE = (28, 24, 20)


def mr_cases(root, count, seed=0):
    """Two channels at a random gain. Only the second shows the lesion."""
    rng = np.random.default_rng(seed)
    for index in range(count):
        image, mask = phantom(rng, SHAPE)
        save(root / f"case{index}/image_t1.nii.gz", rng.random(SHAPE, np.float32) * rng.uniform(1, 900), AFFINE)
        save(root / f"case{index}/image_t2.nii.gz", image * np.float32(10 ** rng.uniform(-2, 2)), AFFINE)
        for name, own in simulated_masks(mask).items():
            save(root / f"case{index}/{name}.nii.gz", own, AFFINE)
    return root


@pytest.mark.slow
def test_multi_channel_mr_at_random_gain_is_learned(tmp_path):
    data = mr_cases(tmp_path / "data", 6)
    bundle = train(data, tmp_path / "mine", LIVER, epochs=1, epoch_size=400, batch_size=4, learning_rate=0.02, **SMALL)
    plan = multirater.load(bundle).plan
    assert (plan.spatial_dims, plan.channels, plan.window) == (3, 2, None)
    assert evaluate(bundle, mr_cases(tmp_path / "new", 2, seed=1), tmp_path / "scores")["dice"] > 0.85


def test_a_cache_on_disk_trains_the_same_weights_and_leaves_nothing(tmp_path, monkeypatch):
    data = mr_cases(tmp_path / "data", 3)
    held = contents(train(data, tmp_path / "a/mine", LIVER, **SMALL) / "models")
    monkeypatch.setattr(cache, "IN_MEMORY", 0)
    assert isinstance(cache.ExampleCache([0], lambda _: {"image": np.ones(3000)}, tmp_path)[0]["image"], np.memmap)
    assert contents(train(data, tmp_path / "b/mine", LIVER, **SMALL) / "models") == held
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "data"]


def test_lidc_slices_stack_into_volumes_even_one_alone(tmp_path):
    lidc_slices(tmp_path / "data/train", 2, slices=11)
    for path in lidc_slices(tmp_path / "one", 1, slices=1).iterdir():
        (tmp_path / "data/test").mkdir(exist_ok=True)
        path.rename(tmp_path / "data/test/other")
    bundle = train(tmp_path / "data", tmp_path / "mine", LIVER, ["lidc_nodules.yaml"], **SMALL)
    assert evaluate(bundle, tmp_path / "data", tmp_path / "scores")["cases"] == 1
    image = multirater.load(bundle).read(tmp_path / "data/train/patient0/nodule-0/images")
    last = multirater.load(LIDC).read(tmp_path / "data/train/patient0/nodule-0/images/slice-10.png")
    assert np.array_equal(image.voxels[..., 10:], last.voxels)


def test_ras_lps_and_dicom_give_the_same_prediction(tmp_path):
    volume, affine = abdomen()
    write_series(tmp_path / "dicom", volume, affine)
    lps = nib.Nifti1Image(volume.astype(np.int16), affine)
    nib.save(lps, tmp_path / "lps.nii")
    nib.save(lps.as_reoriented([[2, -1], [0, -1], [1, 1]]), tmp_path / "turned.nii")
    out = infer(LIVER, tmp_path, tmp_path.with_name(tmp_path.name + "out"))
    maps = [
        nib.as_closest_canonical(nib.load(out / name / "liver/probability.nii.gz"))
        for name in ("dicom", "lps", "turned")
    ]
    assert maps[0].get_fdata().sum() > 1000
    for other in maps[1:]:
        np.testing.assert_allclose(other.affine, maps[0].affine, atol=1e-4)
        assert np.array_equal(other.get_fdata(), maps[0].get_fdata())


@pytest.mark.slow
def test_segmentations_for_slicer_and_dicom_read_back_voxel_for_voxel(tmp_path):
    paths = write_series(tmp_path / "scan", *abdomen())
    folder = infer(LIVER, tmp_path / "scan", tmp_path / "out", dicom_seg=True, rtstruct=True) / "scan/liver"
    names = ["consensus", "rater_dilated", "rater_eroded", "rater_unchanged"]
    masks = np.stack([read(folder / f"{name}.nii.gz") for name in names], axis=-1)
    slicer, nifti = (sitk.ReadImage(folder / name) for name in ("segments.seg.nrrd", "consensus.nii.gz"))
    assert [slicer.GetMetaData(f"Segment{k}_Name") for k in range(4)] == names
    assert np.array_equal(sitk.GetArrayFromImage(slicer).transpose(2, 1, 0, 3), masks)
    assert slicer.GetOrigin() + slicer.GetDirection() == pytest.approx(nifti.GetOrigin() + nifti.GetDirection())

    slices = [pydicom.dcmread(path).SOPInstanceUID for path in paths]
    binary, fractional = (highdicom.seg.segread(folder / name) for name in ("segments.dcm", "probability.dcm"))
    found = [
        own.get_pixels_by_source_instance(slices, assert_missing_frames_are_empty=True) for own in (binary, fractional)
    ]
    assert binary.ReferencedSeriesSequence[0].SeriesInstanceUID == "1.2.3.5.1"
    assert masks.any(axis=(0, 1, 2)).all()
    assert np.array_equal(found[0].transpose(2, 1, 0, 3), masks)
    assert np.abs(found[1][..., 0].T - read(folder / "probability.nii.gz")).max() < 0.501 / 255
    scan = multirater.load(LIVER).read(tmp_path / "scan")
    contoured = {each.structure: each for each in read_mask(Annotation("us", folder.parent / "structures.dcm"), scan)}
    assert np.array_equal(
        [contoured[name].dense() for name in ("liver", "liver_eroded")], np.moveaxis(masks, -1, 0)[::2]
    )
    labels = read_mask(Annotation("us", folder / "segments.dcm"), scan)
    assert [np.array_equal(own.voxels, masks[*own.box, k]) for k, own in enumerate(labels)] == [True] * 4

    before = contents(folder)
    infer(LIVER, tmp_path / "scan", tmp_path / "out", dicom_seg=True, rtstruct=True)
    assert contents(folder) == before
    with pytest.raises(SystemExit, match="DICOM-SEG.*scan.nii"):
        infer(LIVER, save(tmp_path / "scan.nii", *abdomen()), tmp_path / "other", dicom_seg=True)


def assert_as_exact(scan, **options):
    model = multirater.load(LIVER)
    quick, exact = (model.predict(scan, exact=own, **options) for own in (False, True))
    assert dice(quick.consensus, exact.consensus) >= 0.999
    for name in ("probability", "disagreement", "epistemic"):
        assert np.abs(getattr(quick, name) - getattr(exact, name)).sum() < 0.01 * getattr(exact, name).sum()


@pytest.mark.slow
def test_sampling_only_where_in_doubt_is_as_good_as_exact_on_an_unfamiliar_scan(tmp_path):
    volume, affine = abdomen()
    assert_as_exact(save(tmp_path / "scan.nii", volume.astype(np.int16), affine), draws=10)


@pytest.mark.slow
def test_the_same_holds_on_a_real_scan(real_data):
    assert_as_exact(real_data / "dicom/liver_ct")


@pytest.fixture(scope="module")
def chest(tmp_path_factory):
    """A ball of 12 mm across 5 slices, from which a vessel runs on upwards; and a bigger one elsewhere."""
    spacing = np.array([0.7, 0.7, 2.5])
    grid = np.moveaxis(np.indices((170, 150, 24)), 0, -1) * spacing
    balls = [
        np.linalg.norm(grid - np.multiply(at, spacing), axis=-1) < r for at, r in (([40, 90, 8], 6), ([125, 40, 15], 9))
    ]
    vessel = (np.linalg.norm(grid[..., :2] - spacing[:2] * [40, 90], axis=-1) < 2) & (grid[..., 2] > 20)
    volume = ndimage.gaussian_filter(850.0 * (balls[0] | balls[1] | vessel), (0.8, 0.8, 0.2)) - 850
    volume += np.random.default_rng(0).normal(0, 25, volume.shape)
    affine = np.diag([*(spacing * [-1, -1, 1]), 1])
    return save(tmp_path_factory.mktemp("chest") / "ct.nii", volume.astype(np.int16), affine), balls


def test_points_find_their_nodules_and_stop_where_they_end(chest, tmp_path):
    scan, balls = chest
    (tmp_path / "points.csv").write_text("Name;L;P;S\nsmall;30,5;62;20\nbig;87,5;32;40\n")
    folder = infer(LIDC, scan, tmp_path / "out", points=str(tmp_path / "points.csv"), draws=10) / "ct"
    consensus = read(folder / "consensus.nii.gz") > 0
    np.testing.assert_allclose(nib.load(folder / "consensus.nii.gz").affine, nib.load(scan).affine)
    assert dice(consensus[:85], balls[0][:85]) > 0.75
    assert dice(consensus[85:], balls[1][85:]) > 0.8
    reached = np.flatnonzero(read(folder / "probability.nii.gz")[:85].any(axis=(0, 1)))
    assert reached.tolist() == [*range(6, 12)]  # the ball spans 6 to 10, and the vessel goes on to 23

    markups = {
        "markups": [
            {
                "coordinateSystem": "RAS",
                "controlPoints": [{"position": p} for p in ([-30.5, -62, 20], [-87.5, -32, 40])],
            }
        ]
    }
    (tmp_path / "F.mrk.json").write_text(json.dumps(markups))
    result = multirater.load(LIDC).predict(scan, draws=10, points=tmp_path / "F.mrk.json")
    assert np.array_equal(result.consensus, consensus)
    np.testing.assert_allclose(
        result.disagreement + result.epistemic, result.probability * (1 - result.probability), atol=1e-6
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y,z\n1,2,3", "points.csv.*l, ?p, ?s.*r, ?a, ?s"),
        ("r,a,s\n30,62,20", "line 2.*outside"),
        ("l,p,s\n30,62,", "line 2.*three numbers"),
        ("l,p,s,case\n30,62,20,other", "line 2.* other\\b.* ct\\b"),
        ("l,p,s\n", "points.csv.*at least one"),
    ],
)
def test_wrong_points_are_named(chest, tmp_path, text, message):
    (tmp_path / "points.csv").write_text(text)
    with pytest.raises(SystemExit, match=message):
        infer(LIDC, chest[0], tmp_path / "out", points=str(tmp_path / "points.csv"))


def test_a_volume_for_a_2d_bundle_is_refused_with_both_shapes(chest, tmp_path):
    with pytest.raises(SystemExit, match=r"\(170, 150, 24\).*2D.*\(x, y\)"):
        infer(LIDC, chest[0], tmp_path)


def test_a_real_nodule_is_outlined_as_its_readers_did(real_data):
    for _, overlap, _, slices in list(point_rows(real_data))[:3]:
        assert (float(overlap) > 0.9, slices) == (True, "3 to 11")
