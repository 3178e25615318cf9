"""Figures of one case: its raters beside an estimate, its samples, and where the decoders look."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..evaluation.scores import Estimate
from ..io.colours import COLOURS
from ..io.image import Image
from ..metrics import error_map, gamma_map
from .drawing import literal, new_figure, rendered
from .page import Figure
from .planes import Plane, display_array, grey_window, planes

WIDTH = 11.8
MAPS = {"probability": ("cividis", 1.0), "disagreement": ("magma", 0.25), "epistemic": ("magma", 0.0)}  # 0: autoscale
STYLES = ("solid", "dashed", "dotted")
SAMPLES_SHOWN = 6
LEGEND_COLUMNS = 3
SIDE_LABEL_BOX = {"fc": "black", "lw": 0, "pad": 1}
GAPS = {"wspace": 0.03, "hspace": 0.03}


@dataclass(frozen=True, eq=False)
class CaseView:
    """One structure of one case.

    Attributes:
        attention: given a canonical voxel, returns per decoder the image and each gate's coefficients around it.
    """

    title: str
    image: Image
    raters: Mapping[str, np.ndarray]
    estimate: Estimate
    attention: Callable[[Sequence[int]], list[list[np.ndarray]]] | None = None

    @cached_property
    def planes(self) -> tuple[list[Plane], list[int]]:
        """The planes where the raters differ most, from each other and from the estimate."""
        consensus = self.estimate.consensus
        foreground = self.estimate.probability > 0.05
        dispute = np.zeros_like(consensus, np.uint8)
        for mask in self.raters.values():
            foreground |= mask
            dispute += mask != consensus
        return planes(self.image, foreground, dispute)


def _axes_grid(
    shapes: Sequence[float], columns: int, title: str, width: float = WIDTH, legend_rows: int = 0
) -> tuple[Any, Any]:
    """A grid of bare axes with a row for each ratio of height to width, and room for colour bars and a legend below."""
    below = max(0.53, 0.2 * legend_rows + 0.15)
    height = (width - 0.4) / columns * sum(shapes) + 0.62 + below
    figure = new_figure(width, height)
    margins = {"left": 0.3 / width, "right": 1 - 0.1 / width, "top": 1 - 0.62 / height, "bottom": below / height}
    grid = figure.subplots(len(shapes), columns, squeeze=False, height_ratios=shapes, gridspec_kw=margins | GAPS)
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[])
    figure.text(0.3 / width, 1 - 0.24 / height, literal(title, 110), fontsize=11, weight="bold")
    return figure, grid


def _show_image(axes: Any, view: CaseView, plane: Plane) -> None:
    values = np.nan_to_num(plane.sample(view.image.voxels[0].reshape(view.image.shape)).astype(float))
    inside = values[np.any([plane.sample(mask) for mask in view.raters.values()], axis=0)]
    low, high = grey_window(values, inside)
    axes.imshow(values, cmap="gray", vmin=low, vmax=high, aspect=plane.aspect, interpolation="none")
    for side, place in zip(plane.sides, [(0.02, 0.5), (0.5, 0.98)], strict=False):
        axes.text(*place, side, color="white", fontsize=9, va="top", transform=axes.transAxes, bbox=SIDE_LABEL_BOX)


def _scale_bar(axes: Any, plane: Plane, unit: str) -> None:
    from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

    length = float(f"{plane.pixel_width * plane.voxels.shape[1] / 4:.1g}")
    style = {"color": "white", "frameon": False, "label_top": True, "fontproperties": {"size": 8}}
    axes.add_artist(
        AnchoredSizeBar(axes.transData, length / plane.pixel_width, f"{length:g} {unit}", "lower left", **style)
    )


def _line(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": STYLES[index // len(COLOURS) % len(STYLES)]}


def _contour(axes: Any, mask: np.ndarray, color: str, linestyle: str = "solid", width: float = 1.2) -> None:
    if mask.any() and not mask.all() and min(mask.shape) > 1:
        axes.contour(mask, [0.5], colors=color, linestyles=linestyle, linewidths=width)


def _heat_map(axes: Any, values: np.ndarray, colours: str, top: float, aspect: float, colorbar: bool) -> None:
    drawn = axes.imshow(values, cmap=colours, vmin=0, vmax=top, aspect=aspect, interpolation="none")
    if colorbar:
        cell = axes.get_position(original=True)
        height = axes.figure.get_figheight()
        bar = axes.figure.add_axes(
            (cell.x0 + 0.1 * cell.width, cell.y0 - 0.17 / height, 0.8 * cell.width, 0.1 / height)
        )
        axes.figure.colorbar(drawn, cax=bar, orientation="horizontal", ticks=[0, top], format="%.2g")


def _cell_shape(plane: Plane) -> float:
    return float(np.clip(len(plane.voxels) * plane.aspect / plane.voxels.shape[1], 0.4, 1.2))


def case_figure(view: CaseView, named: bool) -> Figure:
    """A row per plane: the raters' masks, the consensus with any predicted raters, and the maps."""
    estimate = view.estimate
    slices, _ = view.planes
    maps = {"probability": lambda: estimate.probability, **estimate.maps}
    names = list(dict.fromkeys([*estimate.rater_masks, *view.raters]))
    in_legend = names[: len(COLOURS) * len(STYLES)] if named else []
    columns = 2 + len(maps)
    legend_rows = math.ceil(len(in_legend) / LEGEND_COLUMNS)
    figure, grid = _axes_grid(list(map(_cell_shape, slices)), columns, view.title, WIDTH * columns / 5, legend_rows)
    for row, plane in zip(grid, slices, strict=True):
        for axes in row[:2]:
            _show_image(axes, view, plane)
        for name, mask in view.raters.items():
            _contour(row[0], plane.sample(mask), **_line(names.index(name)))
        for colour, width in (("black", 3.4), ("white", 2.0)):
            _contour(row[1], plane.sample(estimate.consensus), colour, width=width)
        row[0].set_ylabel(plane.name)
        _scale_bar(row[0], plane, view.image.unit)
    for name, build in estimate.rater_masks.items():
        mask = build()
        for axes, plane in zip(grid[:, 1], slices, strict=True):
            _contour(axes, plane.sample(mask), width=0.9, **_line(names.index(name)))
    for column, (name, build) in zip(grid.T[2:], maps.items(), strict=True):
        values = build()
        colours, top = MAPS[name]
        sections = [plane.sample(values) for plane in slices]
        top = top or max(0.01, *(float(section.max()) for section in sections))
        for axes, plane, section in zip(column, slices, sections, strict=True):
            _heat_map(axes, section, colours, top, plane.aspect, colorbar=plane is slices[-1])
    empty = sum(not mask.any() for mask in view.raters.values())
    first = f"Raters ({empty} of {len(view.raters)} drew nothing)" if empty else "Raters"
    second = "Consensus, predicted raters" if estimate.rater_masks else "Consensus"
    second = second if estimate.consensus.any() else "Consensus (empty)"
    for axes, title in zip(grid[0], [first, second, *map(str.capitalize, maps)], strict=True):
        axes.set_title(title, fontsize=10)
    if in_legend:
        lines = [grid[0, 0].plot([], [], **_line(index))[0] for index in range(len(in_legend))]
        labels = [" " + literal(name, 14) for name in in_legend]
        figure.legend(
            lines, labels, loc="lower left", ncols=LEGEND_COLUMNS, frameon=False, fontsize=9, columnspacing=0.8
        )
    return rendered(figure, f"{view.title}: the raters' masks beside the consensus and the maps", "case")


def kinds_figure(view: CaseView, titles: Mapping[str, str]) -> Figure:
    """Some raters' predicted masks side by side, under their titles, each beside the consensus."""
    plane = view.planes[0][0]
    title = f"{view.title}. The dotted line is the consensus"
    figure, (row,) = _axes_grid([_cell_shape(plane)], len(titles), title, WIDTH * max(len(titles), 3) / 4)
    for index, (axes, rater) in enumerate(zip(row, titles, strict=True)):
        _show_image(axes, view, plane)
        _contour(axes, plane.sample(view.estimate.rater_masks[rater]()), COLOURS[index], width=1.8)
        _contour(axes, plane.sample(view.estimate.consensus), "white", "dotted", 1.0)
        axes.set_title(titles[rater], fontsize=9)
    return rendered(figure, f"{view.title}, as each kind of rater would draw it", "kinds")


def samples_figure(view: CaseView) -> Figure:
    """Some samples' contours over the image, then the error map and the gamma map."""
    plane = view.planes[0][0]
    samples = view.estimate.samples_at(plane.voxels.ravel()).reshape(-1, *plane.voxels.shape)
    raters = np.array([plane.sample(mask) for mask in view.raters.values()])
    chosen = np.unique(np.linspace(0, len(samples) - 1, SAMPLES_SHOWN).round().astype(int))
    figure, (row,) = _axes_grid([_cell_shape(plane)], len(chosen) + 2, view.title, WIDTH * (len(chosen) + 2) / 8)
    for axes, index in zip(row, chosen, strict=False):
        _show_image(axes, view, plane)
        _contour(axes, samples[index], COLOURS[0])
        axes.set_title(f"Sample {index + 1}" + ("" if samples[index].any() else " (empty)"), fontsize=9)
    maps = [("Error", error_map(samples, raters), 14.0), ("Gamma", gamma_map(samples), 7.0)]
    for axes, (name, values, top) in zip(row[-2:], maps, strict=True):
        _heat_map(axes, values, "magma", top, plane.aspect, colorbar=True)
        axes.set_title(name, fontsize=9)
    return rendered(figure, f"{view.title}: samples, error map and gamma map", "samples")


def attention_figures(view: CaseView) -> list[Figure]:
    """A row per decoder and a column per level, if the network has gates."""
    decoders = (view.attention(view.planes[1]) if view.attention else [])[: len(COLOURS)]
    if not decoders:
        return []
    rows, columns = len(decoders), len(decoders[0])
    figure, grid = _axes_grid([1.0] * rows, columns, view.title, width=1.9 * columns)
    names = list(view.estimate.rater_masks) or [f"Decoder {number}" for number in range(1, rows + 1)]
    for row, name, (image, *gates) in zip(grid, names, decoders, strict=False):
        row[0].imshow(display_array(image, view.image), cmap="gray", interpolation="none")
        row[0].set_ylabel(literal(name, 18))
        for axes, gate in zip(row[1:], gates, strict=True):
            _heat_map(axes, display_array(gate, view.image), "cividis", 1.0, 1.0, colorbar=row[0] is grid[-1, 0])
    scales = [f"1/{2**level} scale" for level in range(columns - 2, 0, -1)]
    for axes, title in zip(grid[0], ["Input", *scales, "Full scale"], strict=True):
        axes.set_title(title, fontsize=10)
    return [rendered(figure, f"{view.title}: attention per decoder and level", "attention")]
