"""Positions that a user marked in a scan."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np

from ..errors import InputError, refusing
from .image import Image, has_geometry
from .tables import read_table, read_text

TO_RAS = {"lps": (-1.0, -1.0, 1.0), "ras": (1.0, 1.0, 1.0)}


@dataclass(frozen=True)
class Point:
    """A position in RAS millimetres, where it was written, and the case that it belongs to if the file says."""

    ras: tuple[float, ...]
    source: str
    case: str = ""


def _point(numbers: list[str | float], frame: str, source: str, case: str = "") -> Point:
    try:
        position = np.array([float(str(number).replace("\N{MINUS SIGN}", "-")) for number in numbers])
    except ValueError:
        position = np.zeros(0)
    if position.shape != (3,) or not np.isfinite(position).all():
        raise InputError(f"{source} has the position {numbers}. Give three numbers in mm.")
    return Point(tuple((position * TO_RAS[frame]).tolist()), source, case)


def _markups(path: Path) -> list[Point]:
    text = read_text(path)
    with refusing(f"{path} holds no markups", "Save the points from 3D Slicer."):
        return [
            _point(point["position"], markup.get("coordinateSystem", "LPS").lower(), f"{path}, point {number}")
            for markup in json.loads(text)["markups"]
            for number, point in enumerate(markup.get("controlPoints", []), start=1)
            if point.get("positionStatus", "defined") == "defined"
        ]


def _listed(path: Path) -> list[Point]:
    table = read_table(path, lambda names: any(set(frame) <= names for frame in TO_RAS), "l,p,s or r,a,s")
    frame = next(frame for frame in TO_RAS if all(table.column(axis) is not None for axis in frame))
    rows = zip(*(table.cells(table.column(name)) for name in (*frame, "case")), strict=True)
    mark = "." if table.delimiter == "," else ","  # a decimal comma, unless it may be one between thousands
    return [
        _point([number.replace(mark, ".") for number in numbers], frame, table.place(index), case)
        for index, (*numbers, case) in enumerate(rows)
    ]


def read_points(path: Path) -> list[Point]:
    """The points in Slicer's ``.mrk.json``, or in a CSV whose columns name the frame. A file with none is refused."""
    points = _markups(path) if path.suffix.lower() == ".json" else _listed(path)
    if not points:
        raise InputError(f"{path} holds no point. Add at least one.")
    return points


@dataclass(frozen=True)
class Mark:
    """A stored voxel of an image, and where it was written."""

    voxel: tuple[int, ...]
    source: str

    @classmethod
    def within(cls, image: Image, voxel: Sequence[float], source: str) -> Mark:
        """The voxel nearest to a 2D or 3D position in voxels. One outside the image is refused."""
        shape = image.voxels.shape[1:]
        nearest = tuple(round(at) for at in (*voxel, 0)[:3])
        if len(nearest) != 3 or not all(0 <= at < size for at, size in zip(nearest, shape, strict=True)):
            raise InputError(
                f"{source} is at voxel {list(nearest)}, outside {image.source} of shape {shape}. Check its coordinates."
            )
        return cls(nearest, source)


def marks(points: Sequence[Point], image: Image) -> list[Mark]:
    """The voxel nearest to each point. An image with no geometry, or a point outside it, is refused."""
    if image.affine is None or not has_geometry(image.affine):
        raise InputError(
            f"{image.source} has no position in space to find the points in. Give the scan as DICOM or NIfTI."
        )
    voxels = nib.affines.apply_affine(np.linalg.inv(image.affine), [point.ras for point in points])
    return [Mark.within(image, voxel, point.source) for voxel, point in zip(voxels.tolist(), points, strict=True)]
