"""Which cases train, which choose the weights, and which are scored. A patient is never in two of these."""

import hashlib
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from ..errors import InputError, listed
from ..io.names import squeezed_name
from .cases import Case

SPLIT_NAMES = {
    "train": "train|training|trainval|tr|trn",
    "val": "val|valid|validate|validation|validating|dev|tune|tuning",
    "test": "test|testing|ts|tst|holdout|heldout",
}
AFFIXES = r"(?:set|data|dataset|cases|images|split|cohort|internal|external|\d+)*"
SPLITS = {split: re.compile(f"{AFFIXES}(?:{names}){AFFIXES}") for split, names in SPLIT_NAMES.items()}
PATIENT = re.compile(r"(?:patient|pat|pt|subject|subj|sub|participant)(?:[-_ ][a-z]*)?\d+", re.IGNORECASE)
SPLIT_WORD = re.compile(r"(?<![a-z])(?:train(?:ing)?|val(?:idation)?|test(?:ing)?|h[oe]ldout)(?![a-z]|.?retest)")


def split_named(name: str) -> str | None:
    """The split that a word such as ``Training``, ``test_set`` or ``holdout`` stands for, or None."""
    word = re.sub(r"\d+", "0", squeezed_name(name[:60]))
    return next((split for split, pattern in SPLITS.items() if pattern.fullmatch(word)), None)


def _folder_split(name: str) -> str | None:
    """Also for a name such as ``training_data_v2`` or ``testA``, in which one word is a split's."""
    splits = {split_named(word) for word in SPLIT_WORD.findall(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())}
    return split_named(name) or (splits.pop() if len(splits) == 1 else None)


def split_of(folders: Sequence[str]) -> str | None:
    """The split that the innermost of these folders stands for."""
    return next(filter(None, map(_folder_split, reversed(folders))), None)


def split_faults(kind: str, keyed: Iterable[tuple[str, Case]], advice: str) -> Iterator[InputError]:
    """One fault for each patient or image that is in two splits. Cases without a split train."""
    first: dict[str, Case] = {}
    reported = set()
    for key, case in keyed:
        other = first.setdefault(key, case)
        if (other.split or "train") != (case.split or "train") and key not in reported:
            reported.add(key)
            yield InputError(
                f"{kind.format(key)} is in two splits: {other.split or 'train'} (case {other.name}) and "
                f"{case.split or 'train'} (case {case.name}). {advice}"
            )


def linked(cases: Sequence[Case], *keys: Sequence[str | None]) -> list[Case]:
    """The cases, with one patient for all that share a patient or a key, such as the hash of their image."""
    roots = {case.patient: case.patient for case in cases}

    def root(patient: str) -> str:
        while roots[patient] != patient:
            roots[patient] = roots[roots[patient]]
            patient = roots[patient]
        return patient

    for column in keys:
        first: dict[str, str] = {}
        for case, key in zip(cases, column, strict=True):
            if key:
                low, high = sorted([root(first.setdefault(key, case.patient)), root(case.patient)])
                roots[high] = low
    return [case if root(case.patient) == case.patient else replace(case, patient=root(case.patient)) for case in cases]


def shuffled_patients(patients: Iterable[str], seed: int) -> list[str]:
    """Each patient once, in an order that depends on the seed and not on the order given."""
    return sorted(set(patients), key=lambda patient: hashlib.sha256(f"{seed} {patient!a}".encode()).digest())


def with_validation(cases: Sequence[Case], fraction: float, seed: int, known: Collection[str] = ()) -> list[Case]:
    """Give every case a split. If none is for validation, that share of the training patients becomes so.

    Args:
        known: patients that the starting weights were trained on, who are never drawn.
    """
    cases = [case if case.split else replace(case, split="train") for case in cases]
    patients = {case.patient for case in cases if case.split == "train"}
    if not patients:
        splits = listed(sorted({str(case.split) for case in cases}))
        raise InputError(f"The data has only the splits {splits}. Add labelled cases for training.")
    if not fraction or any(case.split == "val" for case in cases):
        return cases
    unseen = shuffled_patients(patients.difference(known), seed)
    held = set(unseen[: min(max(round(fraction * len(unseen)), 1), len(unseen) - 1)])
    return [replace(case, split="val") if case.patient in held else case for case in cases]


def select_split(cases: Sequence[Case], name: str | None) -> tuple[str, list[Case]]:
    """The named split and its cases; by default test, else val, else ``all``."""
    splits = {case.split for case in cases}
    usual = "test" if "test" in splits else "val" if "val" in splits else "all"
    split = split_named(name) or name.lower() if name else usual
    if split != "all" and split not in splits:
        raise InputError(f"--split {name} has no case. Choose one of {listed([*sorted(filter(None, splits)), 'all'])}.")
    return split, [case for case in cases if split in ("all", case.split)]
