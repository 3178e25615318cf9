"""Which label values and named segments make up which structure."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from .cases import natural_key, plain_name
from .geometry import Box, relative, sizes, whole
from .labels import MAX_STRUCTURES, LabelMap

WHITE = frozenset([255, 65535])

Structures = Mapping[str, Sequence[int]]
"""The label values of each structure. No values stands for the one non-zero value of a binary mask."""


def read_structures(value: Any) -> Structures | None:
    """The ``structures`` setting, as label values by name."""
    if value is None:
        return None
    if isinstance(value, dict) and value:
        listed = {str(name): item if isinstance(item, list | tuple) else [item] for name, item in value.items()}
        if all(type(label) is int and label > 0 for labels in listed.values() for label in labels):
            return {name: tuple(labels) for name, labels in listed.items()}
    example = "\"{'liver': [1, 2], 'tumour': [2]}\""
    raise InputError(f"--structures: expected positive label values by name, such as {example}, found {value!r}")


def _is_binary(labels: Sequence[LabelMap]) -> bool:
    """Whether all masks show one thing. White and colours only say "inside"."""
    values = set().union(*(label.values for label in labels))
    labelling = {value for value in values if value < min(WHITE)} or {1}
    colours = {value for value in values if value >= min(WHITE)} - WHITE
    one_each = all(len(label.values) <= 1 for label in labels)
    return len(values) <= 1 or (one_each and labelling == {1} and len(colours) <= 1)


def stray_values(labels: Sequence[LabelMap]) -> Iterator[tuple[LabelMap, InputError]]:
    """Each unnamed mask with a value that no other rater uses, which is most likely a slip."""
    labels = [label for label in labels if not label.file.structure]
    users = defaultdict(set)
    for label in labels:
        for value in label.values:
            users[value].add(label.file.rater)
    if _is_binary(labels) or len({label.file.rater for label in labels}) == 1:
        return
    for label in labels:
        if own := sorted(value for value in label.values if len(users[value]) == 1):
            advice = "mend the masks, or name the values with --structures"
            found = f"{sorted(users)}, of which only rater {label.file.rater} uses {own[0]}"
            yield (
                label,
                InputError(f"{label.file.path}: expected label values that raters share, found {found}; {advice}"),
            )


def _names(labels: Sequence[LabelMap]) -> list[str]:
    """One spelling of each structure's name. Templates hold segments that nobody drew, which are left out."""
    spellings: dict[str, str] = {}
    kept = {label.file.structure for label in labels if label.values or not label.is_segment}
    for name in sorted(filter(None, kept), key=natural_key):
        spellings.setdefault(plain_name(name), name)
    return list(spellings.values())


def _check_shared(labels: Sequence[LabelMap]) -> None:
    raters = defaultdict(set)
    for label in labels:
        raters[plain_name(label.file.structure or "")].add(label.file.rater)
    if len(set().union(*raters.values())) > 1 and all(len(own) == 1 for own in raters.values()):
        found = ", ".join(f"{name} by {min(own)}" for name, own in sorted(raters.items()))
        raise InputError(f"{labels[0].file.path}: expected segment names that raters share, found {found}")


def _own_structures(labels: Sequence[LabelMap]) -> Structures:
    unnamed = [label for label in labels if not label.file.structure]
    if names := _names(labels):
        if unnamed and (len(names) > 1 or not _is_binary(unnamed)):
            raise InputError(
                f"{unnamed[0].file.path}: expected a structure's name like the other masks ({', '.join(names)}), "
                "found none; say which values are which with --structures"
            )
        if all(label.is_segment for label in labels):
            _check_shared(labels)
        return dict.fromkeys(names, ())
    for _, fault in stray_values(unnamed):
        raise fault
    values = sorted(set().union(*(label.values for label in unnamed)))
    return {"foreground": ()} if _is_binary(unnamed) else {f"label_{value}": (value,) for value in values}


def find_structures(labels: Iterable[LabelMap], asked: Structures | None = None) -> Structures:
    """The structures of a data set: those asked for, else one per structure's name or non-zero value."""
    labels = list(labels)
    structures = asked or _own_structures(labels)
    if len(structures) > MAX_STRUCTURES:
        raise InputError(f"structures: expected at most {MAX_STRUCTURES}, found {len(structures)}")
    for name in structures:
        if not any(values_of(label, name, structures) for label in labels):
            names, values = _names(labels), sorted(set().union(*(label.values for label in labels)))
            raise InputError(
                f"structure {name}: expected a mask that outlines it, found none among "
                + (f"the structures {names}" if names and name not in names else f"the label values {values}")
            )
    return structures


def speaks_of(label: LabelMap, name: str) -> bool:
    """Whether a mask says where a structure is, or that it is nowhere."""
    return label.file.structure is None or plain_name(label.file.structure) == plain_name(name)


def values_of(label: LabelMap, name: str, structures: Structures) -> frozenset[int]:
    """Which of a mask's values belong to a structure. A named mask also belongs to any structure round its own."""
    if not speaks_of(label, name):
        own = next((other for other in structures if speaks_of(label, other)), None)
        return (
            values_of(label, own, structures) if own and is_inside(structures[own], structures[name]) else frozenset()
        )
    if not structures[name] and len(label.values) > 1:
        raise InputError(
            f"{label.file.path}: expected a binary mask of {name}, found the values {sorted(label.values)}; "
            "say which to use with --structures"
        )
    listed = {value for values in structures.values() for value in values}
    white = len(label.values) == 1 and label.values <= WHITE - listed
    if white and not label.file.structure and len(structures) > 1:
        raise InputError(f"{label.file.path}: expected the values {sorted(listed)}, found {min(label.values)}")
    by_name = label.is_segment or (label.file.structure and len(label.values) == 1 and len(structures) > 1)
    return label.values if white or by_name or not structures[name] else label.values.intersection(structures[name])


def raters_of(labels: Iterable[LabelMap], structures: Iterable[str]) -> list[str]:
    """Who has a mask of any of these structures."""
    names = list(structures)
    raters = {label.file.rater for label in labels if any(speaks_of(label, name) for name in names)}
    return sorted(raters, key=natural_key)


def rater_masks(labels: Sequence[LabelMap], structures: Structures, name: str, box: Box) -> dict[str, np.ndarray]:
    """One structure's mask by each rater who has one, inside a box that holds all of the labels."""
    masks = {rater: np.zeros(sizes(box), bool, order="F") for rater in raters_of(labels, [name])}
    for label in labels:
        if label.file.rater in masks and (values := values_of(label, name, structures)):
            voxels = label.voxels
            for value in values:
                masks[label.file.rater][relative(label.box, box)] |= voxels == value
    return masks


def case_masks(
    labels: Sequence[LabelMap], structures: Structures, shape: tuple[int, ...]
) -> dict[str, dict[str, np.ndarray]]:
    """The masks that were drawn, by structure and rater, in the shape that the image's file has."""
    found = {name: rater_masks(labels, structures, name, whole((*shape, 1)[:3])) for name in structures}
    return {name: {r: mask.reshape(shape, order="F") for r, mask in own.items()} for name, own in found.items() if own}


def is_inside(inner: Sequence[int], outer: Sequence[int]) -> bool:
    """Whether one structure lies within another, by their label values."""
    return bool(inner) and set(inner) < set(outer)


def numbered(structures: Structures) -> Structures:
    """The same structures in a label map that numbers them from 1, as a viewer's does."""
    if len(structures) == 1:
        return dict.fromkeys(structures, ())
    return {
        name: tuple(k for k, other in enumerate(structures, 1) if other == name or is_inside(structures[other], values))
        for name, values in structures.items()
    }
