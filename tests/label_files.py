"""Small classification data sets that tests write."""

import gzip
from dataclasses import replace

import numpy as np

from files import MNIST, run_bundle
from multirater.data.votes import Votes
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


def crowd(seed, items, raters, classes, per_item, skills=(0.8, 0.8), imbalance=0, hard=0, confused=0):
    """Simulated votes and their truth. Hard items are guessed; a confused rater takes half the classes for the next."""
    rng = np.random.default_rng(seed)
    shares = np.exp(-imbalance * np.linspace(0, 1, classes))
    truth = rng.choice(classes, items, p=shares / shares.sum())
    item = np.repeat(np.arange(items), per_item)
    rater = rng.random((items, raters)).argsort(axis=1)[:, :per_item].ravel()
    true = truth[item]
    skill = np.where((rng.random(items) < hard)[item], 1 / classes, np.linspace(*skills, raters)[rater])
    label = np.where(rng.random(len(item)) < skill, true, true + rng.integers(1, classes, len(item)))
    label = np.where((true % 2 == rater % 2) & (rng.random(len(item)) < confused), true + 1, label)
    return Votes(item, rater, label % classes, items, raters, classes), truth


def misled(votes, truth, items, labels):
    """The votes, after a share of the items has drawn a share of all raters' labels to one wrong class."""
    rng = np.random.default_rng(100)
    wrong = (truth + rng.integers(1, votes.classes, votes.items)) % votes.classes
    drawn = (rng.random(votes.items) < items)[votes.item] & (rng.random(len(votes.item)) < labels)
    return replace(votes, label=np.where(drawn, wrong[votes.item], votes.label))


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
