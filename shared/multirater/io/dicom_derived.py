"""What the DICOM objects that we write take from their source series."""

import copy
import logging
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import InputError, refusing
from .image import Image

OF_PATIENT = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex")
OF_STUDY = ("StudyID", "StudyDate", "StudyTime", "AccessionNumber", "ReferringPhysicianName")
REQUIRED = ("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID")
LONGEST_NAME = 64  # bytes
LONGEST_ID = 16


@contextmanager
def writing(source: Image, kind: str) -> Iterator[None]:
    """Name the source if a library refuses it. pydicom's remarks on its values, one for each slice, are dropped."""
    logger = logging.getLogger("pydicom")
    silence = logging.Filter("nothing")
    logger.addFilter(silence)
    try:
        with (
            refusing(f"{source.source} lacks what {kind} needs", "Export it with all its fields."),
            warnings.catch_warnings(action="ignore"),
        ):
            yield
    finally:
        logger.removeFilter(silence)


def source_headers(source: Image) -> list[Any]:
    """Copies of the headers of a DICOM image's files, with the fields that anonymisers drop."""
    if source.format != "dicom" or not source.headers:
        raise InputError(f"{source.source} is not DICOM, so a DICOM output cannot refer to it. Give the DICOM series.")
    if missing := [name for name in REQUIRED if not source.headers[0].get(name)]:
        raise InputError(f"{source.source} has no {missing[0]} for a DICOM output to refer to. Export it with one.")
    headers = [copy.deepcopy(header) for header in {id(header): header for header in source.headers}.values()]
    for header in headers:
        for name in OF_PATIENT + OF_STUDY:
            header.setdefault(name, "")
        header.StudyID = (header.StudyID or "")[:LONGEST_ID]
        if "ImagePositionPatient" in header and not header.get("SliceThickness"):
            header.SliceThickness = round(source.spacing[2], 6)
    return headers


def study_time(header: Any) -> tuple[str, str]:
    """The date and time that an output states. They are the study's, so that the same command writes the same bytes."""
    return header.StudyDate or "19000101", header.StudyTime or "000000"


def dicom_name(name: str, taken: Iterable[str] = ()) -> str:
    """A name as DICOM allows it: on one line, with no backslash, cut to length, and numbered if it is then taken."""
    text = re.sub(r"[\s\x00-\x1f\x7f]+", " ", name.replace("\\", "/")).strip().encode(errors="replace")
    others = set(taken)
    endings = ["", *(f" {number}" for number in range(2, len(others) + 2))]
    names = (text[: LONGEST_NAME - len(ending)].decode(errors="ignore").strip() + ending for ending in endings)
    return next(each for each in names if each not in others)
