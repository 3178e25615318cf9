"""The run of a segmentation bundle's ``train.json``."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import torch

from ..data.cases import is_anonymous
from ..data.images import find_dims
from ..data.layouts import find_cases
from ..data.plan import Plan, check_raters, derive_plan
from ..data.splits import with_validation
from ..data.survey import Surveyed, labelled, survey
from ..errors import InputError
from ..training.finetuning import inherit
from ..weights import WEIGHTS, load_tensors
from .fit import check_output, fit
from .new_bundle import Contents, bundle_files, planned
from .tune import tune
from .workflow import Run, running

logger = logging.getLogger(__name__)


def _data(cases: Sequence[Surveyed]) -> Iterator[bytes]:
    for case in cases:
        yield ascii((case.case.name, case.case.split, case.fingerprint)).encode()
        for label in sorted(case.labels, key=lambda label: (label.file.rater, label.file.structure or "")):
            yield ascii((label.file.rater, label.box)).encode() + label.voxels.tobytes()


def _plan(run: Run, cases: Sequence[Surveyed]) -> Plan:
    plan = derive_plan(cases, run["working_size"], run["field"], run["raters"], run.structures, run["modality"])
    plan = plan.continuing(run["plan"]) if run["finetune"] else plan
    for line in plan.describe():
        logger.info("%s", line)
    return plan


def _train(run: Run) -> None:
    dataset, earlier, dims = run.path("dataset_dir"), run["plan"], run["network_def#spatial_dims"]
    check_output(run)
    cases = with_validation(labelled(find_cases(dataset, None, dims), dataset), run["val_fraction"], run["seed"])
    names = {mask.rater for case in cases if case.split == "train" for mask in case.masks}
    check_raters(1 if is_anonymous(cases[0], run["raters"]) else len(names))
    if (found := find_dims(cases[:1], dims)) != dims:
        start = "omba_unet_qubiq" if found == 2 else "omba_unet_liver3d"
        raise InputError(
            f"{dataset}: expected {dims}D data, found {found}D in case {cases[0].name}; start from {start}"
        )
    surveyed = survey([case for case in cases if case.split != "test"], dims)
    plan = _plan(run, surveyed)
    if unused := [s.case.name for s in surveyed if not plan.can_learn_from(s)]:
        logger.warning("Left out, having no mask of these raters and structures: %s", ", ".join(unused))
        surveyed = [s for s in surveyed if plan.can_learn_from(s)]
    splits = {split: tuple(s for s in surveyed if s.case.split == split) for split in ("train", "val")}
    logger.info("Cases: %d to train on, %d to choose the epoch", *map(len, splits.values()))

    sizes = {"in_channels": plan.channels, "structures": len(plan.structures), "raters": len(plan.raters)}
    run.config |= planned(run.config, plan, sizes | {"anonymous": plan.anonymous})
    run.fill({"train#dataset#data": splits["train"], "validate#dataset#data": splits["val"]})
    torch.manual_seed(run["seed"])
    network = run["network"]
    if run["finetune"]:
        inherit(network, load_tensors(Path(run["bundle_root"]) / WEIGHTS), earlier, plan)
    seen = {split: sorted({case.fingerprint for case in own}) for split, own in splits.items()}
    labels, outputs = ["background", *plan.structures], len(plan.structures) * network.hypotheses
    contents = Contents("segmentation", plan, labels, outputs, bool(plan.window), cases, seen)
    fit(run, bundle_files(run, contents), partial(_data, surveyed))


def train() -> None:
    """Plan a network for ``dataset_dir``, and train it into a new bundle in ``output_dir``."""
    with running("train.json") as run:
        (tune if run.listed else _train)(run)
