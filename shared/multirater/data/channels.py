"""Naming an image's channel files, and matching them to those that a bundle was trained on."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import and_
from pathlib import Path

from ..errors import InputError, listed
from ..io.formats import image_stem
from ..io.names import squeezed_name
from .cases import UNNAMED, Case

IMAGE = re.compile(r"image(?:_(.+))?", re.IGNORECASE)


def by_channel(paths: Sequence[Path]) -> dict[str, Path]:
    """One image's files by channel name: what follows ``image_``, or else the words in which their paths differ."""
    matches = [IMAGE.fullmatch(image_stem(path.name)) for path in paths]
    if len(paths) == 1:
        return {squeezed_name(matches[0][1]) if matches[0] and matches[0][1] else UNNAMED: paths[0]}
    texts = [match[1] if match and match[1] else None for match in matches]
    if not all(texts):
        words = [re.split(r"[\W_]+", f"{path.parent.name} {image_stem(path.name)}".lower()) for path in paths]
        shared = reduce(and_, map(Counter, words))
        texts = ["".join((Counter(each) - shared).elements()) for each in words]
    names = [squeezed_name(str(text)) for text in texts]
    if len(set(names)) < len(names) or not all(names):
        names = [str(number) for number in range(len(paths))]
    return dict(zip(names, paths, strict=True))


def usual_channel_names(cases: Sequence[Case]) -> tuple[str, ...] | None:
    """A data set's channels. None if the names change from case to case, and so name the cases."""
    cases = [case for case in cases if case.images]
    if not cases or 2 * max(Counter(name for case in cases for name in case.images).values()) <= len(cases):
        return None
    return Counter(tuple(case.images) for case in cases).most_common(1)[0][0]


def match_channels(images: Mapping[str, Path], expected: Sequence[str] | None) -> list[Path]:
    """An image's files in the order of the expected channels.

    A single unnamed file is taken to hold them all, in that order. With ``expected`` None, the names are not known.
    """
    if expected is None or list(images) == [UNNAMED]:
        return list(images.values())
    if list(expected) == [UNNAMED] and (len(images) == 1 or all(name.isdigit() for name in images)):
        return list(images.values())
    if list(images) == [f"{number:04}" for number in range(len(expected))]:  # as nnU-Net numbers them
        return list(images.values())
    if not set(expected) <= images.keys():
        wanted = "one file for the whole image" if list(expected) == [UNNAMED] else f"the channels {listed(expected)}"
        raise InputError(
            f"{next(iter(images.values())).parent} has the channels {listed(images)}, and must have {wanted}. "
            "Give the same channels in training and in every case, as files called image_<channel>."
        )
    return [images[name] for name in expected]


def usual_channel_count(counts: Sequence[int]) -> int:
    """How many channels a data set has. Grey images may be among coloured ones."""
    return 3 if set(counts) == {1, 3} else max(set(counts), key=counts.count)
