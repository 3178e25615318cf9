"""Fine-tuning the served version into the next, which is served only if it is no worse on held-out labels."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from ..data.cases import Case
from ..data.seen_images import SeenImages
from ..data.splits import shuffled_patients
from ..errors import InputError, refusing
from ..planning.class_plan import ClassPlan
from ..planning.stored import load_plan
from ..system.files import exclusive
from ..workflows.commands import run_bundle
from ..workflows.model import Model
from .choices import Request, chosen, is_set, option
from .studies import ClassStudies, MaskStudies
from .versions import Versions

logger = logging.getLogger(__name__)

NEW = "new"
LEARNING_RATE = 0.002
OPTIONS = {"max_epochs": 10, "val_split": 0.2}
MASK_OPTIONS = {"epoch_size": 200, "new_raters_only": False}


def training_options(versions: Versions) -> dict[str, Any]:
    """What a request may set, with the defaults."""
    return OPTIONS | ({} if versions.classes else MASK_OPTIONS) | {"version": [NEW, *versions.names]}


def held_out_patients(cases: Sequence[Case], seen: Sequence[str | None], share: float) -> set[str]:
    """Those to compare versions on: none that the served version was trained on, and at least one if there can be.

    Who was held out before stays so. New patients are added up to the ``share`` of all, but at most half of them.
    """
    patients = {case.patient for case in cases}
    trained_on = {case.patient for case, split in zip(cases, seen, strict=True) if split == "train"}
    earlier = {case.patient for case, split in zip(cases, seen, strict=True) if split == "val"} - trained_on
    new = shuffled_patients(patients - trained_on - earlier, 0)
    lacking = max(round(share * len(patients)), 1) - len(earlier)
    added = new[: max(min(lacking, math.ceil(len(new) / 2)), 0)]
    return set([*sorted(earlier), *added][: len(patients) - 1])


def _number(request: Request, name: str) -> Any:
    default = (OPTIONS | MASK_OPTIONS)[name]
    text = option(request, name, str(default))
    with refusing(f"{name} is {text!r}", f"Give a number such as {default}.", ValueError):
        return type(default)(text)


def _settings(request: Request, plan: Any) -> dict[str, Any]:
    settings = {"finetune": True, "overwrite": True, "val_fraction": 0}
    settings["assume_hounsfield"] = plan.assume_hounsfield or is_set(request, "assume_hounsfield")
    schedule = {"epochs": _number(request, "max_epochs"), "learning_rate": LEARNING_RATE}
    if isinstance(plan, ClassPlan):
        return settings | schedule
    if is_set(request, "new_raters_only"):
        return settings | {"new_raters_only": True}
    return settings | schedule | {"new_raters_only": False, "epoch_size": _number(request, "epoch_size")}


def _score(bundle: Path, studies: MaskStudies | ClassStudies, cases: Sequence[Case]) -> float | None:
    model = Model(bundle)
    scores = [score for case in cases for score in studies.scores(model, case)]
    return fmean(scores) if scores else None


def verdict(version: str, previous: str, score: float | None, previous_score: float | None) -> dict[str, Any]:
    """Which of two versions to serve, with their scores and a ``message``. Unscored, the previous one stays."""
    advice = f'To serve it all the same, ask for training with "version": "{version}".'
    served = previous
    if score is None or previous_score is None:
        message = (
            f"Version {version} is not served, since no labelled image is held out from both it and version "
            f"{previous}. Label more images and train again. {advice}"
        )
    elif score >= previous_score:
        served = version
        message = f"Version {version} is served: it scores {score:.4f}, and version {previous} {previous_score:.4f}."
    else:
        message = (
            f"Version {version} is not served: it scores {score:.4f}, and version {previous} {previous_score:.4f}. "
            f"{advice}"
        )
    scores = {"score": score, "previous_version": previous, "previous_score": previous_score}
    return {"version": version, "served": served, **scores, "message": message}


def _train(versions: Versions, folder: Path, request: Request) -> dict[str, Any]:
    previous = versions.served
    plan = load_plan(previous)
    settings, share = _settings(request, plan), _number(request, "val_split")
    if not 0 <= share < 1:
        raise InputError(f"val_split is {share}. Give a share of at least 0 and below 1.")
    kind: Any = ClassStudies if isinstance(plan, ClassPlan) else MaskStudies
    studies = kind(folder.absolute(), plan, SeenImages.from_bundle(previous))
    patients = held_out_patients(studies.cases, studies.seen, share)
    training = [replace(case, split="train") for case in studies.cases if case.patient not in patients]
    held_out = [replace(case, split="val") for case in studies.cases if case.patient in patients]
    cases = training if settings.get("new_raters_only") else training + held_out  # new raters learn from all cases
    output = versions.folder / "unfinished" / versions.folder.name
    with TemporaryDirectory() as scratch:
        data = studies.write(cases, Path(scratch))
        run_bundle("train", data, previous, output_dir=output, **studies.settings, **settings)
    scores = [_score(bundle, studies, held_out) for bundle in (output, previous)]
    version = versions.add(output)
    reply = verdict(version, previous.name, *scores) | {"metric": studies.metric, "held_out_images": len(held_out)}
    reply["raters"] = list(load_plan(versions.folder / version).raters)
    versions.note(reply)
    logger.info("%s", reply["message"])
    return reply


def train(versions: Versions, studies: Path, request: Request) -> dict[str, Any]:
    """Answer a request for training. One that names a ``version`` only has that served."""
    version = chosen(request, "version", [NEW, *versions.names])
    with exclusive(versions.folder):
        if version == NEW:
            return _train(versions, studies, request)
        versions.serve(version)
    return {"version": version, "served": version, "message": f"Version {version} is served."}
