"""``multirater fuse``: one label from several raters'."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from ..data.label_tables import read_labelling
from ..data.layouts import check_apart, find_cases
from ..data.nifti import nifti_bytes
from ..data.structures import Structures, find_structures, rater_masks
from ..data.survey import each_case, labelled
from ..errors import InputError
from ..fusion.em import dawid_skene, normalised
from ..fusion.masks import fit, likeliest
from ..fusion.patterns import Patterns
from ..reports.accuracy import predictions_csv
from ..reports.tables import csv_bytes
from ..storage import case_folder, exclusive, file_name, publish
from .examined import Examined, examine, is_label_table

logger = logging.getLogger(__name__)


def _fused(maps: list[np.ndarray], classes: int, case: Examined, method: str) -> tuple[Patterns, np.ndarray]:
    patterns = Patterns.of(maps, classes, int(np.prod(case.shape)))
    return patterns, fit(patterns).posterior.round(9) if method == "staple" else patterns.votes().tally / len(maps)


def _packed(case: Examined, patterns: Patterns, values: np.ndarray) -> bytes:
    full = np.full((*case.shape, 1)[:3], values[0], values.dtype, order="F")
    full[case.box] = patterns.map(values)
    return nifti_bytes(full.reshape(case.shape, order="F"), case.affine)


def _pair(case: Examined, patterns: Patterns, consensus: np.ndarray, probability: np.ndarray) -> dict[str, bytes]:
    maps = {"probability.nii.gz": probability.astype(np.float32), "consensus.nii.gz": consensus}
    return {name: _packed(case, patterns, values) for name, values in maps.items()}


def _label_values(structures: Structures, case: Examined) -> list[int] | None:
    """The value of each structure, if the case's masks are label maps in which a voxel is of one structure only."""
    values = [own[0] for own in structures.values() if len(own) == 1]
    exclusive = len(set(values)) == len(structures) > 1 and not any(label.file.structure for label in case.labels)
    return values if exclusive else None


def _case_files(case: Examined, structures: Structures, method: str) -> dict[str, bytes]:
    masks: Mapping[str, list[np.ndarray]] = {
        n: list(rater_masks(case.labels, structures, n, case.box).values()) for n in structures
    }
    folders = {name: f"{file_name(name)}/" * (len(structures) > 1) for name in structures}
    files = {}
    if (values := _label_values(structures, case)) and method != "mean":
        numbered = [sum(m * np.uint8(k) for k, m in enumerate(own, 1)) for own in zip(*masks.values(), strict=True)]
        patterns, chances = _fused(numbered, len(values) + 1, case, method)  # type: ignore[arg-type]
        best = likeliest(chances)
        files = _pair(
            case, patterns, np.array([0, *values], np.min_scalar_type(max(values)))[best], chances.max(axis=1)
        )
        pairs = {name: _pair(case, patterns, best == k, chances[:, k]) for k, name in enumerate(structures, 1)}
    else:
        fused = {name: _fused(own, 2, case, method) for name, own in masks.items() if own}
        pairs = {
            name: _pair(case, own, likeliest(chances) == 1, chances[:, 1]) for name, (own, chances) in fused.items()
        }
    return files | {folders[name] + file: content for name, own in pairs.items() for file, content in own.items()}


def _write_case(case: Examined, structures: Structures, method: str, output: Path, overwrite: bool) -> None:
    for fault in case.faults:
        raise fault
    publish(case_folder(output, case.case.name), _case_files(case, structures, method), overwrite)


def _fuse_masks(dataset: Path, output: Path, method: str, structures: Structures | None, overwrite: bool) -> int:
    if method == "dawid-skene":
        raise InputError("--method: expected staple, vote or mean for masks, found dawid-skene, which is for tables")
    check_apart(listed := labelled(find_cases(dataset), dataset), output)
    cases = examine(listed)
    if not (labels := [label for case in cases for label in case.labels]):
        raise cases[0].faults[0] if cases[0].faults else InputError(f"{dataset}: expected outlines, found none")
    found = structures or (find_structures(labels) if any(label.values for label in labels) else {"foreground": ()})
    logger.info("Structures: %s", ", ".join(find_structures(labels, found) if structures else found))
    write = partial(_write_case, structures=found, method=method, output=output, overwrite=overwrite)
    with exclusive(output):
        return len(list(each_case(write, cases, "Fusing")))


def _fuse_table(dataset: Path, output: Path, method: str, overwrite: bool) -> int:
    if method == "staple":
        raise InputError("--method: expected dawid-skene, vote or mean for a table, found staple, which is for masks")
    listed = read_labelling(dataset)
    labelling = listed.labelled()
    if not labelling:
        raise InputError(f"{dataset}: expected labels, found none")
    if len(listed) > len(labelling):
        logger.warning("Left out, having no label: %d image(s)", len(listed) - len(labelling))
    chances = dawid_skene(labelling.votes).posterior if method == "dawid-skene" else normalised(labelling.votes.tally)
    names, classes = [item.name for item in labelling.items], labelling.classes
    rows = zip(names, (classes[best] for best in chances.argmax(axis=1)), strict=True)
    files = {
        "probabilities.csv": predictions_csv(names, classes, chances.round(9)),
        "labels.csv": csv_bytes(["image", "label"], rows),
    }
    with exclusive(output):
        publish(output, files, overwrite, [dataset])
    return len(names)


def fuse(
    dataset: Path,
    output: Path,
    method: str | None = None,
    structures: Structures | None = None,
    overwrite: bool = False,
) -> int:
    """Write each case's consensus and probability, or a table's labels, and return how many."""
    if is_label_table(dataset):
        return _fuse_table(dataset, output, method or "dawid-skene", overwrite)
    return _fuse_masks(dataset, output, method or "staple", structures, overwrite)
