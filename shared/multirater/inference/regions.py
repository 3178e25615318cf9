"""Where a network is run: the windows that cover a large image, and the boxes in them that are worth sampling."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..io.boxes import Box, enclosing, grown, sizes

WINDOW = 2**22  # voxels
MARGINS = {2: 96, 3: 32}
CERTAIN = 2.0  # logits below zero, beyond SPREADS times the gap between two draws
SPREADS = 3.0
UNKNOWN_GAP = 1.0  # taken for that gap where there is one draw
CELL = 4
MOST_BOXES = 8


def windows(shape: Sequence[int], divisor: int) -> list[tuple[Box, Box]]:
    """Windows with their cores. The cores cover the image once, and a margin around each gives it its context.

    All start at multiples of the divisor, so a window is pooled just as the whole image would be.
    """
    margin = MARGINS[len(shape)]
    parts = [1] * len(shape)
    while True:
        steps = [math.ceil(size / count / divisor) * divisor for size, count in zip(shape, parts, strict=True)]
        spans = [min(step + 2 * margin, size) for step, size in zip(steps, shape, strict=True)]
        if math.prod(spans) <= WINDOW or max(steps) <= divisor:
            break
        parts[int(np.argmax(steps))] += 1
    sides = [[slice(at, min(at + step, n)) for at in range(0, n, step)] for step, n in zip(steps, shape, strict=True)]
    return [(grown(core, margin, margin, shape, divisor), core) for core in itertools.product(*sides)]


def _intersection(first: Box, second: Box) -> Box:
    """A side has the size 0 where the boxes only touch, and a negative one where they are apart."""
    return tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True))


def _merged(boxes: list[Box]) -> list[Box]:
    for first, second in itertools.combinations(boxes, 2):
        if min(sizes(_intersection(first, second))) >= 0:
            return _merged([enclosing([first, second]), *(box for box in boxes if box not in (first, second))])
    return boxes


def _cost(box: Box) -> int:
    """Of decoding a box, in voxels: it needs a halo, and has an overhead whatever its size."""
    return math.prod(size + 8 for size in sizes(box)) + 1500


def _highest(probe: Tensor) -> Tensor:
    gap = (probe[0] - probe[1]).abs() if len(probe) > 1 else UNKNOWN_GAP
    return (probe.amax(dim=0) + SPREADS * gap).amax(dim=0)


def uncertain_boxes(probes: Iterable[Tensor], core: Box) -> list[Box]:
    """Separate boxes in the core that hold all but certain background.

    Each member of a network gives ``(draws, count, *spatial)`` logits of one draw or two.
    The allowance grows with the gap between the draws, so it widens where the network is uncertain.
    """
    highest = [_highest(probe.float()) for probe in probes]
    possible = (torch.stack(highest).amax(dim=0) > -CERTAIN).cpu().numpy()
    cells = possible
    for axis, size in enumerate(possible.shape):
        cells = np.logical_or.reduceat(cells, np.arange(0, size, CELL), axis)
    blobs = ndimage.find_objects(ndimage.label(cells, np.ones([3] * cells.ndim))[0])
    boxes = [grown(tuple(slice(s.start * CELL, s.stop * CELL) for s in box), 1, 0, possible.shape) for box in blobs]
    boxes = _merged(boxes) if len(boxes) <= 8 * MOST_BOXES else boxes
    if len(boxes) > MOST_BOXES or (boxes and _cost(enclosing(boxes)) <= sum(map(_cost, boxes))):
        boxes = [enclosing(boxes)]
    cut = [_intersection(box, core) for box in boxes]
    return [box for box in cut if min(sizes(box)) > 0]
