"""Fine-tuning for the same task: which raters are new, which are absent, and what each new one starts from."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..data.fingerprints import CaseFingerprint
from ..data.mask_set import MaskSet
from ..data.seen_images import SeenImages
from ..data.settings import Structures
from ..data.structures import raters_of
from ..errors import InputError, listed
from ..inference.inferer import HypothesisInferer
from ..io.names import natural_key
from ..transforms.load import PrepareCase
from .model import Model
from .run import Run

logger = logging.getLogger(__name__)

FEW_CASES = 10
COMPARED = 3  # of a new rater's cases
MOST_COMPARED = 24
SAME_TASK = 0.3  # Dice
NOT_POSSIBLE = (
    "--new_raters_only needs --finetune True, a bundle with named raters, and masks of its structures by somebody "
    "whom it does not have. Check those, or leave it out."
)


@dataclass(frozen=True)
class Team:
    """The raters of a fine-tuning that keeps those of its bundle.

    Attributes:
        structures: the bundle's, as the new data's masks show them.
        starts: by new rater, the known one whose masks are most like theirs.
        only_new: only the new raters learn, so that all else stays as it is.
    """

    structures: Structures
    known: Sequence[str]
    new: Sequence[str]
    starts: Mapping[str, str]
    only_new: bool

    def cases(self, cases: Sequence[CaseFingerprint]) -> list[CaseFingerprint]:
        """With only the new raters' masks, all of which train."""
        kept = (replace(case, labels=tuple(each for each in case.labels if each.rater in self.new)) for case in cases)
        return [replace(c, case=replace(c.case, split="train")) for c in kept if c.labels and c.case.split != "test"]


def _closest(
    model: Model, structures: Structures, cases: Sequence[CaseFingerprint], new: Sequence[str]
) -> dict[str, tuple[float, str]]:
    """By new rater, the highest Dice of their masks with a known rater's predicted ones, and who that is."""
    plan = replace(model.plan, structures=structures, assume_hounsfield=True)
    drawn = {rater: [case for case in cases if rater in raters_of(case.labels, structures)] for rater in new}
    compared = {case.case.name: case for each in drawn.values() for case in each[:COMPARED]}
    sums: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros(2))
    for item in map(PrepareCase(plan), list(compared.values())[:MOST_COMPARED]):
        result = HypothesisInferer(plan, 1, 1).predict(item, model.network)
        for name, masks in item["masks"].items():
            for number, known in enumerate(result[name].sampling.raters or (), start=1):
                voxels = result[name].mask_voxels(number)
                for rater in masks.keys() & set(new):
                    mask = masks[rater].ravel("F")
                    sums[rater, known] += 2 * np.count_nonzero(mask[voxels]), len(voxels) + np.count_nonzero(mask)
    scores = sorted((shared / max(total, 1), *pair) for pair, (shared, total) in sums.items())
    return {rater: (dice, known) for dice, rater, known in scores}


def _same_structures(run: Run, data: MaskSet) -> Structures | None:
    """The bundle's structures if the data's are those, or are some of them and the user has not chosen."""
    earlier = run.stored_plan.structures
    if data.structures.keys() == earlier.keys():
        return {name: data.structures[name] for name in earlier}
    if run["new_raters_only"] and len(data.structures) == len(earlier) == 1:
        return dict.fromkeys(earlier, (*data.structures, *next(iter(data.structures.values()))))
    is_part = data.structures.keys() < earlier.keys() or run["new_raters_only"]
    return earlier if is_part and not run.data_settings.structures else None


def find_team(run: Run, data: MaskSet, seen: SeenImages) -> Team | None:
    """None unless the run fine-tunes named raters' heads on the structures that they were trained for.

    By default only the new raters learn if they bring few cases, and the bundle already finds what they drew.
    """
    parent, structures = run.stored_plan, _same_structures(run, data)
    changes_head = any(map(run.is_given, ("network_def#decoders", "network_def#_target_", "network_def#rater_model")))
    changes_head |= run["rater_model"] not in (None, run.config["network_def"].get("rater_model", "decoders"))
    cases = [case for case in data.cases if case.case.split != "test"]
    is_same = run["finetune"] and run["keep_raters"] and not (parent.anonymous or data.anonymous or changes_head)
    is_same = is_same and all(len(case.channels) == parent.channels for case in cases)
    model = Model(run.root, str(run["device"])) if is_same and structures else None
    labels = [label for case in cases for label in case.labels]
    new = sorted(set(raters_of(labels, structures or {})).difference(parent.raters), key=natural_key)
    if run["new_raters_only"] and not (model and model.network.named and new):
        raise InputError(NOT_POSSIBLE)
    if not (model and structures and model.network.named):
        return None
    closest = _closest(model, structures, cases, new)
    only_new = run["new_raters_only"]
    if only_new is None:
        splits = seen.splits_of(cases) if new else [None] * len(cases)
        fresh = [c for c, split in zip(cases, splits, strict=True) if not split or {*new} & {m.rater for m in c.labels}]
        is_found = all(dice > SAME_TASK for dice, _ in closest.values())
        only_new = bool(new) and len(fresh) <= FEW_CASES and is_found and not run["folds"]
    if only_new and run["folds"]:
        raise InputError("--new_raters_only keeps the bundle's networks, and --folds trains new ones. Give only one.")
    for rater, (dice, known) in closest.items():
        logger.info("The new rater %s starts from %s, with whom their Dice is %.3f", rater, known, dice)
    if only_new:
        logger.info("Only %s will learn. To fine-tune everything, pass --new_raters_only False", listed(new))
    return Team(structures, parent.raters, new, {rater: known for rater, (_, known) in closest.items()}, only_new)
