"""The rater heads: embeddings beside decoders, careless raters, and a new rater from three masks."""

import csv
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from multirater.data.phantoms import phantom, simulated_masks
from multirater.fusion import staple
from multirater.io.nifti import nifti_bytes
from multirater.system.files import write_atomically

from .pages import markdown
from .runs import evaluated, manifest, once, rater_dice, trained

REAL = {"brain_growth": {"epochs": 10, "epoch_size": 400}, "bubil/phase_contrast": {"epochs": 8, "epoch_size": 400}}
BRIEF = {"epochs": 5, "epoch_size": 640}
GOOD, CARELESS = ["ann", "bob"], ["shrinks", "shifts", "skips"]
SKILLS = ("dice", "sensitivity", "specificity")
PHANTOMS = {"train": 60, "test": 30}


def _is_rater(rater: str) -> bool:
    return "gold" not in rater.lower()


def real_run(data: Path, runs: Path, name: str, head: str, times: int = 1) -> tuple[Path, Path]:
    """One of `REAL`, and the folder in which a head has been trained on it for so many times its epochs."""
    dataset = manifest(data / name, runs / "heads" / name / "data.csv", _is_rater)
    folder = dataset.with_name(head if times == 1 else f"{head}{times}")
    trained(dataset, folder, rater_model=head, **REAL[name] | {"epochs": times * REAL[name]["epochs"]})
    return dataset, folder


def heads(data: Path, runs: Path, jobs: int) -> dict[str, str]:
    """Both heads for the same steps on real raters and, where that is far from converged, for a like time."""
    rows = []
    for name in REAL:
        for head, times in [("decoders", 1), ("embedding", 1), *([("embedding", 3)] if "bubil" in name else [])]:
            dataset, folder = real_run(data, runs, name, head, times)
            seconds = trained(dataset, folder)
            metrics = evaluated(folder / "bundle", dataset, folder / "scores")
            each = once(folder / "raters.json", partial(rater_dice, folder / "bundle", dataset))
            figures = [np.mean(list(each.values())), metrics["dice"], metrics["ged"]]
            title = f"`{head}`" + (f", {times} times the steps" if times > 1 else "")
            rows.append([f"`{name}`", title, f"{seconds / 60:.1f}", *(f"{figure:.3f}" for figure in figures)])
    return {"heads": markdown(["Data", "Head", "Minutes", "Each rater's own Dice ↑", "Dice ↑", "GED ↓"], rows)}


def _traced(rng: np.random.Generator, mask: np.ndarray) -> np.ndarray:
    """A careful rater's mask, whose edge wanders by about half a pixel."""
    wander = ndimage.gaussian_filter(rng.standard_normal(mask.shape), 4)
    return ndimage.gaussian_filter(mask.astype(float), 1.5) + 0.12 * wander / wander.std() > 0.5


def _simulated_case(rng: np.random.Generator) -> dict[str, np.ndarray]:
    image, truth = phantom(rng)
    masks = {name: _traced(rng, truth) for name in [*GOOD, "cat", "dan", "eve", *CARELESS, "wide", "narrow"]}
    masks["shrinks"] = simulated_masks(masks["shrinks"], 3)["eroded"]
    masks["shifts"] = np.roll(masks["shifts"], (4, 3), (0, 1))
    masks["skips"] &= rng.random() < 0.5
    masks["wide"] = simulated_masks(masks["wide"], 2)["dilated"]
    masks["narrow"] = simulated_masks(masks["narrow"], 1)["eroded"]
    return {"image": image, "truth": truth > 0, **masks}


def _phantoms(folder: Path, raters: Sequence[str], fuse: Any = None, each: int = 0, few: str = "") -> Path:
    """The same phantoms with some raters' masks for training, and all masks for testing.

    Args:
        fuse: makes one mask of them.
        each: keep only so many masks of a case, in turn.
        few: keep only three masks of this rater.
    """
    rng = np.random.default_rng(0)
    for split, count in PHANTOMS.items():
        for index in range(count):
            arrays = _simulated_case(rng)
            if split == "train":
                names = np.roll(raters, -index)[: each or None]
                masks = {str(name): arrays[name] for name in names if name != few or index < 3}
                masks = {"fused": fuse(np.array(list(masks.values())))} if fuse else masks
                arrays = {"image": arrays["image"], **masks} if masks else {}
            for name, array in arrays.items():
                write_atomically(folder / split / f"{split}{index}" / f"{name}.nii.gz", nifti_bytes(array))
    return folder


def _truth_dice(folder: Path, raters: Sequence[str], head: str | None, **options: Any) -> list[str]:
    dataset = _phantoms(folder / "data", raters, **options)
    trained(dataset / "train", folder, rater_model=head, **BRIEF)
    compared = {"truth": "truth" if head == "confusion" else "consensus"}
    score = once(folder / "dice.json", partial(rater_dice, folder / "bundle", dataset, compared))["truth"]
    return [f"{score:.3f}", _named_careless(folder) if head == "confusion" else ""]


def _named_careless(folder: Path) -> str:
    with (folder / "bundle/raters.csv").open(encoding="utf-8") as file:
        return ", ".join(sorted(row["rater"] for row in csv.DictReader(file) if row["careless"] == "True")) or "Nobody"


def careless(data: Path, runs: Path, jobs: int) -> dict[str, str]:
    """Three careless raters of five on phantoms, and a real crowd."""
    five, careful = [*GOOD, *CARELESS], [*GOOD, "cat", "dan", "eve"]
    systems: dict[str, tuple[Sequence[str], str | None, dict[str, Any]]] = {
        "All five, `confusion`": (five, "confusion", {}),
        "The two careful ones alone": (GOOD, None, {}),
        "The vote of all five": (five, None, {"fuse": lambda masks: masks.mean(axis=0) >= 0.5}),
        "STAPLE of all five": (five, None, {"fuse": lambda masks: staple(masks).probability >= 0.5}),
        "One mask an image, `confusion`": (five, "confusion", {"each": 1}),
        "One mask an image, as one rater": (five, None, {"each": 1, "fuse": lambda masks: masks[0]}),
        "Five careful raters, `confusion`": (careful, "confusion", {}),
        "Five careful raters, `embedding`": (careful, "embedding", {}),
    }
    rows = [
        [title, *_truth_dice(runs / "careless" / str(number), raters, head, **options)]
        for number, (title, (raters, head, options)) in enumerate(systems.items())
    ]
    return {"careless": markdown(["Trained on", "Dice with the true mask ↑", "Named as careless"], rows)}


def crowd_masks(data: Path, runs: Path, jobs: int) -> dict[str, str]:
    """The real crowd of ``bubil/fluorescence``, which has no gold standard."""
    folder = runs / "crowd_masks"
    trained(data / "bubil/fluorescence", folder, rater_model="confusion", raters="named", epochs=6, epoch_size=400)
    with (folder / "bundle/raters.csv").open(encoding="utf-8") as file:
        rows = [
            [row["rater"], *("{:.3f} ({:.3f} to {:.3f})".format(*_with_interval(row, name)) for name in SKILLS)]
            + ["yes" if row["careless"] == "True" else ""]
            for row in csv.DictReader(file)
        ]
    return {"crowd_masks": markdown(["Slot", *map(str.capitalize, SKILLS), "Careless"], rows)}


def _with_interval(row: dict[str, str], name: str) -> list[float]:
    return [float(row[name + end]) for end in ("", "_low", "_high")]


def newcomers(data: Path, runs: Path, jobs: int) -> dict[str, str]:
    """Three masks of a simulated newcomer, beside all of theirs from the start."""
    rows, team = [], [*GOOD, "narrow"]
    for head in ("decoders", "embedding"):
        folder = runs / "newcomers" / head
        dataset = _phantoms(folder / "team/data", team)
        trained(dataset / "train", folder / "team", rater_model=head, **BRIEF)
        for new in ("wide", "shifts"):
            everything = _phantoms(folder / f"all_{new}/data", [*team, new]) / "train"
            trained(everything, folder / f"all_{new}", rater_model=head, **BRIEF)
            three = _phantoms(folder / f"three_{new}/data", [new], few=new) / "train"
            seconds = trained(three, folder / f"three_{new}", bundle=folder / "team/bundle", finetune=True)
            compared = {"team": "consensus", f"three_{new}": f"rater_{new}", f"all_{new}": f"rater_{new}"}
            scores = [rater_dice(folder / run / "bundle", dataset, {new: name})[new] for run, name in compared.items()]
            share = (scores[1] - scores[0]) / (scores[2] - scores[0])
            rows.append([f"`{head}`", new, *(f"{score:.3f}" for score in scores), f"{share:.0%}", f"{seconds:.0f}"])
    headings = ["Head", "Newcomer", "Consensus", "Three masks", "All masks", "Share of the gain", "Seconds"]
    return {"newcomers": markdown(headings, rows)}
