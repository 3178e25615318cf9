"""The page's case viewer: slices of an image with outlines that can be switched, within a fixed number of bytes."""

from __future__ import annotations

import base64
import io
import itertools
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import contourpy
import nibabel as nib
import numpy as np
import PIL.Image

from ..io.boxes import Box, bounding_box, cut, enclosing, relative, sizes, whole
from ..io.colours import COLOURS
from ..io.image import Image, has_geometry
from ..metrics.slices import slice_axis
from .planes import MOST_PIXELS, VIEWS, display_array, grey_window

MOST_VIEWS = 100
MOST_BYTES = 4_000_000
VIEW_BYTES = 400_000
MOST_SLICES = 80
LOSSLESS_PIXELS = 64**2  # a smaller image is enlarged so much that JPEG's blocks would show


@dataclass(frozen=True, eq=False)
class Viewer:
    """A part of a `Section`. ``total`` is how many views there would be if size did not matter."""

    views: list[dict[str, Any]]
    total: int
    colours = COLOURS

    @classmethod
    def from_views(cls, views: Iterable[dict[str, Any]], total: int) -> Viewer:
        """The first of some `case_slices` that fit the page. Give the most important first, from a generator."""
        kept = []
        size = 0
        for view in itertools.islice(views, MOST_VIEWS):
            size += len(json.dumps(view))
            if size > MOST_BYTES:
                break
            kept.append(view)
        return cls(kept, total)

    @cached_property
    def _places(self) -> dict[tuple[str, str | None], int]:
        places: dict[tuple[str, str | None], int] = {}
        for index, view in enumerate(self.views):
            places[view["case"], view["structure"]] = index
            places.setdefault((view["case"], None), index)
        return places

    def place(self, row: Mapping[str, Any]) -> int | None:
        """Which view shows a table's row, if any does."""
        return self._places.get((row.get("case", ""), row.get("structure")))


def _surroundings(box: Box, image: Image) -> Box:
    """A box with some context: a quarter of its longest side, and at least 12 pixels. If empty, the middle slices."""
    shape = image.voxels.shape[1:]
    across = _slice_axis(image)
    if not all(sizes(box)):
        box = tuple(slice(n // 2, n // 2 + 1) if axis == across else slice(0, n) for axis, n in enumerate(shape))
    margin = max(np.delete(sizes(box) * image.spacing, across).max() / 4, 12 * image.spacing.min())
    margins = np.ceil(margin / image.spacing).astype(int).tolist()
    margins[across] = 1
    sides = zip(box, margins, shape, strict=True)
    return tuple(slice(max(side.start - extra, 0), min(side.stop + extra, size)) for side, extra, size in sides)


def _slice_axis(image: Image) -> int:
    shape = image.voxels.shape[1:]
    return slice_axis(image.spacing.tolist()) if min(shape) > 1 else 2 - shape[::-1].index(1)


def _outline(mask: np.ndarray, step: int) -> str:
    """An SVG path in half pixels, around every ``step``-th pixel of a ``(row, column)`` mask."""
    if not mask.any():
        return ""
    loops: Any = contourpy.contour_generator(z=np.pad(mask[::step, ::step], 1), line_type="Separate").lines(0.5)
    path = []
    for loop in loops:
        points = np.rint(2 * loop - 1).astype(int) * step
        moves = np.diff(points, axis=0)
        corners = points[np.append(True, (moves[1:] != moves[:-1]).any(axis=1)).nonzero()]
        numbers = np.diff(corners, axis=0).ravel().tolist()
        path.append(f"M{corners[0, 0]} {corners[0, 1]}l{' '.join(map(str, numbers))}z")
    return "".join(path).replace(" -", "-")


def _data_address(channels: np.ndarray, window: tuple[float, float]) -> str:
    """A ``(channels, row, column)`` slice as a small file inside an address."""
    scaled = (np.nan_to_num(channels.astype(float)) - window[0]) / (window[1] - window[0])
    pixels = np.moveaxis(255 * scaled.clip(0, 1), 0, -1).astype(np.uint8)
    picture = PIL.Image.fromarray(pixels if len(channels) == 3 else pixels[..., 0])
    picture.thumbnail((MOST_PIXELS, MOST_PIXELS))
    kind = "png" if picture.width * picture.height <= LOSSLESS_PIXELS else "jpeg"
    buffer = io.BytesIO()
    picture.save(buffer, kind)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def with_surroundings(image: Image, masks: Mapping[str, np.ndarray], box: Box) -> tuple[Box, dict[str, np.ndarray]]:
    """From masks that cover some box of an image: the box that shows them in context, and the masks there."""
    volumes = {name: mask.reshape(sizes(box), order="F") for name, mask in masks.items()}
    filled = enclosing(map(bounding_box, volumes.values()))
    in_image = tuple(slice(a.start + b.start, a.stop + b.start) for a, b in zip(filled, box, strict=True))
    near = _surroundings(in_image, image)
    cropped = {name: np.zeros(sizes(near), bool, order="F") for name in volumes}
    for name, volume in volumes.items():
        if volume[filled].size:
            cropped[name][relative(in_image, near)] = volume[filled]
    return near, cropped


def _slices_of(volume: np.ndarray, image: Image, plane: Sequence[int]) -> list[np.ndarray]:
    """A box of the image's grid as ``(row, column)`` views, from the two axes of a slice in canonical order."""
    backwards = tuple(axis for axis in plane if _orientation(image)[axis, 1] < 0)
    stack = np.flip(volume, backwards).transpose(_slice_axis(image), *plane)
    return [display_array(section, image) for section in stack]


def _orientation(image: Image) -> np.ndarray:
    return nib.io_orientation(np.eye(4) if image.affine is None else image.affine)


def _pictures(image: Image, near: Box, plane: Sequence[int], inside: np.ndarray) -> Callable[[int], str | None]:
    """What gives a slice's picture, or None if the image is blank."""
    is_colour = len(image.voxels) == 3 and image.format == "picture"
    channels = cut(image.voxels[: 3 if is_colour else 1], near)
    if channels.min() == channels.max():
        return lambda _: None
    step = channels[0].size // 2**16 + 1
    sample = np.nan_to_num(channels[0].flat[::step].astype(float))
    window = (0, channels.max()) if is_colour else grey_window(sample, sample[inside.flat[::step]])
    sections = [_slices_of(channel, image, plane) for channel in channels]
    return lambda index: _data_address(np.array([channel[index] for channel in sections]), window)


def _opening_slice(volumes: Sequence[np.ndarray], anywhere: np.ndarray, plane: tuple[int, ...]) -> int:
    """The most disputed of the slices on which most masks appear."""
    present = np.sum([volume.any(plane) for volume in volumes], axis=0)
    drawn = anywhere.sum(plane)
    disputed = drawn - reduce(np.logical_and, volumes).sum(plane)
    return int(np.lexsort((drawn, disputed, present))[-1])


def case_slices(
    case: str, structure: str, image: Image, masks: Mapping[str, np.ndarray], box: Box | None = None
) -> dict[str, Any]:
    """One view for a `Viewer`: the slices around some masks.

    A long structure keeps only every second or third slice, and a very intricate one gets coarser outlines.

    Args:
        image: if it is blank, the outlines are drawn alone.
        masks: boolean, by the name of a rater or of a prediction, in the shape of the image's file.
        box: the image's ``(x, y, z)`` voxels that the masks cover, if not all.
    """
    near, cropped = with_surroundings(image, masks, box or whole(image.voxels.shape[1:]))
    volumes = list(cropped.values())
    across = _slice_axis(image)
    towards = _orientation(image)[:, 0].astype(int)
    plane = sorted({0, 1, 2} - {across}, key=towards.__getitem__)
    anywhere = reduce(np.logical_or, volumes)
    opening = _opening_slice(volumes, anywhere, tuple(plane))
    sections = [_slices_of(volume, image, plane) for volume in volumes]
    picture = _pictures(image, near, plane, anywhere)

    def drawn(index: int, step: int) -> dict[str, Any]:
        outlines = [_outline(mask[index], step) for mask in sections]
        return {"number": near[across].start + index + 1, "image": picture(index), "outlines": outlines}

    step = 1
    while len("".join((first := drawn(opening, step))["outlines"])) > VIEW_BYTES:
        step *= 2
    count = sizes(near)[across]
    every = math.ceil(count / np.clip(VIEW_BYTES // len(json.dumps(first)), 1, MOST_SLICES))
    width, height = (sizes(near)[axis] for axis in plane)
    is_anatomical = has_geometry(image.affine) and image.spatial_dims == 3
    return {
        "case": case,
        "structure": structure,
        "names": list(masks),
        "empty": [not volume.any() for volume in volumes],
        "pixels": [width, height],
        "spacing": image.spacing[plane].tolist(),
        "unit": image.unit,
        "sides": VIEWS[towards[across]] if is_anatomical else ["", "", ""],
        "depth": image.voxels.shape[1 + across],
        "opening": opening // every,
        "slices": [first if k == opening else drawn(k, step) for k in range(opening % every, count, every)],
    }
