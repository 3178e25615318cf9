"""DICOM images: telling a folder's series apart, and reading one as a volume. Slices are ordered by position alone."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import InputError, reading
from .image import LPS, Image, check_size
from .itk_files import read_itk

if TYPE_CHECKING:
    from pydicom import Dataset

SUFFIXES = (".dcm", ".dicom", ".ima")
OUTLINES = ("SEG", "RTSTRUCT")
STRAY = 0.2  # of a step between slices: positions are often rounded


def is_dicom(path: Path) -> bool:
    """By the extension, or by the mark in a file that has none of ours."""
    if path.name.lower().endswith(SUFFIXES):
        return True
    if not path.is_file() or path.name.upper() == "DICOMDIR":
        return False
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def read_dataset(path: Path, pixels: bool = False) -> Dataset:
    """A file's attributes."""
    import pydicom

    with reading(path):
        dataset = pydicom.dcmread(path, stop_before_pixels=not pixels)
        if "Modality" not in dataset or (dataset.Modality in ("CT", "MR", "PT") and "Columns" not in dataset):
            raise OSError("its header is cut short")
        return dataset


def frame_attribute(dataset: Dataset, frame: int, group: str, name: str) -> Any:
    """An attribute of one frame, wherever the file keeps it; None if it has none."""
    for holder, index in (("PerFrameFunctionalGroupsSequence", frame), ("SharedFunctionalGroupsSequence", 0)):
        if dataset.get(holder) and (items := dataset.get(holder)[index].get(group)):
            return items[0].get(name)
    return dataset.get(name)


def frame_affine(dataset: Dataset, frame: int) -> np.ndarray | None:
    """From a frame's (column, row, 0) to RAS; None if the file does not say where it lies."""
    position = frame_attribute(dataset, frame, "PlanePositionSequence", "ImagePositionPatient")
    cosines = frame_attribute(dataset, frame, "PlaneOrientationSequence", "ImageOrientationPatient")
    spacing = frame_attribute(dataset, frame, "PixelMeasuresSequence", "PixelSpacing")
    if not (position and cosines and spacing):
        return None
    across, down = np.array(cosines, float).reshape(2, 3)
    columns = [across * float(spacing[1]), down * float(spacing[0]), np.cross(across, down), np.array(position, float)]
    return LPS @ np.vstack([np.transpose(columns), [0, 0, 0, 1]])


def frame_count(dataset: Dataset) -> int:
    """How many frames a file has, refusing from its header more than can be read."""
    count = int(dataset.get("NumberOfFrames") or 1)
    check_size([dataset.Columns, dataset.Rows, count], dataset.filename)
    return count


@dataclass(frozen=True)
class Series:
    """The headers of the files that make one volume."""

    headers: tuple[Dataset, ...]

    @property
    def paths(self) -> list[Path]:
        return [Path(str(header.filename)) for header in self.headers]

    @property
    def title(self) -> str:
        first = self.headers[0]
        return f"series {first.get('SeriesNumber')} ({first.get('SeriesDescription') or len(self.headers)})"


def _series_key(header: Dataset) -> tuple[Any, ...]:
    """The same for slices of one volume. It ends with the file's name if that holds a volume by itself."""
    cosines = np.round(np.array(header.get("ImageOrientationPatient") or [], float), 2) + 0.0
    whole = header.filename if int(header.get("NumberOfFrames") or 1) > 1 else None
    number = None if header.get("SeriesInstanceUID") else header.get("SeriesNumber")
    return header.get("SeriesInstanceUID"), number, header.Rows, header.Columns, *cosines.tolist(), whole


def find_series(paths: Iterable[Path]) -> list[Series]:
    """The volumes among some files. Outlines and reports are none, nor are scout images beside a volume."""
    groups: dict[tuple[Any, ...], dict[tuple[str, str], Dataset]] = defaultdict(dict)
    scouts: set[tuple[Any, ...]] = set()
    for path in paths:
        with reading(path):
            if "Rows" in (header := read_dataset(path)) and header.Modality not in OUTLINES:
                groups[key := _series_key(header)].setdefault(_instance_key(header), header)
                scouts |= {key} if "LOCALIZER" in (header.get("ImageType") or ()) else set()
    scans = [key for key in groups if key not in scouts]
    volumes = [key for key in scans if len(groups[key]) > 1 or key[-1]]
    return [Series(tuple(groups[key].values())) for key in volumes or scans or groups]


def _instance_key(header: Dataset) -> tuple[str, str]:
    """The same for two copies of a slice."""
    return header.get("SOPInstanceUID") or str(header.filename), str(header.get("ImagePositionPatient"))


def dicom_files(folder: Path) -> list[Path]:
    """The DICOM files directly in a folder."""
    names = sorted(name for name in os.listdir(folder) if not name.startswith("."))  # noqa: PTH208
    return [folder / name for name in names if is_dicom(folder / name)]


def series_at(path: Path, spatial_dims: int) -> Series:
    """The one series in a folder; or a file, with the other slices of its series if a volume is wanted."""
    if path.is_dir():
        found = find_series(dicom_files(path))
        if len(found) != 1:
            titles = ", ".join(series.title for series in found) or "none"
            raise InputError(f"{path}: expected one DICOM series of images, found {titles}")
        return found[0]
    header = read_dataset(path)
    if header.Modality in OUTLINES or "Rows" not in header:
        raise InputError(f"{path}: expected an image, found DICOM {header.Modality}")
    if spatial_dims == 3 and frame_count(header) == 1:
        for series in find_series(dicom_files(path.parent)):
            if _series_key(series.headers[0]) == _series_key(header):
                return series
    return Series((header,))


def stacked(affines: Sequence[np.ndarray], source: object) -> tuple[np.ndarray, np.ndarray]:
    """The order of evenly spaced frames along their normal, and the affine of the volume that they make."""
    positions = np.array([affine[:3, 3] for affine in affines])
    heights = positions @ affines[0][:3, 2]
    order = np.argsort(heights, kind="stable")
    affine, heights, steps = affines[order[0]].copy(), heights[order], np.diff(heights[order])
    if len(order) == 1:
        return order, affine
    if steps.min() < 1e-3:
        raise InputError(
            f"{source}: expected one slice at each position, found several at {heights[steps.argmin()]:g} mm; "
            "give each phase or echo a folder of its own"
        )
    usual = np.sort(steps)[(len(steps) - 1) // 2]
    affine[:3, 2] = (positions[order[-1]] - affine[:3, 3]) / len(steps)
    drift = positions[order] - affine[:3, 3] - np.arange(len(order))[:, None] * affine[:3, 2]
    if np.linalg.norm(drift, axis=1).max() > STRAY * usual or np.abs(steps - usual).max() > 2 * STRAY * usual:
        at = np.abs(steps - usual).argmax()
        raise InputError(
            f"{source}: expected slices every {usual:.4g} mm, found a gap of {steps[at]:.4g} mm between "
            f"{heights[at]:g} and {heights[at + 1]:g} mm; is a slice missing?"
        )
    return order, affine


def _frames(path: Path) -> Iterable[np.ndarray]:
    """A file's ``(columns, rows, channels)`` frames in their true units, as 16-bit integers where those are exact."""
    dataset = read_dataset(path, pixels=True)
    count = frame_count(dataset)
    with reading(path):
        if dataset.file_meta.TransferSyntaxUID.is_compressed:  # ITK decodes them all, and rescales
            yield from np.moveaxis(read_itk(path)[0].reshape(dataset.Columns, dataset.Rows, count, -1), 2, 0)
            return
        for frame, pixels in enumerate(dataset.pixel_array.reshape(count, dataset.Rows, dataset.Columns, -1)):
            slope, intercept = (
                float(frame_attribute(dataset, frame, "PixelValueTransformationSequence", name) or default)
                for name, default in (("RescaleSlope", 1), ("RescaleIntercept", 0))
            )
            if (slope, intercept) != (1, 0):
                pixels = pixels.astype(np.float32) * slope + intercept
                short = pixels.astype(np.int16)
                pixels = short if np.array_equal(short, pixels) else pixels
            yield pixels.swapaxes(0, 1)


def read_dicom(path: Path, spatial_dims: int) -> Image:
    """A slice, a multi-frame file or a series, with the axes (column, row, slice)."""
    series = series_at(path, spatial_dims)
    first = series.headers[0]
    frames = [(header, frame) for header in series.headers for frame in range(frame_count(header))]
    shape = (int(first.Columns), int(first.Rows), len(frames))
    check_size(shape, path)
    if (len(frames) > 1) != (spatial_dims == 3):
        expected = "(x, y)" if spatial_dims == 2 else "(x, y, z)"
        raise InputError(f"{path}: expected a {spatial_dims}D image of shape {expected}, found shape {shape}")
    affines = [affine for frame in frames if (affine := frame_affine(*frame)) is not None]
    if len(affines) == len(frames):
        order, affine = stacked(affines, path)
        if len(frames) == 1:
            affine[:3, 2] *= abs(float(first.get("SpacingBetweenSlices") or 1))
    elif len(frames) == 1:  # a radiograph or a photograph
        spacing = first.get("PixelSpacing") or first.get("ImagerPixelSpacing") or [1, 1]
        order, affine = np.zeros(1, int), LPS @ np.diag([float(spacing[1]), float(spacing[0]), 1, 1])
    else:
        raise InputError(f"{path}: expected a position, direction and spacing for every slice, found none")
    voxels = None
    for index, pixels in zip(np.argsort(order), (own for file in series.paths for own in _frames(file)), strict=True):
        if voxels is None:
            voxels = np.empty((*shape, pixels.shape[-1]), pixels.dtype, order="F")
        voxels = voxels.astype(np.promote_types(voxels.dtype, pixels.dtype), copy=False)
        voxels[:, :, index] = pixels
    assert voxels is not None
    headers, places = zip(*(frames[index] for index in order), strict=True)
    return Image(np.moveaxis(voxels, -1, 0), affine, shape, spatial_dims, str(path), first.Modality, headers, places)
