"""MNIST's four idx files, and simulated annotators for them, among them the four of Tanno's talk."""

import gzip
import hashlib
import io
import math
import urllib.request
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from multirater.data.cases import UNNAMED, Annotation, Case
from multirater.data.label_set import LabelSet
from multirater.errors import InputError, reading
from multirater.io.image import check_size
from multirater.system import processes
from multirater.system.files import write_atomically

DIGITS = 10
CROWD = 5
TRUSTED = "trusted"
MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist"
SHA256 = {  # of the unpacked files, since mirrors pack them differently
    "t10k-images-idx3-ubyte.gz": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "t10k-labels-idx1-ubyte.gz": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    "train-images-idx3-ubyte.gz": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "train-labels-idx1-ubyte.gz": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
}
PREFIXES = {"train": "train", "test": "t10k"}


def fetch(folder: Path, mirror: str = MIRROR) -> None:
    """Fetch the files that a folder lacks."""
    for name, expected in SHA256.items():
        if _file(folder, name.partition("-idx")[0]):
            continue
        try:
            with urllib.request.urlopen(f"{mirror}/{name}", timeout=60) as response:
                content = response.read(2**24)
        except OSError as error:
            raise InputError(f"{mirror}/{name} cannot be fetched ({error}). Put the file in {folder}.") from error
        with reading(f"{mirror}/{name}"), gzip.open(io.BytesIO(content)) as file:
            digest = hashlib.sha256(file.read(2**26)).hexdigest()
        if digest != expected:
            raise InputError(f"{mirror}/{name} has the SHA-256 {digest}, not {expected}. Put a true copy in {folder}.")
        write_atomically(folder / name, content)


def _file(folder: Path, start: str) -> Path | None:
    return next((path for path in sorted(folder.glob(f"{start}[-.]idx?-ubyte*")) if path.is_file()), None)


def _read(folder: Path, start: str) -> np.ndarray:
    if (path := _file(folder, start)) is None:
        raise InputError(f"{folder} lacks the idx file {start}. Add it, or pass --download True.")
    with reading(path), (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        *kind, dims = file.read(4)
        if kind != [0, 0, 8]:
            raise OSError("it is no idx file of bytes")
        shape = np.frombuffer(file.read(4 * dims), ">u4").tolist()
        check_size(shape, path)
        return np.frombuffer(file.read(math.prod(shape)), np.uint8).reshape(shape)


def read_mnist(folder: Path, split: str) -> list[Case]:
    """The digits of ``train`` or ``test``, named by their number, with the axes that their PNG files would have."""
    images, labels = (_read(folder, f"{PREFIXES[split]}-{kind}") for kind in ("images", "labels"))
    if images.ndim != 3 or labels.shape != images.shape[:1]:
        raise InputError(f"{folder} has labels of shape {labels.shape} for images of {images.shape}. Fetch both again.")
    source = {UNNAMED: folder}
    digits = enumerate(zip(images.swapaxes(1, 2), labels.tolist(), strict=True))
    return [Case(str(k), source, split=split, truth=str(label), array=pixels) for k, (pixels, label) in digits]


def _relabelling(changes: dict[int, int]) -> np.ndarray:
    return np.eye(DIGITS)[[changes.get(digit, digit) for digit in range(DIGITS)]]


def _talk() -> dict[str, np.ndarray]:
    same = np.eye(DIGITS)
    return {
        "alice": 0.7 * same + 0.3 * (1 - same) / (DIGITS - 1),
        "andy": (same + 2 * _relabelling({1: 7, 2: 3, 3: 2, 6: 9, 7: 9, 9: 8})) / 3,
        "carl": same / 2 + (np.roll(same, 1, axis=1) + np.roll(same, -1, axis=1)) / 4,
        "frank": _relabelling({0: 5, 5: 0} | {digit: 10 - digit for digit in (1, 2, 3, 4, 6, 7, 8, 9)}),
    }


def corrupted(pixels: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """8-bit pixels, of which a share is replaced by random values."""
    return np.where(rng.random(pixels.shape) < share, rng.integers(0, 256, pixels.shape, np.uint8), pixels)


@dataclass(frozen=True)
class Crowd:
    """Annotators who label digits by fixed confusion matrices.

    Attributes:
        annotators: ``talk``; five ``flippers``, who are right with the probability ``skill`` and otherwise give the
            next digit; or five ``hammer_spammers``, who know the digit with that probability and otherwise guess.
        labels: ``all`` annotators label each image, or ``one`` at random.
        images: use only the first so many.
        trusted: one more annotator labels so many images correctly.
        noise: each image is `corrupted` by one of these shares.
    """

    annotators: str = "talk"
    skill: float = 0.7
    labels: str = "all"
    images: int | None = None
    trusted: int = 0
    noise: Sequence[float] = ()
    seed: int = 0

    def matrices(self) -> dict[str, np.ndarray]:
        """Each annotator's ``(true, observed)`` matrix."""
        same = np.eye(DIGITS)
        errors = {"flippers": np.roll(same, 1, axis=1), "hammer_spammers": np.full_like(same, 1 / DIGITS)}
        if self.annotators not in ("talk", *errors) or self.labels not in ("all", "one") or not 0 <= self.skill <= 1:
            raise InputError(
                f"The crowd has annotators {self.annotators!r}, labels {self.labels!r} and skill {self.skill!r}. "
                "Choose talk, flippers or hammer_spammers; all or one; and a skill from 0 to 1."
            )
        if self.annotators == "talk":
            return _talk()
        matrix = self.skill * same + (1 - self.skill) * errors[self.annotators]
        return {f"annotator{number}": matrix for number in range(1, CROWD + 1)}

    def label(self, digits: Sequence[Case]) -> LabelSet:
        """The annotators' votes. The items come back without their truth."""
        rng = np.random.default_rng(self.seed)
        matrices = self.matrices()
        digits = digits[: self.images]
        truth = np.array([int(str(digit.truth)) for digit in digits])
        bounds = [matrix.cumsum(axis=1)[truth, :-1] for matrix in matrices.values()]
        observed = np.array([(bound <= rng.random((len(truth), 1))).sum(axis=1) for bound in bounds])
        asked: np.ndarray = np.ones(observed.shape, bool)
        if self.labels == "one":
            asked = np.arange(len(observed))[:, None] == rng.integers(len(observed), size=len(truth))
        if self.trusted:
            observed = np.vstack([observed, truth])
            asked = np.vstack([asked, np.arange(len(truth)) < self.trusted])
        raters = [*matrices, TRUSTED][: len(observed)]
        classes = list(map(str, range(DIGITS)))
        options = np.array([[Annotation(rater, label=name) for name in classes] for rater in raters])
        given = options[np.arange(len(raters)), observed.T]
        cases = []
        for digit, annotations, was_asked in zip(digits, given, asked.T, strict=True):
            pixels = corrupted(np.asarray(digit.array), rng.choice(self.noise), rng) if self.noise else digit.array
            cases.append(Case(digit.name, digit.images, tuple(annotations[was_asked]), split=digit.split, array=pixels))
        return LabelSet(cases, raters, classes)


def read(dataset: Path, split: str | None, download: bool = False, crowd: Mapping[str, Any] | None = None) -> Any:
    """The bundle's ``reader``. It gives None for any data but MNIST's files.

    Args:
        split: ``train``, ``test`` or ``all`` gives those digits with their truth. None gives a `LabelSet` to train on.
        crowd: the arguments of the `Crowd` that labels it.
    """
    if download:
        processes.by_first(fetch, dataset)
    if not dataset.is_dir() or not any(_file(dataset, f"{prefix}-images") for prefix in PREFIXES.values()):
        return None
    if split is None:
        return Crowd(**(crowd or {})).label(read_mnist(dataset, "train"))
    return [digit for name in (["test"] if split == "test" else PREFIXES) for digit in read_mnist(dataset, name)]
