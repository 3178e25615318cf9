"""``multirater fuse``: one label from several raters'."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..data.cases import Case
from ..data.fingerprints import CaseFingerprint
from ..data.label_set import LabelSet
from ..data.layouts.registry import check_apart, find_data
from ..data.mask_set import read_mask_set
from ..data.settings import DataSettings, Structures
from ..data.structures import rater_masks
from ..errors import InputError, raise_faults
from ..fusion.masks import fit, most_probable
from ..fusion.patterns import Patterns
from ..io.nifti import nifti_bytes
from ..system.files import exclusive, file_name
from ..system.outputs import OutputFolder
from ..system.workers import each_result
from .fuse_labels import fuse_labels

logger = logging.getLogger(__name__)

Files = dict[str, bytes]

MASK_METHODS = ("staple", "vote", "mean")


def _fused(maps: list[np.ndarray], classes: int, case: CaseFingerprint, method: str) -> tuple[Patterns, np.ndarray]:
    patterns = Patterns.from_maps(maps, classes, int(np.prod(case.image.shape)))
    return patterns, fit(patterns).posterior.round(9) if method == "staple" else patterns.votes().counts / len(maps)


def _files(case: CaseFingerprint, patterns: Patterns, consensus: np.ndarray, probability: np.ndarray) -> Files:
    """The two maps of a fusion, from their values for each pattern of votes."""
    files = {}
    for name, values in (("probability", probability.astype(np.float32)), ("consensus", consensus)):
        full = np.full((*case.image.shape, 1)[:3], values[0], values.dtype, order="F")
        full[case.box] = patterns.map(values)
        files[f"{name}.nii.gz"] = nifti_bytes(full.reshape(case.image.shape, order="F"), case.image)
    return files


def _label_values(structures: Structures, case: CaseFingerprint) -> list[int] | None:
    """The value of each structure, if the case's masks are label maps in which a voxel is of one structure only."""
    values = [members[0] for members in structures.values() if len(members) == 1 and isinstance(members[0], int)]
    exclusive = len(set(values)) == len(structures) > 1 and not any(label.structure for label in case.labels)
    return values if exclusive else None


def _case_files(case: CaseFingerprint, structures: Structures, method: str) -> Files:
    masks = {name: list(rater_masks(case.labels, structures, name, case.box).values()) for name in structures}
    files, parts = {}, {}
    if (values := _label_values(structures, case)) and method != "mean":
        by_rater = zip(*masks.values(), strict=True)
        numbered = [sum(mask * np.uint8(k) for k, mask in enumerate(layers, 1)) for layers in by_rater]
        patterns, probabilities = _fused(numbered, len(values) + 1, case, method)  # type: ignore[arg-type]
        best = most_probable(probabilities)
        labels = np.array([0, *values], np.min_scalar_type(max(values)))
        files = _files(case, patterns, labels[best], probabilities.max(axis=1))
        parts = {name: _files(case, patterns, best == k, probabilities[:, k]) for k, name in enumerate(structures, 1)}
    else:
        for name in filter(masks.get, structures):
            patterns, probabilities = _fused(masks[name], 2, case, method)
            parts[name] = _files(case, patterns, most_probable(probabilities) == 1, probabilities[:, 1])
    for name, part in parts.items():
        folder = f"{file_name(name)}/" if len(structures) > 1 else ""
        files |= {folder + file: content for file, content in part.items()}
    return files


def _fuse_masks(listing: Sequence[Case], output: OutputFolder, method: str, settings: DataSettings) -> int:
    """A faulty case does not stop the others."""
    if method not in MASK_METHODS:
        raise InputError(f"--method {method} is for tables. For masks, choose one of {', '.join(MASK_METHODS)}.")
    check_apart(listing, output.path)
    data = read_mask_set(listing, settings).checked(names=())
    logger.info("Structures: %s", ", ".join(data.structures))
    faulty = {name for name, _ in data.faults}

    def write(case: CaseFingerprint) -> None:
        output.for_case(case.case.name).publish(_case_files(case, data.structures, method))

    with exclusive(output.path):
        sound = [case for case in data.cases if case.case.name not in faulty]
        list(each_result(write, sound, "Fusing"))
        output.drop_other_cases(case.name for case in listing if case.annotations)
    raise_faults(fault for _, fault in data.faults)
    return len(sound)


def fuse(
    dataset: Path, output: Path, settings: DataSettings, method: str | None = None, overwrite: bool = False
) -> int:
    """Write each case's consensus and probability, or a table's labels, and return how many."""
    data = find_data(dataset, settings)
    folder = OutputFolder(output, "fuse", overwrite, [dataset])
    if isinstance(data, LabelSet):
        return fuse_labels(data, folder, method)
    return _fuse_masks(data, folder, method or "staple", settings)
