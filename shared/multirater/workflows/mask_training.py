"""Reading a data set of masks, and planning the network for it."""

import copy
import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..data.cases import Case
from ..data.fingerprints import CaseFingerprint, find_spatial_dims
from ..data.layouts.registry import find_cases
from ..data.mask_set import MaskSet, read_mask_set
from ..data.seen_images import SeenImages, check_trained_on, image_key
from ..data.settings import Structures
from ..data.splits import with_validation
from ..data.structures import raters_of, values_of
from ..errors import InputError, listed
from ..planning.plan import Plan
from ..planning.planner import check_rater_count, derive_plan, plan_for_finetuning
from ..planning.recipe import Shapes, choose_resolution, choose_validation
from ..planning.structure_shapes import structure_shapes
from ..shipped import SEGMENTERS
from ..training.cache import ExampleCache
from .planning import Planner
from .run import Run
from .team import Team, find_team
from .training_data import TrainingData, fill_in, network_sizes, try_network, user_plan

logger = logging.getLogger(__name__)

REGION_MARGIN = 1.375  # a region's side over its patch's, which leaves room to rotate and scale
BACKBONE_CHANNELS = 16
NEW_RATER_STEPS = {2: 150, 3: 60}
NEW_RATER_RATE = 0.1
UNET_SETTINGS = (
    "channels",
    "skip_channels",
    "decoder_channels",
    "decoder_convs",
    "attention",
    "shared_encoder",
    "linear_upsampling",
    "strides",
    "centre_radius",
)


def _check_listing(run: Run, listing: Sequence[Case], spatial_dims: int) -> None:
    """What can be refused before the whole data set is read."""
    labelled = [case for case in listing if case.annotations]
    if labelled and not (run["raters"] == "anonymous" if run["raters"] else labelled[0].anonymous):
        check_rater_count(
            len({each.rater for case in labelled if case.split != "test" for each in case.annotations}) or 1,
            run["rater_model"],
        )
    if (dims := find_spatial_dims(labelled[:1], spatial_dims)) != spatial_dims:
        raise InputError(
            f"Case {labelled[0].name} is {dims}D, but this bundle is {spatial_dims}D. Start from {SEGMENTERS[dims]}."
        )


def _with_splits(planner: Planner, cases: Sequence[CaseFingerprint], seen: SeenImages) -> list[CaseFingerprint]:
    """Every case with a split. Validation cases are not drawn from what the starting weights were trained on."""
    known = [case.case for case, split in zip(cases, seen.splits_of(cases), strict=True) if split == "train"]
    check_trained_on(known)
    run = planner.run
    if run["folds"] and run.is_given("val_fraction"):
        raise InputError("--folds holds out every patient in turn. Leave out --val_fraction.")
    if run["folds"]:
        return [c if c.case.split == "test" else replace(c, case=replace(c.case, split="train")) for c in cases]
    if not run["epochs"] and not run.is_given("val_fraction"):  # nothing trains, so every new patient is held out
        patients = {case.patient for case in known}
        splits = (case.case.split or ("train" if case.case.patient in patients else "val") for case in cases)
        return [replace(case, case=replace(case.case, split=split)) for case, split in zip(cases, splits, strict=True)]
    if not any(case.case.split == "val" for case in cases):
        planner.apply(choose_validation(len({case.case.patient for case in cases if case.case.split != "test"})))
    assigned = with_validation([c.case for c in cases], run["val_fraction"], run["seed"], {c.patient for c in known})
    return [replace(fingerprint, case=case) for fingerprint, case in zip(cases, assigned, strict=True)]


def drawn_structures(data: MaskSet) -> Structures:
    """The structures that some mask outside the test split shows."""
    labels = [label for case in data.cases if case.case.split != "test" for label in case.labels]
    drawn = {n: v for n, v in data.structures.items() if any(values_of(m, n, data.structures) for m in labels)}
    if not drawn:
        raise InputError("Every mask outside the test split is empty. Add cases in which a structure is drawn.")
    return drawn


def _plan_to_calibrate(run: Run, structures: Structures) -> Plan:
    """The bundle's own, reading these masks."""
    plan = run.stored_plan
    if structures.keys() != plan.structures.keys():
        raise InputError(
            f"The bundle predicts {listed(plan.structures)}, but the masks show {listed(structures)}. "
            "Say which is which with --structures."
        )
    structures = {name: structures[name] for name in plan.structures}
    return replace(plan, structures=structures, assume_hounsfield=plan.assume_hounsfield or run["assume_hounsfield"])


def _plan(planner: Planner, data: MaskSet, team: Team | None) -> tuple[Plan, Shapes]:
    run = planner.run
    training = [case for case in data.cases if case.case.split == "train"]
    drawn = drawn_structures(data)
    if not run["epochs"]:
        return _plan_to_calibrate(run, data.structures), {}
    data = replace(data, cases=training, structures=data.structures if run.data_settings.structures or team else drawn)
    shapes = structure_shapes(training, data.structures) if run["planner"] else {}
    if not run.is_given("plan#spacing"):
        planner.apply(choose_resolution(training, shapes))
    plan = derive_plan(data, run["working_size"], run["field"], run["modality"], run["assume_hounsfield"])
    if run["finetune"]:
        plan = plan_for_finetuning(plan, run.stored_plan)
    if team:
        raters = [*team.known, *(rater for rater in team.new if rater in plan.raters)]
        plan = replace(run.stored_plan if team.only_new else plan, structures=plan.structures, raters=raters)
        plan = replace(plan, assume_hounsfield=plan.assume_hounsfield or run["assume_hounsfield"])
    plan = user_plan(run, plan)
    if plan.spacing and run.is_given("plan#spacing") and all(case.image.affine is None for case in training):
        raise InputError("plan#spacing needs images that state their spacing. For these, set plan#shrink instead.")
    return plan, shapes


def _plan_new_raters(run: Run, members: int) -> dict[str, Any]:
    """A short run at a high rate, with no KL, which three cases would make strong. The bundle stores none of it."""
    steps = NEW_RATER_STEPS[run.stored_plan.spatial_dims] * members
    groups: list[dict[str, Any]] = [
        {"epochs": 1, "epoch_size": steps * run["batch_size"]},
        {"learning_rate": NEW_RATER_RATE},
        {"loss#kl_weight": 0.0} if "kl_weight" in run.config["loss"] else {},
    ]
    groups = groups[1:] if run["minutes"] else groups
    return {key: value for group in groups if not any(map(run.is_given, group)) for key, value in group.items()}


def _usable(cases: Sequence[CaseFingerprint], plan: Plan) -> dict[str, tuple[CaseFingerprint, ...]]:
    """By split, the cases in which one of the plan's raters has a mask of one of its structures."""
    splits: dict[str, list[CaseFingerprint]] = {"train": [], "val": []}
    for case in (case for case in cases if case.case.split in splits):
        if any(plan.anonymous or rater in plan.raters for rater in raters_of(case.labels, plan.structures)):
            splits[str(case.case.split)].append(case)
        else:
            logger.warning("Case %s has no mask of these raters and structures, and is left out", case.case.name)
    return {split: tuple(members) for split, members in splits.items()}


def crop_settings(run: Run, plan: Plan, cases: Sequence[CaseFingerprint]) -> dict[str, Any]:
    """A volume or a large image is loaded only around its patch."""
    patch = run.config["augmentation"].get("patch") and run["augmentation#patch"]
    if not patch and run.is_given("region"):
        raise InputError("--region is what a patch is cut from, and this run has none. Give augmentation#patch too.")
    if not patch:
        return {"region": None}
    region = math.ceil(REGION_MARGIN * np.max(patch))
    is_large = plan.spatial_dims == 3 or any(max(plan.grid(case.image).working) > 2.5 * region for case in cases)
    return {"region": run["region"] or (region if is_large else None)}


def _plan_backbone(run: Run, plan: Plan, cases: Sequence[CaseFingerprint]) -> None:
    """Fill in a stock backbone's sizes, with the smallest window that holds a patch and that its strides divide."""
    definition = run.config["network_def"]
    if unused := [name for name in UNET_SETTINGS if run.is_given(f"network_def#{name}")]:
        raise InputError(
            f"network_def#{unused[0]} belongs to the U-Net that network_def#backbone replaces. Leave it out."
        )
    shapes = [plan.grid(case.image).working for case in cases]
    patch = run["augmentation"].patch
    size = np.minimum(np.max(shapes, axis=0), patch) if patch else np.median(shapes, axis=0)
    backbone, given_window = definition["backbone"], run.is_given("network_def#backbone_window")
    width = backbone.get("out_channels", BACKBONE_CHANNELS) if isinstance(backbone, dict) else BACKBONE_CHANNELS
    for multiple in (8, 16, 32, 64):
        window = (
            definition["backbone_window"]
            if given_window
            else (np.ceil(size / multiple) * multiple).astype(int).tolist()
        )
        definition |= {"backbone": copy.deepcopy(backbone), "backbone_channels": width, "backbone_window": window}
        try:
            fill_in(run, "network_def#backbone", network_sizes(plan.channels, width, window))
            try_network(run, [plan.channels, *window])
            break
        except InputError:
            if multiple == 64:
                raise


def prepare(planner: Planner, seen: SeenImages) -> TrainingData:
    """Read and check the run's masks, derive the plan, and put the network's sizes into the config."""
    run = planner.run
    ensemble = run.config["network_def"] if "member" in run.config["network_def"] else None
    for config in (run.config, run.defaults):  # of an ensemble, one member is the network to train
        config["network_def"] = config["network_def"].get("member", config["network_def"])
    run.fill({})
    settings, parent, dims = run.data_settings, run.stored_plan, run["network_def#spatial_dims"]
    run["postprocessing"].apply(np.eye(8, dtype=bool) if dims == 2 else np.dstack([np.eye(8, dtype=bool)] * 8))
    listing = run.listed_cases() if run.lists else find_cases(run.path("dataset_dir"), settings, dims)
    _check_listing(run, listing, dims)
    channels = parent.channel_names if run["finetune"] and len(parent.channel_names or ()) > 1 else None
    known = None
    if run["finetune"] and settings.structures and settings.structures.keys() == parent.structures.keys():
        known, settings = settings.structures, replace(settings, structures=None)  # nobody need have drawn them all
    data = read_mask_set(listing, settings, dims, channels, known)
    data = data.checked([case.name for case in listing if case.split != "test"])
    team = find_team(run, data, seen) if run["epochs"] else None
    if team:
        data = replace(data, structures=team.structures)
    only_new = bool(team and team.only_new)
    data = replace(data, cases=team.cases(data.cases) if team and only_new else _with_splits(planner, data.cases, seen))
    plan, shapes = _plan(planner, data, team)
    splits = _usable(data.cases, plan)
    if not run["epochs"]:
        if not splits["val"] or not run["calibrate"]:
            raise InputError(
                "--epochs 0 only calibrates, on cases that the weights did not train on. Give some as val."
            )
        run.config["network_def"] = ensemble or run.config["network_def"]
        splits["train"] = splits["train"] or splits["val"]  # they show what usual images are like
        return TrainingData(plan, [case.case for case in data.cases], splits)
    if plan.anonymous and not (parent.anonymous or run.is_given("augmentation#patch")):
        run.config["augmentation"]["patch"] = None  # their hypotheses' weights are about the whole image
    planner.plan_raters(plan, splits["train"])
    planner.plan_training(plan, shapes, splits)
    values = crop_settings(run, plan, splits["train"])
    if run["finetune"] and plan.structures.keys() == parent.structures.keys():
        values["train#preprocessing#unlabelled"] = tuple(plan.structures.keys() - drawn_structures(data).keys())
    sizes = {"in_channels": plan.channels, "structures": len(plan.structures), "raters": len(plan.raters)}
    if plan.structures != parent.structures and not team:  # how the parent's fit together says nothing of these
        for name in (name for name in ("softmax", "nested") if not planner.decided(f"network_def#{name}")):
            run.config["network_def"].pop(name, None)
        if not run.is_given("postprocessing#largest_component"):
            run.config["postprocessing"].pop("largest_component", None)
    fill_in(run, "network_def", sizes | {"anonymous": plan.anonymous})
    if only_new:
        values |= _plan_new_raters(run, ensemble["count"] if ensemble else 1)
        if ensemble:
            run.config["network_def"] = ensemble | {"member": run.config["network_def"]}
    elif run.config["network_def"].get("backbone"):
        _plan_backbone(run, plan, splits["train"])
    affines = [case.image.affine for case in splits["train"] + splits["val"]]
    return TrainingData(plan, [case.case for case in data.cases], splits, values, affines, team)


def image_keys(dataset: ExampleCache) -> list[str]:
    """What the new bundle stores of a dataset's images."""
    return list(map(image_key, dataset.cases))
