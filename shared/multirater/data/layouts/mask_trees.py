"""Folders of masks with no image to mark a case. ``a/b.nii`` may be case ``a`` of rater ``b``, or the reverse.

Every layout is tried, and the one wins whose raters and cases are named like raters and cases, and whose raters' masks
of one case overlap. A close call is refused.
"""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from ...errors import InputError, attempt, listed
from ...io.formats import segment_reader
from ...io.names import natural_key
from ..cases import Annotation, Case
from ..fingerprints import fingerprint_masks
from ..splits import split_named
from . import case_folders, rater_cases
from .folders import Folder, patient_in, without_words
from .pairing import pair, words_of
from .rater_cases import SCAN_WORDS, Entry
from .rater_folders import GENERIC, is_label_map, rater_of

logger = logging.getLogger(__name__)


RATER_WORDS = (
    r"rater|reader|obs|observer|annotator|expert|person|doctor|dr|resident|student|user|worker|manual|gold|reference"
    r"|consensus|\w+ologist|radiographer|physician"
)
NAME_EVIDENCE = {  # for a case and against a rater, on the scale of Dice. The first that a name's words match counts
    re.compile(rf"\b(?:{RATER_WORDS})s?\b|^r \d\d?$"): -1.5,
    re.compile(r"\b(?:case|patient|pat|pt|subject|subj|sub|participant|visit|ses|scan|image|img)\b"): 1.5,
    re.compile(r"^[cp] \d+$"): 0.6,
    re.compile(r"\d"): 0.4,
}
SAMPLED = 5  # files, or pairs of masks
UNKNOWN = 0.15  # the likeness of a layout in which no case has two raters
ALIKE = 0.3
MARGIN = 0.1


def _is_mask(path: Path) -> bool | None:
    return callable(attempt(segment_reader, path)) or is_label_map(path)


def _masks_and_scans(folders: Sequence[Folder]) -> tuple[list[Entry], list[Entry]]:
    """One file is read for each name that may be a scan's. All other files are taken for masks."""
    masks: list[Entry] = []
    scans: list[Entry] = []
    is_scan: dict[tuple[str, ...], bool] = {}
    for folder in folders:
        is_series = folder.dicom_files and folder.parts and case_folders.is_volume(folder)
        files = [((*folder.parts, stem), path) for stem, path in folder.files]
        for parts, path in [(folder.parts, folder.path)] if is_series else files:
            hints = tuple(re.sub(r"\d+", "0", p) for p in parts if without_words(p, rf"(?:{SCAN_WORDS})\d*") != p)
            hints += ("series",) if is_series else ()
            if hints not in is_scan:
                is_scan[hints] = bool(hints) and (bool({"image", "images"} & {*hints}) or not _is_mask(path))
            (scans if is_scan[hints] else masks).append((parts, path))
    return masks, scans


def _spread[Item](items: Sequence[Item]) -> Sequence[Item]:
    return items[:: math.ceil(len(items) / SAMPLED) or 1]


def _case_folders(folders: Sequence[Folder], is_case: Callable[[Folder], object]) -> list[Case]:
    """The outermost folders that pass for a case. The root or a split is one only if no other is."""
    chosen: dict[tuple[str, ...], Folder] = {}
    for folder in (each for each in folders if each.parts and not split_named(each.parts[-1]) and is_case(each)):
        if not any(folder.parts[:depth] in chosen for depth in range(len(folder.parts))):
            chosen[folder.parts] = folder
    return [case_folders.case_in(folder) for folder in chosen.values() or [each for each in folders[:1] if each.files]]


def _flat_files(folders: Sequence[Folder]) -> list[Case]:
    """``<case>_<rater>`` files in one folder, if cases and raters both recur."""
    annotations = defaultdict(list)
    for stem, path in folders[0].files:
        name, _, rater = stem.rpartition("_")
        annotations[name].append(Annotation(rater, path))
    raters = {annotation.rater for votes in annotations.values() for annotation in votes}
    if "" in annotations or not 1 < len(raters) < len(folders[0].files):
        return []
    return [Case(name, {}, tuple(votes), patient_in(name)) for name, votes in annotations.items()]


def _rater_folders(folders: Sequence[Folder]) -> list[Case]:
    """Files pair by name with those of the fullest folder in their split."""
    annotations = defaultdict(list)
    fullest: dict[str | None, list[tuple[str, Path]]] = {}
    notes = []
    for folder in sorted((folder for folder in folders if folder.files), key=lambda folder: -len(folder.files)):
        rater = rater_of(folder)
        files = [(without_words(stem, GENERIC, re.escape(rater)) or stem, path) for stem, path in folder.files]
        names = {path: stem for stem, path in fullest.setdefault(folder.split, files)}
        pairs = pair(fullest[folder.split], files)
        splits = [part for part in folder.parts if split_named(part)] or filter(None, [folder.split])
        for stem, path in files:
            annotations[folder.split, names[pairs[path]] if path in pairs else stem].append(
                ("/".join([*splits, ""]), Annotation(rater, path))
            )
        notes += [
            f"{path} cannot be read as a rater's mask, and casts no vote." for path in folder.unread if folder.parts
        ]
    cases = []
    for (split, stem), votes in annotations.items():
        name = votes[0][0] + stem
        cases.append(Case(name, {}, tuple(vote for _, vote in votes), patient_in(name), split, notes=tuple(notes)))
        notes = []
    return cases


def _dice(first: Annotation, second: Annotation) -> float | None:
    """-1 for masks on different grids, and None if one is empty."""
    pair_case = Case("", {}, (Annotation("a", first.mask), Annotation("b", second.mask)))
    if isinstance(case := attempt(lambda each: fingerprint_masks(each, None), pair_case), Exception):
        return None
    if case.faults:
        return -1.0
    marked = {rater: np.zeros(case.image.voxels.shape[1:], bool, order="F") for rater in "ab"}
    for label in case.labels:
        marked[label.rater] |= label.dense() != (label.border[0] if label.border else 0)
    areas = [np.count_nonzero(mask) for mask in marked.values()]
    return 2 * np.count_nonzero(marked["a"] & marked["b"]) / sum(areas) if all(areas) else None


def likeness(cases: Sequence[Case]) -> float:
    """The mean Dice of the better half of a few pairs of raters, since one rater may be careless."""
    peers = defaultdict(list)
    for case in cases:
        for annotation in case.annotations:
            peers[case.name, annotation.structure].append(annotation)
    groups = [each for each in peers.values() if len(each) > 1]
    sampled = list(_spread(groups)) * SAMPLED
    turns = [(each[turn % len(each)], each[(turn + 1) % len(each)]) for turn, each in enumerate(sampled[:SAMPLED])]
    scores = sorted(score for first, second in set(turns) if (score := _dice(first, second)) is not None)
    return float(np.mean(scores[len(scores) // 2 :])) if scores else UNKNOWN


def _evidence(names: Iterable[str | None]) -> np.ndarray:
    """For each name: above 0 if it is like a case's, and below if like a rater's."""
    texts = [" ".join(words_of(name or "")) for name in set(names)]
    return np.array([next((x for words, x in NAME_EVIDENCE.items() if words.search(text)), 0) for text in texts])


def _naming(cases: Sequence[Case], masks: Sequence[Entry]) -> float:
    """How well the names fit their roles, less a penalty for masks that are left out or clash."""
    votes = {(case.name, each.rater, each.structure): each.mask for case in cases for each in case.annotations}
    placed = set(votes.values())
    lost = np.mean([path not in placed and path.parent not in placed for _, path in masks])
    names, raters, structures = zip(*votes, strict=True)
    names = tuple(name.rpartition("/")[2] for name in names)
    generic = np.mean([not without_words(name, GENERIC) for name in names])
    misplaced = np.mean(np.abs(_evidence(structures)) > 1)  # a structure may have digits, as T1 has
    return float(_evidence(names).mean() - _evidence(raters).mean() - 1.5 * (generic + misplaced) - 3 * lost)


def _best(readings: Sequence[tuple[str, list[Case]]], masks: Sequence[Entry], root: Path) -> tuple[str, list[Case]]:
    scored: list[tuple[float, str, list[Case]]] = []
    for naming, layout, cases in sorted(((_naming(c, masks), n, c) for n, c in readings), key=lambda each: -each[0]):
        if not scored or naming + 1 > scored[0][0] - MARGIN:  # or no overlap could make up for the names
            scored.append((naming + likeness(cases), layout, cases))
            scored.sort(key=lambda each: -each[0])
    score, layout, cases = scored[0]
    for other_score, other, other_cases in scored:
        if other != layout and other_score > score - MARGIN:
            raise InputError(
                f"{root} holds masks alone, whose raters may be {_raters(cases)} or {_raters(other_cases)}. "
                f"Pass --layout {layout} for the first, or --layout {other} for the second."
            )
    return layout, cases


def _raters(cases: Sequence[Case]) -> str:
    return listed(sorted({each.rater for case in cases for each in case.annotations}, key=natural_key), 4)


def _are_listed(folders: Sequence[Folder], masks: Sequence[Entry]) -> bool:
    """Whether a table beside the files names one, and so is itself the data set."""
    tables = [path for path in folders[0].unread if path.suffix.lower() in (".csv", ".tsv")]
    return any(masks[0][1].name.encode(errors="replace") in table.read_bytes() for table in tables)


def find(folders: Sequence[Folder], layout: str | None = None) -> list[Case]:
    """The cases in a whole tree of folders, of which the first is the root; none if its files are no masks."""
    masks, scans = _masks_and_scans(folders)
    verdicts = [_is_mask(path) for _, path in _spread(masks)]
    if False in verdicts or not any(verdicts) or (not layout and _are_listed(folders, masks)):
        return []
    filled = {folder.parts[:-1] for folder in folders if folder.files}
    readers: list[tuple[str, Callable[[], list[Case]]]] = [
        ("rater_cases", lambda: rater_cases.find(folders, masks, scans)),
        ("case_folders", lambda: _case_folders(folders, lambda folder: folder.files)),
        ("case_folders", lambda: _case_folders(folders, lambda folder: folder.parts in filled)),
        ("case_folders", lambda: _flat_files(folders)),
        ("rater_folders", lambda: _rater_folders(folders)),
    ]
    readers = [(name, read) for name, read in readers[: 1 if scans else None] if layout in (None, name)]
    readings = []
    for name, read in readers:
        cases = read() if len(readers) == 1 else attempt(lambda reader: reader(), read)
        if isinstance(cases, list) and (labelled := [case for case in cases if case.annotations]):
            readings.append((name, labelled))
    if not readings:
        return []
    chosen, cases = _best(readings, masks, folders[0].path) if len(readings) > 1 and len(masks) > 1 else readings[0]
    logger.info("Layout %s: %d case(s), with the raters %s", chosen, len(cases), _raters(cases))
    return cases
