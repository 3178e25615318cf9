"""MNIST's four idx files."""

from __future__ import annotations

import gzip
import hashlib
import io
import math
import urllib.request
from pathlib import Path

import numpy as np

from ..errors import InputError, reading
from ..io.image import check_size
from ..system.files import write_atomically
from .cases import UNNAMED, Case

MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist"
SHA256 = {  # of the unpacked files, since mirrors pack them differently
    "t10k-images-idx3-ubyte.gz": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "t10k-labels-idx1-ubyte.gz": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    "train-images-idx3-ubyte.gz": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "train-labels-idx1-ubyte.gz": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
}
PREFIXES = {"train": "train", "test": "t10k"}


def download(folder: Path, mirror: str = MIRROR) -> None:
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
            found = hashlib.sha256(file.read(2**26)).hexdigest()
        if found != expected:
            raise InputError(f"{mirror}/{name} has the SHA-256 {found}, not {expected}. Put a true copy in {folder}.")
        write_atomically(folder / name, content)


def _file(folder: Path, start: str) -> Path | None:
    return next((path for path in sorted(folder.glob(f"{start}[-.]idx?-ubyte*")) if path.is_file()), None)


def holds_mnist(folder: Path) -> bool:
    """Whether a folder has idx images."""
    return any(_file(folder, f"{prefix}-images") for prefix in PREFIXES.values())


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
    digits = zip(images.swapaxes(1, 2), labels.tolist(), strict=True)
    return [
        Case(str(k), source, split=split, truth=str(label), array=pixels) for k, (pixels, label) in enumerate(digits)
    ]
