"""Surface metrics beside MONAI's, surface-distance's and SimpleITK's."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
import surface_distance
import torch
from monai.metrics import compute_hausdorff_distance

from multirater.io.boxes import bounding_box, grown
from multirater.io.formats import read_file
from multirater.metrics import surface_metrics

from .measure import call, row

Pair = tuple[np.ndarray, np.ndarray, list[float]]
Work = Callable[[], Any]


def _organ(data: Path, name: str, cropped: bool) -> Pair:
    """Two raters' masks of an organ, on the whole 512×512×159 scan or in a box with a margin of 4 voxels."""
    images = [read_file(path, 3) for path in sorted(data.glob(f"head_neck/*/0522c0014/segmentations/{name}.nrrd"))]
    first, second = (image.voxels[0] > 0 for image in images)
    box = grown(bounding_box(first | second), 4, 4, first.shape) if cropped else ()
    return first[box].copy("K"), second[box].copy("K"), images[0].spacing.tolist()


def _pictures(data: Path, pattern: str) -> Pair:
    first, second = (read_file(path, 2).voxels[0, :, :, 0] > 0 for path in sorted(data.glob(pattern))[:2])
    return first, second, [1.0, 1.0]


def _ours(first: np.ndarray, second: np.ndarray, spacing: list[float]) -> Work:
    return partial(surface_metrics, first, second, spacing)


def _monai(first: np.ndarray, second: np.ndarray, spacing: list[float]) -> Work:
    tensors = [torch.from_numpy(mask)[None, None] for mask in (first, second)]
    return lambda: compute_hausdorff_distance(tensors[0], tensors[1], True, percentile=95, spacing=spacing)


def _deepmind(first: np.ndarray, second: np.ndarray, spacing: list[float]) -> Work:
    def work() -> None:
        distances = surface_distance.compute_surface_distances(first, second, spacing)
        surface_distance.compute_surface_dice_at_tolerance(distances, 2)
        surface_distance.compute_average_surface_distance(distances)
        for percent in (95, 100):
            surface_distance.compute_robust_hausdorff(distances, percent)

    return work


def _itk(first: np.ndarray, second: np.ndarray, spacing: list[float]) -> Work:
    images = [sitk.GetImageFromArray(mask.T.view(np.uint8)) for mask in (first, second)]
    for image in images:
        image.SetSpacing(spacing)
    return partial(sitk.HausdorffDistanceImageFilter().Execute, *images)


PEERS = {"MONAI": _monai, "surface-distance": _deepmind, "SimpleITK": _itk}


def mask_pairs(data: Path) -> dict[str, Callable[[], Pair]]:
    """Real raters' masks, from small to large."""
    return {
        "A lung nodule, 128²": partial(_pictures, data, "lidc/test/LIDC-IDRI-0005/nodule-1/mask-*/slice-1.png"),
        "Retinal vessels, 999×960": partial(_pictures, data, "chase/test/11L/*HO.png"),
        "A cochlea, cropped": partial(_organ, data, "Cochlea-Lt", True),
        "A parotid gland, cropped": partial(_organ, data, "Parotid-Lt", True),
        "A brain, cropped": partial(_organ, data, "Brain", True),
        "A cochlea in 512×512×159": partial(_organ, data, "Cochlea-Lt", False),
        "A brain in 512×512×159": partial(_organ, data, "Brain", False),
    }


def _prepared(side: Callable[..., Work], pair: Callable[[], Pair]) -> Work:
    return side(*pair())


def surfaces(data: Path, scratch: Path) -> Iterator[list[str]]:
    """Our four metrics, beside the same four of surface-distance and one call of MONAI or SimpleITK."""
    for title, pair in mask_pairs(data).items():
        repeats = 3 if "512" in title else 25
        costs = {name: call(partial(_prepared, peer, pair), repeats, 1) for name, peer in PEERS.items()}
        fastest = min(costs, key=lambda name: costs[name].seconds)
        yield row(title, call(partial(_prepared, _ours, pair), repeats, 1), fastest, costs[fastest])
