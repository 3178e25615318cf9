"""Generated classes with simulated annotators, where the true skills and the ambiguity are known."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pandas as pd

from multirater.data.layouts.registry import find_labels
from multirater.data.votes import Votes
from multirater.fusion.annotators import ConfusionPrior, skills
from multirater.fusion.confidence import calibrated_fusion
from multirater.system.files import write_atomically
from multirater.workflows.audit_labels import SHRINKAGE

from .classifiers import Trial, in_parallel, probabilities
from .pages import markdown

SEEDS = range(3)
TRAINING, TEST, CLASSES = 1500, 3000, 3
CASES = {  # how far apart the classes are, each annotator's skill on clear and on dim items, and labels an item
    "Overlapping classes, one label": (1.5, [(0.8, 0.8)] * 3, 1),
    "Overlapping classes, three labels": (1.5, [(0.9, 0.9), (0.8, 0.8), (0.7, 0.7)], 3),
    "Clear and dim items, three labels": (4.0, [(0.95, 0.45), (0.95, 0.65), (0.85, 0.85)], 3),
}
CROWDS = [(300, 2, 3, 2), (1000, 3, 2, 3), (60, 4, 3, 4), (3000, 5, 4, 3), (500, 60, 5, 3), (300, 150, 10, 3)]


def _observed(rng: np.random.Generator, truth: np.ndarray, skill: np.ndarray, classes: int) -> np.ndarray:
    return np.where(rng.random(len(truth)) < skill, truth, truth + rng.integers(1, classes, len(truth))) % classes


def _votes(rng: np.random.Generator, items: int, raters: int, per_item: int) -> tuple[np.ndarray, np.ndarray]:
    return np.repeat(np.arange(items), per_item), rng.random((items, raters)).argsort(axis=1)[:, :per_item].ravel()


def _write_table(path: Path, case: str, seed: int) -> pd.DataFrame:
    """The last feature says whether an item is dim. Returns each label's true probability of being right."""
    distance, abilities, per_item = CASES[case]
    rng = np.random.default_rng(seed)
    truth, is_dim = rng.integers(CLASSES, size=TRAINING + TEST), rng.integers(2, size=TRAINING + TEST)
    features = distance * np.eye(6)[truth] + rng.normal(size=(len(truth), 6))
    features[:, -1] += 4 * is_dim
    items = pd.DataFrame(features).add_prefix("feature").assign(truth=truth).reset_index(names="image")
    items["split"] = np.where(items.index < TRAINING, "train", "test")
    item, rater = _votes(rng, TRAINING, len(abilities), per_item)
    skill = np.array(abilities)[rater, is_dim[item]]
    labels = pd.DataFrame({"image": item, "rater": rater, "label": _observed(rng, truth[item], skill, CLASSES)})
    write_atomically(path, items.merge(labels, how="left").to_csv(index=False, float_format="%g").encode())
    return labels.assign(true_skill=skill)


def _figures(trial: Trial, labels: pd.DataFrame) -> list[float]:
    table = find_labels(trial.dataset)
    truth = np.array([int(str(case.truth)) for case in table.cases])
    scores = probabilities(trial.folder, table.cases[TRAINING:])
    curated = trial.table("labels.csv").sort_values("image")
    by_image = (trial.folder / "image_skills.csv").exists()
    estimates = labels.merge(trial.table("image_skills.csv" if by_image else "raters.csv"))
    return [
        np.mean(scores.argmax(axis=1) == truth[TRAINING:]),
        scores.max(axis=1).mean(),
        np.mean(curated["label"].astype(int) == truth[:TRAINING]),
        curated["probability"].mean(),
        (estimates["skill"] - estimates["true_skill"]).abs().mean(),
        by_image,
    ]


def generated(data: Path, runs: Path, jobs: int) -> dict[str, str]:
    """Confidence, and confusion that depends on the image."""
    rows = []
    for number, case in enumerate(CASES):
        folders = [runs / f"generated/{number}-{seed}" for seed in SEEDS]
        labels = [_write_table(folder / "data/labels.csv", case, seed) for seed, folder in enumerate(folders)]
        trials = [Trial(at / "bundle", at / "data/labels.csv", (), {"seed": seed}) for seed, at in enumerate(folders)]
        in_parallel([trial.train for trial in trials], jobs)
        *means, chosen = np.mean(list(map(_figures, trials, labels)), axis=0)
        rows.append([case, *(f"{mean:.3f}" for mean in means), f"{chosen * len(SEEDS):.0f} of {len(SEEDS)}"])
    headings = ["Data", "Test accuracy", "Confidence", "Curated labels right", "Confidence", "Error of skill"]
    return {"generated": markdown([*headings, "Head by image"], rows)}


def skill_intervals(data: Path, runs: Path, jobs: int) -> dict[str, str]:
    """How often the intervals of an audit hold the true skill."""
    rows = []
    for items, raters, classes, per_item in CROWDS:
        held, widths = [], []
        for seed in range(100, 140):
            rng = np.random.default_rng(seed)
            truth, true_skills = rng.integers(classes, size=items), rng.uniform(0.55, 0.95, raters)
            item, rater = _votes(rng, items, raters, per_item)
            votes = Votes(item, rater, _observed(rng, truth[item], true_skills[rater], classes), items, raters, classes)
            prior = ConfusionPrior(np.full(raters, np.nan), classes, SHRINKAGE)
            fused = calibrated_fusion(votes, prior.estimate(votes).posterior, prior)
            _, low, high, true_skills = np.array([*skills(fused, votes), true_skills])[:, votes.per_rater > 0]
            held += list((low <= true_skills) & (true_skills <= high))
            widths += list(high - low)
        rows.append([*map(str, (items, raters, classes, per_item)), f"{np.mean(held):.1%}", f"{np.mean(widths):.2f}"])
    headings = ["Images", "Annotators", "Classes", "Labels per image", "Intervals that hold the skill", "Mean width"]
    return {"skill_intervals": markdown(headings, rows)}
