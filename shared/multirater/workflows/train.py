"""Training on masks."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ..data.cases import Case
from ..data.fingerprints import CaseFingerprint, find_spatial_dims
from ..data.layouts.registry import find_cases
from ..data.mask_set import MaskSet, read_mask_set
from ..data.seen_images import SeenImages, check_trained_on, image_key
from ..data.splits import with_validation
from ..data.structures import raters_of, values_of
from ..errors import InputError
from ..io.weights import WEIGHTS, load_tensors
from ..planning.plan import Plan
from ..planning.planner import check_rater_count, derive_plan, plan_for_finetuning
from ..training.finetuning import inherit
from .fit import check_output, fit
from .new_bundle import Contents, bundle_files, planned
from .run import Run

logger = logging.getLogger(__name__)

TEMPLATES = {2: "omba_unet_qubiq", 3: "omba_unet_liver3d"}


def _check_listing(run: Run, listing: Sequence[Case], spatial_dims: int) -> None:
    """What can be refused before the whole data set is read."""
    labelled = [case for case in listing if case.annotations]
    if labelled and not (run["raters"] == "anonymous" if run["raters"] else labelled[0].anonymous):
        check_rater_count(
            len({each.rater for case in labelled if case.split != "test" for each in case.annotations}) or 1
        )
    if (dims := find_spatial_dims(labelled[:1], spatial_dims)) != spatial_dims:
        raise InputError(
            f"Case {labelled[0].name} is {dims}D, but this bundle is {spatial_dims}D. Start from {TEMPLATES[dims]}."
        )


def _with_splits(run: Run, cases: Sequence[CaseFingerprint], seen: SeenImages) -> list[CaseFingerprint]:
    """Every case with a split. What the starting weights were trained on is never tested or validated on unsaid."""
    known = [case.case for case, split in zip(cases, seen.splits_of(cases), strict=True) if split == "train"]
    check_trained_on(known)
    assigned = with_validation([c.case for c in cases], run["val_fraction"], run["seed"], {c.patient for c in known})
    return [replace(fingerprint, case=case) for fingerprint, case in zip(cases, assigned, strict=True)]


def _plan(run: Run, data: MaskSet) -> Plan:
    training = [case for case in data.cases if case.case.split == "train"]
    labels = [label for case in data.cases if case.case.split != "test" for label in case.labels]
    drawn = {n: v for n, v in data.structures.items() if any(values_of(m, n, data.structures) for m in labels)}
    if not drawn:
        raise InputError("Every mask outside the test split is empty. Add cases in which a structure is drawn.")
    data = replace(data, cases=training, structures=data.structures if run.data_settings.structures else drawn)
    plan = derive_plan(data, run["working_size"], run["field"], run["modality"], run["assume_hounsfield"])
    plan = plan_for_finetuning(plan, run["plan"]) if run["finetune"] else plan
    for line in plan.describe():
        logger.info("%s", line)
    return plan


def _usable(cases: Sequence[CaseFingerprint], plan: Plan) -> dict[str, tuple[CaseFingerprint, ...]]:
    """By split, the cases in which one of the plan's raters has a mask of one of its structures."""
    splits: dict[str, list[CaseFingerprint]] = {"train": [], "val": []}
    for case in (case for case in cases if case.case.split in splits):
        if any(plan.anonymous or rater in plan.raters for rater in raters_of(case.labels, plan.structures)):
            splits[str(case.case.split)].append(case)
        else:
            logger.warning("Case %s has no mask of these raters and structures, and is left out", case.case.name)
    logger.info("Cases: %d to train on, %d to choose the epoch", *map(len, splits.values()))
    return {split: tuple(members) for split, members in splits.items()}


def _content(
    cases: Iterable[CaseFingerprint], *datasets: Iterable[dict[str, np.ndarray]]
) -> Iterator[bytes | memoryview]:
    for case in cases:
        yield ascii((case.case.name, case.case.split, case.image_hash, case.image.affine)).encode()
    for dataset in datasets:
        for example in dataset:
            yield from (np.ascontiguousarray(array).data for array in example.values() if array.size)


def train_segmenter(run: Run) -> None:
    """Plan a network for the run's cases, and train it into a new bundle in ``output_dir``."""
    parent, settings, source = run["plan"], run.data_settings, Path(run["bundle_root"])
    dims = run["network_def#spatial_dims"]
    check_output(run)
    listing = run.listed_cases() if run.lists else find_cases(run.path("dataset_dir"), settings, dims)
    _check_listing(run, listing, dims)
    channels = parent.channel_names if run["finetune"] and len(parent.channel_names or ()) > 1 else None
    data = read_mask_set(listing, settings, dims, channels).checked([c.name for c in listing if c.split != "test"])
    seen = SeenImages.from_bundle(source) if run["finetune"] else SeenImages()
    data = replace(data, cases=_with_splits(run, data.cases, seen))
    plan = _plan(run, data)
    splits = _usable(data.cases, plan)

    sizes = {"in_channels": plan.channels, "structures": len(plan.structures), "raters": len(plan.raters)}
    run.config |= planned(run.config, plan, sizes | {"anonymous": plan.anonymous})
    run.fill({"train#dataset#data": splits["train"], "validate#dataset#data": splits["val"]})
    torch.manual_seed(run["seed"])
    network = run["network"]
    if run["finetune"]:
        inherit(network, load_tensors(source / WEIGHTS), parent, plan)
    used = splits["train"] + splits["val"]
    seen = seen.with_images((image_key(case), case.case.split) for case in used)
    seen = replace(seen, finetuned_on=frozenset(map(image_key, used))) if run["finetune"] else seen
    contents = Contents(plan, network, [case.case for case in data.cases], seen)
    fit(run, bundle_files(run, contents), _content(used, run["train#dataset"], run["validate#dataset"]))
