"""Writing and reading the small data sets of these tests."""

import zlib

import numpy as np

from files import save
from multirater.data.layouts.registry import find_data
from multirater.data.mask_set import read_mask_set
from multirater.data.settings import DataSettings
from multirater.data.structures import structure_masks


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def write_case(folder, masks, suffix=".nii", shape=(16, 16), image=None):
    """A mask per rater, beside noise that differs from folder to folder."""
    rng = np.random.default_rng(zlib.crc32("/".join(folder.parts[-2:]).encode()))
    save(folder / f"image{suffix}", rng.integers(0, 256, shape, np.uint8) if image is None else image)
    for rater, mask in masks.items():
        save(folder / f"{rater}{suffix}", mask)
    return folder


def write_slicer(path, labels, names):
    """A Slicer segmentation of one layer, on the identity affine. The names are those of the values from 1."""
    labels = np.atleast_3d(labels).astype(np.uint8)
    lines = ["NRRD0004", "type: unsigned char", "dimension: 3", "space: right-anterior-superior", "encoding: raw"]
    lines += [f"sizes: {' '.join(map(str, labels.shape))}", "space directions: (1,0,0) (0,1,0) (0,0,1)"]
    for index, name in enumerate(names):
        lines += [f"Segment{index}_Name:={name}", f"Segment{index}_LabelValue:={index + 1}"]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("\n".join([*lines, "space origin: (0,0,0)", "", ""]).encode() + labels.tobytes("F"))


def read_set(source, known=None, channel_names=None, **settings):
    values = DataSettings.from_values(settings)
    return read_mask_set(find_data(source, values), values, None, channel_names, known)


def masks_in(source, **settings):
    """By case, structure and rater."""
    data = read_set(source, **settings).checked()
    return {
        case.case.name: {
            name: structure_masks(case.labels, data.structures, name, case.image.shape) for name in data.structures
        }
        for case in data.cases
    }


def areas_in(source, case=None, **settings):
    """One case's voxel counts, by structure and rater."""
    structures = masks_in(source, **settings)[case or source.name]
    return {name: {rater: mask.sum() for rater, mask in masks.items()} for name, masks in structures.items()}
