"""Feature tables, grades and references, through the commands."""

import numpy as np
import pytest

import multirater
from files import audit, fuse, read, rows
from label_files import classify, evaluate_classifier, said_by, train_classifier
from multirater.io.tables import csv_bytes

GRADES = ["None", "$mild", "@severe"]


def feature_table(folder, distance, skills, count=600):
    """``skills`` has each rater's on clear items, which are the even ones, and on dim ones. 600 more are to test."""
    rng = np.random.default_rng(0)
    truth, is_dim = rng.integers(3, size=count + 600), np.arange(count + 600) % 2
    vectors = np.column_stack([distance * np.eye(3)[truth], 5 * is_dim]) + rng.normal(size=(len(truth), 4))
    labels = [said_by(rng, truth, np.take(skill, is_dim), 3) for skill in skills.values()]
    lines = [
        [k, "train" if k < count else "test", GRADES[true], *vectors[k].tolist(), *(GRADES[each[k]] for each in labels)]
        for k, true in enumerate(truth)
    ]
    folder.mkdir()
    header = ["item", "split", "truth", "w", "x", "y", "$z", *skills]
    (folder / "labels.csv").write_bytes(csv_bytes(header, lines).replace(b"'", b""))
    return folder / "labels.csv"


def test_overlapping_grades_get_honest_probabilities_and_features_go_by_name(tmp_path):
    table = feature_table(tmp_path / "data", 1.5, {"a": (0.9, 0.9), "b": (0.75, 0.75)})
    bundle = train_classifier(table, tmp_path / "mine", cross_fit=None, order=GRADES)
    figures = read(evaluate_classifier(bundle, table, tmp_path / "scores"))
    assert figures["confidence"] == pytest.approx(figures["accuracy"], abs=0.05)
    low, high = figures["intervals"]["weighted_kappa"]
    assert 0.4 < low < figures["weighted_kappa"] < high < 0.8
    assert not (bundle / "image_skills.csv").exists()
    truth, curated = {row["item"]: row["truth"] for row in rows(table)}, rows(bundle / "labels.csv")
    right = np.mean([row["label"].lstrip("'") == truth[row["image"]] for row in curated])
    assert np.mean([float(row["probability"]) for row in curated]) == pytest.approx(right, abs=0.04)
    (tmp_path / "new.csv").write_text("id,$z,y,x,w\nfirst,0,0,4,0")
    (row,) = rows(classify(bundle, tmp_path / "new.csv", tmp_path / "out"))
    assert (row["label"], multirater.load(bundle).plan.classes) == ("$mild", GRADES)
    (tmp_path / "new.csv").write_text("id,$z,y,x,w\nfirst,0,0,4,0\nsecond,0,about 1,4,0")
    with pytest.raises(SystemExit, match="second has no number under y"):
        classify(bundle, tmp_path / "new.csv", tmp_path / "faulty")


def test_confusion_that_depends_on_the_image_is_chosen_and_recovered(tmp_path):
    skills = {"a": (0.97, 0.4), "b": (0.97, 0.6), "c": (0.85, 0.85)}
    table = feature_table(tmp_path / "data", 5, skills)
    estimates = rows(train_classifier(table, tmp_path / "mine", cross_fit=None, epochs=5) / "image_skills.csv")
    errors = [abs(float(row["skill"]) - skills[row["rater"]][int(row["image"]) % 2]) for row in estimates]
    assert np.mean(errors) < 0.09  # one skill for each rater would be off by 0.157


def test_a_reference_shows_a_crowd_that_agrees_on_wrong_labels(tmp_path):
    lines = [f"{k},{k % 2 if k < 10 else ''},{k % 2 ^ (k < 6)},{k % 2 ^ (k < 6)},{k % 2 ^ (k < 5)}" for k in range(20)]
    for name, options in (("expert", ["--reference", "expert"]), ("truth", [])):
        (tmp_path / "labels.csv").write_text("\n".join([f"image,{name},a,b,c", *lines]))
        out = audit(tmp_path / "labels.csv", tmp_path / name, *options)
        measured = [(row["rater"], row["skill"], row["judged"]) for row in rows(out / "raters.csv")]
        assert measured == [("c", "0.5", "10"), ("a", "0.4", "10"), ("b", "0.4", "10")]
        fused = read(out / "audit.json")["fused"]
        assert (fused["cases"], fused["accuracy"], fused["calibration_error"] > 0.4) == (10, 0.4, True)
    with pytest.raises(SystemExit, match="--reference d is no rater.*a, b, c"):
        audit(tmp_path / "labels.csv", tmp_path / "refused", "--reference", "d")


def test_grades_keep_their_order_and_their_gaps(tmp_path):
    (table := tmp_path / "labels.csv").write_text("image,a,b\nx,low,low\ny,high,high\nz,low,high")
    out = fuse(table, tmp_path / "out", "--order", "low,mid,high")
    assert list(rows(out / "probabilities.csv")[0])[3:] == ["p_low", "p_mid", "p_high"]
    assert read(audit(table, tmp_path / "audit", "--order", "low,mid,high") / "audit.json")[
        "weighted_kappa"
    ] == pytest.approx(0.4)
    for order, message in (("low,mid", "'high', which --order lacks"), ("low,high,low", "each grade once")):
        with pytest.raises(SystemExit, match=message):
            fuse(table, tmp_path / "refused", "--order", order)


@pytest.mark.parametrize("text", ["image,a\nx,1", "image,a,b\nx,1,1\ny,1,1", "image,a,b,truth\nx,1,,3\ny,,2,"])
def test_the_smallest_tables_are_audited_and_fused(tmp_path, text):
    (table := tmp_path / "labels.csv").write_text(text)
    assert read(audit(table, tmp_path / "audit") / "audit.json")["fleiss_kappa"] is None
    assert rows(fuse(table, tmp_path / "out") / "labels.csv")[0]["label"] == "1"
