import gzip
import hashlib
import math
import shutil

import numpy as np
import PIL.Image
import pytest
import torch

import multirater
from files import MNIST, contents, read, rows, save
from label_files import classify, evaluate_classifier, idx_folder, train_classifier, vector_table
from multirater.bundle import ConfusionClassifier
from multirater.errors import InputError
from multirater.scripts import import_script
from multirater.training.handlers import Checkpoints

mnist = import_script(MNIST / "scripts/mnist.py")

SKILLS = {"007": 0.95, "7": 0.8, "<b>$x @y": 0.55, "rare": 0.9, "idle": 1}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return vector_table(tmp_path_factory.mktemp("vectors"), SKILLS, shown={"rare": 4, "idle": 0})


@pytest.fixture(scope="module")
def learned(table, tmp_path_factory):
    return train_classifier(table, tmp_path_factory.mktemp("learned") / "mine")


def accuracy(bundle, table, output):
    return read(evaluate_classifier(bundle, table, output))["accuracy"]


def test_matrices_start_at_the_papers_values():
    diagonal, other = math.log1p(math.e), math.log1p(math.exp(-5))
    matrices = ConfusionClassifier(torch.nn.Identity(), 10, 2).matrices()
    assert matrices[1, 3, 3].item() == pytest.approx(diagonal / (diagonal + 9 * other))


def test_the_talks_annotators_have_their_stated_skills():
    assert [matrix.diagonal().mean() for matrix in mnist.Crowd().matrices().values()] == pytest.approx(
        [0.7, 0.6, 0.5, 0]
    )


def test_skills_are_recovered_ranked_and_hedged(learned, table, tmp_path):
    assert accuracy(learned, table, tmp_path) > 0.95
    raters = {row.pop("rater"): row for row in rows(learned / "raters.csv")}
    assert [name for name in raters if name != "rare"] == ["007", "7", "<b>$x @y", "idle"]
    for name in list(SKILLS)[:3]:
        assert (
            float(raters[name]["low"]) < SKILLS[name] < float(raters[name]["high"]) < float(raters[name]["low"]) + 0.12
        )
    assert float(raters["rare"]["high"]) - float(raters["rare"]["low"]) > 0.4
    assert raters["idle"] == {"skill": "", "labels": "0", "low": "", "high": ""}
    flips = {(row["rater"], row["true"]): row for row in rows(learned / "confusion.csv")}
    assert float(flips["<b>$x @y", "cat"]["said_None"]) == pytest.approx(0.45, abs=0.1)
    page = (learned / "report.html").read_text(encoding="utf-8")
    assert ("<b>$x" in page, "&lt;b&gt;$x @y" in page, "No annotator&#39;s skill was given" in page) == (
        False,
        True,
        True,
    )


def test_curated_labels_beat_the_vote_and_new_labels_are_asked_of_those_who_gave_none(learned, table):
    given = {row["image"]: row for row in rows(table)}
    curated = rows(learned / "labels.csv")
    assert len(curated) == 300
    assert np.mean([row["label"] == given[row["image"]]["truth"] for row in curated]) > 0.98
    wanted = rows(learned / "to_label.csv")
    assert {row["rater"] for row in wanted} == {"rare"}
    assert not any(given[row["image"]]["rare"] for row in wanted)
    assert [float(row["gain"]) for row in wanted] == sorted((float(row["gain"]) for row in wanted), reverse=True)


def test_neither_the_truth_nor_the_order_of_rows_reaches_training(learned, table, tmp_path):
    header, *lines = table.read_text().splitlines()
    lying = [",".join([*cells[:2], "dog", *cells[3:]]) for cells in (line.split(",") for line in reversed(lines))]
    (other := table.with_name("lying.txt")).write_text("\n".join([header, *lying]))
    assert contents(train_classifier(other, tmp_path / "mine") / "models") == contents(learned / "models")


def test_a_few_trusted_labels_fix_a_crowd_that_is_mostly_wrong(tmp_path):
    table = vector_table(tmp_path / "data", {"a": 0.25, "b": 0.25, "c": 0.25, "expert": 1}, shown={"expert": 9})
    assert accuracy(train_classifier(table, tmp_path / "fooled"), table, tmp_path / "x") < 0.2
    helped = train_classifier(table, tmp_path / "helped", priors={"expert": 0.99}, cross_fit=True)
    assert accuracy(helped, table, tmp_path / "y") > 0.9
    assert [float(row["skill"]) for row in rows(helped / "raters.csv")] == pytest.approx(
        [1, 0.25, 0.25, 0.25], abs=0.08
    )
    assert "skill was given" not in (helped / "report.html").read_text(encoding="utf-8")
    with pytest.raises(SystemExit, match="--priors(?=.*export).*a, b, c, expert"):
        train_classifier(table, tmp_path / "z", priors={"export": 0.99})


def test_predictions_agree_with_python_and_go_on_past_a_faulty_file(learned, table, tmp_path):
    for name in ("300.npy", "301.npy"):
        shutil.copy(table.with_name(name), tmp_path)
    np.save(tmp_path / "short.npy", np.ones(5))
    with pytest.raises(SystemExit, match=r"short.npy.* 5 features.* 6\b"):
        classify(learned, tmp_path, tmp_path / "out")
    assert len(rows(tmp_path / "out/predictions.csv")) == 2
    np.save(tmp_path / "short.npy", np.ones(6))
    first, *rest = rows(classify(learned, tmp_path, tmp_path / "out"))
    result = multirater.load(learned).predict(np.load(tmp_path / "300.npy"))
    assert (list(first), len(rest)) == (["image", "label", "entropy", "p_None", "p_cat", "p_dog"], 2)
    assert (first["image"], first["label"], float(first["entropy"])) == (
        "300.npy",
        result.label,
        pytest.approx(result.entropy, abs=1e-5),
    )


def test_evaluation_flags_what_was_trained_on(learned, table, tmp_path):
    assert len(read(evaluate_classifier(learned, table, tmp_path, split="all"))["trained_on"]) == 300


def test_a_resumed_run_ends_as_an_unbroken_one(learned, table, tmp_path, monkeypatch):
    save_epoch = Checkpoints._save

    def stop(self, engine):
        save_epoch(self, engine)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="Interrupted"):  # noqa: PT012
        patch.setattr(Checkpoints, "_save", stop)
        train_classifier(table, tmp_path / "mine")
    assert (classify(tmp_path / "mine", table, tmp_path / "out").parent / "unfinished_training.txt").exists()
    train_classifier(table, tmp_path / "mine")
    assert not (
        classify(tmp_path / "mine", table, tmp_path / "out", overwrite=True).parent / "unfinished_training.txt"
    ).exists()
    assert contents(tmp_path / "mine/models") == contents(learned / "models")
    assert (tmp_path / "mine/raters.csv").read_bytes() == (learned / "raters.csv").read_bytes()


def test_finetuning_starts_from_the_weights_and_each_raters_matrix(learned, table, tmp_path):
    tuned = train_classifier(
        table, tmp_path / "mine", bundle=learned, finetune=True, epochs=1, epoch_steps=1, learning_rate=1e-9
    )
    before, after = (torch.load(bundle / "models/model.pt") for bundle in (learned, tuned))
    torch.testing.assert_close(after["confusion"], before["confusion"], atol=0.2, rtol=0)
    torch.testing.assert_close(after["classifier.linear.weight"], before["classifier.linear.weight"])


def test_finetuning_keeps_the_annotators_and_classes_that_the_new_table_lacks(learned, table, tmp_path):
    lines = [f"{table.with_name(row['image'])},new,{row['truth']}" for row in rows(table) if row["truth"] != "None"]
    (tmp_path / "few.csv").write_text("\n".join(["image,rater,label", *lines[:20]]))
    tuned = train_classifier(tmp_path / "few.csv", tmp_path / "mine", bundle=learned, finetune=True, epochs=1)
    before, after = multirater.load(learned), multirater.load(tuned)
    assert (set(after.plan.raters), after.plan.classes) == ({*SKILLS, "new"}, before.plan.classes)
    kept = [after.plan.raters.index(rater) for rater in before.plan.raters]
    assert torch.equal(after.network.confusion[kept], before.network.confusion)


@pytest.mark.parametrize(
    "overlay",
    sorted(path.name for path in (MNIST / "configs").glob("*.yaml") if path.stem not in ("paper", "densenet")),
)
def test_every_baseline_learns(overlay, table, tmp_path):
    bundle = train_classifier(table, tmp_path / "mine", [overlay], epochs=2, epoch_steps=20)
    model, given = multirater.load(bundle), rows(table)[300:]
    assert np.mean([model.predict(table.with_name(row["image"])).label == row["truth"] for row in given]) > 0.9


@pytest.mark.parametrize(
    ("dims", "settings"),
    [
        (2, {}),
        (3, {}),
        (2, {"overlays": ["densenet.yaml"]}),
        (2, {"overlays": ["paper.yaml"]}),
        (
            3,
            {
                "network_def#classifier": {
                    "_target_": "ResNet",
                    "block": "basic",
                    "layers": [1] * 4,
                    "block_inplanes": [4] * 4,
                }
            },
        ),
        (
            2,
            {
                "network_def#classifier": {
                    "_target_": "monai.networks.nets.Classifier",
                    "channels": [8, 8],
                    "strides": [2, 2],
                }
            },
        ),
    ],
)
def test_images_of_any_size_train_any_classifier(dims, settings, tmp_path):
    rng, lines = np.random.default_rng(0), ["image,rater,label"]
    for index in range(16):
        image = rng.normal(size=rng.integers(32, 40, dims) // (dims - 1)).astype(np.float32)
        image[:: 2 + 6 * (index % 2)] += 6
        lines.append(f"{save(tmp_path / f'{index}.nii', image).name},r{index % 3},{[-2, 5][index % 2]}")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    bundle = train_classifier(tmp_path, tmp_path / "mine", epochs=1, batch_size=8, val_fraction=0.2, **settings)
    assert np.mean([row["label"] == ["-2", "5"][k % 2] for k, row in enumerate(rows(bundle / "predictions.csv"))]) > 0.8


def test_digits_as_pictures_equal_those_of_the_idx_files(tmp_path):
    folder = idx_folder(tmp_path / "idx")
    bundle = train_classifier(folder, tmp_path / "mine", epochs=1, epoch_steps=10, **{"crowd#labels": "one"})
    assert sum(int(row["labels"]) for row in rows(bundle / "raters.csv")) == 400
    assert "These annotators are simulated" in (bundle / "report.html").read_text(encoding="utf-8")
    pixels = np.frombuffer(gzip.decompress((folder / "t10k-images-idx3-ubyte.gz").read_bytes())[16:], np.uint8)
    (tmp_path / "png").mkdir()
    for index, image in enumerate(pixels.reshape(-1, 12, 12)):
        PIL.Image.fromarray(image).convert("RGB" if index % 2 else "L").save(tmp_path / f"png/{index}.png")
    packed, loose = (rows(classify(bundle, tmp_path / name, tmp_path / f"{name}_out")) for name in ("idx", "png"))
    assert [row | {"image": row["image"] + ".png"} for row in packed] == loose


def test_a_download_is_checked(tmp_path, monkeypatch):
    mirror = idx_folder(tmp_path / "mirror")
    with pytest.raises(InputError, match="SHA-256.* 0fa7898d"):
        mnist.fetch(tmp_path / "mine", mirror.as_uri())
    assert not (tmp_path / "mine").exists()
    monkeypatch.setattr(
        mnist, "SHA256", {p.name: hashlib.sha256(gzip.decompress(p.read_bytes())).hexdigest() for p in mirror.iterdir()}
    )
    mnist.fetch(tmp_path / "mine", mirror.as_uri())
    assert contents(tmp_path / "mine") == contents(mirror)


def test_the_shipped_weights_score_as_documented(real_data, tmp_path):
    figures = read(evaluate_classifier(MNIST, real_data / "mnist", tmp_path))
    assert (figures["cases"], figures["trained_on"]) == (10_000, [])
    assert f"{figures['accuracy']:.2%}" in (MNIST / "docs/README.md").read_text(encoding="utf-8")


def test_mistakes_that_all_annotators_share_are_recovered(tmp_path):
    table = vector_table(tmp_path / "data", {"a": 0.6}, count=900)
    (row,) = rows(train_classifier(table, tmp_path / "mine", epochs=6) / "raters.csv")
    assert float(row["skill"]) == pytest.approx(0.6, abs=0.04)
    assert "Most images have one label" in (tmp_path / "mine/report.html").read_text(encoding="utf-8")
