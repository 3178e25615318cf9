"""What a bundle has learned about its data, and so how it prepares an image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ..data.settings import Structures
from ..errors import InputError
from ..io.image import Image, has_geometry
from .grid import Grid, canonical_axes
from .intensities import network_input

MAX_WORKING_VOXELS = {2: 2**24, 3: 2**28}


@dataclass(frozen=True)
class Plan:
    """How images become a network's input, and what its outputs stand for.

    Attributes:
        raters: their names, in the order of the heads; for anonymous raters, one placeholder per mask of a case.
        spacing: the typical spacing in mm, to which images are brought. None if the data had no geometry.
        shrink: how much coarser than that the network's grid is.
        window: the Hounsfield units that map to -1 and 1. None scales each image by its own percentiles.
        field: the network sees only a central square or cube of this many of its voxels across. None is everything.
        facing: which way an image that has a direction is turned, to lie as the training images did.
        channel_names: of the files that make an image, in order. None if they are not known.
        ct_channels: the channels that ``window`` is for. None is all.
        assume_hounsfield: do not check that those channels hold Hounsfield units.
    """

    spatial_dims: int
    channels: int
    structures: Structures
    raters: Sequence[str]
    anonymous: bool = False
    spacing: Sequence[float] | None = None
    shrink: float = 1.0
    window: Sequence[float] | None = None
    field: int | None = None
    facing: str = "RAS"
    channel_names: Sequence[str] | None = None
    ct_channels: Sequence[int] | None = None
    assume_hounsfield: bool = False

    @property
    def is_ct(self) -> bool:
        return self.window is not None

    def grid(self, image: Image) -> Grid:
        """The way from this image to the network's grid."""
        shape, spacing = canonical_axes(image)
        zoom = np.ones(len(shape)) / self.shrink
        if self.spacing is not None and spacing is not None:
            zoom *= np.divide(spacing, self.spacing)
        seen = np.minimum(shape, np.ceil(self.field / zoom)).astype(int) if self.field else np.array(shape)
        working = tuple(max(round(size), 1) for size in (seen * zoom).tolist())
        if math.prod(working) > (most := MAX_WORKING_VOXELS[self.spatial_dims]) or max(working) < min(4, max(seen)):
            raise InputError(
                f"{image.source} (shape {shape}, spacing {spacing}) would have the shape {working} at the bundle's "
                f"spacing {self.spacing}, and the limits are 4 to {most:,} voxels. Check its spacing, or crop it."
            )
        starts = (np.array(shape) - seen) // 2
        field = tuple(slice(start, start + size) for start, size in zip(starts.tolist(), seen.tolist(), strict=True))
        facing = self.facing if has_geometry(image.affine) else "RAS"
        return Grid(image.shape, image.affine, field, working, facing, image.without_voxels())

    def prepare(self, image: Image) -> tuple[Tensor, Grid]:
        """The network's ``(channels, *working)`` input."""
        grid = self.grid(image)
        ct_channels = self.ct_channels or range(self.channels)
        windows = [self.window if index in ct_channels else None for index in range(self.channels)]
        rgb = len(self.channel_names or ()) <= 1
        return network_input(image, windows, grid, not self.assume_hounsfield, rgb), grid

    def describe(self) -> list[str]:
        """The plan in words, for the log and the model card."""
        structures = [
            name + (f" (values {list(values)})" if values else "") for name, values in self.structures.items()
        ]
        return [
            f"Raters: anonymous, up to {len(self.raters)} a case"
            if self.anonymous
            else f"Raters: {', '.join(self.raters)}",
            f"Structures: {', '.join(structures)}",
            f"Images: {self.spatial_dims}D, {self.channels} channel(s), "
            + (f"spacing {list(self.spacing)} mm" if self.spacing else "no physical spacing")
            + (f", shrunk by {self.shrink:g}" if self.shrink != 1 else "")
            + (f", only the central {self.field} voxels across" if self.field else ""),
            f"Modality: ct, window {list(self.window)} HU" if self.window else "Modality: other, scaled per image",
        ]
