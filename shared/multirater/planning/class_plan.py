"""What a classifier has learned about its data, and so how it reads and prepares an item."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..data.cases import Case
from ..data.channels import usual_channel_count
from ..data.hounsfield import AIR_HU, looks_like_ct
from ..data.label_set import LabelSet
from ..errors import InputError
from ..io.formats import format_of, load_array, read_file
from ..io.image import Image, from_array
from ..system.workers import each_result
from .grid import Grid, canonical_axes
from .intensities import network_input

EIGHT_BITS = (0.0, 255.0)
SURVEYED = 200
THINNEST_VOLUME = 5  # a shorter third axis holds channels


def _array(item: Case) -> np.ndarray | None:
    return load_array(item.path) if item.array is None and format_of(item.path) == "numpy" else item.array


def read_item(item: Case, spatial_dims: int) -> Image | np.ndarray:
    """An image or, with no spatial axes, a vector of features."""
    array, source = _array(item), str(item.path)
    if spatial_dims:
        return read_file(item.path, spatial_dims) if array is None else from_array(array, spatial_dims, source=source)
    if array is None or array.size != max(array.shape, default=0) or array.dtype.kind not in "biuf":
        found = "an image" if array is None else f"{array.dtype} of shape {array.shape}"
        raise InputError(f"{source} holds {found}, but the bundle takes features. Give a .npy vector of numbers.")
    if not np.isfinite(array).all():
        raise InputError(f"{source} holds NaN or infinity. Replace those features with numbers.")
    return array.ravel()


def _dims(item: Case) -> int:
    if (array := _array(item)) is not None:
        shape = tuple(size for size in array.shape if size > 1)
    elif format_of(item.path) == "picture":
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
        assume_hounsfield: do not check that CT values are Hounsfield units.
        ordered: the classes are grades from the lowest to the highest.
        channel_names: the features' columns, if they came in a table.
    """

    spatial_dims: int
    channels: int
    size: Sequence[int]
    classes: Sequence[str]
    raters: Sequence[str]
    window: Sequence[float] | None = None
    assume_hounsfield: bool = False
    ordered: bool = False
    channel_names: Sequence[str] | None = None

    @property
    def is_ct(self) -> bool:
        return self.window is not None and tuple(self.window) != EIGHT_BITS

    def prepare(self, source: Image | np.ndarray, name: str = "image") -> Tensor:
        """The network's ``(channels, *size)`` input."""
        if not isinstance(source, Image):
            if len(source) != self.channels:
                raise InputError(
                    f"{name} has {len(source)} features, but the bundle takes {self.channels}. Give the same."
                )
            return torch.from_numpy(source.astype(np.float32))
        window = self.window
        if window and tuple(window) == EIGHT_BITS and source.voxels.dtype != np.uint8:
            window = window if 1 < source.voxels.max() <= 255 and source.voxels.min() >= 0 else None
        grid = replace(Grid.from_image(source), working=tuple(self.size))
        return network_input(source, [window] * self.channels, grid, self.is_ct and not self.assume_hounsfield)

    def load(self, item: Case) -> np.ndarray:
        """Read and prepare an item."""
        pixels = item.array
        if self.channel_names and pixels is not None and not np.isfinite(pixels).all():
            column = self.channel_names[int(np.isfinite(pixels).argmin())]
            raise InputError(f"The item {item.name} has no number under {column}. Give it one, written plainly.")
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
            f"Classes: {(' < ' if self.ordered else ', ').join(self.classes)}",
            images if self.spatial_dims else f"Vectors: {self.channels} features",
        ]


def _facts(item: Case, spatial_dims: int) -> tuple[tuple[int, ...], int, bool, bool, np.ndarray]:
    image = read_item(item, spatial_dims)
    assert isinstance(image, Image)
    values = image.voxels.ravel("K")[:: image.voxels.size // 1000 + 1].copy()
    return canonical_axes(image)[0], len(image.voxels), image.voxels.dtype == np.uint8, looks_like_ct(image), values


def derive_class_plan(label_set: LabelSet, working_size: int, modality: str | None = None) -> ClassPlan:
    """Read a plan from some of the training items.

    Args:
        working_size: the longest side of an image at most; half of it for a volume.
    """
    items, names = label_set.cases, (label_set.classes, label_set.raters)
    if not (dims := _dims(items[0])):
        count = len(label_set.features) or np.size(read_item(items[0], 0))
        return ClassPlan(0, count, (), *names, ordered=label_set.ordered, channel_names=label_set.features or None)
    some = items[:: math.ceil(len(items) / SURVEYED)]
    shapes, channels, bytewise, cts, values = zip(
        *each_result(partial(_facts, spatial_dims=dims), some, "Checking"), strict=True
    )
    usual = np.median(shapes, axis=0)
    size = np.maximum(usual * min(working_size / (dims - 1) / usual.max(), 1), np.minimum(usual, 8)).round()
    window: Sequence[float] | None = EIGHT_BITS if all(bytewise) else None
    if modality == "ct" if modality else sum(cts) * 2 > len(cts):
        tissue = np.concatenate(values)
        window = np.percentile(tissue[tissue > min(AIR_HU, np.nanmin(tissue) + 1)], [0.5, 99.5]).round(1).tolist()
    sides = size.clip(2).astype(int).tolist()
    return ClassPlan(dims, usual_channel_count(list(channels)), sides, *names, window, ordered=label_set.ordered)
