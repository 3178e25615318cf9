"""3D Slicer's segmentations: NRRD or MetaImage files whose headers name segments."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np

from ..errors import InputError
from .colours import COLOURS
from .geometry import blank_mask, paint
from .image import LPS, Image, Segment
from .itk_files import load_with_itk, text_header
from .nifti import gzipped, stated_affines

FIELD = re.compile(r"^Segment(\d{1,6})_(\w+)(?::=| = )(.*?)\r?$", re.MULTILINE)
CROPPED_AT = re.compile(r"^Segmentation_ReferenceImageExtentOffset:=(-?\d+) (-?\d+) (-?\d+)", re.MULTILINE)


def _targets(path: Path, image: Image, shape: tuple[int, ...], affine: np.ndarray) -> list[np.ndarray]:
    """The affines that Slicer may have given the image. A PNG or TIFF gets its spacing from its resolution, if any."""
    if image.affine is not None:
        return stated_affines(image)
    if shape == image.voxels.shape[1:]:
        return [affine]
    if (offset := CROPPED_AT.search(text_header(path))) and any(map(int, offset.groups())):
        return [affine @ nib.affines.from_matvec(np.eye(3), [-int(start) for start in offset.groups()])]
    return [nib.affines.from_matvec(affine[:3, :3])]


def read_segments(path: Path, image: Image) -> Iterator[Segment]:
    """Each segment on the image's grid. The file may be cropped, and have several layers."""
    layers, affine = load_with_itk(path)
    layers = layers.reshape(*np.atleast_3d(layers).shape[:3], -1)
    segments: dict[int, dict[str, str]] = defaultdict(dict)
    for number, key, text in FIELD.findall(text_header(path)):
        segments[int(number)][key] = text
    unnamed = layers != 0
    targets = _targets(path, image, layers.shape[:3], affine)
    for number, fields in sorted(segments.items()):
        name = fields.get("Name") or fields.get("ID") or f"Segment_{number + 1}"
        value = int(fields["LabelValue"]) if "LabelValue" in fields else None
        layer = int(fields.get("Layer", number if value is None else 0))  # older files have a layer per segment
        mask = layers[..., layer] > 0 if value is None else layers[..., layer] == value
        unnamed[..., layer] &= ~mask
        painters = [partial(paint, blank_mask(image), target, mask, affine) for target in targets]
        outcomes = [Segment.from_placing(name, path, painter) for painter in painters]
        placed = min(outcomes, key=lambda outcome: isinstance(outcome.voxels, InputError))
        yield Segment(name, placed.voxels, value if layers.shape[3] == 1 else None)
    if unnamed.any():
        raise InputError(
            f"{path} has the label value {layers[unnamed][0]:g}, which none of its segments has. "
            "Save it again from Slicer, or as NIfTI if it is a plain label map."
        )


def _vector(values: Iterable[float]) -> str:
    return "(" + ",".join(repr(float(value)) for value in values) + ")"


def segmentation_bytes(layers: np.ndarray, names: Sequence[str], image: Image) -> bytes:
    """A ``.seg.nrrd`` file from ``(segments, x, y, z)`` masks on an image's grid, each in a layer of its own."""
    affine = LPS @ (np.eye(4) if image.affine is None else image.affine)
    lines = [
        "NRRD0004",
        "type: unsigned char",
        "dimension: 4",
        "space: left-posterior-superior",
        f"sizes: {' '.join(map(str, layers.shape))}",
        f"space directions: none {' '.join(map(_vector, affine[:3, :3].T))}",
        "kinds: list domain domain domain",
        "encoding: gzip",
        f"space origin: {_vector(affine[:3, 3])}",
        "Segmentation_ContainedRepresentationNames:=Binary labelmap|",
        "Segmentation_MasterRepresentation:=Binary labelmap",
        "Segmentation_ReferenceImageExtentOffset:=0 0 0",
    ]
    for index, name in enumerate(names):
        fields = {
            "ID": f"Segment_{index + 1}",
            "Name": " ".join(name.split()).replace("\\", "\\\\"),
            "Color": " ".join(f"{part / 255:.3f}" for part in bytes.fromhex(COLOURS[index % len(COLOURS)][1:])),
            "Layer": index,
            "LabelValue": 1,
            "Extent": " ".join(f"0 {size - 1}" for size in layers.shape[1:]),
        }
        lines += [f"Segment{index}_{key}:={value}" for key, value in fields.items()]
    return "\n".join([*lines, "", ""]).encode(errors="replace") + gzipped(layers)
