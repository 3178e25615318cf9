"""Pairing the masks in a folder with images by name, whatever prefix and suffix each side's names have in common."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

from ...errors import InputError, listed
from ...io.names import plain_name

Files = Sequence[tuple[str, Path]]
Words = tuple[str, ...]
ADVICE = "Give each image and its masks one name, or pass --layout images if every file is a scan."


class Keys(NamedTuple):
    """Files by what is left of their names without one prefix and suffix, and whether those hold a number."""

    files: dict[str, list[Path]]
    drops_number: bool


def words_of(name: str) -> Words:
    """The words and numbers of a name in lower case: ``RawImages_2`` has raw, images and 2."""
    return tuple(re.findall(r"\d+|[^\W\d_]+", plain_name(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))) or (name,)


def _key(words: Words) -> str:
    return "".join(f"<{word}>" if word.isdigit() else word for word in words)


def _keys(files: Files) -> Iterator[Keys]:
    """For each prefix and suffix that half of the names have, so that a stray file does not hide them."""
    names = [(words_of(stem), path) for stem, path in files]
    prefixes = Counter(words[:end] for words, _ in names for end in range(len(words)))
    suffixes = Counter(words[start + 1 :] for words, _ in names for start in range(len(words)))
    common = [[affix for affix, count in each.items() if 2 * count >= len(names)] for each in (prefixes, suffixes)]
    for prefix, suffix in product(*common):
        by_key = defaultdict(list)
        for words, path in names:
            end = len(words) - len(suffix)
            if len(prefix) < end and words[: len(prefix)] == prefix and words[end:] == suffix:
                by_key[_key(words[len(prefix) : end])].append(path)
        yield Keys(by_key, any(word.isdigit() for word in prefix + suffix))


def _best_matches(images: Files, masks: Files) -> list[tuple[Keys, Keys, set[str]]]:
    """The ways to pair the most names, by the most of each name."""
    matches = defaultdict(list)
    for image_keys, mask_keys in product(_keys(images), _keys(masks)):
        shared = image_keys.files.keys() & mask_keys.files.keys()
        other_numbers = len(shared) == 1 and image_keys.drops_number and mask_keys.drops_number  # case_1 and case_2
        if shared and not other_numbers:
            matches[len(shared), sum(map(len, shared))].append((image_keys, mask_keys, shared))
    return matches[max(matches)] if matches else []


def pair(images: Files, masks: Files) -> dict[Path, Path]:
    """The image of each mask that has one. A mask that fits two images is refused."""
    candidates: dict[Path, set[Path]] = defaultdict(set)
    for image_keys, mask_keys, shared in _best_matches(images, masks):
        keyed = {path for paths in image_keys.files.values() for path in paths}
        others = [(_key(words_of(stem)), path) for stem, path in images if path not in keyed]
        whole = {_key(words_of(stem)) for stem, _ in images}
        for key in shared:
            rivals = [] if key in whole else [path for name, path in others if key in name]
            for mask in mask_keys.files[key]:
                candidates[mask].update(image_keys.files[key], rivals)
    for mask, paths in sorted(candidates.items()):
        if len(paths) > 1:
            raise InputError(f"{mask} fits the images {listed(sorted(paths), 3)}. {ADVICE}")
    return {mask: paths.pop() for mask, paths in sorted(candidates.items())}


def unpaired_notes(masks: Files, pairs: dict[Path, Path]) -> list[str]:
    """A sentence on one folder's masks that have no image, if there are any."""
    if not (paths := [path for _, path in masks if path not in pairs]):
        return []
    names = listed(path.name for path in paths)
    return [f"{len(paths)} mask(s) in {paths[0].parent} pair with no image by name, and are left out: {names}."]
