"""nnU-Net and the Medical Segmentation Decathlon: ``imagesTr``, ``labelsTr``, the same for Ts, and ``dataset.json``."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...io.formats import format_of
from ...io.names import squeezed_name
from ...io.tables import read_text
from ..cases import UNNAMED, Annotation, Case
from ..settings import Structures
from .folders import Folder, patient_in
from .pairing import pair, unpaired_notes

DESCRIPTION = "dataset.json"
SPLITS = {"Tr": "train", "Va": "val", "Ts": "test"}
IMAGES = re.compile(r"images(Tr|Va|Ts)")
LABELS = re.compile(r"labels(Tr|Va|Ts)(?:[-_](.+))?")
CHANNEL = re.compile(r"(.+)_(\d{4})")
UNNAMED_RATER = "labels"
IGNORE = "ignore"

Labels = tuple[tuple[str, tuple[int, ...]], ...]


def _labels(entries: dict[str, Any]) -> Labels:
    """nnU-Net v2 has a value or a region's values by name, and the Decathlon a name by value."""
    if not all(name.isdigit() and isinstance(value, str) for name, value in entries.items()):
        named = [(name, value if isinstance(value, list) else [value]) for name, value in entries.items()]
    else:
        named = [(name, [value]) for value, name in entries.items()]
    values: dict[str, set[int]] = defaultdict(set)
    for name, members in named:
        values[name].update(int(member) for member in members if int(member))
    return tuple((name, tuple(sorted(members))) for name, members in values.items() if members)


def _read_description(path: Path) -> tuple[dict[str, str], Labels]:
    """The channels' names by their four digits, and the labels. Channels that share a name keep their digits."""
    if not path.is_file():
        return {}, ()
    text = read_text(path)
    try:
        description = json.loads(text)
        channels = description.get("channel_names") or description.get("modality") or {}
        channels = channels if isinstance(channels, dict) else {}
        names = {f"{int(number):04}": squeezed_name(name) for number, name in channels.items()}
        labels = _labels(description.get("labels", {}))
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path} does not describe a data set ({error!r}). "
            'Write it as {"channel_names": {"0": "CT"}, "labels": {"background": 0, "liver": 1}}.'
        ) from error
    return (names if len(set(names.values())) == len(names) else {number: number for number in names}), labels


def _by_case(folder: Folder, names: dict[str, str], masks: Collection[str] = ()) -> dict[str, dict[str, Path]]:
    """Each case's files by channel. Digits that a mask has too, or that count past the channels, number cases."""
    count = len(names) or folder.channels
    matches = [None if stem in masks else CHANNEL.fullmatch(stem) for stem, _ in folder.files]
    if count and len({match[1] for match in matches if match}) == 1 and sum(map(bool, matches)) > count:
        matches = [None] * len(matches)
    cases: dict[str, dict[str, Path]] = defaultdict(dict)
    for (stem, path), match in zip(folder.files, matches, strict=True):
        name, channel = (match[1], match[2]) if match else (stem, UNNAMED)
        if other := cases[name].get(channel):
            raise InputError(f"Case {name} has two images, {other} and {path}. Rename one.")
        cases[name][channel] = path
    if len(names) < 2 and all(len(files) == 1 for files in cases.values()):
        return {name: {UNNAMED: path} for name, files in cases.items() for path in files.values()}
    return {name: {names.get(k, k): path for k, path in files.items()} for name, files in cases.items()}


def _is_channel_files(folder: Folder) -> bool:
    """Whether every volume in a folder has just the files ``_0000`` and up that a bundle's channels need."""
    numbers = defaultdict(list)
    for stem, path in folder.files:
        if not (match := CHANNEL.fullmatch(stem)) or format_of(path) in ("picture", "dicom"):
            return False
        numbers[match[1]].append(int(match[2]))
    count = folder.channels or 1
    return count > 1 and not folder.folders and all(each == list(range(count)) for each in numbers.values())


def _masks_alone(folder: Folder) -> list[Case]:
    """The cases of the folders of labels in a data set that has no images, or of one such folder."""
    folders = [folder.sub(name) for name in folder.folders if LABELS.fullmatch(name)] or [folder]
    annotations = defaultdict(list)
    for masks in folders:
        if match := LABELS.fullmatch(masks.path.name):
            for stem, path in masks.files:
                annotations[stem, masks.path.name[: match.end(1)], SPLITS[match[1]]].append(
                    Annotation(match[2] or UNNAMED_RATER, path)
                )
    labels = _read_description(folders[0].path.parent / DESCRIPTION)[1] if annotations else ()
    counts = Counter(stem for stem, _, _ in annotations)
    cases = []
    for (stem, kind, split), votes in annotations.items():
        name = folder.name(kind, stem) if counts[stem] > 1 else folder.name(stem)
        cases.append(Case(name, {}, tuple(votes), patient_in(stem), split, structures=labels))
    return cases


def find(folder: Folder, forced: bool = False) -> list[Case]:
    """The cases of a data set, or of a folder of its images that is given alone.

    Args:
        forced: any folder of images has a file per channel.
    """
    kinds = {match[1]: name for name in folder.folders if (match := IMAGES.fullmatch(name))}
    if not kinds and folder.masks_alone:
        return _masks_alone(folder)
    if not kinds:
        alone = IMAGES.fullmatch(folder.path.name)
        if not (alone or forced or _is_channel_files(folder)):
            return []
        images = _by_case(folder, _read_description(folder.path.parent / DESCRIPTION)[0])
        split = SPLITS[alone[1]] if alone else folder.split
        return [Case(folder.name(name), files, split=split) for name, files in images.items()]
    names, labels = _read_description(folder.path / DESCRIPTION)
    label_folders = [(match, folder.sub(name)) for name in folder.folders if (match := LABELS.fullmatch(name))]
    stems = {stem for _, masks in label_folders for stem, _ in masks.files}
    by_kind = {kind: _by_case(folder.sub(name), names, stems) for kind, name in kinds.items()}
    annotations, notes = defaultdict(list), []
    for match, masks in label_folders:
        pairs = pair([(name, min(files.values())) for name, files in by_kind.get(match[1], {}).items()], masks.files)
        notes += unpaired_notes(masks.files, pairs)
        for mask, image in pairs.items():
            annotations[image].append(Annotation(match[2] or UNNAMED_RATER, mask))
    cases = []
    for kind, images in by_kind.items():
        for stem, files in images.items():
            is_repeated = sum(stem in each for each in by_kind.values()) > 1
            name = folder.name(kinds[kind], stem) if is_repeated else folder.name(stem)
            votes = tuple(annotations[min(files.values())])
            cases.append(Case(name, files, votes, patient_in(stem), SPLITS[kind], structures=labels))
    return [replace(case, notes=tuple(notes)) for case in cases[:1]] + cases[1:]


def stands_for_folder(path: Path) -> bool:
    """Whether a file is the ``dataset.json`` of this layout. One that lists validation cases is a MONAI datalist."""
    if path.name != DESCRIPTION or not any((path.parent / f"images{kind}").is_dir() for kind in SPLITS):
        return False
    return bool(_read_description(path)[1]) and not json.loads(read_text(path)).get("validation")


def named_structures(cases: Sequence[Case]) -> Structures:
    """The structures that ``dataset.json`` names, with their label values; none in any other layout."""
    first, *rest = {case.structures: case for case in cases if case.annotations}.values()
    if rest:
        raise InputError(
            f"The cases {first.name} and {rest[0].name} have different labels in {DESCRIPTION}. "
            "Give one data set, or name the values with --structures."
        )
    if IGNORE in (structures := dict(first.structures)):
        raise InputError(
            f"The {DESCRIPTION} of {first.path.parent} has an ignore label, but every voxel of a mask counts here. "
            "Complete the masks, or name the other labels with --structures to count it as background."
        )
    return structures
