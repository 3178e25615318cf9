"""What is trained and scored for each table."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from multirater.data.layouts.registry import find_cases
from multirater.io.tables import csv_bytes
from multirater.scripts import import_script
from multirater.shipped import BUNDLES
from multirater.system.files import write_atomically
from multirater.workflows.simulate import simulate

from .jobs import Job

QUBIQ, LIDC, PROB = (BUNDLES / name for name in ("omba_unet_qubiq", "omba_unet_lidc", "prob_unet_lidc"))
LIVER, MNIST = BUNDLES / "omba_unet_liver3d", BUNDLES / "confusion_cnn_mnist"
DIGITS = import_script(MNIST / "scripts/mnist.py")
PHISEG = PROB / "configs/phiseg.yaml"
SYSTEMS = {
    "plain_unet": "Plain U-Net",
    "single_decoder": "Single decoder",
    "unet_ensemble": "U-Net ensemble",
    "bayesian_ensemble": "Bayesian ensemble",
    "bayesian_ensemble_gates": "Bayesian ensemble with gates",
    "om_unet": "OM-UNet",
    "oma_unet": "OMA-UNet",
    "omba_unet": "OMBA-UNet",
}
LIDC_BUDGET = {"epochs": 3, "field": 48, "val_fraction": 0}
KIDNEY_BUDGET = {"epochs": 20, "val_fraction": 0, "planner": False}
FEW_DRAWS = {"draws": 16}
FOLDS = 3
SEEDS = 3
KIDNEY = QUBIQ / "configs/kidney.yaml"
RECIPES = {
    "default": ("`--planner False`", []),
    "preset": ("`kidney.yaml`", [KIDNEY]),
    "flip": ("`kidney.yaml`, flipping front and back", [KIDNEY, Path(__file__).with_name("front_back_flip.yaml")]),
    "blocks": ("`kidney.yaml`, Bayesian blocks, 90 epochs", [KIDNEY, Path(__file__).with_name("bayesian_blocks.yaml")]),
}


def _overlays(system: str) -> list[Path]:
    return [] if system == "omba_unet" else [LIDC / "configs" / f"{system}.yaml"]


def shipped(data: Path, runs: Path) -> list[Job]:
    """The weights that come with the project, on their test sets."""
    tests = {QUBIQ: "qubiq/kidney", LIDC: "lidc", PROB: "lidc"}
    return [Job(f"`{b.name}`", runs / "shipped" / b.name, b, None, data / test) for b, test in tests.items()]


def cross_validation(data: Path, runs: Path) -> list[Job]:
    """Recipes inside the kidney's Training folder: fold k holds out every third case from the k-th."""
    jobs = []
    for fold in range(FOLDS):
        rows = [
            (case.name, str(case.path), each.rater, str(each.mask), "test" if index % FOLDS == fold else "train")
            for index, case in enumerate(find_cases(data / "qubiq/kidney/Training"))
            for each in case.annotations
        ]
        manifest = runs / "folds" / f"{fold}.csv"
        write_atomically(manifest, csv_bytes(["case", "image", "rater", "mask", "split"], rows))
        for name, (title, overlays) in RECIPES.items():
            folder = runs / "folds" / f"{name}{fold}"
            jobs.append(Job(title, folder, QUBIQ, manifest, manifest, overlays, {"val_fraction": 0, "planner": False}))
    return jobs


def lidc(data: Path, runs: Path) -> list[Job]:
    """The paper's Tables 4 to 6."""
    train, test, runs = data / "lidc/train", data / "lidc", runs / "lidc"
    systems = SYSTEMS | {"paper_loss": "OMBA-UNet, the paper's loss"}
    return [
        Job("Probabilistic U-Net", runs / "prob_unet", PROB, train, test, [], LIDC_BUDGET),
        Job("PHiSeg", runs / "phiseg", PROB, train, test, [PHISEG], LIDC_BUDGET),
        *(
            Job(title, runs / s, LIDC, train, test, _overlays(s), LIDC_BUDGET, FEW_DRAWS)
            for s, title in systems.items()
        ),
    ]


def lidc_seeds(data: Path, runs: Path) -> list[Job]:
    """With and without attention and Bayesian layers, whose difference is as small as that between seeds."""
    return [
        replace(
            job, folder=runs / "lidc_seeds" / job.folder.name / f"seed{seed}", settings=LIDC_BUDGET | {"seed": seed}
        )
        for seed in range(SEEDS)
        for job in lidc(data, runs)
        if job.folder.name in ("om_unet", "omba_unet")
    ]


def kidney(data: Path, runs: Path) -> list[Job]:
    """The kidney column of the paper's Table 3."""
    train, test, runs = data / "qubiq/kidney/Training", data / "qubiq/kidney", runs / "kidney"
    latent = Path(__file__).with_name("latent_kidney.yaml")
    return [
        Job("Probabilistic U-Net", runs / "prob_unet", PROB, train, test, [latent], KIDNEY_BUDGET),
        Job("PHiSeg", runs / "phiseg", PROB, train, test, [latent, PHISEG], KIDNEY_BUDGET),
        *(Job(title, runs / s, QUBIQ, train, test, _overlays(s), KIDNEY_BUDGET) for s, title in SYSTEMS.items()),
    ]


def simulated(data: Path, runs: Path) -> list[Job]:
    """The paper's Table 2, with raters simulated from each LIDC slice's first mask."""
    runs = runs / "simulated"
    for split in ("train", "test"):
        if not (done := runs / "data" / f"{split}.done").exists():
            simulate(data / "lidc" / split, runs / "data" / split, rater="mask-0")
            done.touch()
    variants: dict[str, tuple[str, dict[str, int]]] = {
        "aligned": ("Three decoders, aligned raters", {}),
        "shuffled": ("Three decoders, shuffled raters", {"loss#shuffle": True}),
        "single": ("One decoder", {"network_def#decoders": 1}),
    }
    named = LIDC_BUDGET | {"epochs": 1, "raters": "named"}
    return [
        Job(title, runs / name, LIDC, runs / "data/train", runs / "data/test", [], named | settings, FEW_DRAWS)
        for name, (title, settings) in variants.items()
    ]


EXPERIMENTS = {each.__name__: each for each in (cross_validation, kidney, lidc, lidc_seeds, simulated, shipped)}
