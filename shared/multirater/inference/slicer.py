"""A prediction as a segmentation for 3D Slicer."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ..data.image import LPS
from ..data.nifti import gzipped
from ..palette import COLOURS
from .prediction import Prediction


def _vector(values: Iterable[float]) -> str:
    return "(" + ",".join(repr(float(value)) for value in values) + ")"


def segments_bytes(prediction: Prediction) -> bytes:
    """A ``.seg.nrrd`` file on the image's grid. The consensus and each hypothesis overlap, so each has a layer."""
    names, voxels, shape = ["consensus", *prediction.names], prediction.voxels, prediction.grid.shape
    layers = np.zeros((np.prod(shape), len(names)), np.uint8)
    layers[voxels.sure] = 1
    layers[voxels.varied] = np.vstack([voxels.values[0] >= 0.5, voxels.majorities]).T
    affine = LPS @ (np.eye(4) if prediction.grid.affine is None else prediction.grid.affine)
    lines = [
        "NRRD0004",
        "type: unsigned char",
        "dimension: 4",
        "space: left-posterior-superior",
        f"sizes: {len(names)} {' '.join(map(str, shape))}",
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
            "Extent": " ".join(f"0 {size - 1}" for size in shape),
        }
        lines += [f"Segment{index}_{key}:={value}" for key, value in fields.items()]
    return "\n".join([*lines, "", ""]).encode(errors="replace") + gzipped(layers.T)
