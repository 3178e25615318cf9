"""Masks that name their structures and are placed by position: DICOM-SEG, RTSTRUCT and Slicer's ``.seg.nrrd``."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import nibabel as nib
import numpy as np

from ..errors import InputError
from . import dicom
from .geometry import affine_of, paint
from .image import LPS, Image
from .itk_files import read_itk

if TYPE_CHECKING:
    from pydicom import Dataset

Segments = Iterator[tuple[str, np.ndarray]]
OFF_PLANE = 0.25  # slices


def holds_segments(path: Path) -> bool:
    """Whether a file is one of these kinds."""
    if path.name.lower().endswith(".seg.nrrd"):
        return True
    return path.is_file() and dicom.is_dicom(path) and dicom.read_dataset(path).Modality in dicom.OUTLINES


def _canvas(image: Image) -> np.ndarray:
    return np.zeros(image.voxels.shape[1:], bool, order="F")


def _slicer_segments(path: Path, image: Image) -> Segments:
    layers, affine, fields = read_itk(path)
    layers = layers.reshape(*np.atleast_3d(layers).shape[:3], -1)
    numbers = sorted({int(match[1]) for key in fields if (match := re.match(r"Segment(\d+)_", key))})
    if not numbers and layers.any():
        raise InputError(f"{path}: expected named segments, found none; call a plain label map .nrrd")
    for number in numbers:
        own = {key.partition("_")[2]: text for key, text in fields.items() if key.startswith(f"Segment{number}_")}
        layer = layers[..., int(own.get("Layer", 0 if "LabelValue" in own else number))]  # older files: a layer each
        canvas = _canvas(image)
        paint(canvas, image, layer == int(own["LabelValue"]) if "LabelValue" in own else layer > 0, affine, str(path))
        yield own.get("Name") or own.get("ID") or f"Segment_{number + 1}", canvas


def _dicom_segments(dataset: Dataset, image: Image, source: str) -> Segments:
    count = dicom.frame_count(dataset)
    frames = dataset.pixel_array.reshape(count, dataset.Rows, dataset.Columns)
    is_map = dataset.SegmentationType == "LABELMAP"
    least = (int(dataset.get("MaximumFractionalValue") or 1) + 1) // 2
    owners = [
        dicom.frame_attribute(dataset, frame, "SegmentIdentificationSequence", "ReferencedSegmentNumber")
        for frame in range(count)
    ]
    for segment in dataset.SegmentSequence:
        number = segment.SegmentNumber
        if is_map and number == dataset.get("PixelPaddingValue", 0):
            continue
        canvas = _canvas(image)
        for frame in (frame for frame in range(count) if is_map or owners[frame] == number):
            mask = (frames[frame] == number if is_map else frames[frame] >= least).T[..., None]
            affine = dicom.frame_affine(dataset, frame)
            paint(canvas, image, mask, affine_of(image, source) if affine is None else affine, source)
        yield str(segment.SegmentLabel), canvas


def filled(polygons: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """The pixels whose centres lie inside an odd number of ``(points, 2)`` polygons, so that holes stay holes."""
    starts, ends = np.concatenate(polygons), np.concatenate([np.roll(polygon, -1, axis=0) for polygon in polygons])
    rows = np.arange(shape[1])
    edge, row = np.nonzero((starts[:, 1:] <= rows) != (ends[:, 1:] <= rows))
    run, rise = (ends - starts)[edge].T
    crossings = np.ceil(starts[edge, 0] + (row - starts[edge, 1]) * run / rise).clip(0, shape[0]).astype(int)
    flips = np.zeros((shape[0] + 1, shape[1]), bool)
    np.logical_xor.at(flips, (crossings, row), True)
    return np.logical_xor.accumulate(flips)[:-1]


def _rasterised(contours: list[Dataset], image: Image, source: str) -> np.ndarray:
    canvas, to_voxels = _canvas(image), np.linalg.inv(affine_of(image, source)) @ LPS
    polygons = [nib.affines.apply_affine(to_voxels, np.array(c.ContourData, float).reshape(-1, 3)) for c in contours]
    if not polygons:
        return canvas
    axis = int(np.sum([np.ptp(polygon, axis=0) for polygon in polygons], axis=0).argmin())
    planes = defaultdict(list)
    for polygon in polygons:
        index = round(polygon[:, axis].mean())
        if np.abs(polygon[:, axis] - index).max() > OFF_PLANE or not 0 <= index < canvas.shape[axis]:
            raise InputError(
                f"{source}: expected contours on the image's {canvas.shape[axis]} slices, "
                f"found one from slice {polygon[:, axis].min():.2f} to {polygon[:, axis].max():.2f}"
            )
        planes[index].append(np.delete(polygon, axis, axis=1))
    for index, own in planes.items():
        plane = np.moveaxis(canvas, axis, 0)[index]
        plane[:] = filled(own, plane.shape)
    return canvas


def _structure_set(dataset: Dataset, image: Image, source: str) -> Segments:
    drawn = {roi.ReferencedROINumber: roi.get("ContourSequence") or [] for roi in dataset.get("ROIContourSequence", [])}
    for roi in dataset.StructureSetROISequence:
        _check_frame(roi.get("ReferencedFrameOfReferenceUID"), image, source)
        closed = [c for c in drawn.get(roi.ROINumber, []) if c.ContourGeometricType.startswith("CLOSED")]
        yield str(roi.ROIName), _rasterised(closed, image, source)


def _check_frame(found: str | None, image: Image, source: str) -> None:
    expected = image.headers[0].get("FrameOfReferenceUID") if image.headers else None
    if found and expected and found != expected:
        raise InputError(f"{source}: expected the image's frame of reference {expected}, found {found}")


def read_segments(path: Path, image: Image) -> Segments:
    """Each segment's name, and its ``(x, y, z)`` mask on the image's grid."""
    if path.name.lower().endswith(".seg.nrrd"):
        return _slicer_segments(path, image)
    dataset = dicom.read_dataset(path, pixels=True)
    if dataset.Modality == "RTSTRUCT":
        return _structure_set(dataset, image, str(path))
    _check_frame(dataset.get("FrameOfReferenceUID"), image, str(path))
    return _dicom_segments(dataset, image, str(path))
