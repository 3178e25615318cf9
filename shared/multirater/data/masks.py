"""Reading a mask onto its image's grid, and keeping it compactly."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ..errors import InputError, listed, reading
from ..io.boxes import Box, bounding_box, sizes
from ..io.colour_masks import DARK, border_of
from ..io.formats import image_stem, read_file, segment_reader
from ..io.geometry import blank_mask, on_grid_of
from ..io.image import Image, Segment
from ..io.names import squeezed_name
from .cases import Annotation

MAX_STRUCTURES = 64


@dataclass(frozen=True, eq=False)
class LabelMap:
    """A mask on its image's grid, kept only inside the box that holds its non-zero ``values``, and compressed.

    Attributes:
        is_segment: it is one named segment of its file, so its name counts and its value does not.
        border: for a PNG or TIFF, the commonest value along its edges, and that value's share of them.
        palette: for a file with one, each colour's index.
        fault: why a segment could not be placed. That matters only if its structure is wanted.
    """

    annotation: Annotation
    shape: tuple[int, ...]
    box: Box
    packed: bytes
    values: frozenset[int]
    is_segment: bool = False
    border: tuple[int, float] | None = None
    palette: Mapping[int, int] = field(default_factory=dict)
    fault: InputError | None = None

    @classmethod
    def from_voxels(cls, annotation: Annotation, voxels: np.ndarray) -> LabelMap:
        """From ``(x, y, z)`` whole numbers on the image's grid."""
        if not voxels.any():
            return cls(annotation, voxels.shape, (slice(0, 0),) * 3, zlib.compress(b""), frozenset())
        box = bounding_box(voxels if voxels.dtype == bool else voxels != 0)
        inside = voxels[box].ravel("F")
        stored = np.unique(np.concatenate([inside[:1], inside[1:][inside[1:] != inside[:-1]]]))
        if inside.dtype.kind == "f":
            stored = stored.astype(float)
            if (fractions := stored[~(np.abs(stored - stored.round()) < 1e-3)]).size:
                raise InputError(f"{annotation.mask} has the value {fractions[0]:g}. Save whole label values.")
            inside, stored = inside.round(), stored.round()
        values = frozenset(map(int, stored)) - {0}
        if len(values) > MAX_STRUCTURES or min(values, default=0) < 0 or max(values, default=0) >= 2**32:
            raise InputError(
                f"{annotation.mask} has {len(values)} label values from {min(values)} to {max(values)}. "
                f"Save at most {MAX_STRUCTURES}, all positive."
            )
        packed = zlib.compress(inside.astype(np.min_scalar_type(max(values, default=0)), copy=False).data, 1)
        return cls(annotation, voxels.shape, box, packed, values)

    @property
    def rater(self) -> str:
        return self.annotation.rater

    @property
    def structure(self) -> str | None:
        return self.annotation.structure

    @property
    def voxels(self) -> np.ndarray:
        """The values inside the box."""
        flat = np.frombuffer(zlib.decompress(self.packed), np.min_scalar_type(max(self.values, default=0)))
        return flat.reshape(sizes(self.box), order="F")

    def dense(self) -> np.ndarray:
        """The values on the whole ``(x, y, z)`` grid."""
        voxels = self.voxels
        full = np.zeros(self.shape, voxels.dtype, order="F")
        full[self.box] = voxels
        return full

    def with_voxels(self, voxels: np.ndarray) -> LabelMap:
        """The same rater's mask of the same thing, with other content."""
        return replace(LabelMap.from_voxels(self.annotation, voxels), is_segment=self.is_segment)


def _from_segment(annotation: Annotation, segment: Segment, image: Image) -> LabelMap:
    annotation = replace(annotation, structure=segment.name)
    if isinstance(segment.voxels, InputError):
        return replace(LabelMap.from_voxels(annotation, blank_mask(image)), fault=segment.voxels)
    label = LabelMap.from_voxels(annotation, segment.voxels)
    if label.values and segment.value:
        value = np.min_scalar_type(segment.value).type(segment.value)
        packed = zlib.compress((label.voxels * value).T.data, 1)
        label = replace(label, packed=packed, values=frozenset([segment.value]))
    return replace(label, is_segment=True)


def _named(annotation: Annotation, segments: list[LabelMap]) -> list[LabelMap]:
    """Every segment or, where a file's name or a manifest says what the file shows, the segments of that name."""
    if annotation.structure is None or annotation.mask is None:
        return segments
    names = {squeezed_name(str(segment.structure)) for segment in segments}
    wanted = names if len(names) == 1 else {squeezed_name(annotation.structure)}
    if not wanted <= names:
        if annotation.structure == image_stem(annotation.mask.name):
            return segments  # the file's name, such as Segmentation, is then no structure's
        raise InputError(
            f"{annotation.mask} has no segment called {annotation.structure}, only {listed(sorted(names))}. "
            "Rename the structure or the segment."
        )
    return [replace(s, annotation=annotation) for s in segments if squeezed_name(str(s.structure)) in wanted]


def _by_value_names(annotation: Annotation, voxels: np.ndarray, image: Image) -> list[LabelMap]:
    names = dict(annotation.value_names)
    if unnamed := LabelMap.from_voxels(annotation, voxels).values - names.keys():
        raise InputError(f"{annotation.mask} has the value {min(unnamed)}, which its label_info lacks. Save it again.")
    return [_from_segment(annotation, Segment(name, voxels == value, value), image) for value, name in names.items()]


def from_colour_labels(annotation: Annotation, voxels: np.ndarray, palette: Mapping[int, int]) -> LabelMap:
    """A PNG or TIFF file's label map, with what `backgrounds` needs to tell its background."""
    label = LabelMap.from_voxels(annotation, voxels)
    if 0 < max(label.values, default=0) < DARK:
        return label
    border = 0, 1.0
    if label.values and any(label.box[axis].start == 0 or label.box[axis].stop == label.shape[axis] for axis in (0, 1)):
        colours, counts = np.unique(border_of(voxels), return_counts=True)
        border = int(colours[counts.argmax()]), counts.max() / counts.sum()
    return replace(label, border=border, palette=palette)


def read_mask(annotation: Annotation, image: Image) -> list[LabelMap]:
    """An annotation's label map on its image's grid, or each segment of a file that names them."""
    assert annotation.mask is not None
    if read_segments := segment_reader(annotation.mask):
        with reading(annotation.mask):
            segments = [_from_segment(annotation, segment, image) for segment in read_segments(annotation.mask, image)]
        return _named(annotation, segments)
    mask = read_file(annotation.mask, image.spatial_dims, is_mask=True)
    voxels = on_grid_of(image, mask)
    if len(voxels) > 1:
        raise InputError(
            f"{annotation.mask} has the shape {(*mask.shape, len(voxels))}, but a mask must have its image's shape "
            f"{image.shape}. Save one label map, or a file per structure."
        )
    if annotation.value_names:
        return _by_value_names(annotation, voxels[0], image)
    if mask.format == "picture":
        return [from_colour_labels(annotation, voxels[0], mask.headers[0])]
    return [LabelMap.from_voxels(annotation, voxels[0])]
