"""The one description of a data set that every layout and manifest becomes."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError

MAX_RATERS = 256

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


@dataclass(frozen=True)
class MaskFile:
    """One rater's mask. Without a structure's name, its label values or its segments' names say what is what."""

    path: Path
    rater: str
    structure: str | None = None


@dataclass(frozen=True)
class Case:
    """An image and the masks drawn on it. A mask that nobody drew is absent from ``masks``, never empty.

    Attributes:
        name: unique in its data set; outputs go in a folder of this name.
        images: one file or folder of slices, or one per channel.
        split: ``train``, ``val``, ``test``, or None if the data does not say.
        anonymous: the layout is one whose raters' names are no persons.
    """

    name: str
    images: tuple[Path, ...]
    masks: tuple[MaskFile, ...]
    patient: str
    split: str | None = None
    anonymous: bool = False


def is_anonymous(case: Case, setting: str | None) -> bool:
    """Whether raters' names are no persons: as the ``raters`` setting says, or else as the layout does."""
    return setting == "anonymous" if setting else case.anonymous


def natural_key(text: str) -> tuple[list[int | str], str]:
    """Sorts ``slice-2`` before ``slice-10``."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]{1,99})", text))], text


def plain_name(name: str) -> str:
    """The same for names that differ only in case, spacing or the way that accents are encoded."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def spelling_faults(kind: str, names: Iterable[str]) -> Iterator[InputError]:
    """Names that only look alike would silently count as two people."""
    spellings: dict[str, str] = {}
    for name in sorted(set(names)):
        if (other := spellings.setdefault(plain_name(name), name)) != name:
            yield InputError(f"{kind} {name}: expected one spelling, found {other!a} and {name!a}")


def listing_faults(cases: Iterable[Case]) -> Iterator[InputError]:
    """What is wrong before any file is read: repeated names and masks, and patients in two splits."""
    cases = list(cases)
    yield from spelling_faults("rater", (mask.rater for case in cases for mask in case.masks))
    yield from spelling_faults("structure", (mask.structure for c in cases for mask in c.masks if mask.structure))
    yield from spelling_faults("patient", (case.patient for case in cases if case.patient != case.name))
    names: dict[str, Case] = {}
    patients: dict[str, Case] = {}
    for case in cases:
        if (other := names.setdefault(case.name, case)) is not case:
            yield InputError(
                f"case {case.name}: expected one image of this name, found {other.images[0]} and {case.images[0]}"
            )
        if (other := patients.setdefault(case.patient, case)).split != case.split:
            yield InputError(
                f"patient {case.patient}: expected one split, found {other.split or 'none'} (case {other.name}) "
                f"and {case.split or 'none'} (case {case.name})"
            )
        if (count := len({mask.rater for mask in case.masks})) > MAX_RATERS:
            yield InputError(f"case {case.name}: expected at most {MAX_RATERS} raters, found {count}")
        masks: dict[tuple[str, str | None], MaskFile] = {}
        for mask in case.masks:
            if (twin := masks.setdefault((mask.rater, mask.structure), mask)) is not mask:
                yield InputError(
                    f"case {case.name}: expected one mask by rater {mask.rater}, found {twin.path} and {mask.path}"
                )
