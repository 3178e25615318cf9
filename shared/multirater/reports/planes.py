"""Choosing what to show of an image: the most disputed slices, the right way up and in true proportion."""

from dataclasses import dataclass

import numpy as np

from ..io.boxes import bounding_box, sizes, whole
from ..io.image import Image, has_geometry
from ..planning.grid import Grid, canonical_axes

VIEWS = {2: ("Axial", "R", "A"), 1: ("Coronal", "R", "S"), 0: ("Sagittal", "A", "S")}  # what is left, and on top
MOST_PIXELS = 512


@dataclass(frozen=True, eq=False)
class Plane:
    """The voxel behind each (row, column) of a figure, as `Grid.flat_indices`.

    Attributes:
        aspect: a pixel's height over its width.
        sides: the patient's side at the left and at the top; empty if the image does not say.
    """

    voxels: np.ndarray
    aspect: float
    name: str
    sides: tuple[str, ...]
    pixel_width: float

    def sample(self, array: np.ndarray) -> np.ndarray:
        """This plane of a map on the image's grid."""
        return array[np.unravel_index(self.voxels, array.shape, order="F")]


def display_array(array: np.ndarray, image: Image) -> np.ndarray:
    """(row, column) from two canonical axes. As radiologists view them, the patient's right is on the left."""
    return array.T[::-1, ::-1] if has_geometry(image.affine) else array.T


def grey_window(values: np.ndarray, inside: np.ndarray) -> tuple[float, float]:
    """The intensities to show as black and white, given those of a region and of the masks in it."""
    low, high = np.percentile(values, [1, 99.5])
    if inside.size > 0.02 * values.size:  # air and bone would leave soft tissue one flat grey
        middle = np.median(inside)
        spread = 4 * np.ptp(np.percentile(inside, [5, 95])) + (high - low) / 20
        low = max(low, middle - spread)
        high = min(high, middle + spread)
    return low, max(high, low + 1e-9)


def planes(image: Image, foreground: np.ndarray, dispute: np.ndarray) -> tuple[list[Plane], list[int]]:
    """One plane of a 2D image or three of a volume, around the foreground, and the canonical voxel where they meet."""
    grid = Grid.from_image(image)
    shape, spacing = canonical_axes(image)
    dims, steps = len(shape), spacing or (1.0,) * len(shape)
    foreground, dispute = grid.view(foreground[None])[0], grid.view(dispute[None])[0]
    box = bounding_box(foreground) if foreground.any() else whole(shape)
    weights = dispute[box] + 1e-3 * foreground[box]
    centre = [(side.start + side.stop) // 2 for side in box]
    reach = max(0.62 * np.multiply(sizes(box), steps).max(), 20 * min(steps))
    near = [
        np.arange(max(at - round(reach / step), 0), min(at + round(reach / step) + 1, size))
        for at, step, size in zip(centre, steps, shape, strict=True)
    ]
    near = [indices[:: len(indices) // MOST_PIXELS + 1] for indices in near]
    result = []
    for axis, (name, *sides) in list(VIEWS.items())[: 1 if dims == 2 else 3]:
        along = list(near)
        across = [other for other in range(dims) if other != axis]
        if dims == 3:
            centre[axis] = box[axis].start + int(weights.sum(axis=tuple(across)).argmax())
            along[axis] = np.array([centre[axis]])
        flat = grid.flat_indices(np.ix_(*along)).reshape([len(near[other]) for other in across])
        width, height = (steps[other] * (np.diff(near[other]).max(initial=1)) for other in across)
        is_anatomical = has_geometry(image.affine) and dims == 3
        title = name if is_anatomical else f"Across axis {axis + 1}" if dims == 3 else ""
        labels = tuple(sides) if is_anatomical else ()
        result.append(Plane(display_array(flat, image), height / width, title, labels, width))
    return result, centre
