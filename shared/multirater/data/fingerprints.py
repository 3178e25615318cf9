"""One pass over a case's files, which keeps its masks and what checks and planning need to know of its image."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ..errors import InputError, attempt
from ..io.boxes import Box, enclosing, sizes
from ..io.formats import read_file, read_image, segment_reader
from ..io.image import Image
from .cases import Case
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
        image: blank, on the case's grid.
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


def identify(image: Image) -> tuple[str, str | None]:
    """An image's hash and its DICOM patient. Where an anonymiser gave everybody one ID, the study stands for it."""
    header = image.headers[0] if image.format == "dicom" else {}
    patient = str(header.get("PatientID") or "")
    image_hash = image.content_hash() if image.voxels.min() != image.voxels.max() else ""
    return image_hash, (header.get("StudyInstanceUID") if NO_ONE.fullmatch(patient) else patient) or None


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


def fingerprint_case(case: Case, spatial_dims: int, channel_names: Sequence[str] | None) -> CaseFingerprint:
    """Read a case. A faulty image raises an `InputError`; faulty masks are listed in the result."""
    try:
        image = read_image(match_channels(case.images, channel_names), spatial_dims)
        check_finite(image)
    except InputError as error:
        raise InputError(f"Case {case.name}: {error}") from error
    labels: list[LabelMap] = []
    faults = []
    for annotation in case.annotations:
        try:
            if annotation.mask:
                labels += read_mask(annotation, image)
        except InputError as error:
            faults.append(InputError(f"Case {case.name}, rater {annotation.rater}: {error}"))
    channels = tuple(_channel(image, index, labels) for index in range(len(image.voxels)))
    return CaseFingerprint(case, image.without_voxels(), tuple(labels), *identify(image), channels, tuple(faults))


def find_spatial_dims(cases: Sequence[Case], default: int = 2) -> int:
    """Whether a data set is 2D or 3D, by its first readable mask: an image's third axis may hold channels."""
    for case in cases:
        masks = [each.mask for each in case.annotations if each.mask and not attempt(segment_reader, each.mask)]
        for path in (*masks, *case.images.values()):
            with suppress(InputError):
                return read_file(path, None, path in masks).spatial_dims
    return default  # each file's own error will say more
