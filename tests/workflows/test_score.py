import tracemalloc

import nibabel as nib
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk

from files import LIDC, PROB, case_folders, evaluate, infer, lidc_slices, read, rows, save, square
from multirater import metrics
from multirater.cli import main
from multirater.data.cases import Case
from multirater.data.layouts.registry import find_cases
from multirater.data.mask_set import read_mask_set
from multirater.data.settings import DataSettings
from multirater.errors import InputError
from multirater.evaluation import scores
from multirater.evaluation.estimates import Estimate
from multirater.evaluation.saved import SavedPredictions
from multirater.evaluation.saved_places import find_saved
from multirater.evaluation.scores import METRICS
from multirater.io.image import from_array

RATERS = np.array([square(3, 9), square(4, 11), square(0, 0)])
LABELS = square(2, 12) + square(4, 7)
NESTED = {"liver": (1, 2), "tumour": (2,)}


def score(predictions, data, output, *options):
    main(["score", str(predictions), str(data), "--output_dir", str(output), *options])
    return read(output / "metrics.json")


@pytest.fixture
def data(tmp_path):
    for name, array in {"image": square(0, 3), **dict(zip("abc", RATERS, strict=True))}.items():
        save(tmp_path / "data/test/x" / f"{name}.nii", array)
    return tmp_path / "data"


@pytest.mark.parametrize("bundle", [None, LIDC, PROB], ids=["named", "anonymous", "latent"])
def test_saved_outputs_score_as_the_evaluation(bundle, request, tmp_path):
    data = lidc_slices(tmp_path / "data/test", 2, 1) if bundle else case_folders(tmp_path / "data/test", 2, seed=5)
    bundle = bundle or request.getfixturevalue("trained")
    expected = evaluate(bundle, data.parent, tmp_path / "evaluated", draws=9)
    figures = score(infer(bundle, data, tmp_path / "maps", draws=9), data.parent, tmp_path / "scored")
    for key in figures.keys() - scores.USES.keys():
        assert figures[key] == expected[key], key


@pytest.mark.parametrize("count", [1, 3, 40])
def test_masks_and_samples_score_as_the_functions_say(data, tmp_path, count):
    samples = np.array([square(2 + k % 4, 8 + k % 3) for k in range(count)])
    save(tmp_path / "saved/x.nii.gz", np.moveaxis(samples * 255, 0, -1))
    figures = score(tmp_path / "saved", data, tmp_path / "out")
    expected = [metrics.qubiq_dice(samples.mean(axis=0), RATERS), metrics.q_score(samples.mean(axis=0), RATERS)]
    expected += [metrics.generalized_energy_distance(samples, RATERS), metrics.diversity(samples)]
    expected += [metrics.similarity(samples, RATERS), metrics.hungarian_iou(samples, RATERS)]
    assert ([figures[name] for name in METRICS], figures["samples"]) == (pytest.approx(expected), count)


@pytest.mark.parametrize("form", ["map", "softmax", "sigmoid"])
def test_the_raters_own_vote_as_a_probability_scores_perfectly(data, tmp_path, form):
    vote = RATERS.mean(axis=0)
    saved = {"map": vote, "softmax": np.dstack([1 - vote, vote]), "sigmoid": vote + 1e-4}[form]
    save(tmp_path / "saved/test/x.nii", saved)
    figures = score(tmp_path / "saved", data, tmp_path / "out", "--samples", "3")
    assert (figures["qubiq_dice"], figures["q_score"], figures["dice"]) == (1, 1, 1)


def test_label_maps_are_scored_by_structure_and_an_empty_reference_counts(tmp_path):
    for case, (label, saved) in {
        "a": (square(2, 10) + square(4, 6), square(2, 10)),
        "b": (square(2, 10), square(2, 10)),
    }.items():
        save(tmp_path / f"data/{case}/image.nii", square(0, 3))
        save(tmp_path / f"data/{case}/ann.nii", label)
        save(tmp_path / f"saved/{case}.nii", saved)
    score(tmp_path / "saved", tmp_path / "data", tmp_path / "out", "--structures", "{'liver': [1, 2], 'tumour': [2]}")
    assert [row["dice"] for row in rows(tmp_path / "out/cases.csv")] == ["1", "0", "1", "1"]


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("y.nii", square(2, 8), "no prediction for 1 case.*test/x"),
        ("x.nii", square(2, 8, 15), r"its image has \(16, 16\)"),
        ("x.nii", square(2, 8) * 7.5 - 3, "values from -3 to 4.5.*sigmoid"),
    ],
)
def test_wrong_predictions_are_named(data, tmp_path, name, array, message):
    with pytest.raises(SystemExit, match=message):
        score(save(tmp_path / "saved" / name, array).parent, data, tmp_path / "out")


def test_a_reference_takes_the_place_of_the_majority(data, tmp_path):
    saved = save(tmp_path / "saved/x_pred.nii", RATERS[1]).parent
    figures = score(saved, data, tmp_path / "out", "--reference", "b")
    assert (figures["dice"], figures["reference"]) == (1, "b")
    assert figures["experts"]["inter_rater_dice"] == pytest.approx(25 / (36 + 49))


def test_class_labels_are_scored_against_the_truth(tmp_path):
    (tmp_path / "data.csv").write_text("image,ann,truth\n=a,1,1\nimg/b,1,2\nc,,2\nd,2,2\n")
    (tmp_path / "saved.csv").write_text("image,label\n'=a,1.0\nb,1\nc,2\nd,2\n")
    figures = score(tmp_path / "saved.csv", tmp_path / "data.csv", tmp_path / "out")
    assert (figures["accuracy"], figures["balanced_accuracy"]) == (0.75, pytest.approx(5 / 6))
    assert figures["trained_on"] is None


def read_back(root, labels, predictions, **settings):
    """Each case's probabilities by structure, given two raters who drew the labels and files by relative path."""
    for name, prediction in predictions.items():
        case = root / "data" / name.split("/")[0].split(".")[0]
        save(case / "image.nii", np.random.default_rng(len(list(root.glob("data/*")))).random(labels.shape))
        for rater in "ab":
            save(case / f"{rater}.nii", labels)
        if prediction is not None:
            save(root / "saved" / name, prediction)
    settings, cases = DataSettings(**settings), find_cases(root / "data")
    data = read_mask_set(cases, settings).checked()
    saved = SavedPredictions(find_saved(root / "saved", cases), data, settings, 100)
    return [{name: saved.read(case.name)(name).probability for name in data.structures} for case in cases]


def assert_masks(probabilities, *masks):
    np.testing.assert_array_equal([each >= 0.5 for each in probabilities.values()], np.array(masks, bool))


@pytest.mark.parametrize(("dims", "form"), [(2, "one-hot"), (3, "255"), (3, "softmax")])
@pytest.mark.parametrize("background", ["first", "last"])
@pytest.mark.parametrize("axis", [-1, 0])
@pytest.mark.parametrize("kind", ["binary", "labels", "nested", "one of two", "with a gap"])
def test_channels_are_labels_wherever_the_background_and_the_axis_are(tmp_path, dims, form, background, axis, kind):
    numbered = np.minimum(LABELS, 1) if kind == "binary" else LABELS
    numbered = (numbered if dims == 2 else np.dstack([numbered] * 5))[:, :15]
    one_hot = np.eye(numbered.max() + 1, dtype=np.uint8)[numbered]
    maps = {"one-hot": one_hot, "255": one_hot * 255, "softmax": 0.7 * one_hot + 0.3 / one_hot.shape[-1]}[form]
    maps = np.moveaxis(np.roll(maps, -1, axis=-1) if background == "last" else maps, -1, axis)
    structures = {"nested": NESTED, "one of two": {"tumour": (2,)}}.get(kind)
    labels = numbered**2 if kind == "with a gap" else numbered
    (result,) = read_back(tmp_path, labels, {"x.nii": maps}, structures=structures)
    expected = {"binary": [numbered], "nested": [numbered, numbered == 2], "one of two": [numbered == 2]}
    assert_masks(result, *expected.get(kind, [numbered == 1, numbered == 2]))


@pytest.mark.parametrize("background", ["first", "last"])
def test_full_and_empty_one_hot_predictions_follow_the_others(tmp_path, background):
    masks = [square(0, 16), square(0, 0), square(3, 9)]
    channels = np.eye(2, dtype=np.uint8)[:: 1 if background == "first" else -1]
    results = read_back(tmp_path, square(3, 9), {f"c{k}.nii": channels[mask] for k, mask in enumerate(masks)})
    for result, mask in zip(results, masks, strict=True):
        assert_masks(result, mask)


@pytest.mark.parametrize("scale", [1, 0.9])
@pytest.mark.parametrize("first", [LABELS > 0, LABELS == 1], ids=["regions", "labels"])
def test_channels_without_a_background_give_nested_structures(tmp_path, first, scale):
    maps = np.dstack([first, LABELS == 2]) * np.float32(scale)
    assert_masks(read_back(tmp_path, LABELS, {"x.nii": maps}, structures=NESTED)[0], LABELS, LABELS == 2)


@pytest.mark.parametrize("value", [1, 255])
@pytest.mark.parametrize("form", ["label map", "one-hot", "picture"])
def test_a_label_that_no_rater_used_is_background(tmp_path, value, form):
    labels = square(3, 9) + square(11, 14, value=2)
    saved = {"x.png" if form == "picture" else "x.nii": np.eye(3)[labels] if form == "one-hot" else labels}
    assert_masks(read_back(tmp_path, square(3, 9, value=value), saved)[0], square(3, 9))


def test_a_prediction_of_nothing_but_an_unused_label_is_empty_and_named(tmp_path, caplog):
    assert_masks(read_back(tmp_path, square(3, 9), {"x.nii": square(3, 9, value=2)})[0], square(0, 0))
    assert "x.nii has labels that no rater used, which count as background: 2" in caplog.text


@pytest.mark.parametrize("stored", [np.uint8, np.int16])
def test_labels_after_a_stored_slope_are_rounded(tmp_path, stored):
    (tmp_path / "saved").mkdir()
    nib.save(nib.Nifti1Image(LABELS.astype(float), np.eye(4), dtype=stored), tmp_path / "saved/x.nii")
    assert not np.array_equal(read(tmp_path / "saved/x.nii"), LABELS)
    assert_masks(read_back(tmp_path, LABELS, {"x.nii": None})[0], LABELS == 1, LABELS == 2)


@pytest.mark.parametrize(
    ("inside", "outside"), [(255, 0), (0, 255), (1, 0), (128, 0), ((255, 0, 0), (0, 0, 0)), ((0, 0, 255), (255,) * 3)]
)
def test_pictures_of_any_polarity_show_the_marked_region(tmp_path, inside, outside):
    masks = [square(3, 9), square(0, 0)]
    pictures = {f"c{k}.png": np.array([outside, inside], np.uint8)[mask] for k, mask in enumerate(masks)}
    for result, mask in zip(read_back(tmp_path, square(3, 9), pictures), masks, strict=True):
        assert_masks(result, mask)


@pytest.mark.parametrize("inverted", [False, True])
@pytest.mark.parametrize("depth", [np.uint8, np.uint16])
def test_a_picture_with_many_shades_is_a_probability_map(tmp_path, inverted, depth):
    probability = square(2, 14) * np.random.default_rng(0).uniform(0.1, 0.9, (16, 16))
    picture = ((1 - probability if inverted else probability) * np.iinfo(depth).max).round().astype(depth)
    (result,) = read_back(tmp_path, square(3, 9), {"x.png": picture})
    np.testing.assert_allclose(result["foreground"], probability, atol=0.003)


def test_a_jpeg_mask_is_a_mask(tmp_path):
    (tmp_path / "saved").mkdir()
    PIL.Image.fromarray(square(11, 29, 48, 255)).save(tmp_path / "saved/x.jpg", quality=80)
    (result,) = read_back(tmp_path, square(11, 29, 48), {"x.jpg": None})
    np.testing.assert_array_equal(result["foreground"], square(11, 29, 48))


@pytest.mark.parametrize(
    "files",
    [{"x/Liver.nii": square(2, 12), "x/tumour.nii": square(4, 7)}, {"x/x_seg.nii": LABELS}],
    ids=["a file per structure", "one file"],
)
def test_a_cases_folder_may_hold_the_files(tmp_path, files):
    assert_masks(read_back(tmp_path, LABELS, files, structures=NESTED)[0], LABELS, LABELS == 2)


@pytest.mark.parametrize(
    ("labels", "prediction", "message"),
    [
        (LABELS, square(3, 9) * 0.7, "1 map.*label_1.*label_2"),
        (LABELS, square(3, 9, value=255), "do not say which"),
        (LABELS + square(5, 6), np.eye(3)[LABELS], "a background and 2 more"),
        (square(3, 9), np.eye(2)[1 - square(0, 10)], "first or the last channel"),
        (square(3, 9), np.arange(256, dtype=np.uint8).reshape(16, 16), "255 whole values"),
        (square(3, 9), square(3, 9) * np.nan, "from nan"),
    ],
)
def test_ambiguous_predictions_are_refused_with_the_cause(tmp_path, labels, prediction, message):
    with pytest.raises(InputError, match=f"x.nii.*{message}|{message}.*x.nii"):
        read_back(tmp_path, labels, {"x.nii": prediction})


@pytest.mark.parametrize("structures", [[], ["--structures", "{'liver': [1, 2], 'tumour': [2]}"]])
def test_fused_label_maps_score_perfectly(tmp_path, structures):
    for name in ("image", "a", "b"):
        save(tmp_path / f"data/x/{name}.nii", LABELS)
    main(["fuse", str(tmp_path / "data"), "--output_dir", str(tmp_path / "fused")])
    assert score(tmp_path / "fused", tmp_path / "data", tmp_path / "out", *structures)["qubiq_dice"] == 1


@pytest.mark.parametrize("samples", [1, 7, 100])
def test_counted_level_sets_score_as_the_masks_themselves(samples):
    rng = np.random.default_rng(samples)
    raters = rng.random((3, 300, 250)) < 0.4
    estimate = Estimate.from_probability((rng.integers(-20, 221, (300, 250)) / 200).clip(0, 1), samples)
    masks = estimate.probability >= (np.arange(samples, dtype=np.float32)[:, None, None] + 0.5) / samples
    image = from_array(estimate.probability, 2)
    result = scores.score(Case("x", {}), "lesion", estimate, dict(zip("abc", raters, strict=True)), image)
    overlaps = metrics.Overlaps.between(masks, raters)
    expected = [metric(estimate.probability, raters) for metric in (metrics.qubiq_dice, metrics.q_score)]
    assert list(result.metrics.values()) == expected + [getattr(overlaps, name) for name in METRICS[2:]]


@pytest.mark.parametrize("form", ["probability", "label map"])
@pytest.mark.slow
def test_memory_stays_within_ten_times_the_file_as_float32(tmp_path, form):
    labels = np.zeros((160, 160, 80), np.uint8)
    labels[40:60, 40:60, 10:22] = 1 if form == "probability" else np.arange(1, 13)
    for name in ("image", "a", "b"):
        save(tmp_path / f"data/x/{name}.nii", labels)
    save(tmp_path / "saved/x.nii", labels * np.float32(0.9) + np.float32(0.06) if form == "probability" else labels)
    import multirater.workflows.score  # noqa: F401 - loading modules is not what is measured

    tracemalloc.start()
    figures = score(tmp_path / "saved", tmp_path / "data", tmp_path / "out")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert figures["dice"] == 1
    assert peak < 10 * 4 * labels.size


def test_a_slicer_segmentation_is_matched_by_name(tmp_path):
    labels = np.dstack([LABELS] * 3)
    volume = sitk.GetImageFromArray((labels * 2 % 3).T)
    volume.SetDirection([-1, 0, 0, 0, -1, 0, 0, 0, 1])
    for index, name in enumerate(["Tumour", "Liver"]):
        for key, value in {"ID": name, "Name": name, "Layer": 0, "LabelValue": index + 1}.items():
            volume.SetMetaData(f"Segment{index}_{key}", str(value))
    (tmp_path / "saved").mkdir()
    sitk.WriteImage(volume, tmp_path / "saved/x.seg.nrrd")
    assert_masks(read_back(tmp_path, labels, {"x": None}, structures=NESTED)[0], labels, labels == 2)
    with pytest.raises(InputError, match="no segment called label_1, only"):
        read_back(tmp_path, labels, {"x": None})


def test_channels_for_structures_without_values_need_their_order_stated(tmp_path):
    save(tmp_path / "data/x/image.nii", square(0, 3))
    lines = ["case,image,rater,structure,mask"]
    for name, value in {"liver": 2, "kidney": 1}.items():
        save(tmp_path / f"data/x/{name}.nii", (value == LABELS).astype(np.uint8))
        lines.append(f"x,x/image.nii,a,{name},x/{name}.nii")
    (tmp_path / "data/cases.csv").write_text("\n".join(lines))
    save(tmp_path / "saved/x.nii", np.eye(3)[LABELS * 2 % 3])
    paths = tmp_path / "saved", tmp_path / "data/cases.csv", tmp_path / "out"
    with pytest.raises(SystemExit, match="which channel is which of kidney"):
        score(*paths)
    assert score(*paths, "--structures", "{'liver': [], 'kidney': []}")["dice"] == 1


def test_a_softmax_may_be_stored_in_8_bits(tmp_path):
    softmax = (np.eye(3)[LABELS] * 230 + 8).astype(np.uint8)
    assert_masks(read_back(tmp_path, LABELS, {"x.nii": softmax})[0], LABELS == 1, LABELS == 2)


def test_an_array_may_keep_its_batch_axis(tmp_path):
    labels = np.dstack([LABELS] * 4)
    (tmp_path / "saved").mkdir()
    np.save(tmp_path / "saved/x.npy", np.moveaxis(np.eye(3)[labels], -1, 0)[None])
    assert_masks(read_back(tmp_path, labels, {"x.npy": None})[0], labels == 1, labels == 2)
