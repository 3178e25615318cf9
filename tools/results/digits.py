"""The talk's experiments on MNIST, all with simulated annotators."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from multirater.fusion.annotators import entropy

from .classifiers import Trial, accuracy, in_parallel, probabilities
from .experiments import DIGITS, MNIST
from .pages import markdown

SMALL = {"crowd#images": 10_000, "epochs": 4}
PAPERS_LOSS = {"loss#sharpening": 1.0, "loss#balance": 0.0}
SYSTEMS: dict[str, tuple[list[str], dict[str, Any]]] = {
    "Ours": ([], {}),
    "Confusion matrices": ([], PAPERS_LOSS),
    "No trace": (["no_trace"], {}),
    "Raykar's EM": (["raykar_em"], {}),
    "Single matrix": (["single_matrix"], {}),
    "Weighted Doctor Net": (["weighted_doctor_net"], {}),
    "Soft bootstrap": (["soft_bootstrap"], {}),
    "Plain CNN on the vote": (["plain_cnn"], {}),
}
CROWDS = {  # with the seeds for the paper's loss, for ours, and for ours with trusted labels
    ("flippers", 0.55): (1, 3, 1),
    ("flippers", 0.3): (0, 0, 1),
    ("hammer_spammers", 0.1): (0, 1, 0),
}
TRUSTED = {"crowd#trusted": 50, "priors": {"trusted": 1.0}}
NOISE = [0.0, 0.3, 0.6, 0.9]
HEADS = {"Softmax": [], "Logit noise": ["logit_noise"], "Loss attenuation": ["loss_attenuation"]}


def _trial(data: Path, runs: Path, overlays: list[str], settings: dict[str, Any]) -> Trial:
    name = "-".join(
        [
            *overlays,
            *(
                f"{key.rpartition('#')[2]}_{value}"
                for key, value in settings.items()
                if not isinstance(value, dict | list)
            ),
        ]
    )
    return Trial(runs / "mnist" / (name + "-noisy" * ("crowd#noise" in settings)), data / "mnist", overlays, settings)


def _worst_entry(trial: Trial, crowd: Any) -> float:
    matrices = trial.table("confusion.csv").set_index("rater").drop(columns="true")
    return float(max(np.abs(matrices.loc[name].to_numpy() - true).max() for name, true in crowd.matrices().items()))


def _accuracy(trial: Trial) -> float:
    return accuracy(trial.folder, DIGITS.read_mnist(trial.dataset, "test"))


def mnist(data: Path, runs: Path, jobs: int) -> dict[str, str]:
    """The shipped weights' recipe on all 60,000 digits."""
    trial = _trial(data, runs, [], PAPERS_LOSS)
    in_parallel([trial.train], jobs)
    shutil.copy(trial.folder / "confusion.png", MNIST / "docs/scores.png")
    ranked, curated = trial.table("raters.csv"), trial.table("labels.csv").sort_values("image")["label"]
    right = np.mean(curated.to_numpy() == [item.truth for item in DIGITS.read_mnist(data / "mnist", "train")])
    skills = ", ".join(f"{rater} {skill:.3f}" for rater, skill in zip(ranked["rater"], ranked["skill"], strict=True))
    row = [f"{_accuracy(trial):.2%}", f"{_worst_entry(trial, DIGITS.Crowd()):.3f}", skills, f"{right:.2%}"]
    return {"mnist": markdown(["Test accuracy", "Worst matrix entry", "Skills, ranked", "Curated labels right"], [row])}


def mnist_baselines(data: Path, runs: Path, jobs: int) -> dict[str, str]:
    """Each of the talk's systems under its four annotators."""
    trials = {
        name: [_trial(data, runs, overlays, SMALL | settings | {"crowd#labels": labels}) for labels in ("all", "one")]
        for name, (overlays, settings) in SYSTEMS.items()
    }
    in_parallel([trial.train for pair in trials.values() for trial in pair], jobs)
    rows = [[name, *(f"{_accuracy(trial):.2%}" for trial in pair)] for name, pair in trials.items()]
    return {"mnist_baselines": markdown(["System", "All labels", "One label"], rows)}


def _skill_cell(trials: list[Trial], crowd: Any) -> str:
    skills = [trial.table("raters.csv").set_index("rater")["skill"][list(crowd.matrices())].mean() for trial in trials]
    return f"{np.mean(list(map(_accuracy, trials))):.2%} ({np.mean(skills):.3f})" if trials else ""


def mnist_skill(data: Path, runs: Path, jobs: int) -> dict[str, str]:
    """Where recovery breaks down, with one label per image."""
    trials = {}
    for (kind, skill), seeds in CROWDS.items():
        settings = SMALL | {"crowd#labels": "one", "crowd#annotators": kind, "crowd#skill": skill}
        variants: list[dict[str, Any]] = [PAPERS_LOSS, {}, TRUSTED]
        trials[DIGITS.Crowd(kind, skill)] = [
            [_trial(data, runs, [], settings | variant | {"seed": seed}) for seed in range(count)]
            for variant, count in zip(variants, seeds, strict=True)
        ]
    in_parallel([trial.train for row in trials.values() for cell in row for trial in cell], jobs)
    rows = []
    for crowd, cells in trials.items():
        skill = crowd.matrices()["annotator1"][0, 0]
        name = crowd.annotators.replace("_", "-").capitalize()
        rows.append([name, f"{skill:.2f}", *(_skill_cell(cell, crowd) for cell in cells)])
    headings = ["Annotators", "True skill", "The paper's loss", "Ours", "Ours, with 50 trusted labels"]
    return {"mnist_skill": markdown(headings, rows)}


def mnist_difficulty(data: Path, runs: Path, jobs: int) -> dict[str, str]:
    """Entropy against image noise, on 2,000 test digits at each level."""
    systems = {name: SYSTEMS[name] for name in ("Confusion matrices", "Single matrix", "Plain CNN on the vote")}
    trials = {
        (name, head): _trial(data, runs, overlays + more, SMALL | settings | {"crowd#noise": NOISE})
        for name, (overlays, settings) in systems.items()
        for head, more in HEADS.items()
    }
    in_parallel([trial.train for trial in trials.values()], jobs)
    rng, digits = np.random.default_rng(1), DIGITS.read_mnist(data / "mnist", "test")[:2000]
    items = [
        replace(case, array=DIGITS.corrupted(np.asarray(case.array), share, rng)) for share in NOISE for case in digits
    ]
    rows = []
    for names, trial in trials.items():
        entropies = entropy(probabilities(trial.folder, items))
        correlation = np.corrcoef(entropies, np.repeat(NOISE, len(digits)))[0, 1]
        rows.append(
            [*names, *(f"{mean:.2f}" for mean in entropies.reshape(len(NOISE), -1).mean(axis=1)), f"{correlation:.2f}"]
        )
    return {"mnist_difficulty": markdown(["System", "Head", *(f"{share:.0%}" for share in NOISE), "Correlation"], rows)}
