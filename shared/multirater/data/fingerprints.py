"""One pass over a case's files, which keeps its masks and what checks and planning need to know of its image."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..errors import InputError, attempt
from ..io.boxes import Box, enclosing, sizes
from ..io.formats import format_of, read_file, read_image, segment_reader
from ..io.image import Image
from ..io.segment_grids import grid_around
from .cases import Annotation, Case
from .channels import match_channels
from .hounsfield import hounsfield_fault, looks_like_ct, sample_voxels
from .masks import LabelMap, read_mask

NO_ONE = re.compile(r"\W*(anon\w*|unknown|none|null|n/?a|no_?id|removed|redacted|patient|id|x+|0+)?\W*", re.IGNORECASE)
FOREGROUND_SAMPLES = 500


@dataclass(frozen=True, eq=False)
class ChannelFingerprint:
    """One channel's intensities.

    Attributes:
        foreground: a sample of those that some rater marked.
        not_hounsfield: why they cannot be Hounsfield units, if they cannot.
    """

    is_ct: bool
    extremes: tuple[float, float]
    foreground: np.ndarray
    not_hounsfield: InputError | None


@dataclass(frozen=True, eq=False)
class CaseFingerprint:
    """A case with its masks read, and facts about its image. The voxels themselves are not kept.

    Attributes:
        image: blank, on the case's grid, which for masks alone is theirs. Those have no hash and no channels.
        image_hash: `Image.content_hash`; empty for an image of one value, which is a copy of nothing.
        patient_id: as a DICOM header states it.
        faults: of the masks that could not be read.
    """

    case: Case
    image: Image
    labels: tuple[LabelMap, ...]
    image_hash: str
    patient_id: str | None
    channels: tuple[ChannelFingerprint, ...]
    faults: tuple[InputError, ...] = ()

    @property
    def box(self) -> Box:
        """What holds all of the masks."""
        return enclosing(label.box for label in self.labels)


def check_finite(image: Image) -> None:
    """Refuse an image with a channel that has no number at all."""
    if image.voxels.dtype.kind == "f" and not np.isfinite(image.voxels).any(axis=(1, 2, 3)).all():
        raise InputError(f"{image.source} holds only NaN or infinity. Replace it.")


def _patient_id(image: Image) -> str | None:
    header = image.headers[0] if image.format == "dicom" else {}
    patient = str(header.get("PatientID") or "")
    return (header.get("StudyInstanceUID") if NO_ONE.fullmatch(patient) else patient) or None


def identify(image: Image) -> tuple[str, str | None]:
    """An image's hash and its DICOM patient. Where an anonymiser gave everybody one ID, the study stands for it."""
    return image.content_hash() if image.voxels.min() != image.voxels.max() else "", _patient_id(image)


def _channel(image: Image, index: int, labels: Sequence[LabelMap]) -> ChannelFingerprint:
    channel = image.voxels[index]
    marked = [np.zeros(0, np.float32)]
    for label in (label for label in labels if label.values):
        step = (slice(None, None, math.ceil((math.prod(sizes(label.box)) / 2**18) ** (1 / 3))),) * 3
        background = label.border[0] if label.border else 0
        marked.append(channel[label.box][step][label.voxels[step] != background])
    finite = channel[np.isfinite(channel)] if channel.dtype.kind == "f" else channel
    return ChannelFingerprint(
        looks_like_ct(image, index),
        (float(finite.min()), float(finite.max())),
        sample_voxels(np.concatenate(marked), FOREGROUND_SAMPLES),
        hounsfield_fault(image, index),
    )


def _read_masks(case: Case, image: Image) -> tuple[tuple[LabelMap, ...], dict[Annotation, InputError]]:
    labels: list[LabelMap] = []
    faults = {}
    where = "" if case.images else f", on the grid of {image.source}"
    for annotation in (annotation for annotation in case.annotations if annotation.mask):
        try:
            labels += read_mask(annotation, image)
        except InputError as error:
            faults[annotation] = InputError(f"Case {case.name}, rater {annotation.rater}{where}: {error}")
    return tuple(labels), faults


def _grid_of(annotations: Iterable[Annotation], spatial_dims: int | None, others: Sequence[Path] = ()) -> Image:
    """The grid of the first label map that can be read, or else one around the files of named segments."""
    segmented, faults = [], []
    for path in filter(None, [*(annotation.mask for annotation in annotations), *others]):
        try:
            if not segment_reader(path):
                mask = read_file(path, None if path in others else spatial_dims, is_mask=True)
                return replace(mask, voxels=np.broadcast_to(np.uint8(0), (1, *mask.voxels.shape[1:])))
            segmented.append(path)
        except InputError as error:
            faults.append(error)
    if not segmented:
        raise faults[0]
    return grid_around(segmented)


def fingerprint_masks(case: Case, spatial_dims: int | None) -> CaseFingerprint:
    """Read a case that has no image, on the grid that most of its masks have."""
    try:
        grid = _grid_of(case.annotations, spatial_dims, case.predictions)
    except InputError as error:
        raise InputError(f"Case {case.name}: {error}") from error
    labels, faults = _read_masks(case, grid)
    if 2 * len(faults) > len(case.annotations):  # the first mask may be the one at fault
        with suppress(InputError):
            other = _grid_of(faults, spatial_dims)
            other_labels, other_faults = _read_masks(case, other)
            if len(other_faults) < len(faults):
                grid, labels, faults = other, other_labels, other_faults
    return CaseFingerprint(case, grid.without_voxels(), labels, "", _patient_id(grid), (), tuple(faults.values()))


def fingerprint_case(case: Case, spatial_dims: int, channel_names: Sequence[str] | None) -> CaseFingerprint:
    """Read a case. A faulty image raises an `InputError`; faulty masks are listed in the result."""
    if not case.images:
        return fingerprint_masks(case, spatial_dims)
    try:
        image = read_image(match_channels(case.images, channel_names), spatial_dims)
        check_finite(image)
    except InputError as error:
        raise InputError(f"Case {case.name}: {error}") from error
    labels, faults = _read_masks(case, image)
    channels = tuple(_channel(image, index, labels) for index in range(len(image.voxels)))
    return CaseFingerprint(case, image.without_voxels(), labels, *identify(image), channels, tuple(faults.values()))


def find_spatial_dims(cases: Sequence[Case], default: int = 2) -> int:
    """Whether a data set is 2D or 3D, by its first readable mask: an image's third axis may hold channels."""
    for case in cases:
        masks = [each.mask for each in case.annotations if each.mask and not attempt(segment_reader, each.mask)]
        for path in (*masks, *case.images.values()):
            is_slice = not masks and format_of(path) == "dicom"  # which stands for its series, if it has one
            for dims in (3, None) if is_slice else (None,):
                with suppress(InputError):
                    return read_file(path, dims, path in masks).spatial_dims
    return default  # each file's own error will say more
