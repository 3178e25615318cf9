"""Three simulated raters from one set of labels (Hu et al. 2023, section 4.1.3)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage
from tqdm import tqdm

from ..data.cases import Case
from ..data.images import find_dims, read_image
from ..data.labels import read_labels
from ..data.layouts import PATIENT_FILE, check_apart, find_cases, split_of
from ..data.nifti import nifti_bytes
from ..data.survey import labelled
from ..errors import InputError
from ..storage import case_folder, exclusive, file_name, publish


def simulated_masks(
    labels: np.ndarray, radius: int = 1, spacing: Sequence[float] | None = None
) -> dict[str, np.ndarray]:
    """A label map eroded, unchanged and dilated by a disc or ball. Higher values count as lying inside lower ones.

    The radius is in voxels of the finest axis, so a small one leaves thick slices independent.
    """
    steps = np.ones(labels.ndim) if spacing is None else np.round(np.divide(spacing, min(spacing)))
    offsets = np.indices([2 * radius + 1] * labels.ndim) - radius
    ball = radius**2 >= ((offsets.T * steps) ** 2).sum(axis=-1).T
    return {
        "eroded": ndimage.grey_erosion(labels, footprint=ball),
        "unchanged": labels,
        "dilated": ndimage.grey_dilation(labels, footprint=ball),
    }


def _case_files(case: Case, radius: int) -> dict[str, bytes]:
    dims = find_dims([case])
    image = read_image(case.images, dims)
    voxels = image.voxels[0].reshape(image.shape) if len(image.voxels) == 1 else np.moveaxis(image.voxels, 0, -1)
    files = {"image.nii.gz": nifti_bytes(voxels, image.affine)}
    axes = [axis for axis, size in enumerate(image.shape) if size > 1]
    spacing = None if image.affine is None else nib.affines.voxel_sizes(image.affine)[axes].tolist()
    for label in read_labels(case, image):
        whole = np.zeros(image.voxels.shape[1:], label.voxels.dtype)
        whole[label.box] = label.voxels
        for rater, mask in simulated_masks(whole.squeeze(), radius, spacing).items():
            name = f"{rater}/{file_name(label.file.structure)}" if label.file.structure else rater
            files[f"{name}.nii.gz"] = nifti_bytes(mask.reshape(image.shape), image.affine)
    return files | ({PATIENT_FILE: case.patient.encode()} if case.patient != case.name else {})


def simulate(dataset: Path, output: Path, radius: int = 1, rater: str | None = None, overwrite: bool = False) -> int:
    """Write case folders with the raters ``eroded``, ``unchanged`` and ``dilated``, and return how many.

    Args:
        rater: whose masks to start from, if cases have several raters.
    """
    if not 1 <= radius <= 20:
        raise InputError(f"--radius: expected 1 to 20 voxels, found {radius}")
    cases = labelled(find_cases(dataset), dataset)
    if rater is not None:
        raters = sorted({mask.rater for case in cases for mask in case.masks})
        if rater not in raters:
            raise InputError(f"--rater: expected one of {raters}, found {rater!r}")
        cases = labelled([replace(c, masks=tuple(m for m in c.masks if m.rater == rater)) for c in cases], dataset)
    for case in cases:
        if len(raters := sorted({mask.rater for mask in case.masks})) > 1:
            raise InputError(f"case {case.name}: expected one rater, found {raters}; choose one with --rater")
    check_apart(cases, output)
    with exclusive(output):
        for case in tqdm(cases, desc="Simulating", unit="case", leave=False, disable=None):
            in_split = case.split in (None, split_of(case.name.split("/")[:-1]))
            folder = case_folder(output, case.name if in_split else f"{case.split}/{case.name}")
            publish(folder, _case_files(case, radius), overwrite)
    return len(cases)
