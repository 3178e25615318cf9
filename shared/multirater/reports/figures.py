"""Pictures of raters beside a prediction, and of its calibration."""

from __future__ import annotations

import io
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.grid import upright_axes
from ..data.images import Image, is_placed
from ..data.labels import bounding_box
from ..inference.prediction import Prediction

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLOURS = ("#E69F00", "#56B4E9", "#009E73", "#F0E442", "#CC79A7", "#D55E00", "#0072B2")  # Okabe and Ito's


@dataclass(frozen=True, eq=False)
class Panel:
    """One case round its outlines, as (row, column) arrays for display."""

    title: str
    ged: float
    aspect: float
    image: np.ndarray
    maps: np.ndarray
    raters: np.ndarray
    hypotheses: np.ndarray

    @classmethod
    def of(cls, title: str, ged: float, source: Image, raters: np.ndarray, prediction: Prediction) -> Panel:
        """Of a volume, it shows the slice where raters and prediction differ most."""
        shape, spacing = upright_axes(source)
        grid = replace(prediction.grid, field=(slice(None),) * len(shape))
        maps = np.stack([prediction.probability, prediction.disagreement, prediction.epistemic])
        likeliest = np.sort(np.argsort(-prediction.weights, kind="stable")[: len(COLOURS)])
        stacks = [grid.view(stack) for stack in (source.voxels[:1], maps, raters, prediction.hypotheses[likeliest])]
        if len(shape) == 3:
            index = np.abs(stacks[2] - stacks[1][0]).sum(axis=(0, 1, 2)).argmax()
            stacks = [stack[..., index] for stack in stacks]
        step = -1 if is_placed(source.affine) else 1  # the patient's right and front go to the left and top
        stacks = [stack.swapaxes(1, 2)[:, ::step, ::step] for stack in stacks]
        box = bounding_box(stacks[2].any(axis=0) | (stacks[1][0] > 0.05))
        reach = max(max(side.stop - side.start for side in box) * 2 // 3, 12) if box[0].stop else max(shape)
        near = [
            slice(max((side.start + side.stop) // 2 - reach, 0), (side.start + side.stop) // 2 + reach) for side in box
        ]
        image, maps, raters, hypotheses = (stack[:, *near].copy() for stack in stacks)
        return cls(title, ged, spacing[1] / spacing[0] if spacing else 1, image[0], maps, raters, hypotheses)


def _figure(width: float, height: float) -> Figure:
    from matplotlib.figure import Figure  # slow to import, and only reports need it

    return Figure(figsize=(width, height), layout="constrained")


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=90)
    return buffer.getvalue()


def cases_picture(panels: Sequence[Panel]) -> bytes:
    """A PNG with a row per case: the raters' outlines, the predicted ones, and the three maps."""
    figure = _figure(11.5, 2.35 * len(panels) + 0.8)
    grid = figure.subplots(len(panels), 5, squeeze=False)
    maps = (("Probability", "cividis", 1), ("Disagreement", "magma", 0.25), ("Epistemic", "magma", 0.25))
    for row, panel in zip(grid, panels, strict=True):
        low, high = np.nanpercentile(panel.image.astype(float), [1, 99.5])
        for axes, masks in zip(row, (panel.raters, panel.hypotheses), strict=False):
            axes.imshow(panel.image, cmap="gray", vmin=low, vmax=high, aspect=panel.aspect)
            for index, mask in enumerate(masks):
                if mask.any() and not mask.all():
                    axes.contour(mask, [0.5], colors=COLOURS[index % len(COLOURS)], linewidths=1.2)
        for axes, values, (_, colours, top) in zip(row[2:], panel.maps, maps, strict=True):
            axes.imshow(values, cmap=colours, vmin=0, vmax=top, aspect=panel.aspect)
        for axes in row:
            axes.set(xticks=[], yticks=[])
        row[0].set_ylabel(f"{textwrap.fill(panel.title[-66:], 34)}\nGED {panel.ged:.3f}", fontsize=8, parse_math=False)
    for axes, title in zip(grid[0], ["Raters", "Predicted outlines", *(name for name, *_ in maps)], strict=True):
        axes.set_title(title)
    for axes in grid[-1, 2:]:
        figure.colorbar(axes.images[0], cax=axes.inset_axes((0.08, -0.09, 0.84, 0.05)), orientation="horizontal")
    return _png(figure)


def calibration_picture(calibration: dict[str, Any]) -> bytes:
    """A PNG of the raters' vote against the predicted probability."""
    figure = _figure(4, 4)
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="grey", linestyle=":")
    axes.plot(calibration["predicted"], calibration["voted"], color=COLOURS[-1], marker="o")
    axes.set(xlabel="Predicted probability", ylabel="Share of raters who included the voxel", aspect=1)
    return _png(figure)
