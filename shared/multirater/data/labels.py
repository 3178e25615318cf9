"""Reading a case's masks, and telling which label values make up which structure."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import InputError
from .cases import Case, MaskFile, natural_key
from .images import Image, on_grid_of, read_file

MAX_STRUCTURES = 64
WHITE = frozenset([255, 65535])

Structures = Mapping[str, Sequence[int]]
"""The label values of each structure. No values stands for the one non-zero value of a binary mask."""


def bounding_box(occupied: np.ndarray) -> tuple[slice, ...]:
    """The smallest box round what is true; of size 0 if nothing is."""
    axes = range(occupied.ndim)
    found = [np.flatnonzero(occupied.any(axis=tuple(other for other in axes if other != axis))) for axis in axes]
    return tuple(slice(int(at[0]), int(at[-1]) + 1) if at.size else slice(0, 0) for at in found)


@dataclass(frozen=True, eq=False)
class LabelMap:
    """A mask on its image's grid, kept only inside the box that holds its non-zero ``values``."""

    file: MaskFile
    box: tuple[slice, ...]
    voxels: np.ndarray
    values: frozenset[int]


def _read_label_map(file: MaskFile, image: Image, spatial_dims: int) -> LabelMap:
    mask = read_file(file.path, spatial_dims, labels=True)
    voxels = on_grid_of(image, mask)
    if len(voxels) > 1:
        found = (*mask.shape, len(voxels))
        raise InputError(f"{file.path}: expected a {spatial_dims}D mask of shape {image.shape}, found shape {found}")
    box = bounding_box(voxels[0] != 0)
    inside = voxels[0][box]
    if inside.dtype.kind == "f":
        if (stray := inside[~(np.abs(inside - inside.round()) < 1e-3)]).size:
            raise InputError(f"{file.path}: expected whole label values, found {stray[0]:g}")
        inside = inside.round()
    values = frozenset(map(int, np.unique(inside))) - {0}
    if len(values) > MAX_STRUCTURES or min(values, default=0) < 0:
        raise InputError(
            f"{file.path}: expected up to {MAX_STRUCTURES} positive label values, "
            f"found {len(values)} from {min(values)} to {max(values)}"
        )
    return LabelMap(file, box, inside.astype(np.min_scalar_type(max(values, default=0))), values)


def read_labels(case: Case, image: Image, spatial_dims: int) -> tuple[LabelMap, ...]:
    """Every mask of a case, on its image's grid."""
    labels = []
    for file in case.masks:
        try:
            labels.append(_read_label_map(file, image, spatial_dims))
        except InputError as error:
            raise InputError(f"case {case.name}, rater {file.rater}: {error}") from error
    return tuple(labels)


def _structures_by_value(labels: Sequence[LabelMap]) -> Structures:
    users = defaultdict(set)
    for label in labels:
        for value in label.values:
            users[value].add(label.file.rater)
    labelling = {value for value in users if value < min(WHITE)} or {1}  # white and colours only say "inside"
    colours = {value for value in users if value >= min(WHITE)} - WHITE
    one_each = all(len(label.values) <= 1 for label in labels)
    if len(users) <= 1 or (one_each and labelling == {1} and len(colours) <= 1):
        return {"foreground": ()}
    raters = {label.file.rater for label in labels}
    for value, who in sorted(users.items()):
        if len(who) == 1 < len(raters):
            path = next(label.file.path for label in labels if value in label.values)
            raise InputError(
                f"{path}: expected label values that raters share, found {sorted(users)}, of which only rater "
                f"{min(who)} uses {value}; mend the masks, or name the values with --structures"
            )
    return {f"label_{value}": (value,) for value in sorted(users)}


def find_structures(labels: Iterable[LabelMap], asked: Structures | None = None) -> Structures:
    """The structures of a data set: those asked for, else one per structure's name or non-zero value."""
    labels = list(labels)
    names = sorted({label.file.structure for label in labels if label.file.structure}, key=natural_key)
    unnamed = [label for label in labels if not label.file.structure]
    if asked is None and names and unnamed:
        raise InputError(
            f"{unnamed[0].file.path}: expected a structure's name like the other masks ({', '.join(names)}), "
            "found none; say which values are which with --structures"
        )
    structures = asked or dict.fromkeys(names, ()) or _structures_by_value(unnamed)
    if len(structures) > MAX_STRUCTURES:
        raise InputError(f"structures: expected at most {MAX_STRUCTURES}, found {len(structures)}")
    for name in structures:
        if not any(_values_of(label, name, structures) for label in labels):
            values = sorted(set().union(*(label.values for label in labels)))
            raise InputError(
                f"structure {name}: expected a mask that outlines it, found none among "
                + (f"the structures {names}" if names and name not in names else f"the label values {values}")
            )
    return structures


def _values_of(label: LabelMap, name: str, structures: Structures) -> frozenset[int] | None:
    """Which of a mask's values belong to a structure; None if the mask says nothing of it."""
    if label.file.structure not in (None, name):
        return None
    if not structures[name] and len(label.values) > 1:
        raise InputError(
            f"{label.file.path}: expected a binary mask of {name}, found the values {sorted(label.values)}; "
            "say which to use with --structures"
        )
    listed = {value for values in structures.values() for value in values}
    white = len(label.values) == 1 and label.values <= WHITE - listed
    if white and not label.file.structure and len(structures) > 1:
        raise InputError(f"{label.file.path}: expected the values {sorted(listed)}, found {min(label.values)}")
    return label.values if white or not structures[name] else label.values.intersection(structures[name])


def rater_masks(
    labels: Sequence[LabelMap], structures: Structures, raters: Sequence[str], shape: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Masks of ``(structures, raters, *shape)``, and ``(structures, raters)`` flags for those that were drawn."""
    masks = np.zeros((len(structures), len(raters), *shape), bool)
    present = np.zeros(masks.shape[:2], bool)
    for label in labels:
        for index, name in enumerate(structures):
            if (values := _values_of(label, name, structures)) is not None:
                at = index, raters.index(label.file.rater)
                present[at] = True
                for value in values:
                    masks[at][label.box] |= label.voxels == value
    return masks, present
