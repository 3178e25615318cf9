import numpy as np
import pytest

from files import LIDC, PROB, case_folders, evaluate, infer, lidc_slices, read, rows, save, square
from multirater import metrics
from multirater.cli import main
from multirater.evaluation.scores import METRICS

RATERS = np.array([square(3, 9), square(4, 11), square(0, 0)])


def score(predictions, data, output, *options):
    main(["score", str(predictions), str(data), "--output_dir", str(output), *options])
    return read(output / "metrics.json")


@pytest.fixture
def data(tmp_path):
    for name, array in {"image": square(0, 3), **dict(zip("abc", RATERS, strict=True))}.items():
        save(tmp_path / "data/test/x" / f"{name}.nii", array)
    return tmp_path / "data"


@pytest.mark.parametrize("bundle", [None, LIDC, PROB], ids=["named", "anonymous", "latent"])
def test_saved_outputs_score_as_the_evaluation(bundle, trained, tmp_path):
    data = lidc_slices(tmp_path / "data/test", 2, 1) if bundle else case_folders(tmp_path / "data/test", 2, seed=5)
    expected = evaluate(bundle or trained, data.parent, tmp_path / "evaluated", draws=9)
    found = score(infer(bundle or trained, data, tmp_path / "maps", draws=9), data.parent, tmp_path / "scored")
    for key in (*METRICS, "intervals", "calibration", "samples"):
        assert found[key] == expected[key]


@pytest.mark.parametrize("count", [1, 3, 40])
def test_masks_and_samples_score_as_the_functions_say(data, tmp_path, count):
    samples = np.array([square(2 + k % 4, 8 + k % 3) for k in range(count)])
    save(tmp_path / "saved/x.nii.gz", np.moveaxis(samples * 255, 0, -1))
    found = score(tmp_path / "saved", data, tmp_path / "out")
    expected = [metrics.qubiq_dice(samples.mean(axis=0), RATERS), metrics.q_score(samples.mean(axis=0), RATERS)]
    expected += [metrics.generalized_energy_distance(samples, RATERS), metrics.diversity(samples)]
    expected += [metrics.similarity(samples, RATERS), metrics.hungarian_iou(samples, RATERS)]
    assert ([found[name] for name in METRICS], found["samples"]) == (pytest.approx(expected), count)


@pytest.mark.parametrize("form", ["map", "softmax", "sigmoid"])
def test_the_raters_own_vote_as_a_probability_scores_perfectly(data, tmp_path, form):
    vote = RATERS.mean(axis=0)
    saved = {"map": vote, "softmax": np.dstack([1 - vote, vote]), "sigmoid": vote + 1e-4}[form]
    save(tmp_path / "saved/test/x.nii", saved)
    found = score(tmp_path / "saved", data, tmp_path / "out", "--samples", "3")
    assert (found["qubiq_dice"], found["q_score"], found["dice"]) == (1, 1, 1)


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
        ("y.nii", square(2, 8), "found none for test/x"),
        ("x.nii", square(2, 8, 15), r"expected the image's shape \(16, 16\)"),
        ("x.nii", square(2, 8) * 7.5 - 3, "expected values from 0 to 1, found -3 to 4.5"),
    ],
)
def test_wrong_predictions_are_named(data, tmp_path, name, array, message):
    with pytest.raises(SystemExit, match=message):
        score(save(tmp_path / "saved" / name, array).parent, data, tmp_path / "out")


def test_class_labels_are_scored_against_the_truth(tmp_path):
    (tmp_path / "data.csv").write_text("image,ann,truth\n=a,1,1\nimg/b,1,2\nc,,2\nd,2,2\n")
    (tmp_path / "saved.csv").write_text("image,label\n'=a,1.0\nb,1\nc,2\nd,2\n")
    found = score(tmp_path / "saved.csv", tmp_path / "data.csv", tmp_path / "out")
    assert (found["accuracy"], found["balanced_accuracy"]) == (0.75, pytest.approx(5 / 6))
    assert found["trained_on"] is None
