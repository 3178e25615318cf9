"""Several observers in one file of named segments, as ``GTV_ann`` and ``GTV_bob``."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from ..errors import listed
from ..io.boxes import enclosing, relative, sizes
from ..io.names import natural_key, plain_name, squeezed_name
from .fingerprints import CaseFingerprint
from .masks import LabelMap
from .settings import Structures

ENDING = re.compile(r"(.*?[^-_. ])[-_. ]+\(?((?:(?:obs|observer|rater|reader|expert|dr)[-_. ]+)?[^-_. ()]+)\)?", re.I)
QUALIFIER = re.compile(  # what planners put after a structure's name
    r"[lrpnt]\d*|[lr]t|left|right|\d+ ?(?:c?gy|[mc]m|%|x)?|prv\d*|opti?|eval|high|mid|int|low|[hil]r|boost|prim(?:ary)?"
    r"|nod(?:e|es|al)|ln|mass|o?edema|tumou?r|core|whole|total|all|sum|wall|ring|bag|inner|outer|upper|lower|sup|inf"
    r"|ant|post|pre|old|new|copy|crop|ct|cbct|mri?|pet|flair|mip|avg|[34]d|[gcpi]tv\w?"
)
SAME_THING = 0.4  # the Dice of two observers


def _dice(first: LabelMap, second: LabelMap) -> float:
    box = enclosing([first.box, second.box])
    votes = np.zeros(sizes(box), np.uint8, order="F")
    for label in (first, second):
        votes[relative(label.box, box)] += label.voxels > 0
    return 2 * np.count_nonzero(votes == 2) / int(votes.sum())


def _parts(label: LabelMap, aliases: dict[str, str]) -> tuple[str, str] | None:
    """A segment's name as a structure and an ending, unless the whole name was asked for."""
    name = str(label.structure)
    match = ENDING.fullmatch(name) if label.is_segment and squeezed_name(name) not in aliases else None
    return (match[1], match[2]) if match else None


def _observers(cases: Sequence[CaseFingerprint], aliases: dict[str, str]) -> dict[str, str]:
    """By plain name, one spelling of each ending whose segment is another version of a structure in the same file.

    An ending that planners use counts only on a structure that was asked for, and that the file would otherwise lack.
    """
    observers: dict[str, str] = {}
    for case in cases:
        versions = defaultdict(list)
        missing = set(aliases.values()) - {aliases.get(squeezed_name(str(label.structure))) for label in case.labels}
        for label in case.labels:
            if parts := _parts(label, aliases):
                key = squeezed_name(parts[0])
                if aliases.get(key) in missing or not QUALIFIER.fullmatch(plain_name(parts[1])):
                    versions[aliases.get(key, key)].append((parts[1], label))
        for group in versions.values():
            drawn = [label for _, label in group if label.values]
            is_new = any(plain_name(ending) not in observers for ending, _ in group)
            if is_new and any(_dice(*two) >= SAME_THING for two in combinations(drawn, 2)):
                observers = {plain_name(ending): ending for ending, _ in group} | observers
    return observers if len(observers) > 1 else {}


def _renamed(label: LabelMap, rater: str, structure: str) -> LabelMap:
    return replace(label, annotation=replace(label.annotation, rater=rater, structure=structure))


def _unsigned(label: LabelMap, aliases: dict[str, str]) -> LabelMap:
    """``GTV_ann`` in the file of rater ``ann`` is ``GTV``."""
    parts = _parts(label, aliases)
    if parts and plain_name(parts[1]) == plain_name(label.rater) and not QUALIFIER.fullmatch(plain_name(parts[1])):
        return _renamed(label, label.rater, parts[0])
    return label


def split_observers(cases: Sequence[CaseFingerprint], asked: Structures) -> tuple[list[CaseFingerprint], list[str]]:
    """The cases with a rater for each observer who is named in their segments, and notes on that.

    Endings are observers only if every case has one file, and if their segments overlap, as left and right do not.
    """
    aliases = {
        squeezed_name(a): name for name, members in asked.items() for a in (name, *members) if isinstance(a, str)
    }
    if any(len(case.case.annotations) > 1 for case in cases):
        return [replace(c, labels=tuple(_unsigned(label, aliases) for label in c.labels)) for c in cases], []
    if not (observers := _observers(cases, aliases)):
        return list(cases), []
    signed = {}
    for label in (label for case in cases for label in case.labels):
        if (parts := _parts(label, aliases)) and plain_name(parts[1]) in observers:
            signed[label] = _renamed(label, observers[plain_name(parts[1])], parts[0])
    wanted = {*aliases, *(squeezed_name(str(label.structure)) for label in signed.values())}
    result, left_out = [], set()
    for case in cases:
        kept = [m for m in case.labels if m in signed or not m.is_segment or squeezed_name(str(m.structure)) in wanted]
        left_out |= {str(label.structure) for label in case.labels if label not in kept}
        labels = tuple(signed.get(label, label) for label in kept)
        annotations = tuple(dict.fromkeys(label.annotation for label in labels)) or case.case.annotations
        result.append(replace(case, case=replace(case.case, annotations=annotations, anonymous=False), labels=labels))
    note = (
        f"Segments such as {next(iter(signed)).structure} are read as the work of the raters "
        f"{listed(sorted(observers.values(), key=natural_key), 20)}. "
        "If they are different structures, list their whole names in --structures."
    )
    others = f"Segments that name no rater are left out: {listed(sorted(left_out, key=natural_key))}."
    return result, [note, others] if left_out and not asked else [note]
