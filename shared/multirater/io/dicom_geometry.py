"""Where DICOM frames are located. Slices are ordered by position alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..errors import InputError
from .dicom_pixels import frame_attribute
from .image import LPS

if TYPE_CHECKING:
    from pydicom import Dataset

SPACINGS = ("PixelSpacing", "ImagerPixelSpacing", "ImagePlanePixelSpacing", "NominalScannedPixelSpacing")
CENTIMETRES = 3  # an ultrasound region's code for them
POSITION_TOLERANCE = 0.2  # of a step between slices: positions are often rounded


def _pixel_spacing(dataset: Dataset, frame: int) -> tuple[float, float] | None:
    """Between columns and between rows in mm, from wherever the modality keeps it."""
    groups = ("PixelMeasuresSequence", "FramePixelDataPropertiesSequence")
    for spacing in (frame_attribute(dataset, frame, group, name) for name in SPACINGS for group in groups):
        if spacing and (sides := np.array(spacing, float).ravel()).min() > 0:
            return sides[-1], sides[0]
    regions = {
        (abs(region.PhysicalDeltaX) * 10, abs(region.PhysicalDeltaY) * 10)
        for region in dataset.get("SequenceOfUltrasoundRegions") or ()
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == CENTIMETRES
        and region.get("PhysicalDeltaX")
        and region.get("PhysicalDeltaY")
    }
    return regions.pop() if len(regions) == 1 else None


def slice_step(dataset: Dataset) -> float | None:
    """The distance between frames that a header states, in mm."""
    for name in ("SpacingBetweenSlices", "SliceThickness"):
        if step := frame_attribute(dataset, 0, "PixelMeasuresSequence", name):
            return float(step)
    return None


def frame_affine(dataset: Dataset, frame: int) -> np.ndarray | None:
    """From a frame's (column, row, 0) to RAS; None if the file does not say where the frame is."""
    detector = (dataset.get("DetectorInformationSequence") or [{}])[0]  # nuclear medicine
    position = frame_attribute(dataset, frame, "PlanePositionSequence", "ImagePositionPatient")
    cosines = frame_attribute(dataset, frame, "PlaneOrientationSequence", "ImageOrientationPatient")
    position = position or detector.get("ImagePositionPatient")
    cosines = cosines or detector.get("ImageOrientationPatient")
    if not (position and cosines and (spacing := _pixel_spacing(dataset, frame))):
        return None
    across, down = np.array(cosines, float).reshape(2, 3)
    normal, origin = np.cross(across, down), np.array(position, float)
    if frame and not dataset.get("PerFrameFunctionalGroupsSequence"):  # only the first frame has a position
        offsets = dataset.get("GridFrameOffsetVector")
        origin += normal * (offsets[frame] - offsets[0] if offsets else frame * (slice_step(dataset) or 0))
    return LPS @ np.vstack([np.transpose([across * spacing[0], down * spacing[1], normal, origin]), [0, 0, 0, 1]])


def _stacked(affines: Sequence[np.ndarray], source: object) -> tuple[np.ndarray, np.ndarray]:
    """The order of evenly spaced frames along their normal, and the affine of the volume that they make."""
    positions = np.array([affine[:3, 3] for affine in affines])
    heights = positions @ affines[0][:3, 2]
    order = np.argsort(heights, kind="stable")
    affine = affines[order[0]].copy()
    heights = heights[order]
    steps = np.diff(heights)
    if len(order) == 1:
        return order, affine
    if steps.min() < 1e-3:
        raise InputError(
            f"{source} has several slices at {heights[steps.argmin()]:g} mm. "
            "Give each phase or echo a folder of its own."
        )
    usual = np.sort(steps)[(len(steps) - 1) // 2]
    affine[:3, 2] = (positions[order[-1]] - affine[:3, 3]) / len(steps)
    drift = np.linalg.norm(positions[order] - affine[:3, 3] - np.arange(len(order))[:, None] * affine[:3, 2], axis=1)
    if max(drift.max(), np.abs(steps - usual).max() / 2) > POSITION_TOLERANCE * usual:
        at = np.abs(steps - usual).argmax()
        raise InputError(
            f"{source} has slices every {usual:.4g} mm, but a gap of {steps[at]:.4g} mm between {heights[at]:g} and "
            f"{heights[at + 1]:g} mm. Add the missing slice, or resample the scan."
        )
    return order, affine


def volume_geometry(frames: Sequence[tuple[Dataset, int]], source: object) -> tuple[np.ndarray, np.ndarray | None]:
    """The order of (header, frame number) pairs, and the affine if the headers state a spacing."""
    first = frames[0][0]
    affines = [affine for frame in frames if (affine := frame_affine(*frame)) is not None]
    if len(affines) == len(frames):
        order, affine = _stacked(affines, source)
        if len(frames) == 1:
            affine[:3, 2] *= abs(float(first.get("SpacingBetweenSlices") or 1))
        return order, affine
    if frames[-1][0] is not first:
        lacking = next(header.filename for header, frame in frames if frame_affine(header, frame) is None)
        raise InputError(
            f"{lacking} has no position, direction or spacing, so the order of the slices is unknown. "
            "Export the series again with those fields."
        )
    spacing = _pixel_spacing(first, 0)
    step = slice_step(first) if len(frames) > 1 else 1.0
    return np.arange(len(frames)), LPS @ np.diag([*spacing, abs(step), 1]) if spacing and step else None
