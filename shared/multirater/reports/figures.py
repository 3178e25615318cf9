"""Pictures of one case: its raters beside an estimate, its samples, and where the decoders look."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..evaluation.scores import Estimate
from ..io.colours import COLOURS
from ..io.image import Image
from ..metrics import error_map, gamma_map
from .drawing import literal, new_figure, png
from .page import Picture
from .planes import Plane, display_array, planes

WIDTH = 11.8
MAPS = {"probability": ("cividis", 1.0), "disagreement": ("magma", 0.25), "epistemic": ("magma", 0.0)}  # 0: its own
STYLES = ("solid", "dashed", "dotted")
SAMPLES_SHOWN = 6
GAPS = {"wspace": 0.03, "hspace": 0.03}


@dataclass(frozen=True, eq=False)
class Shown:
    """One structure of one case.

    Attributes:
        attention: from an upright voxel to, per decoder, the image and each gate's coefficients round it.
    """

    title: str
    image: Image
    raters: Mapping[str, np.ndarray]
    estimate: Estimate
    attention: Callable[[Sequence[int]], list[list[np.ndarray]]] | None = None

    @cached_property
    def view(self) -> tuple[list[Plane], list[int]]:
        """The planes where the raters differ most, from each other and from the estimate."""
        consensus = self.estimate.consensus
        outlined, dispute = self.estimate.probability > 0.05, np.zeros_like(consensus, np.uint8)
        for mask in self.raters.values():
            outlined |= mask
            dispute += mask != consensus
        return planes(self.image, outlined, dispute)


def _sheet(shapes: Sequence[float], columns: int, title: str, width: float = WIDTH) -> tuple[Any, Any]:
    """A grid of bare axes with a row for each ratio of height to width, and room for a key below."""
    height = (width - 0.4) / columns * sum(shapes) + 1.15
    figure = new_figure(width, height)
    margins = {"left": 0.3 / width, "right": 1 - 0.1 / width, "top": 1 - 0.62 / height, "bottom": 0.53 / height}
    grid = figure.subplots(len(shapes), columns, squeeze=False, height_ratios=shapes, gridspec_kw=margins | GAPS)
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[])
    figure.text(0.3 / width, 1 - 0.24 / height, literal(title, 110), fontsize=11, weight="bold")
    return figure, grid


def _backdrop(axes: Any, shown: Shown, plane: Plane) -> None:
    values = np.nan_to_num(plane.sample(shown.image.voxels[0].reshape(shown.image.shape)).astype(float))
    inside = values[np.any([plane.sample(mask) for mask in shown.raters.values()], axis=0)]
    low, high = np.percentile(values, [1, 99.5])
    if inside.size > 0.02 * values.size:  # air and bone would leave soft tissue one flat grey
        middle, spread = np.median(inside), 4 * np.ptp(np.percentile(inside, [5, 95])) + (high - low) / 20
        low, high = max(low, middle - spread), min(high, middle + spread)
    axes.imshow(values, cmap="gray", vmin=low, vmax=max(high, low + 1e-9), aspect=plane.aspect)
    for side, place in zip(plane.sides, [(0.02, 0.5), (0.5, 0.93)], strict=False):
        axes.text(
            *place, side, color="white", fontsize=9, transform=axes.transAxes, bbox={"fc": "black", "lw": 0, "pad": 1}
        )


def _line(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": STYLES[index // len(COLOURS) % len(STYLES)]}


def _outline(axes: Any, mask: np.ndarray, color: str, linestyle: str = "solid", width: float = 1.2) -> None:
    if mask.any() and not mask.all() and min(mask.shape) > 1:
        axes.contour(mask, [0.5], colors=color, linestyles=linestyle, linewidths=width)


def _heat(axes: Any, values: np.ndarray, colours: str, top: float, aspect: float, key: bool) -> None:
    drawn = axes.imshow(values, cmap=colours, vmin=0, vmax=top, aspect=aspect)
    if key:
        cell, height = axes.get_position(original=True), axes.figure.get_figheight()
        bar = axes.figure.add_axes((cell.x0 + 0.1 * cell.width, 0.36 / height, 0.8 * cell.width, 0.1 / height))
        axes.figure.colorbar(drawn, cax=bar, orientation="horizontal", ticks=[0, top], format="%.2g")


def _cell_shape(plane: Plane) -> float:
    return float(np.clip(len(plane.voxels) * plane.aspect / plane.voxels.shape[1], 0.4, 1.2))


def case_picture(shown: Shown, named: bool) -> Picture:
    """A row per plane: the raters' outlines, the consensus with any predicted raters, and the maps."""
    estimate, (views, _) = shown.estimate, shown.view
    maps = {"probability": lambda: estimate.probability, **estimate.maps}
    figure, grid = _sheet(list(map(_cell_shape, views)), 2 + len(maps), shown.title, WIDTH * (2 + len(maps)) / 5)
    names = list(dict.fromkeys([*estimate.outlines, *shown.raters]))
    for row, plane in zip(grid, views, strict=True):
        for axes in row[:2]:
            _backdrop(axes, shown, plane)
        for name, mask in shown.raters.items():
            _outline(row[0], plane.sample(mask), **_line(names.index(name)))
        for colour, width in (("black", 3.4), ("white", 2.0)):
            _outline(row[1], plane.sample(estimate.consensus), colour, width=width)
        row[0].set_ylabel(plane.name)
    for name, build in estimate.outlines.items():
        for axes, mask in zip(grid[:, 1], map(Plane.sample, views, [build()] * len(views)), strict=True):
            _outline(axes, mask, width=0.9, **_line(names.index(name)))
    for column, (name, build) in zip(grid.T[2:], maps.items(), strict=True):
        values, (colours, top) = build(), MAPS[name]
        pictures = [plane.sample(values) for plane in views]
        top = top or max(0.01, *(float(own.max()) for own in pictures))
        for axes, plane, own in zip(column, views, pictures, strict=True):
            _heat(axes, own, colours, top, plane.aspect, key=plane is views[-1])
    empty = sum(not mask.any() for mask in shown.raters.values())
    first = f"Raters ({empty} of {len(shown.raters)} drew nothing)" if empty else "Raters"
    second = "Consensus, predicted raters" if estimate.outlines else "Consensus"
    second = second if estimate.consensus.any() else "Consensus (empty)"
    for axes, title in zip(grid[0], [first, second, *map(str.capitalize, maps)], strict=True):
        axes.set_title(title, fontsize=10)
    if named:
        lines = [grid[0, 0].plot([], [], **_line(index))[0] for index in range(min(len(names), 8))]
        labels = [" " + literal(name, 12) for name in names[:8]]
        figure.legend(
            lines, labels, loc="lower left", ncols=4, frameon=False, fontsize=9, columnspacing=0.8, handlelength=1.2
        )
    return Picture(png(figure), f"{shown.title}: the raters' outlines beside the consensus and the maps")


def samples_picture(shown: Shown) -> Picture:
    """Some samples' outlines over the image, then the error map and the gamma map."""
    plane = shown.view[0][0]
    samples = shown.estimate.samples_at(plane.voxels.ravel()).reshape(-1, *plane.voxels.shape)
    raters = np.array([plane.sample(mask) for mask in shown.raters.values()])
    chosen = np.unique(np.linspace(0, len(samples) - 1, SAMPLES_SHOWN).round().astype(int))
    figure, (row,) = _sheet([_cell_shape(plane)], len(chosen) + 2, shown.title, WIDTH * (len(chosen) + 2) / 8)
    for axes, index in zip(row, chosen, strict=False):
        _backdrop(axes, shown, plane)
        _outline(axes, samples[index], COLOURS[0])
        axes.set_title(f"Sample {index + 1}" + " (empty)" * (not samples[index].any()), fontsize=9)
    for axes, name, values in zip(
        row[-2:], ("Error", "Gamma"), (error_map(samples, raters), gamma_map(samples)), strict=True
    ):
        _heat(axes, values, "magma", 14.0 if name == "Error" else 7.0, plane.aspect, key=True)
        axes.set_title(name, fontsize=9)
    return Picture(png(figure), f"{shown.title}: samples, error map and gamma map")


def attention_picture(shown: Shown) -> list[Picture]:
    """A row per decoder and a column per level, if the network has gates."""
    decoders = (shown.attention(shown.view[1]) if shown.attention else [])[: len(COLOURS)]
    if not decoders:
        return []
    rows, columns = len(decoders), len(decoders[0])
    figure, grid = _sheet([1.0] * rows, columns, shown.title, width=1.9 * columns)
    names = list(shown.estimate.outlines) or [f"Decoder {number}" for number in range(1, rows + 1)]
    for row, name, (image, *gates) in zip(grid, names, decoders, strict=False):
        row[0].imshow(display_array(image, shown.image), cmap="gray")
        row[0].set_ylabel(literal(name, 18))
        for axes, gate in zip(row[1:], gates, strict=True):
            _heat(axes, display_array(gate, shown.image), "cividis", 1.0, 1.0, key=row[0] is grid[-1, 0])
    for axes, title in zip(
        grid[0], ["Input", *(f"1/{2**level} scale" for level in range(columns - 2, 0, -1)), "Full scale"], strict=True
    ):
        axes.set_title(title, fontsize=10)
    return [Picture(png(figure), f"{shown.title}: attention per decoder and level")]
