"""Boxes of voxels, as tuples of slices."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

Box = tuple[slice, ...]


def bounding_box(occupied: np.ndarray) -> Box:
    """The smallest box around what is true; of size 0 if nothing is."""
    axes = range(occupied.ndim)
    box = [slice(None)] * occupied.ndim
    for axis in sorted(axes, key=lambda axis: -abs(occupied.strides[axis])):  # only the first pass reads everything
        indices = np.flatnonzero(occupied[*box].any(axis=(*axes[:axis], *axes[axis + 1 :])))
        box[axis] = slice(int(indices[0]), int(indices[-1]) + 1) if indices.size else slice(0, 0)
    return tuple(box)


def sizes(box: Box) -> tuple[int, ...]:
    """A box's shape."""
    return tuple(side.stop - side.start for side in box)


def whole(shape: Sequence[int]) -> Box:
    """The box that covers a whole array of this shape."""
    return tuple(slice(0, size) for size in shape)


def enclosing(boxes: Iterable[Box], dims: int = 3) -> Box:
    """The smallest box around the non-empty boxes; of size 0, with ``dims`` axes, if there are none."""
    filled = [box for box in boxes if all(sizes(box))] or [(slice(0, 0),) * dims]
    return tuple(slice(min(s.start for s in sides), max(s.stop for s in sides)) for sides in zip(*filled, strict=True))


def grown(box: Box, before: int, after: int, shape: Sequence[int], step: int = 1) -> Box:
    """A box with a margin, out to multiples of ``step``, within a shape."""
    return tuple(
        slice(max((side.start - before) // step * step, 0), min(-(-(side.stop + after) // step) * step, size))
        for side, size in zip(box, shape, strict=True)
    )


def relative(box: Box, outer: Box) -> Box:
    """A box as counted from another's corner."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True))


def placed(box: Box, outer: Box) -> Box:
    """The inverse of `relative`."""
    return tuple(slice(a.start + b.start, a.stop + b.start) for a, b in zip(box, outer, strict=True))


def cut(array: Any, box: Iterable[slice]) -> Any:
    """A view of a box in the last axes of an array or tensor."""
    return array[..., *box]
