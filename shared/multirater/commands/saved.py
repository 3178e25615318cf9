"""Reading what any tool saved as its prediction for a case."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ..data.cases import SPLIT_NAMES, Case, MaskFile, plain_name
from ..data.geometry import on_grid_of
from ..data.image import Image
from ..data.images import PICTURES, image_stem, read_file
from ..data.labels import label_map, read_label_file
from ..data.segments import holds_segments
from ..data.structures import Structures, case_masks
from ..errors import InputError, reading
from ..metrics.arrays import as_probabilities
from ..reports.scores import Estimate, between
from ..storage import case_folder, file_name

PROBABILITY = "probability.nii.gz"


def _names(case: Case) -> list[str]:
    """A case's name with and without its split's folder, then its last part alone."""
    first, _, rest = case.name.partition("/")
    return list(
        dict.fromkeys(
            [case.name, rest if first.lower() in SPLIT_NAMES and rest else case.name, case.name.split("/")[-1]]
        )
    )


def find_saved(folder: Path, cases: Sequence[Case]) -> dict[str, Path]:
    """By case, its file or folder among the predictions. A shortened name counts only if it fits one case alone."""
    if not folder.is_dir():
        raise InputError(f"{folder}: expected a folder of predictions, found none")
    files: dict[Path, list[Path]] = {}
    for path in sorted(folder.rglob("*")):
        if stem := image_stem(path.name):
            files.setdefault(path.with_name(stem), []).append(path)
    users = Counter(name for case in cases for name in _names(case))
    found = {}
    for case in cases:
        for place in (case_folder(folder, name) for name in _names(case) if name == case.name or users[name] == 1):
            if len(paths := [place] if place.is_dir() else files.get(place, [])) > 1:
                raise InputError(f"case {case.name}: expected one prediction, found {paths[0]} and {paths[1]}")
            if paths:
                found[case.name] = paths[0]
                break
    return found


def saved_structures(place: Path) -> Structures | None:
    """The structures of the bundle whose inference wrote a case's folder."""
    paths = sorted([*place.glob("summary.json"), *place.glob("*/summary.json")])
    with reading(place):
        summaries = [json.loads(path.read_bytes()) for path in paths]
        return {own["structure"]: tuple(own["values"]) for own in summaries if "structure" in own} or None


def _maps(path: Path, image: Image) -> np.ndarray:
    """``(count, *shape)`` from a file with any number of maps along its last axis."""
    try:
        found = read_file(path, image.spatial_dims, labels=True)
    except InputError:
        if image.spatial_dims == 3:
            raise
        found = read_file(path, 3, labels=True)
        found = replace(found, voxels=np.moveaxis(found.voxels[0], 2, 0)[..., None], shape=found.shape[:2])
    maps = on_grid_of(image, found)
    return maps.reshape(len(maps), *image.shape)


def _map(path: Path, image: Image) -> np.ndarray:
    return _maps(path, image)[0]


def _from_inference(folder: Path, image: Image, samples: int) -> Estimate:
    """Our own output, read back as the evaluation would have had it."""
    probability = as_probabilities(_map(folder / PROBABILITY, image), str(folder / PROBABILITY))
    if not (folder / "summary.json").exists():
        return Estimate.from_probability(probability, samples)
    if not (folder / "sample_bits.npz").exists():
        raise InputError(f"{folder}: expected sample_bits.npz, found none; run the inference again to write it")
    with reading(folder):
        summary, packed = (
            json.loads((folder / "summary.json").read_bytes()),
            np.load(folder / "sample_bits.npz")["bits"],
        )
    if packed.shape[1] != len(between(probability)):
        raise InputError(f"{folder}: expected sample_bits.npz and {PROBABILITY} of one run, found that they differ")
    masks = {name: partial(_map, folder / file_name(f"{name}.nii.gz"), image) for name in summary["hypotheses"]}
    inside = np.nonzero(probability)
    vote = np.zeros_like(probability)
    vote[inside] = np.einsum(
        "h,hv->v", summary["weights"], np.array([read()[inside] for read in masks.values()], float)
    )
    bits = np.unpackbits(packed, axis=0, count=summary["samples"]).view(bool)
    maps = {name: partial(_map, folder / f"{name}.nii.gz", image) for name in ("disagreement", "epistemic")}
    raters = {name.removeprefix("rater_"): read for name, read in masks.items() if name.startswith("rater_")}
    return Estimate(probability, vote, bits, maps, raters)


def _from_probabilities(path: Path, maps: np.ndarray, names: list[str], samples: int) -> dict[str, Estimate]:
    maps = as_probabilities(maps, str(path))
    if len(maps) == len(names) + 1 and np.allclose(maps.sum(axis=0), 1, atol=0.02):  # a softmax, background first
        maps = maps[1:]
    if len(maps) == len(names):
        return {name: Estimate.from_probability(own, samples) for name, own in zip(names, maps, strict=True)}
    if len(names) > 1:
        raise InputError(f"{path}: expected a probability map for each of {names}, found {len(maps)}")
    return {names[0]: Estimate.from_samples(maps >= 0.5)}


def _from_file(file: MaskFile, image: Image, structures: Structures, samples: int) -> dict[str, Estimate]:
    path, names = file.path, [file.structure] if file.structure else list(structures)
    if holds_segments(path):
        labels = read_label_file(file, image)
    else:
        maps = _maps(path, image)
        if path.name.lower().endswith(PICTURES) and len(names) == 1 and len(np.unique(maps)) > 8 and maps.max() < 256:
            maps = maps / 255
        if maps.dtype.kind == "f" and (maps != maps.round()).any():
            return _from_probabilities(path, maps, names, samples)
        if len(maps) == len(names) > 1 and maps.max() <= 1:
            return {name: Estimate.from_samples(own[None] > 0) for name, own in zip(names, maps, strict=True)}
        labels = [label_map(replace(file, rater=f"{k}"), np.atleast_3d(own)) for k, own in enumerate(maps)]
    masks = case_masks(labels, structures, image.shape)
    return {name: Estimate.from_samples(list(masks[name].values())) for name in names if name in masks}


def read_saved(place: Path, image: Image, structures: Structures, samples: int) -> dict[str, Estimate]:
    """By structure, from an output folder of ours, a folder with a file per structure, or one file."""
    if not place.is_dir():
        return _from_file(MaskFile(place, "saved"), image, structures, samples)
    parts = {plain_name(image_stem(path.name) or path.name): path for path in place.iterdir()}
    found: dict[str, Estimate] = {}
    for name in structures:
        own = parts.get(plain_name(file_name(name)), place if len(structures) == 1 else None)
        if own is None or (own.is_dir() and not (own / PROBABILITY).exists()):
            raise InputError(f"{place}: expected a prediction of {name}, found {sorted(parts)[:8]}")
        saved = (
            {name: _from_inference(own, image, samples)}
            if own.is_dir()
            else _from_file(MaskFile(own, "saved", name), image, structures, samples)
        )
        found |= saved
    return found
