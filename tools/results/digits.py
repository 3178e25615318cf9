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
SYSTEMS = {
    "Confusion matrices (ours)": [],
    "The same, `clear_images.yaml`": ["clear_images"],
    "No trace": ["no_trace"],
    "Raykar's EM": ["raykar_em"],
    "Single matrix": ["single_matrix"],
    "Weighted Doctor Net": ["weighted_doctor_net"],
    "Soft bootstrap": ["soft_bootstrap"],
    "Plain CNN on the vote": ["plain_cnn"],
}
SKILLS = {"flippers": (0.3, 0.45, 0.55, 0.7), "hammer_spammers": (0.1, 0.2, 0.4, 0.7)}
TRUSTED = {"crowd#trusted": 50, "priors": {"trusted": 1.0}}
NOISE = [0.0, 0.3, 0.6, 0.9]
HEADS = {"Softmax": [], "Logit noise": ["logit_noise"], "Loss attenuation": ["loss_attenuation"]}


def _trial(data: Path, runs: Path, overlays: list[str], settings: dict[str, Any]) -> Trial:
    name = "-".join(
        [
            *overlays,
            *(f"{key.rpartition('#')[2]}_{own}" for key, own in settings.items() if not isinstance(own, dict | list)),
        ]
    )
    return Trial(runs / "mnist" / (name + "-noisy" * ("crowd#noise" in settings)), data / "mnist", overlays, settings)


def _worst_entry(trial: Trial, crowd: Any) -> float:
    found = trial.table("confusion.csv").set_index("rater").drop(columns="true")
    return float(max(np.abs(found.loc[name].to_numpy() - true).max() for name, true in crowd.matrices().items()))


def _cells(trial: Trial, crowd: Any | None = None) -> list[str]:
    right = f"{100 * accuracy(trial.folder, DIGITS.read_mnist(trial.dataset, 'test')):.2f}%"
    return [right, f"{_worst_entry(trial, crowd):.3f}"] if crowd else [right]


def mnist(data: Path, runs: Path, jobs: int) -> dict[str, str]:
    """The default recipe on all 60,000 digits. The first of these is the shipped bundle."""
    trials = {labels: _trial(data, runs, [], {"crowd#labels": labels}) for labels in ("all", "one")}
    in_parallel([trial.train for trial in trials.values()], jobs)
    shutil.copy(trials["all"].folder / "confusion.png", MNIST / "docs/scores.png")
    rows = []
    for labels, trial in trials.items():
        ranked, curated = trial.table("raters.csv"), trial.table("labels.csv").sort_values("image")["label"]
        right = np.mean(curated.to_numpy() == [item.truth for item in DIGITS.read_mnist(data / "mnist", "train")])
        skills = ", ".join(
            f"{rater} {skill:.3f}" for rater, skill in zip(ranked["rater"], ranked["skill"], strict=True)
        )
        rows.append([labels.capitalize(), *_cells(trial, DIGITS.Crowd()), skills, f"{100 * right:.2f}%"])
    return {
        "mnist": markdown(
            ["Labels per image", "Test accuracy", "Worst matrix entry", "Skills, ranked", "Curated labels right"], rows
        )
    }


def mnist_baselines(data: Path, runs: Path, jobs: int) -> dict[str, str]:
    """Each system under the talk's four annotators."""
    trials = {
        name: [_trial(data, runs, own, SMALL | {"crowd#labels": labels}) for labels in ("all", "one")]
        for name, own in SYSTEMS.items()
    }
    in_parallel([trial.train for pair in trials.values() for trial in pair], jobs)
    rows = [
        [name, *(cell for trial in pair for cell in _cells(trial, DIGITS.Crowd()))] for name, pair in trials.items()
    ]
    return {
        "mnist_baselines": markdown(
            ["System", "All labels", "Worst matrix entry", "One label", "Worst matrix entry"], rows
        )
    }


def mnist_skill(data: Path, runs: Path, jobs: int) -> dict[str, str]:
    """Where recovery breaks down, with one label per image."""
    trials, clear = {}, ["clear_images"]
    for kind, skill in ((kind, skill) for kind, skills in SKILLS.items() for skill in skills):
        settings = SMALL | {"crowd#labels": "one", "crowd#annotators": kind, "crowd#skill": skill}
        variants = [(["plain_cnn"], settings), ([], settings), (clear, settings), (clear, settings | TRUSTED)]
        trials[DIGITS.Crowd(kind, skill)] = [
            _trial(data, runs, *own) for own in variants[: 4 if kind == "flippers" else 3]
        ]
    in_parallel([trial.train for own in trials.values() for trial in own], jobs)
    rows = []
    for crowd, (plain, *others) in trials.items():
        found = ["{} ({})".format(*_cells(trial, crowd)) for trial in others]
        rows.append(
            [crowd.annotators.replace("_", "-").capitalize(), f"{crowd.skill:g}", *_cells(plain), *[*found, ""][:3]]
        )
    headings = ["Annotators", "Skill", "Plain CNN", "Ours", "`clear_images.yaml`", "The same, 50 trusted labels"]
    return {"mnist_skill": markdown(headings, rows)}


def mnist_difficulty(data: Path, runs: Path, jobs: int) -> dict[str, str]:
    """Entropy against image noise, on 2,000 test digits at each level."""
    systems = {name: SYSTEMS[name] for name in ("Confusion matrices (ours)", "Single matrix", "Plain CNN on the vote")}
    trials = {
        (name, head): _trial(data, runs, own + more, SMALL | {"crowd#noise": NOISE})
        for name, own in systems.items()
        for head, more in HEADS.items()
    }
    in_parallel([trial.train for trial in trials.values()], jobs)
    rng, digits = np.random.default_rng(1), DIGITS.read_mnist(data / "mnist", "test")[:2000]
    items = [
        replace(case, array=DIGITS.corrupted(np.asarray(case.array), share, rng)) for share in NOISE for case in digits
    ]
    rows = []
    for names, trial in trials.items():
        found = entropy(probabilities(trial.folder, items))
        correlation = np.corrcoef(found, np.repeat(NOISE, len(digits)))[0, 1]
        rows.append(
            [*names, *(f"{mean:.2f}" for mean in found.reshape(len(NOISE), -1).mean(axis=1)), f"{correlation:.2f}"]
        )
    return {"mnist_difficulty": markdown(["System", "Head", *(f"{share:.0%}" for share in NOISE), "Correlation"], rows)}
