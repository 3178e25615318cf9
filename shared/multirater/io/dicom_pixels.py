"""The one DICOM decoder: pydicom gives the stored values, and their transforms are applied here, frame by frame."""

from __future__ import annotations

from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import refusing
from .image import check_size

if TYPE_CHECKING:
    from pydicom import Dataset

BIG_ENDIAN = "1.2.840.10008.1.2.2"
LOSSY_12_BIT = "1.2.840.10008.1.2.4.51"
ABOVE_TISSUE = 1500  # Hounsfield units


def frame_attribute(dataset: Dataset, frame: int, group: str, name: str) -> Any:
    """An attribute of one frame, wherever the file keeps it; None if it has none."""
    for holder, index in (("PerFrameFunctionalGroupsSequence", frame), ("SharedFunctionalGroupsSequence", 0)):
        if dataset.get(holder) and (items := dataset.get(holder)[index].get(group)) and name in items[0]:
            return items[0].get(name)
    return dataset.get(name)


def frame_count(dataset: Dataset) -> int:
    """How many frames a file has. More than can be read are refused from the header."""
    count = int(dataset.get("NumberOfFrames") or 1)
    check_size([dataset.Columns, dataset.Rows, count], dataset.filename)
    return count


def _pydicom_3() -> bool:
    return int(import_module("pydicom").__version__.partition(".")[0]) >= 3


def _processing() -> Any:
    """MONAI Label needs pydicom 2.4, which keeps these functions elsewhere."""
    return import_module("pydicom.pixels" if _pydicom_3() else "pydicom.pixel_data_handlers.util")


def _decompressed(dataset: Dataset) -> np.ndarray:
    if dataset.file_meta.TransferSyntaxUID == LOSSY_12_BIT and dataset.BitsAllocated == 16 and _pydicom_3():
        reader = import_module("gdcm").ImageReader()  # pydicom's GDCM plugin leaves out this one syntax
        reader.SetFileName(str(dataset.filename))
        reader.Read()
        stored = reader.GetImage().GetBuffer().encode(errors="surrogateescape")
        return np.frombuffer(stored, np.int16 if dataset.PixelRepresentation else np.uint16)
    pixels = dataset.pixel_array
    unused = dataset.BitsAllocated - dataset.BitsStored
    if unused > 0 and not _pydicom_3() and "JPEG" not in dataset.file_meta.TransferSyntaxUID.name:
        return pixels << unused >> unused  # they may hold an overlay, or lack the sign
    return pixels


def stored_frames(dataset: Dataset) -> np.ndarray:
    """``(frames, rows, columns, samples)`` stored values, under any transfer syntax."""
    count = frame_count(dataset)
    defaults = {"PhotometricInterpretation": "MONOCHROME2", "SamplesPerPixel": 1, "BitsStored": dataset.BitsAllocated}
    for name, default in (defaults | {"NumberOfFrames": count}).items():
        setattr(dataset, name, dataset.get(name) or default)
    with refusing(
        f"{dataset.filename} cannot be decoded",
        "Replace it if it is damaged; otherwise run pip install python-gdcm.",
        RuntimeError,
        ImportError,
    ):
        return _decompressed(dataset).reshape(-1, dataset.Rows, dataset.Columns, dataset.SamplesPerPixel)[:count]


def _rescaled(pixels: np.ndarray, dataset: Dataset, frame: int) -> np.ndarray:
    """In the modality's units, as 16-bit integers where those are exact."""
    if dataset.get("ModalityLUTSequence"):
        return _processing().apply_modality_lut(pixels, dataset)
    slope = float(frame_attribute(dataset, frame, "PixelValueTransformationSequence", "RescaleSlope") or 1)
    intercept = float(frame_attribute(dataset, frame, "PixelValueTransformationSequence", "RescaleIntercept") or 0)
    if (slope, intercept) == (1, 0):
        return pixels
    scaled = pixels.astype(np.float32) * slope + intercept
    with np.errstate(invalid="ignore"):
        short = scaled.astype(np.int16)
    return short if np.array_equal(short, scaled) else scaled


def _grey(stored: np.ndarray, dataset: Dataset, frame: int) -> np.ndarray:
    """MONOCHROME1 is inverted, so that high is always bright. Hounsfield units keep their meaning however shown."""
    pixels = _rescaled(stored, dataset, frame)
    if dataset.PhotometricInterpretation != "MONOCHROME1":
        return pixels
    if dataset.get("Modality") == "CT" and np.median(pixels) < ABOVE_TISSUE:
        return pixels
    if table := dataset.get("ModalityLUTSequence"):
        return (2 ** int(table[0].LUTDescriptor[2]) - 1) - pixels
    highest = 2 ** int(dataset.BitsStored) - 1 if stored.dtype.kind == "u" else -1
    return _rescaled(highest - stored, dataset, frame)


def decode_frames(dataset: Dataset) -> Iterator[np.ndarray]:
    """``(columns, rows, channels)`` frames: RGB for colour and palettes, and else grey in the modality's units."""
    for frame, stored in enumerate(stored_frames(dataset)):
        photometric = dataset.PhotometricInterpretation
        if photometric == "PALETTE COLOR":
            pixels = _processing().apply_color_lut(stored[..., 0], dataset)[..., :3]
            if dataset.file_meta.TransferSyntaxUID == BIG_ENDIAN and "RedPaletteColorLookupTableData" in dataset:
                pixels = pixels.byteswap()  # pydicom takes every table for little endian
        elif photometric.startswith("YBR_FULL") and not _pydicom_3():
            pixels = _processing().convert_color_space(stored, "YBR_FULL", "RGB")
        else:
            pixels = _grey(stored, dataset, frame) if stored.shape[2] == 1 else stored
        yield pixels.swapaxes(0, 1)
