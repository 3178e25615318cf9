"""What training on masks adds to a bundle once it has its weights."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from ..data.fingerprints import CaseFingerprint
from ..data.seen_images import SeenImages
from ..errors import InputError, listed
from ..evaluation.rater_skill import COLUMNS, confusion_counts, skill_rows
from ..inference.calibration import load_calibration
from ..inference.inferer import HypothesisInferer
from ..io.tables import csv_bytes
from ..io.weights import WEIGHTS, load_weights
from ..networks.blocks import folded
from ..networks.reliability import TRUSTED
from ..planning.plan import Plan
from ..system.workers import each_result
from ..transforms.load import PrepareCase
from .calibrate import calibrate, spread_over_patients
from .run import Run
from .training_data import TrainingData

logger = logging.getLogger(__name__)

SKILLS = "raters.csv"
MOST_COMPARED = {2: 2000, 3: 200}  # cases


def stated_skills(run: Run, plan: Plan) -> dict[str, float]:
    """By rater, from ``priors`` and ``reference``."""
    reference = run.data_settings.reference
    skills = dict(run.priors) | ({reference: 1.0} if reference else {})
    if unknown := skills.keys() - set(plan.raters):
        raise InputError(
            f"{min(unknown)} has no mask to train on. Give --priors or --reference of {listed(plan.raters)}."
        )
    return skills


def anchor(run: Run, plan: Plan, network: Any) -> None:
    """Tell a network that estimates the truth whose masks to trust."""
    skills = stated_skills(run, plan)
    if skills and not network.has_truth:
        raise InputError(
            "--priors and --reference anchor the truth of --rater_model confusion. Add that, or omit them."
        )
    for member in getattr(network, "members", [network]):
        for rater, skill in skills.items():
            member.reliability.skills[plan.raters.index(rater)] = skill


@torch.no_grad()
def skill_file(run: Run, cases: Sequence[CaseFingerprint], network_of: Callable[[int], Any]) -> dict[str, bytes]:
    """If the networks, by case, estimate the truth: each rater's sensitivity and specificity against it."""
    if not network_of(0).has_truth:
        return {}
    plan = run["plan"]
    inferer = HypothesisInferer(plan, 1, 1, amp=run["amp"])

    def compared(index: int) -> list[tuple[str, Any]]:
        item = PrepareCase(plan)(cases[index])
        truths: Any = {name: each.truth for name, each in inferer.predict(item, network_of(index)).items()}
        masks = ((name, rater, mask) for name, raters in item["masks"].items() for rater, mask in raters.items())
        return [(name, (rater, item["case"].patient, confusion_counts(truths[name], m))) for name, rater, m in masks]

    numbers = spread_over_patients(cases, MOST_COMPARED[plan.spatial_dims])
    counted = [each for case in each_result(compared, numbers, "Comparing", threads=1) for each in case]
    trusted = [rater for rater, skill in stated_skills(run, plan).items() if skill >= TRUSTED]
    rows = [
        row
        for structure in plan.structures
        for row in skill_rows(structure, (mask for name, mask in counted if name == structure), trusted)
    ]
    careless = dict.fromkeys(row[1] for row in rows if row[COLUMNS.index("careless")])
    logger.info("Raters far from the estimated truth: %s. See %s", listed(careless), SKILLS)
    return {SKILLS: csv_bytes(COLUMNS, rows)}


def results(run: Run, data: TrainingData) -> dict[str, bytes]:
    """The calibration, which stays the earlier one if only new raters learned, and any raters' skills."""
    weights = run.path("output_dir") / WEIGHTS
    load_weights(run["network"], weights)
    network = folded(run["network"])
    if data.team and data.team.only_new:
        calibration = load_calibration(Path(run["bundle_root"]), run["calibrate"])
        logger.info("The bundle's calibration, if it has one, stays as it was")
    else:
        splits = SeenImages.from_bundle(run.path("output_dir")).splits_of(data.splits["val"])
        unseen = [case for case, split in zip(data.splits["val"], splits, strict=True) if split != "train"]
        calibration = calibrate(run, network, unseen, lambda _: network)
    files = calibration.file(weights.read_bytes()) if calibration else {}
    return files | skill_file(run, data.splits["train"] + data.splits["val"], lambda _: network)
