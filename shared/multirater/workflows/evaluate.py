"""Scoring a bundle's masks against every rater."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..data.checks import listing_faults
from ..data.fingerprints import CaseFingerprint
from ..data.layouts.registry import find_cases
from ..data.mask_set import MaskSet, read_mask_set
from ..data.seen_images import SeenImages, image_key
from ..data.settings import Structures
from ..data.splits import select_split, split_named
from ..data.structures import raters_of, structure_names
from ..errors import InputError, listed, raise_faults
from ..evaluation.estimates import Estimate
from ..inference.attention import attention_planes
from ..inference.case_list import check_case_list
from ..inference.raters import style_map
from ..networks.omba_unet import OMBAUNet
from ..planning.plan import Plan
from ..reports.figures import CaseView
from ..reports.styles import style_section
from ..system import processes
from .fit import is_unfinished
from .run import Run, holding

logger = logging.getLogger(__name__)


def _with_structures(plan: Plan, asked: Structures | None) -> Plan:
    """The plan, reading the data's masks as the ``structures`` setting says."""
    if not asked or len(asked) == len(plan.structures) == 1:
        return replace(plan, structures=asked or plan.structures)
    if asked.keys() != plan.structures.keys():
        raise InputError(f"--structures names {listed(asked)}. Name the bundle's: {listed(plan.structures)}.")
    return replace(plan, structures={name: asked[name] for name in plan.structures})


def _with_saved_splits(cases: Sequence[CaseFingerprint], seen: Mapping[str, str | None]) -> list[CaseFingerprint]:
    """Data without splits gets those that training gave it, and cases added since then are its test set."""
    if any(case.case.split for case in cases) or not any(seen.values()):
        return list(cases)
    patients = {case.case.patient: seen[case.case.name] for case in cases if seen[case.case.name]}
    splits = [seen[case.case.name] or patients.get(case.case.patient, "test") for case in cases]
    return [replace(case, case=replace(case.case, split=split)) for case, split in zip(cases, splits, strict=True)]


def _read_split(run: Run, plan: Plan) -> tuple[str, MaskSet, dict[str, str | None]]:
    """The split to score, the data with only its cases and, by case, the split in which training saw its image."""
    settings = replace(run.data_settings, structures=None, assume_hounsfield=True)  # the plan knows, and checks
    dims, split = plan.spatial_dims, run.text.get("split")
    listing = run.listed_cases() if run.lists else find_cases(run.path("dataset_dir"), settings, dims)
    raise_faults(listing_faults(listing))
    if split_named(split or "") == "val" and not any(case.split == "val" for case in listing):
        listing = [replace(case, split=None) for case in listing if case.split != "test"]  # training held some out
    if any(case.split and case.annotations for case in listing):
        split, listing = select_split([case for case in listing if case.annotations], split)
    data = read_mask_set(listing, settings, dims, plan.channel_names, plan.structures).checked()
    cases = data.cases
    labels = [label for case in cases for label in case.labels]
    if not raters_of(labels, plan.structures):
        raise InputError(
            f"The bundle predicts {listed(plan.structures)}, but the masks show {listed(structure_names(labels))}. "
            "Say which is which with --structures."
        )
    images = SeenImages.from_bundle(Path(run["bundle_root"]))
    seen = dict(zip((case.case.name for case in cases), images.splits_of(cases), strict=True)) if images.splits else {}
    if images.finetuned_on and all(seen.values()) and images.finetuned_on.isdisjoint(map(image_key, cases)):
        split = split or "all"  # a parent's data, whose validation split did not choose these weights
    by_name = {case.case.name: case for case in _with_saved_splits(cases, seen)}
    split, selected = select_split([case.case for case in by_name.values()], split)
    return split, replace(data, cases=[by_name[case.name] for case in selected]), seen


def case_view(item: Mapping[str, Any], structure: str, samples: int) -> CaseView:
    """What a report draws of one structure of a predicted item."""
    estimate = Estimate.from_prediction(item["pred"][structure], samples)
    return CaseView(f"{item['case'].name}, {structure}", item["source"], item["masks"][structure], estimate)


def _publish(run: Run, data: MaskSet, split: str, seen: Mapping[str, str | None]) -> None:
    from ..reports.evaluation import evaluation_files  # needs pandas, which MONAI Label's environment lacks

    evaluator = run["evaluator"]
    by_name = {case.case.name: case for case in data.cases}

    def view(name: str, structure: str) -> CaseView:
        item = evaluator.predicted(by_name[name])
        attend = partial(attention_planes, evaluator.folded, item) if isinstance(evaluator.folded, OMBAUNet) else None
        return replace(case_view(item, structure, run["samples"]), attention=attend)

    setup = {"split": split, "samples": run["samples"], "reference": run.data_settings.reference}
    setup |= {"draws": evaluator.inferer.draws, "calibrated": evaluator.inferer.calibration is not None}
    setup["unfinished_training"] = is_unfinished(Path(run["bundle_root"]))
    scores = [score for case_scores in evaluator.results for score in case_scores]
    typical = sorted(scores, key=lambda score: score.overlap[0])[len(scores) // 2 :]

    def styled(raters: Sequence[str]) -> CaseView:
        evaluator.inferer.raters = raters
        view_of_raters = view(typical[0].case, typical[0].structure)
        evaluator.inferer.raters = ()
        return view_of_raters

    styles, raters = [], run["plan"].raters
    if evaluator.folded.has_embeddings and typical and len(raters) > 1:
        styles = [style_section(raters, style_map(getattr(evaluator.folded, "members", [evaluator.folded])), styled)]
    run.output("evaluate").publish(evaluation_files(scores, setup, view, not data.anonymous, seen, styles))
    logger.info("Report: %s", run.path("output_dir") / "report.html")


def evaluate_masks(run: Run) -> None:
    """Score one split of ``dataset_dir``, and write the figures and a report into ``output_dir``."""
    plan, output = _with_structures(run.plan(), run.data_settings.structures), run.path("output_dir")
    check_case_list(output, "evaluate", "score", "audit")
    split, data, seen = _read_split(run, plan)
    run.fill({"dataset#data": tuple(data.cases), "plan": plan})
    evaluator = run["evaluator"]
    with holding(output):
        evaluator.run()
        processes.by_first(_publish, run, data, split, seen)
