"""A planning system's export: DICOM slices with RTSTRUCT or SEG files, in one folder or many. Headers pair them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ...errors import InputError, attempt, listed
from ...io import dicom
from ...io.formats import image_stem
from ..cases import UNNAMED, Annotation, Case
from .folders import Folder, without_words
from .loose_images import series_names

if TYPE_CHECKING:
    from pydicom import Dataset

FILE_WORDS = r"\d+(?:\.\d+){2,}|[0-9a-f]{8,}|(?:rs|rt|rtss|(?:rt)?struct(?:ure)?s?(?:set)?|seg(?:mentation)?s?)[\d.]*"
CASE_WORD = r"(?:case|patient|pat|pt|p|subject|sub|ct)?[-_ ]?\d+"
PERSONS = ("ContentCreatorName", "OperatorsName", "ReviewerName")
TITLES = ("StructureSetLabel", "StructureSetName", "SeriesDescription", "ContentLabel", "ContentDescription")


@dataclass(frozen=True)
class Delineation:
    """An RTSTRUCT or SEG file.

    Attributes:
        series: the UIDs of those that it refers to.
        structure: the name of its segment, if it has only one.
        names: what the file's name, its header and its folders say, any of which may be the rater.
    """

    path: Path
    folder: Folder
    patient: str
    frame: str
    series: frozenset[str]
    structure: str
    names: dict[str, str]


@dataclass
class Scan:
    """A series, or the place of one that was not exported, with what was drawn on it."""

    name: str
    folder: Folder
    header: Dataset | None = None
    delineations: list[Delineation] = field(default_factory=list)


def _first(items: Sequence[Dataset], *keywords: str) -> str:
    values = (str(item.get(keyword) or "").replace("^", " ").strip() for keyword in keywords for item in items)
    return next(filter(None, values), "")


def _delineation(header: Dataset, folder: Folder) -> Delineation:
    path = Path(header.filename)
    patient = str(header.get("PatientID") or "")
    frames = header.get("ReferencedFrameOfReferenceSequence") or ()
    studies = [study for each in frames for study in each.get("RTReferencedStudySequence") or ()]
    series = [each for study in studies for each in study.get("RTReferencedSeriesSequence") or ()]
    series += header.get("ReferencedSeriesSequence") or ()
    segments = [*header.get("StructureSetROISequence", ()), *header.get("SegmentSequence", ())]
    structure = _first(segments, "ROIName", "SegmentLabel") if len(segments) == 1 else ""
    frame = _first([*segments, header], "ReferencedFrameOfReferenceUID", "FrameOfReferenceUID")
    stem = image_stem(path.name)
    in_name = without_words(stem, re.escape(patient), re.escape(structure), FILE_WORDS)
    has_letters = re.search(r"[^\W\d_]", in_name)
    names = {
        "file": in_name if has_letters else "",
        "less the case": without_words(in_name, CASE_WORD, *map(re.escape, folder.parts)) if has_letters else "",
        "person": _first([header, *header.get("RTROIObservationsSequence", ())], *PERSONS, "ROIInterpreter"),
        **{keyword: _first([header], keyword) for keyword in PERSONS + TITLES},
        "title": _first([header], *TITLES),
        **{f"folder {depth}": part for depth, part in enumerate(folder.parts)},
        "stem": without_words(stem, re.escape(patient)),
    }
    uids = frozenset(_first([each], "SeriesInstanceUID") for each in series)
    return Delineation(path, folder, patient, frame, uids, structure, names)


def _drawn_on(file: Delineation, candidates: Sequence[Scan]) -> Scan:
    """The series that a file refers to; else the nearest in its frame of reference, and a CT before others."""
    by_rank = defaultdict(list)
    for scan in {id(scan): scan for scan in candidates}.values():
        assert scan.header is not None
        rank = (
            scan.header.get("FrameOfReferenceUID") == file.frame,
            str(scan.header.get("PatientID") or "") == file.patient,
            scan.header.get("SeriesInstanceUID") in file.series,
            len(set(scan.folder.parts) & {*file.folder.parts, image_stem(file.path.name)}),
            scan.header.get("Modality") == "CT",
        )
        by_rank[rank].append(scan)
    best = by_rank[max(by_rank)]
    if len(best) > 1:
        raise InputError(
            f"{file.path} does not say which of the series {listed(scan.name for scan in best)} it was drawn on. "
            "Put it in a folder with that series alone."
        )
    return best[0]


def _without_series(files: Sequence[Delineation], root: Folder) -> list[Scan]:
    """A case per patient and frame of reference. It is named after its folder, if it has one to itself."""
    groups = defaultdict(list)
    for file in files:
        groups[file.patient, file.frame].append(file)
    options: list[Callable[[Delineation], str]] = [
        lambda file: file.folder.name(),
        lambda file: file.folder.path.name,
        lambda file: root.name(file.patient) if file.patient else "",
    ]
    names = [root.name(f"{patient}_{frame}") for patient, frame in groups]
    for option in reversed(options):
        each = [set(map(option, group)) for group in groups.values()]
        if all(len(one) == 1 for one in each) and len(set().union(*each) - {""}) == len(groups):
            names = [one.pop() for one in each]
    return [Scan(name, group[0].folder, None, group) for name, group in zip(names, groups.values(), strict=True)]


def _tells_apart(source: str, files: Sequence[Delineation]) -> bool:
    """Whether each of a case's files has another name, or several raters have a file for each structure."""
    names = [file.names.get(source) for file in files]
    is_by_structure = len(set(names)) > 1 and all(file.structure for file in files)
    keys = {(name, file.structure if is_by_structure else "") for name, file in zip(names, files, strict=True)}
    return all(names) and len(keys) == len(files)


def _annotations(files: Sequence[Delineation], source: str | None) -> tuple[Annotation, ...]:
    raters = [file.names[source] if source else f"rater{number}" for number, file in enumerate(files, start=1)]
    return tuple(
        Annotation(rater, file.path, file.structure if raters.count(rater) > 1 else None)
        for rater, file in zip(raters, files, strict=True)
    )


def _rater_source(scans: Sequence[Scan]) -> str | None:
    """The first of `Delineation.names` that tells each case's files apart, with names that recur between cases."""
    files = [file for scan in scans for file in scan.delineations]
    drawn = [scan.delineations for scan in scans if scan.delineations]
    telling = [source for source in files[0].names if all(_tells_apart(source, each) for each in drawn)]
    by_case = {key: [{file.names[key] for file in each} for each in drawn] for key in telling}
    recurring = [
        key for key, sets in by_case.items() if len(sets) == 1 or len(set().union(*sets)) < sum(map(len, sets))
    ]
    return next(iter(recurring), "person" if "person" in telling else None)


def find(root: Folder) -> list[Case]:
    """A case per series that was drawn on, in and below a folder. Raters whom nothing names are anonymous."""
    scans: list[Scan] = []
    files = []
    unread = defaultdict(list)
    for folder in root.tree():
        headers = []
        for path in folder.dicom_files:
            if isinstance(header := attempt(dicom.read_dataset, path), Exception):
                unread[folder.path].append(path)
            elif dicom.segmentation_kind(header):
                files.append(_delineation(header, folder))
            elif header.get("Modality") != "RTDOSE":
                headers.append(header)
        volumes = dicom.group_series(headers)
        scans += [
            Scan(name, folder, each[0]) for name, each in zip(series_names(folder, volumes), volumes, strict=True)
        ]
    if not files:
        return []
    index = defaultdict(list)
    for scan in scans:
        assert scan.header is not None
        keys = scan.header.get("SeriesInstanceUID"), scan.header.get("FrameOfReferenceUID")
        for key in filter(None, (*keys, (scan.folder.path, str(scan.header.get("PatientID") or "")))):
            index[key].append(scan)
    alone = []
    for file in files:
        if candidates := [
            s for key in (*file.series, file.frame, (file.folder.path, file.patient)) for s in index[key]
        ]:
            _drawn_on(file, candidates).delineations.append(file)
        else:
            alone.append(file)
    scans += _without_series(alone, root)
    source = _rater_source(scans)
    anonymous = not source and any(len(scan.delineations) > 1 for scan in scans)
    cases = []
    for scan in scans:
        annotations = _annotations(scan.delineations, source)
        images = {} if scan.header is None else {UNNAMED: Path(scan.header.filename)}
        skipped = tuple(path for file in scan.delineations for path in unread.pop(file.folder.path, ()))
        cases.append(Case(scan.name, images, annotations, "", scan.folder.split, anonymous, skipped=skipped))
    return cases
