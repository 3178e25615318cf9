"""``multirater simulate``: three simulated raters from one set of masks."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..data.fingerprints import CaseFingerprint
from ..data.layouts.case_folders import PATIENT_FILE
from ..data.layouts.registry import check_apart, find_cases
from ..data.mask_set import MaskSet, read_mask_set
from ..data.phantoms import simulated_masks
from ..data.settings import DataSettings
from ..data.splits import split_of
from ..errors import InputError, listed
from ..io.nifti import nifti_bytes
from ..system.files import exclusive, file_name
from ..system.outputs import OutputFolder
from ..system.workers import each_result


def _case_files(case: CaseFingerprint, data: MaskSet, radius: int) -> dict[str, bytes]:
    image = data.read_image(case)
    voxels = image.voxels[0].reshape(image.shape) if len(image.voxels) == 1 else np.moveaxis(image.voxels, 0, -1)
    files = {"image.nii.gz": nifti_bytes(voxels, image)}
    spacing = image.spacing[[axis for axis, size in enumerate(image.shape) if size > 1]].tolist()
    for label in case.labels:
        for rater, mask in simulated_masks(label.dense().squeeze(), radius, spacing).items():
            name = f"{rater}/{file_name(label.structure)}" if label.structure else rater
            files[f"{name}.nii.gz"] = nifti_bytes(mask.reshape(image.shape), image)
    if case.case.patient != case.case.name:
        files[PATIENT_FILE] = case.case.patient.encode()
    return files


def _by_one_rater(cases: Sequence[CaseFingerprint], rater: str | None) -> list[CaseFingerprint]:
    """Raters are known only after reading, since one file may hold several."""
    everyone = sorted({annotation.rater for case in cases for annotation in case.case.annotations})
    if rater not in (None, *everyone):
        raise InputError(f"--rater {rater} has no mask. Choose one of {listed(everyone)}.")
    cases = [replace(case, labels=tuple(m for m in case.labels if rater in (None, m.rater))) for case in cases]
    for case in cases:
        if len(raters := sorted({label.rater for label in case.labels})) > 1:
            raise InputError(f"Case {case.case.name} has the raters {listed(raters)}. Choose one with --rater.")
    return [case for case in cases if case.labels]


def simulate(
    dataset: Path,
    output: Path,
    radius: int = 1,
    rater: str | None = None,
    overwrite: bool = False,
    settings: DataSettings | None = None,
) -> int:
    """Write case folders with the raters ``eroded``, ``unchanged`` and ``dilated``, and return how many.

    Args:
        rater: whose masks to start from, if cases have several raters.
    """
    if not 1 <= radius <= 20:
        raise InputError(f"--radius is {radius}. Give 1 to 20 voxels.")
    cases = find_cases(dataset, settings)
    if any(annotation.rater == rater for case in cases for annotation in case.annotations):
        cases = [replace(case, annotations=tuple(a for a in case.annotations if a.rater == rater)) for case in cases]
    check_apart(cases, output)
    data = read_mask_set(cases, settings or DataSettings())
    data = replace(data, cases=_by_one_rater(data.cases, rater) if data.cases else []).checked()
    folder = OutputFolder(output, "simulate", overwrite, [dataset])

    def write(case: CaseFingerprint) -> str:
        name, split = case.case.name, case.case.split
        name = name if split in (None, split_of(name.split("/")[:-1])) else f"{split}/{name}"
        folder.for_case(name).publish(_case_files(case, data, radius))
        return name

    with exclusive(output):
        folder.drop_other_cases(list(each_result(write, data.cases, "Simulating")))
    return len(data.cases)
