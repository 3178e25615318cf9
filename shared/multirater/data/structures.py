"""Which label values and named segments make up which structure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..errors import InputError, listed
from ..io.boxes import Box, relative, sizes, whole
from ..io.names import natural_key, squeezed_name
from .masks import MAX_STRUCTURES, LabelMap
from .settings import Structures

WHITE = frozenset([255, 65535])
FOREGROUND = "foreground"


def label_values(members: Sequence[int | str]) -> set[int]:
    """The label values among a structure's members."""
    return {member for member in members if isinstance(member, int)}


def is_inside(inner: Sequence[int | str], outer: Sequence[int | str]) -> bool:
    """Whether one structure is part of another, by their members."""
    return bool(inner) and set(inner) < set(outer)


def is_binary(labels: Sequence[LabelMap]) -> bool:
    """Whether all masks show one thing. White and colours only say "inside"."""
    values = set().union(*(label.values for label in labels))
    small = {value for value in values if value < min(WHITE)} or {1}
    colours = {value for value in values if value >= min(WHITE)} - WHITE
    one_each = all(len(label.values) <= 1 for label in labels)
    return len(values) <= 1 or (one_each and small == {1} and len(colours) <= 1)


def stray_values(labels: Sequence[LabelMap]) -> Iterator[tuple[LabelMap, InputError]]:
    """Each unnamed mask with a value that no other rater uses, which is most likely a mistake."""
    labels = [label for label in labels if not label.structure]
    users = defaultdict(set)
    for label in labels:
        for value in label.values:
            users[value].add(label.rater)
    if is_binary(labels) or len({label.rater for label in labels}) == 1:
        return
    for label in labels:
        if unshared := sorted(value for value in label.values if len(users[value]) == 1):
            message = (
                f"{label.annotation.mask} has the label value {unshared[0]}, which only rater {label.rater} uses "
                f"among {sorted(users)}. Fix the mask, or name the values with --structures."
            )
            yield label, InputError(message)


def structure_names(labels: Sequence[LabelMap]) -> list[str]:
    """One spelling of each structure's name. Templates hold segments that nobody drew, which are left out."""
    spellings: dict[str, str] = {}
    kept = {label.structure for label in labels if label.values or not label.is_segment}
    for name in sorted(filter(None, kept), key=natural_key):
        spellings.setdefault(squeezed_name(name), name)
    return list(spellings.values())


def find_structures(labels: Sequence[LabelMap]) -> Structures:
    """One structure per name or, if the masks have none, per non-zero value."""
    unnamed = [label for label in labels if not label.structure]
    if names := structure_names(labels) or structure_names([replace(label, is_segment=False) for label in labels]):
        structures: Structures = dict.fromkeys(names, ())
    elif is_binary(unnamed):
        structures = {FOREGROUND: ()}
    else:
        structures = {f"label_{value}": (value,) for value in sorted(set().union(*(m.values for m in unnamed)))}
    if len(structures) > MAX_STRUCTURES:
        raise InputError(
            f"The data has {len(structures)} structures. Choose at most {MAX_STRUCTURES} with --structures."
        )
    return structures


def annotates(label: LabelMap, name: str, structures: Structures) -> bool:
    """Whether a mask says where a structure is, or that it is nowhere."""
    if label.structure is None or label.structure == name:
        return True
    aliases = (member for member in (name, *structures[name]) if isinstance(member, str))
    return squeezed_name(label.structure) in map(squeezed_name, aliases)


def values_of(label: LabelMap, name: str, structures: Structures) -> frozenset[int]:
    """Which of a mask's values belong to a structure. A named mask also counts for any enclosing structure."""
    if not annotates(label, name, structures):
        named = next((other for other in structures if annotates(label, other, structures)), None)
        is_part = named is not None and is_inside(structures[named], structures[name])
        return values_of(label, str(named), structures) if is_part else frozenset()
    wanted = label_values(structures[name])
    if not wanted and len(label.values) > 1:
        raise InputError(
            f"{label.annotation.mask} has the values {sorted(label.values)}, but {name} needs a binary mask. "
            "Say which values are which structure with --structures."
        )
    every = set().union(*map(label_values, structures.values()))
    is_white = len(label.values) == 1 and label.values <= WHITE - every
    if label.values and not label.structure and len(structures) > 1 and (is_white or not wanted):
        raise InputError(
            f"{label.annotation.mask} has the value {min(label.values)}, which does not say which of "
            f"{listed(structures)} it shows. Name the file after its structure, or give the values with --structures."
        )
    by_name = label.is_segment or (label.structure and len(label.values) == 1 and len(structures) > 1)
    return label.values if is_white or by_name or not wanted else label.values & wanted


def raters_of(labels: Iterable[LabelMap], structures: Structures, name: str | None = None) -> list[str]:
    """Who has a mask of the named structure or, with no name, of any."""
    names = list(structures) if name is None else [name]
    raters = {label.rater for label in labels if any(annotates(label, each, structures) for each in names)}
    return sorted(raters, key=natural_key)


def rater_masks(labels: Sequence[LabelMap], structures: Structures, name: str, box: Box) -> dict[str, np.ndarray]:
    """One structure's mask by each rater who has one, inside a box that holds all of them."""
    masks = {rater: np.zeros(sizes(box), bool, order="F") for rater in raters_of(labels, structures, name)}
    for label in labels:
        if label.rater in masks and (values := values_of(label, name, structures)):
            voxels = label.voxels
            for value in values:
                masks[label.rater][relative(label.box, box)] |= voxels == value
    return masks


def structure_masks(
    labels: Sequence[LabelMap], structures: Structures, name: str, shape: tuple[int, ...]
) -> dict[str, np.ndarray]:
    """`rater_masks` on the whole image, in the shape that its file has."""
    masks = rater_masks(labels, structures, name, whole((*shape, 1)[:3]))
    return {rater: mask.reshape(shape, order="F") for rater, mask in masks.items()}


def numbered(structures: Structures) -> Structures:
    """The same structures in a label map that numbers them from 1, as a viewer's does."""
    if len(structures) == 1:
        return dict.fromkeys(structures, ())
    values = {}
    for name, members in structures.items():
        parts = [other == name or is_inside(structures[other], members) for other in structures]
        values[name] = tuple(number for number, is_part in enumerate(parts, start=1) if is_part)
    return values
