"""Small classification data sets that tests write."""

import gzip

import numpy as np

from files import MNIST, run_bundle
from multirater.io.tables import csv_bytes

QUICK = {"epochs": 3, "epoch_steps": 40, "cross_fit": False}


def said_by(rng, truth, skill, classes):
    """Right with the chance ``skill``, and otherwise the next class."""
    return np.where(rng.random(len(truth)) < skill, truth, (truth + 1) % classes)


def vector_table(folder, skills, count=300, classes=("cat", "None", "dog"), seed=0, shown=None):
    """Separable vectors in a wide table. ``shown`` says how many items a rater labels; the last 60 are the test set."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(len(classes), size=count + 60)
    folder.mkdir(parents=True, exist_ok=True)
    for index, vector in enumerate(5 * np.eye(6)[truth] + rng.normal(size=(len(truth), 6))):
        np.save(folder / f"{index}.npy", vector)
    said = {name: said_by(rng, truth, skill, len(classes)) for name, skill in skills.items()}
    table = [
        [f"{k}.npy", "train" if k < count else "test", classes[true]]
        + [classes[own[k]] if k < (shown or {}).get(name, count) else "" for name, own in said.items()]
        for k, true in enumerate(truth)
    ]
    (folder / "labels.csv").write_bytes(csv_bytes(["image", "split", "truth", *skills], table).replace(b"'", b""))
    return folder / "labels.csv"


def bars(rng, count):
    """Stand-ins for digits: a bar whose length is the class."""
    truth = rng.integers(10, size=count).astype(np.uint8)
    images = rng.integers(0, 40, (count, 12, 12), np.uint8)
    for image, digit in zip(images, truth, strict=True):
        image[1 : 2 + digit, 3:6] = 255
    return images, truth


def idx_folder(folder, seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    for prefix, count in (("train", 400), ("t10k", 50)):
        for kind, array in zip(
            ("images-idx3", "labels-idx1"), bars(np.random.default_rng([seed, count]), count), strict=True
        ):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            (folder / f"{prefix}-{kind}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))
    return folder


def train_classifier(dataset, output, overlays=(), bundle=MNIST, **settings):
    return run_bundle(bundle, ["train.json", *overlays], dataset, output, **(QUICK | settings))


def classify(bundle, dataset, output, **settings):
    return run_bundle(bundle, ["inference.json"], dataset, output, **settings) / "predictions.csv"


def evaluate_classifier(bundle, dataset, output, **settings):
    return run_bundle(bundle, ["train.json", "evaluate.json"], dataset, output, **settings) / "metrics.json"
