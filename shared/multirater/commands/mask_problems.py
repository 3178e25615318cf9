"""Every problem in a data set of masks."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..data.cases import Case
from ..data.structures import Structures, find_structures, raters_of, stray_values, values_of
from ..errors import InputError, attempt
from .examined import Examined


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + f" and {len(names) - 10} more" * (len(names) > 10)


def sound_masks(cases: Sequence[Examined], asked: Structures | None) -> tuple[list[Examined], Structures, list[str]]:
    """The cases without their masks of stray values, the structures of the rest, and what was wrong."""
    labels = [label for case in cases for label in case.labels]
    wrong = {} if asked else dict(stray_values(labels))
    if len(wrong) == len(labels) or not any(label.values for label in labels if label not in wrong):
        return [], {}, [str(fault) for fault in wrong.values()]
    structures = attempt(lambda given: find_structures((own for own in labels if own not in wrong), given), asked)
    if isinstance(structures, Exception):
        names = {label.file.structure: () for label in labels if label.file.structure}
        if asked or not names:
            return [], {}, [*map(str, wrong.values()), str(structures)]
        wrong |= {label: InputError(structures) for label in labels if not label.file.structure}
        structures = names
    for label in labels:
        for name in structures:
            if isinstance(fault := attempt(lambda own: values_of(*own), (label, name, structures)), InputError):
                wrong.setdefault(label, fault)
    kept = [replace(case, labels=tuple(own for own in case.labels if own not in wrong)) for case in cases]
    return [case for case in kept if case.labels], structures, list(dict.fromkeys(map(str, wrong.values())))


def image_faults(cases: Sequence[Examined]) -> Iterator[str]:
    """Images with other channels than the rest, and copies of one image in two splits."""
    read = [case for case in cases if case.channels]
    counts = Counter(case.channels for case in read)
    first: dict[str, Case] = {}
    for case in read:
        if case.channels != (usual := counts.most_common(1)[0][0]) and set(counts) != {1, 3}:
            yield f"case {case.case.name}: expected {usual} channel(s) like the others, found {case.channels}"
        if (other := first.setdefault(case.fingerprint, case.case)).split != case.case.split:
            yield f"case {case.case.name}: expected an image of its own, found that of {other.name}, in another split"


def gaps(cases: Sequence[Case], examined: Sequence[Examined], structures: Structures, named: bool) -> Iterator[str]:
    """Cases with no mask, and the masks that named raters lack."""
    if bare := [case.name for case in cases if not case.masks]:
        yield f"No mask at all in {len(bare)} case(s), which are left out: {_some(bare)}"
    for name in structures if named else ():
        drawn, missing = {case.case.name: raters_of(case.labels, [name]) for case in examined}, defaultdict(list)
        everyone = raters_of((label for case in examined for label in case.labels), [name])
        for case in examined:
            unread = {mask.rater for mask in case.case.masks} - {own.file.rater for own in case.labels}
            for rater in set(everyone).difference(drawn[case.case.name], unread):
                missing[rater].append(case.case.name)
        for rater in filter(missing.__contains__, everyone):
            own = missing[rater]
            yield f"Rater {rater} has no mask of {name} in {len(own)} case(s), and so no vote: {_some(own)}"
