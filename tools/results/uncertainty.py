"""What the two maps mean, and when a case is flagged for review."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage, stats

import multirater
from multirater.data.layouts.registry import find_cases
from multirater.io.formats import read_file
from multirater.transforms.load import PrepareCase

from .beside_peer import longest_run
from .experiments import LIDC, LIVER
from .heads import REAL, real_run
from .pages import markdown
from .runs import cases_of, once, trained
from .unfamiliar import changed_images

MOST_SOUND, MOST_CHANGED = 200, 8
FOREIGN_CT = {"A chest": "dicom/lidc_0001/ct", "A thigh": "dicom/rtstruct/dicom/image"}


def _map_figures(bundle: Path, dataset: Path) -> list[float]:
    """Means over the test cases, near the masks: both maps, the raters' real variance, and how it follows each map."""
    model, rows = multirater.load(bundle), []
    for item in map(PrepareCase(model.plan), cases_of(dataset, ["test"])):
        ((name, prediction),) = model.inferer.predict(item, model.network).items()
        masks = np.array(list(item["masks"][name].values()))
        near = ndimage.binary_dilation(masks.any(axis=0), iterations=5)
        maps = [prediction.epistemic[near], prediction.disagreement[near], masks.var(axis=0)[near]]
        rows.append([*(each.mean() for each in maps), *np.corrcoef(maps)[2, :2]])
    return np.mean(rows, axis=0).tolist()


def two_maps(data: Path, runs: Path, jobs: int) -> dict[str, str]:
    """The same steps on few and on all of ``brain_growth``'s training cases."""
    dataset, whole = real_run(data, runs, "brain_growth", "embedding")
    few = runs / "two_maps"
    trained(dataset, few, val_fraction=20 / 24, transplant=0.0, val_interval=5, **REAL["brain_growth"])
    rows = [
        [cases, *(f"{each:.4f}" for each in figures[:3]), *(f"{each:.2f}" for each in figures[3:])]
        for cases, folder in {"4": few, "19": whole}.items()
        for figures in [_map_figures(folder / "bundle", dataset)]
    ]
    headings = ["Mean epistemic", "Mean disagreement", "The raters' real variance"]
    return {
        "two_maps": markdown(["Training cases", *headings, "Its correlation with epistemic", "With disagreement"], rows)
    }


def _assessed(model: Any, images: Sequence[Any]) -> list[list[float]]:
    """By image: whether it is flagged, its novelty, and its summed epistemic map."""
    rows = []
    for result in (model.predict(image, assume_hounsfield=True) for image in images):
        assessments = [prediction.assessment for prediction in result.values()]
        epistemic = sum(float(prediction.voxels.values[2].sum()) for prediction in result.values())
        rows.append([any(each["review"] for each in assessments), assessments[0]["novelty"], epistemic])
    return rows


def _kinds(bundle: Path, data: Path, name: str) -> dict[str, list[list[float]]]:
    model = multirater.load(bundle)
    dims = model.plan.spatial_dims
    paths = [case.path for case in find_cases(data / name) if case.split == "test"]
    paths = paths[:: len(paths) // MOST_SOUND + 1]
    if name == "lits":
        foreign = {title: _assessed(model, [data / path]) for title, path in FOREIGN_CT.items()}
        return {"Sound": _assessed(model, [*paths, data / "dicom/liver_ct"]), **foreign}
    some = paths[:: max(len(paths) // MOST_CHANGED, 1)][:MOST_CHANGED]
    images = [np.moveaxis(read_file(path, dims).voxels, 0, -1).squeeze().astype(np.float32) for path in some]
    changed = {kind: _assessed(model, each) for kind, each in changed_images(images, data, dims, name).items()}
    return {"Sound": _assessed(model, paths), **changed}


def review(data: Path, runs: Path, jobs: int) -> dict[str, str]:
    """Sound test images, the same images spoiled, and images of other anatomy."""
    bundles = {name: longest_run(data, runs, name) for name in ("hippocampus", "chase")}
    bundles |= {"brain_growth": real_run(data, runs, "brain_growth", "embedding")[1] / "bundle"}
    rows = []
    for name, bundle in (bundles | {"lidc": LIDC, "lits": LIVER}).items():
        kinds = once(runs / "review" / f"{name}.json", partial(_kinds, bundle, data, name))
        _, usual_novelty, usual_epistemic = np.transpose(kinds["Sound"])
        for kind, figures in kinds.items():
            flagged, novelty, epistemic = np.transpose(figures)
            auc = stats.mannwhitneyu(novelty, usual_novelty).statistic / len(novelty) / len(usual_novelty)
            compared = [f"{auc:.2f}", f"{np.median(epistemic) / np.median(usual_epistemic):.2f}"]
            count = f"{flagged.sum():.0f} of {len(flagged)}"
            rows.append([f"`{name}`", kind, count, *(["", ""] if kind == "Sound" else compared)])
    return {
        "review": markdown(["Bundle's data", "Images", "Flagged", "AUC of novelty", "Epistemic, times sound"], rows)
    }
