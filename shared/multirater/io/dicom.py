"""DICOM images: telling a folder's series apart, and reading one as a volume."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import InputError, listed, reading
from .dicom_geometry import volume_geometry
from .dicom_pixels import decode_frames, frame_count
from .image import Image, check_dims, check_size
from .pillow_files import one_channel_if_grey

if TYPE_CHECKING:
    from pydicom import Dataset

SUFFIXES = (".dcm", ".dicom", ".ima")
FIRST_TAG = re.compile(rb"[\x02\x08]\x00[\x00-\x20]\x00(?:UL|UI|CS|OB|DA|..\x00\x00)", re.DOTALL)
UNDEFINED_LENGTH = 0xFFFFFFFF


def is_dicom(path: Path) -> bool:
    """By the extension, by the mark after the preamble or, where there is no preamble, by the first tag."""
    if path.name.lower().endswith(SUFFIXES):
        return True
    if not path.is_file() or path.name.upper() == "DICOMDIR":
        return False
    with path.open("rb") as file:
        start = file.read(132)
    return start[128:] == b"DICM" or start[:4] == b"DICM" or bool(FIRST_TAG.match(start))


def read_dataset(path: Path, pixels: bool = False) -> Dataset:
    """A file's attributes, with its transfer syntax filled in if it has no file meta information."""
    import pydicom
    from pydicom import uid
    from pydicom.dataelem import RawDataElement

    with reading(path):
        dataset = pydicom.dcmread(path, stop_before_pixels=not pixels, force=True)
        dataset.filename = str(path)  # pydicom 2.4 forgets that of a deflated file
        for element in dataset.values():  # pydicom takes what there is of a value
            if isinstance(element, RawDataElement) and len(element.value or b"") < element.length < UNDEFINED_LENGTH:
                raise OSError("it is cut short")
        kind = dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")
        is_image = "Image Storage" in getattr(kind, "name", "") or dataset.get("Modality") in ("CT", "MR", "PT")
        if "Columns" not in dataset and not segmentation_kind(dataset) and (is_image or "Modality" not in dataset):
            raise OSError("its header is cut short")
        if not dataset.file_meta.get("TransferSyntaxUID"):
            encoding = getattr(dataset, "original_encoding", None)  # pydicom 3 warns at each use of the older names
            is_implicit, is_little_endian = encoding or (dataset.read_implicit_vr, dataset.read_little_endian)
            explicit = uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian
            dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if is_implicit else explicit
        return dataset


def segmentation_kind(header: Dataset) -> str | None:
    """``SEG`` or ``RTSTRUCT``; None for any other file."""
    for kind, sequence in (("SEG", "SegmentSequence"), ("RTSTRUCT", "StructureSetROISequence")):
        if sequence in header or header.get("Modality") == kind:
            return kind
    return None


def check_frame_of_reference(frame: str | None, image: Image, source: str) -> None:
    """Refuse coordinates that belong to another scan than a DICOM image."""
    expected = image.headers[0].get("FrameOfReferenceUID") if image.format == "dicom" and image.headers else None
    if frame and expected and frame != expected:
        raise InputError(
            f"{source} has the frame of reference {frame}, but its image has {expected}. "
            "Give the scan that it was drawn on."
        )


def _series_key(header: Dataset) -> tuple[Any, ...]:
    """The same for slices of one volume. It ends with the file's name if that holds a volume by itself."""
    cosines = np.round(np.array(header.get("ImageOrientationPatient") or [], float), 2) + 0.0
    whole = header.filename if int(header.get("NumberOfFrames") or 1) > 1 else None
    number = None if header.get("SeriesInstanceUID") else header.get("SeriesNumber")
    return header.get("SeriesInstanceUID"), number, header.Rows, header.Columns, *cosines.tolist(), whole


def _instance_key(header: Dataset) -> tuple[str, str]:
    """The same for two copies of a slice."""
    return header.get("SOPInstanceUID") or str(header.filename), str(header.get("ImagePositionPatient"))


def _joined(slices: Iterable[Dataset]) -> list[list[Dataset]]:
    """Some anonymisers give each slice a series UID of its own. Slices that are otherwise alike and stack are one."""
    alike = defaultdict(list)
    for header in slices:
        described = (str(header.get(name)) for name in ("PatientID", "Modality", "SeriesNumber", "PixelSpacing"))
        alike[*described, *_series_key(header)[1:]].append(header)
    series = []
    for headers in alike.values():
        positions = {str(header.ImagePositionPatient) for header in headers if header.get("ImagePositionPatient")}
        series += [headers] if len(positions) == len(headers) else [[header] for header in headers]
    return series


def group_series(headers: Iterable[Dataset]) -> list[list[Dataset]]:
    """Each volume's headers. Segmentations, reports, and scouts or doses beside a scan are none."""
    groups: dict[tuple[Any, ...], dict[tuple[str, str], Dataset]] = defaultdict(dict)
    secondary = set()
    for header in headers:
        with reading(header.filename):
            if "Rows" in header and not segmentation_kind(header):
                key = _series_key(header)
                groups[key].setdefault(_instance_key(header), header)
                if "LOCALIZER" in (header.get("ImageType") or ()) or header.get("Modality") == "RTDOSE":
                    secondary.add(key)
    scans = [key for key in groups if key not in secondary]
    volumes = [key for key in scans if len(groups[key]) > 1 or key[-1]]
    if scans and not volumes:
        return _joined([header for key in scans for header in groups[key].values()])
    return [list(groups[key].values()) for key in volumes or groups]


def find_series(paths: Iterable[Path]) -> list[list[Dataset]]:
    """`group_series` of some files."""
    return group_series(map(read_dataset, paths))


@lru_cache(maxsize=2)
def _series_files(files: tuple[tuple[Path, int], ...]) -> dict[tuple[Any, ...], list[Path]]:
    """By the series' key of each of some files, given with their times of change, the files of its volume.

    It is kept, or a folder with many patients would be gone through once for each.
    """
    volumes: dict[tuple[Any, ...], list[Path]] = {}
    for series in find_series(path for path, _ in files):
        volumes |= dict.fromkeys(map(_series_key, series), [Path(header.filename) for header in series])
    return volumes


def dicom_files(folder: Path) -> list[Path]:
    """The DICOM files directly in a folder."""
    return [path for path in sorted(folder.iterdir()) if not path.name.startswith(".") and is_dicom(path)]


def _series_at(path: Path, spatial_dims: int | None) -> list[Dataset]:
    """The one series in a folder; or a file, with the other slices of its series if a volume is wanted."""
    if path.is_dir():
        series = find_series(dicom_files(path))
        if len(series) != 1:
            titles = listed(
                f"series {s[0].get('SeriesNumber')} ({s[0].get('SeriesDescription') or len(s)})" for s in series
            )
            raise InputError(f"{path} must hold one DICOM series, but holds {titles}. Give each a folder of its own.")
        return series[0]
    header = read_dataset(path)
    if segmentation_kind(header) or "Rows" not in header:
        raise InputError(f"{path} is a DICOM {header.get('Modality')} and no image. Give the scan that it belongs to.")
    if spatial_dims == 3 and frame_count(header) == 1:
        volumes = _series_files(tuple((file, file.stat().st_ctime_ns) for file in dicom_files(path.parent)))
        return list(map(read_dataset, volumes.get(_series_key(header), [path])))
    return [header]


def read_dicom(path: Path, spatial_dims: int | None, is_mask: bool) -> Image:
    """A slice, a multi-frame file or a series, with the axes (column, row, slice)."""
    series = _series_at(path, spatial_dims)
    first = series[0]
    frames = [(header, frame) for header in series for frame in range(frame_count(header))]
    shape = int(first.Columns), int(first.Rows), len(frames)
    dims = 3 if len(frames) > 1 else 2
    check_size(shape, path)
    check_dims(dims, spatial_dims, shape, path)
    order, affine = volume_geometry(frames, path)
    voxels = None
    places = iter(np.argsort(order))
    for file in (Path(header.filename) for header in series):
        with reading(file):
            for pixels in decode_frames(read_dataset(file, pixels=True)):
                if voxels is None:
                    voxels = np.empty((*shape, pixels.shape[-1]), pixels.dtype, order="F")
                voxels = voxels.astype(np.promote_types(voxels.dtype, pixels.dtype), copy=False)
                voxels[:, :, next(places)] = pixels
    if voxels is None or next(places, None) is not None:
        raise InputError(f"{path} has fewer frames than its header says. Replace it with a whole copy.")
    if is_mask and voxels.min() < 0 and voxels.min() == first.get("RescaleIntercept"):  # copied from the scan's header
        voxels -= voxels.min()
    headers, numbers = zip(*(frames[index] for index in order), strict=True)
    voxels = one_channel_if_grey(np.moveaxis(voxels, -1, 0))
    return Image(voxels, affine, shape, dims, str(path), "dicom", first.get("Modality") or None, headers, numbers)
