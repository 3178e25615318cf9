"""Where a network's decoders look, for the report."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch.nn import functional as F

from ..io.boxes import grown, sizes
from ..networks.bayesian import hold_draws
from ..networks.omba_unet import OMBAUNet
from ..planning.grid import Grid

REACH = 64  # voxels of the network's grid


def attention_planes(network: OMBAUNet, item: dict[str, Any], centre: Sequence[int]) -> list[list[np.ndarray]]:
    """Per decoder, the image and each gate's coefficients, on the axial plane around a voxel of the RAS image."""
    grid = item["grid"]
    flipped = [axis for axis, side in enumerate(grid.facing[: len(centre)]) if side not in "RAS"]
    voxel, working = np.array(centre), np.array(grid.working)
    voxel[flipped] = (np.array(Grid.from_image(item["source"]).working) - 1 - voxel)[flipped]
    at = ((voxel - [side.start for side in grid.field]) * working // sizes(grid.field)).clip(0, working - 1).tolist()
    near = grown(tuple(slice(k, k + 1) for k in at), REACH, REACH, grid.working)
    image = item["image"][None, :, *near].to(next(network.parameters()).device)
    with hold_draws(network, [0]):
        decoders = network.attention_maps(image)
    padded = network.pad(image)
    plane: Any = (*map(slice, sizes(near)[:2]), *(k - side.start for k, side in zip(at[2:], near[2:], strict=True)))

    def on_plane(values: Any) -> np.ndarray:
        return F.interpolate(values[None].float(), padded.shape[2:])[0, 0][plane].flip(flipped).cpu().numpy()

    return [list(map(on_plane, (padded[:, 0], *gates))) for gates in decoders if gates]
