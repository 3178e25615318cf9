"""``multirater fuse``: one label from several raters'."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..data.cases import Case
from ..data.fingerprints import CaseFingerprint
from ..data.label_set import LabelSet
from ..data.layouts.registry import check_apart, find_data
from ..data.mask_set import MaskSet, read_mask_set
from ..data.settings import DataSettings, Structures
from ..data.structures import rater_masks, raters_of, values_of
from ..errors import InputError, listed, raise_faults
from ..fusion.masks import fit, most_probable
from ..fusion.patterns import Patterns
from ..fusion.weighted import pooled_variances, rater_variances, rater_weights, weighted_vote
from ..io.boxes import Box, enclosing, grown
from ..io.dicom_seg import dicom_seg_bytes
from ..io.nifti import nifti_bytes
from ..io.rtstruct import rtstruct_bytes
from ..system.files import exclusive, file_name
from ..system.outputs import OutputFolder
from ..system.workers import attempts, each_result
from .fuse_labels import fuse_labels

logger = logging.getLogger(__name__)

Files = dict[str, bytes]
Variances = Mapping[str | None, Mapping[str, float]]
"""By structure, or under None for whole label maps, each rater's variance over all cases."""

MASK_METHODS = ("weighted", "staple", "vote", "mean")


@dataclass(frozen=True, eq=False)
class CaseVotes:
    """The votes on one structure of a case or, if ``structure`` is None, on its whole label map, inside a box."""

    structure: str | None
    raters: list[str]
    box: Box
    patterns: Patterns


@dataclass(frozen=True, eq=False)
class Consensus:
    """A fusion's values for each pattern of votes. A map is whole in memory only while it is packed."""

    case: CaseFingerprint
    box: Box
    patterns: Patterns
    labels: np.ndarray
    probability: np.ndarray

    def map(self, values: np.ndarray) -> np.ndarray:
        """``(x, y, z)``."""
        full = np.full(self.case.image.voxels.shape[1:], values[0], values.dtype, order="F")
        full[self.box] = self.patterns.map(values)
        return full

    def files(self) -> Files:
        """The two NIfTI maps."""
        image = self.case.image
        maps = {"probability.nii.gz": self.probability.astype(np.float32), "consensus.nii.gz": self.labels}
        return {name: nifti_bytes(self.map(each).reshape(image.shape, order="F"), image) for name, each in maps.items()}


def _label_values(structures: Structures, case: CaseFingerprint) -> list[int] | None:
    """The value of each structure, if the case's masks are label maps in which a voxel is of one structure only."""
    values = [members[0] for members in structures.values() if len(members) == 1 and isinstance(members[0], int)]
    exclusive = len(set(values)) == len(structures) > 1 and not any(label.structure for label in case.labels)
    return values if exclusive else None


def _votes(case: CaseFingerprint, structures: Structures, method: str) -> Iterator[CaseVotes]:
    shape = case.image.voxels.shape[1:]
    is_joint = _label_values(structures, case) and method != "mean"
    for names in [list(structures)] if is_joint else [[name] for name in structures]:
        if not (raters := raters_of(case.labels, structures, names[0])):
            continue
        boxes = (label.box for label in case.labels for name in names if values_of(label, name, structures))
        box = grown(enclosing(boxes), 1, 1, shape)
        maps: list = [0] * len(raters)
        for number, name in enumerate(names, start=1):
            masks = rater_masks(case.labels, structures, name, box).values()
            maps = [mask * np.uint8(number) + so_far for mask, so_far in zip(masks, maps, strict=True)]
        patterns = Patterns.from_maps(maps, len(names) + 1, int(np.prod(shape)))
        yield CaseVotes(None if is_joint else names[0], raters, box, patterns)


def _variances(cases: Sequence[CaseFingerprint], structures: Structures) -> Variances:
    def measure(case: CaseFingerprint) -> list[tuple[str | None, list[str], np.ndarray | None]]:
        return [(v.structure, v.raters, rater_variances(v.patterns)) for v in _votes(case, structures, "weighted")]

    by_structure = defaultdict(list)
    for measured in each_result(measure, cases, "Weighing"):
        for structure, raters, variances in measured:
            by_structure[structure].append((raters, variances))
    return {structure: pooled_variances(each) for structure, each in by_structure.items()}


def _fused(
    case: CaseFingerprint, structures: Structures, method: str, variances: Variances
) -> Iterator[tuple[str | None, Consensus]]:
    """Each structure's consensus and, under None, that of whole label maps."""
    for votes in _votes(case, structures, method):
        patterns = votes.patterns
        if method == "weighted":
            weights = rater_weights(patterns, votes.raters, variances.get(votes.structure, {}))
            patterns, probabilities = weighted_vote(patterns, weights, case.image.spacing.tolist())
        elif method == "staple":
            probabilities = fit(patterns).posterior.round(9)
        else:
            probabilities = patterns.votes.counts / len(votes.raters)
        best = most_probable(probabilities)
        if votes.structure is None and (values := _label_values(structures, case)):
            labels = np.array([0, *values], np.min_scalar_type(max(values)))
            yield None, Consensus(case, votes.box, patterns, labels[best], probabilities.max(axis=1))
        for number, name in enumerate(structures if votes.structure is None else [votes.structure], start=1):
            yield name, Consensus(case, votes.box, patterns, best == number, probabilities[:, number])


@dataclass(frozen=True)
class FuseCase:
    """Writes a case's consensus. If DICOM cannot be written, the other files are, and an `InputError` follows."""

    data: MaskSet
    output: OutputFolder
    method: str
    variances: Variances
    rtstruct: bool
    dicom_seg: bool

    def _folder(self, structure: str | None) -> str:
        return f"{file_name(structure)}/" if structure is not None and len(self.data.structures) > 1 else ""

    def _dicom_files(self, case: CaseFingerprint, fused: Mapping[str, Consensus]) -> Iterator[tuple[str, bytes]]:
        if not case.case.images:
            raise InputError("It has no image for that to refer to. Add its DICOM series.")
        source = self.data.read_image(case)
        if self.rtstruct:
            yield "structures.dcm", rtstruct_bytes(source, ((name, c.map(c.labels)) for name, c in fused.items()))
        for name, consensus in fused.items() if self.dicom_seg else ():
            for file, label, values in (
                ("segments.dcm", "consensus", consensus.labels),
                ("probability.dcm", "probability", consensus.probability.astype(np.float32)),
            ):
                yield (
                    self._folder(name) + file,
                    dicom_seg_bytes(source, consensus.map(values)[..., None], [label], name),
                )

    def __call__(self, case: CaseFingerprint) -> None:
        fused = dict(_fused(case, self.data.structures, self.method, self.variances))
        files = {self._folder(name) + file: data for name, c in fused.items() for file, data in c.files().items()}
        fault = None
        try:
            if (self.rtstruct or self.dicom_seg) and fused:
                files.update(self._dicom_files(case, {name: c for name, c in fused.items() if name is not None}))
        except InputError as error:
            fault = InputError(f"Case {case.case.name} has its NIfTI outputs, but lacks a DICOM one. {error}")
        self.output.for_case(case.case.name).publish(files)
        if fault:
            raise fault


def _without_reference(cases: Sequence[CaseFingerprint], reference: str | None) -> list[CaseFingerprint]:
    cases = [replace(case, labels=tuple(m for m in case.labels if m.rater != reference)) for case in cases]
    alone = [case.case.name for case in cases if not case.labels]
    if reference and alone and len(alone) == len(cases):
        raise InputError(f"--reference {reference} casts no vote, and is the only rater. Leave that setting out.")
    if alone:
        logger.warning("No rater's mask is left to fuse in %s.", listed(alone))
    return [case for case in cases if case.labels]


def fuse(
    dataset: Path,
    output: Path,
    settings: DataSettings,
    method: str | None = None,
    overwrite: bool = False,
    rtstruct: bool = False,
    dicom_seg: bool = False,
) -> int:
    """Write each case's consensus and probability, or a table's labels, and return how many.

    A faulty case does not stop the others.
    """
    listing: Sequence[Case] | LabelSet = find_data(dataset, settings)
    folder = OutputFolder(output, "fuse", overwrite, [dataset])
    if isinstance(listing, LabelSet):
        if rtstruct or dicom_seg:
            raise InputError(
                f"{dataset} holds class labels, which have no DICOM form. Drop --rtstruct and --dicom_seg."
            )
        return fuse_labels(listing, folder, method)
    method = method or MASK_METHODS[0]
    if method not in MASK_METHODS:
        raise InputError(f"--method {method} is for tables. For masks, choose one of {', '.join(MASK_METHODS)}.")
    check_apart(listing, output)
    data = read_mask_set(listing, settings).checked(names=())
    logger.info("Structures: %s", ", ".join(data.structures))
    faulty = {name for name, _ in data.faults}
    sound = _without_reference([case for case in data.cases if case.case.name not in faulty], settings.reference)
    variances = _variances(sound, data.structures) if method == "weighted" and not data.anonymous else {}
    with exclusive(output):
        outcomes = list(attempts(FuseCase(data, folder, method, variances, rtstruct, dicom_seg), sound, "Fusing"))
        folder.drop_other_cases([*(case.case.name for case in sound), *filter(None, faulty)])
    raise_faults([*(fault for _, fault in data.faults), *filter(None, outcomes)])
    return len(sound)
