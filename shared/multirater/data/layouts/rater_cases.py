"""``<rater>/<case>/…/<structure>``, with no images, with a folder of them, or with a copy in each rater's folder."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ...errors import InputError
from ..cases import Annotation, Case
from ..channels import by_channel
from ..splits import split_named, split_of
from .case_folders import is_volume
from .folders import Folder, patient_in, without_words
from .pairing import pair
from .rater_folders import GENERIC

Entry = tuple[tuple[str, ...], Path]
"""An image or a mask: its folders below the data set's root with its own name, and its file or folder of slices."""

SCAN_WORDS = r"(?:image|img|raw|original|scan|volume|input|photo|dicom)s?|cb?c?t|mri?|pet|t[12]\w?|flair"


def _is_generic(name: str) -> bool:
    return not without_words(name, GENERIC)


def _same_image(first: Path, second: Path) -> bool:
    """Whether two files, or the first slices of two folders, hold the same image."""
    first, second = (min(path.iterdir()) if path.is_dir() else path for path in (first, second))
    if first.suffix != ".gz":
        return filecmp.cmp(first, second, shallow=False)
    return first.read_bytes()[-8:] == second.read_bytes()[-8:]  # gzip ends with the content's checksum and length


def share_images(cases: Sequence[Case]) -> bool:
    """Whether most case folders have a namesake with the same image under another folder, as raters' copies do."""
    namesakes = defaultdict(list)
    for case in (case for case in cases if "/" in case.name and case.annotations):
        namesakes[case.split, case.name.rpartition("/")[2]].append(case.path)
    repeated = [paths for paths in namesakes.values() if len(paths) > 1]
    return 2 * sum(map(len, repeated)) > len(cases) and all(_same_image(*paths[:2]) for paths in repeated)


def _images(scans: Sequence[Entry], names: Sequence[str]) -> dict[tuple[str | None, str], dict[str, Path]]:
    """By split and case name. A scan goes by the innermost of its names that says more than "image"."""
    by_name = defaultdict(list)
    for parts, path in scans:
        telling = [part for part in parts if without_words(part, SCAN_WORDS)]
        exact = [part for part in parts if part in names]
        by_name[split_of(parts[:-1]), (exact or telling or parts)[-1]].append(path)
    images = {}
    for split in {split for split, _ in by_name}:
        stems = [name for each, name in by_name if each == split]
        pairs = pair(*([(name, Path(name)) for name in side] for side in (stems, names)))
        for name, stem in pairs.items():
            first, *others = by_name[split, str(stem)]
            channels = {path.name: path for path in (first, *others) if path.parent == first.parent}
            for other in (path for path in others if not _same_image(channels.get(path.name, first), path)):
                raise InputError(f"Case {name} has two images, {first} and {other}. Keep one, or rename a case.")
            images[split, str(name)] = by_channel(list(channels.values()))
    return images


def find(folders: Sequence[Folder], masks: Sequence[Entry], scans: Sequence[Entry] = ()) -> list[Case]:
    """The cases that some masks make. Folders between a case and its masks name it only where masks would clash."""
    volumes = {folder.path: folder.parts for folder in folders if folder.parts and is_volume(folder)}
    entries = {path: parts for parts, path in masks if path.parent not in volumes}
    entries |= {path.parent: volumes[path.parent] for _, path in masks if path.parent in volumes}
    has_one_top = len({parts[0] for parts in entries.values()}) == 1
    placed = []
    for path, parts in entries.items():
        parts = (*parts, "mask") if path in volumes and sum(not split_named(part) for part in parts) == 2 else parts
        names = [part for part in parts[:-1] if not split_named(part)]
        if has_one_top and names[:1] == [parts[0]] and sum(not _is_generic(name) for name in names) > 2:
            names.pop(0)
        while len(names) > 2 and _is_generic(names[0]):
            names.pop(0)
        if len(names) >= 2:
            structure = None if _is_generic(parts[-1]) else without_words(parts[-1], *map(re.escape, names[:2]))
            splits = [part for part in parts[:-1] if split_named(part)]
            placed.append((splits, names[1:], Annotation(names[0], path, structure or None)))
    clash = len({(*splits, names[0], a.rater, a.structure, a.mask and a.mask.suffix) for splits, names, a in placed})
    annotations = defaultdict(list)
    for splits, names, annotation in placed:
        below = [name for name in names[1:] if not _is_generic(name)] if clash < len(placed) else []
        annotations[(*splits, names[0], *below)].append(annotation)
    images = _images(scans, list(dict.fromkeys(parts[-1] for parts in annotations)))
    unread = {folder.path: folder.unread for folder in folders}
    cases = []
    for parts, votes in annotations.items():
        name, split = "/".join(parts), split_of(parts[:-1])
        image = images.get((split, parts[-1])) or images.get((None, parts[-1]), {})
        skipped = tuple(path for vote in votes if vote.mask for path in unread.pop(vote.mask.parent, ()))
        cases.append(Case(name, image, tuple(votes), patient_in(name), split, skipped=skipped))
    return cases if not scans or any(case.images for case in cases) else []
