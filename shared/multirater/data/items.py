"""What a classifier has learned about its data, and so how it reads and prepares an item."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError, reading
from .cases import natural_key
from .grid import Grid, upright_axes
from .image import Image, check_size, from_array
from .images import PICTURES, read_file
from .intensities import AIR_HU, looks_like_ct, network_input, usual_channels
from .label_tables import read_labelling
from .layouts import find_cases
from .mnist import holds_mnist, read_mnist
from .survey import each_case
from .votes import Item, Labelling

EIGHT_BITS = (0.0, 255.0)
FOR_MASKS = "; for masks, start from omba_unet_qubiq (2D) or omba_unet_liver3d (3D)"
SURVEYED = 200
THINNEST_VOLUME = 5  # a shorter third axis holds channels


def _array(item: Item) -> np.ndarray | None:
    if item.pixels is not None or item.path.suffix.lower() != ".npy":
        return item.pixels
    with reading(item.path):
        array = np.load(item.path, mmap_mode="r")
        check_size(array.shape, item.path)
        return np.array(array)


def read_item(item: Item, spatial_dims: int) -> Image | np.ndarray:
    """An image or, with no spatial axes, a vector of features."""
    array, source = _array(item), str(item.path)
    if spatial_dims:
        return read_file(item.path, spatial_dims) if array is None else from_array(array, spatial_dims, source=source)
    if array is None or array.size != max(array.shape, default=0) or array.dtype.kind not in "biuf":
        found = "an image" if array is None else f"{array.dtype} of shape {array.shape}"
        raise InputError(f"{source}: expected a .npy vector of numbers, found {found}")
    if not np.isfinite(array).all():
        raise InputError(f"{source}: expected finite numbers, found NaN or infinity")
    return array.ravel()


def _dims(item: Item) -> int:
    if (array := _array(item)) is not None:
        shape = tuple(size for size in array.shape if size > 1)
    elif item.path.name.lower().endswith(PICTURES):
        return 2
    else:
        try:
            shape = read_file(item.path, 3).shape
        except InputError:
            return 2  # any fault other than its shape shows again when it is read as 2D
    return 0 if len(shape) <= 1 else 2 if len(shape) == 2 or shape[2] < THINNEST_VOLUME else 3


@dataclass(frozen=True)
class ClassPlan:
    """How items become a classifier's input, and what its outputs stand for.

    Attributes:
        spatial_dims: 0 for vectors of ``channels`` features.
        size: every image is turned upright and resized to this.
        window: the intensities that map to -1 and 1: Hounsfield units, or 0 and 255 for 8-bit images. None scales each
            image by its own percentiles.
    """

    spatial_dims: int
    channels: int
    size: Sequence[int]
    classes: Sequence[str]
    raters: Sequence[str]
    window: Sequence[float] | None = None

    def prepare(self, source: Image | np.ndarray, name: str = "image") -> Tensor:
        """The network's ``(channels, *size)`` input."""
        if not isinstance(source, Image):
            if len(source) != self.channels:
                raise InputError(f"{name}: expected {self.channels} features, found {len(source)}")
            return torch.from_numpy(source.astype(np.float32))
        window = self.window
        if window and tuple(window) == EIGHT_BITS and source.voxels.dtype != np.uint8:
            window = window if 1 < source.voxels.max() <= 255 and source.voxels.min() >= 0 else None
        return network_input(source, self.channels, window, replace(Grid.of(source), working=tuple(self.size)))

    def load(self, item: Item) -> np.ndarray:
        """Read and prepare an item."""
        pixels = item.pixels
        if pixels is not None and self.takes_as_they_are(pixels):
            return pixels[None].astype(np.float32) / 255 * 2 - 1
        return self.prepare(read_item(item, self.spatial_dims), str(item.path)).numpy()

    def takes_as_they_are(self, pixels: np.ndarray) -> bool:
        """Whether these need only their 8 bits scaled."""
        fits = self.channels == 1 and pixels.shape == tuple(self.size)
        return fits and pixels.dtype == np.uint8 and tuple(self.window or ()) == EIGHT_BITS

    def describe(self) -> list[str]:
        """The plan in words, for the log and the model card."""
        scaling = f"from {self.window[0]:g} to {self.window[1]:g}" if self.window else "scaled per image"
        images = f"Images: {self.channels} channel(s), resized to {list(self.size)}, intensities {scaling}"
        return [
            f"Raters: {', '.join(self.raters) if len(self.raters) <= 20 else len(self.raters)}",
            f"Classes: {', '.join(self.classes)}",
            images if self.spatial_dims else f"Vectors: {self.channels} features",
        ]


def _facts(item: Item, spatial_dims: int) -> tuple[tuple[int, ...], int, bool, bool, np.ndarray]:
    image = read_item(item, spatial_dims)
    assert isinstance(image, Image)
    values = image.voxels.ravel("K")[:: image.voxels.size // 1000 + 1].copy()
    return upright_axes(image)[0], len(image.voxels), image.voxels.dtype == np.uint8, looks_like_ct(image), values


def derive_class_plan(labelling: Labelling, working_size: int, modality: str | None = None) -> ClassPlan:
    """Read a plan from some of the training items.

    Args:
        working_size: the longest side of an image at most; half of it for a volume.
    """
    items, names = labelling.items, (labelling.classes, labelling.raters)
    if not (dims := _dims(items[0])):
        return ClassPlan(0, np.size(read_item(items[0], 0)), (), *names)  # type: ignore[arg-type]
    some = items[:: math.ceil(len(items) / SURVEYED)]
    shapes, channels, bytewise, cts, values = zip(
        *each_case(partial(_facts, spatial_dims=dims), some, "Checking"), strict=True
    )
    usual = np.median(shapes, axis=0)
    size = np.maximum(usual * min(working_size / (dims - 1) / usual.max(), 1), np.minimum(usual, 8)).round()
    window: Sequence[float] | None = EIGHT_BITS if all(bytewise) else None
    if modality == "ct" if modality else sum(cts) * 2 > len(cts):
        tissue = np.concatenate(values)
        window = np.percentile(tissue[tissue > min(AIR_HU, np.nanmin(tissue) + 1)], [0.5, 99.5]).round(1).tolist()
    return ClassPlan(dims, usual_channels(list(channels)), size.clip(2).astype(int).tolist(), *names, window)


def table_in(dataset: Path) -> Path:
    """A table of labels: the file itself, or the only CSV in a folder."""
    if not dataset.is_dir():
        return dataset
    tables = sorted(path for path in dataset.iterdir() if path.suffix.lower() == ".csv" and path.name[0] != ".")
    if len(tables) != 1:
        found = ", ".join(path.name for path in tables) or "neither"
        raise InputError(f"{dataset}: expected one CSV of labels or MNIST's idx files, found {found}{FOR_MASKS}")
    return tables[0]


def find_items(dataset: Path, spatial_dims: int) -> Sequence[Item]:
    """What to classify: a table's images, MNIST's test digits, one file, or the files below a folder."""
    if dataset.suffix.lower() in (".csv", ".tsv", ".txt"):
        return read_labelling(dataset).items
    if dataset.is_dir() and holds_mnist(dataset):
        return read_mnist(dataset, "test")
    arrays = [path for path in dataset.rglob("*.npy") if path.name[0] != "."] if dataset.is_dir() else [dataset]
    if dataset.suffix.lower() == ".npy" or (dataset.is_dir() and (arrays or not spatial_dims)):
        paths = arrays
    else:
        paths = [case.images[0] for case in find_cases(dataset, 1, spatial_dims)]
    if not paths:
        raise InputError(f"{dataset}: expected .npy vectors, found none")
    root = os.path.normpath((dataset if dataset.is_dir() else dataset.parent).absolute())
    named = {Path(os.path.relpath(path, root)).as_posix(): path for path in paths}
    return [Item(name, named[name], name) for name in sorted(named, key=natural_key)]
