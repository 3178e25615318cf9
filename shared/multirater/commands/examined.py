"""Reading a labelled data set for a command, going on past whatever is wrong with it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ..data.cases import Case
from ..data.geometry import Box, enclosing
from ..data.image import Image
from ..data.images import find_dims, image_stem, read_image
from ..data.label_tables import IMAGE
from ..data.labels import LabelMap, labels_or_faults
from ..data.survey import each_case
from ..data.tables import read_table
from ..errors import InputError


def is_label_table(dataset: Path) -> bool:
    """Whether the data is a table of class labels, rather than masks or a manifest of them."""
    if not dataset.is_file() or dataset.suffix.lower() == ".json" or image_stem(dataset.name):
        return False
    expected = "case, image, rater, mask for masks; or image, rater, label for classes"
    return read_table(dataset, lambda names: not names.isdisjoint(IMAGE), expected).column("mask") is None


@dataclass(frozen=True, eq=False)
class Examined:
    """A case's readable masks, its image's grid, and what is wrong with the rest. The image itself is not kept."""

    case: Case
    faults: tuple[InputError, ...]
    labels: tuple[LabelMap, ...] = ()
    shape: tuple[int, ...] = ()
    affine: np.ndarray | None = None
    spatial_dims: int = 2
    channels: int = 0
    fingerprint: str = ""

    @property
    def blank(self) -> Image:
        """An empty image on the same grid."""
        voxels = np.broadcast_to(np.uint8(0), (1, *(*self.shape, 1)[:3]))
        return Image(voxels, self.affine, self.shape, self.spatial_dims, str(self.case.images[0]))

    @property
    def box(self) -> Box:
        """What holds all of the masks."""
        return enclosing(label.box for label in self.labels)


def _examine(case: Case, spatial_dims: int) -> Examined:
    try:
        image = read_image(case.images, spatial_dims)
    except InputError as error:
        return Examined(case, (InputError(f"case {case.name}: {error}"),))
    found = list(labels_or_faults(case, image))
    if image.voxels.dtype.kind == "f" and not np.isfinite(image.voxels).any():
        found.append(InputError(f"{image.source}: expected numbers, found only NaN or infinity"))
    faults = tuple(own for own in found if isinstance(own, InputError))
    labels = tuple(own for own in found if isinstance(own, LabelMap))
    return Examined(
        case, faults, labels, image.shape, image.affine, spatial_dims, len(image.voxels), image.fingerprint()
    )


def examine(cases: Sequence[Case]) -> list[Examined]:
    """Read labelled cases."""
    return list(each_case(partial(_examine, spatial_dims=find_dims(cases)), cases, "Reading"))
