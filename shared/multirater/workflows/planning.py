"""Putting the planner's choices into a run's config, wherever the user has not chosen."""

import copy
import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from monai.bundle import ConfigParser

from ..data.fingerprints import CaseFingerprint
from ..errors import InputError
from ..planning.plan import Plan
from ..planning.planner import check_rater_count
from ..planning.recipe import Choice, Recipe, Shapes, choose_rater_model
from .run import Run

logger = logging.getLogger(__name__)

PLANNED = "configs/planned.yaml"
DECODER_SETTINGS = ("network_def#decoders", "network_def#shared_encoder", "loss#shuffle", "loss#mean_map")
MOST_MASKS = 4


@dataclass
class Planner:
    """Applies choices if the run's ``planner`` is on, logs them, and keeps them for the new bundle.

    A choice's items depend on each other, so it is left out whole if the user gave one of them.
    """

    run: Run
    choices: list[Choice] = field(default_factory=list)

    def apply(self, *choices: Choice) -> None:
        """Take those of some choices that the user has left open."""
        for choice in choices:
            if self.run["planner"] and not any(map(self.run.is_given, choice.values)):
                self.force(choice)

    def force(self, choice: Choice) -> None:
        """Take a choice that follows from a setting."""
        for config in (self.run.config, self.run.defaults):  # so that it does not count as the user's
            ConfigParser(config).update(copy.deepcopy(dict(choice.values)))
        self.run.fill({})
        self.choices.append(choice)
        values = ", ".join(f"{key.rpartition('#')[2]} {value}" for key, value in choice.values.items())
        logger.info("Planned %s: %s", values, choice.reason)

    def decided(self, id: str) -> bool:
        """Whether the user or a rule has set an item in this run."""
        return self.run.is_given(id) or any(id in choice.values for choice in self.choices)

    @property
    def may_change_network(self) -> bool:
        """Starting weights fix it, and the rules know only OMBA-UNet."""
        return not self.run["finetune"] and self.run.config["network_def"]["_target_"].endswith(".OMBAUNet")

    @property
    def rater_model(self) -> str:
        return str(self.run.config["network_def"].get("rater_model", "decoders"))

    def plan_raters(self, plan: Plan, cases: Sequence[CaseFingerprint]) -> None:
        """Choose the rater head, unless the user has."""
        run = self.run
        if run["rater_model"] and not run.config["network_def"]["_target_"].endswith(".OMBAUNet"):
            raise InputError("--rater_model chooses a head of OMBAUNet, which this network is not. Leave it out.")
        if run["rater_model"]:
            self.force(Choice({"network_def#rater_model": run["rater_model"]}, "as asked"))
        elif self.may_change_network and not any(map(run.is_given, DECODER_SETTINGS)):
            self.apply(choose_rater_model(plan, cases))
        check_rater_count(len(plan.raters), self.rater_model)
        if self.rater_model != "decoders" and not run.is_given("most_masks"):
            self.force(Choice({"most_masks": MOST_MASKS}, "a step then costs the same for any number of raters"))

    def plan_training(self, plan: Plan, shapes: Shapes, splits: Mapping[str, Sequence[CaseFingerprint]]) -> None:
        """Choose the patch, the batch, the network and the augmentation."""
        run = self.run
        recipe = Recipe.from_cases(plan, shapes, splits["train"], torch.device(run["device"]).type == "cuda")
        self.apply(recipe.choose_patch())
        patch = np.minimum(recipe.image, run["augmentation"].patch or np.inf)
        self.apply(
            *recipe.choose_batches(patch),
            recipe.choose_mirroring(),
            recipe.choose_resampling(),
            recipe.choose_foreground(),
        )
        self.apply(*recipe.choose_variety(len(splits["train"])), *recipe.choose_lesions(len(splits["train"])))
        epoch_voxels = max(len(splits["train"]), run["epoch_size"]) * patch.prod()
        self.apply(recipe.choose_validation_interval(len(splits["val"]), epoch_voxels))
        if self.may_change_network:
            self.apply(recipe.choose_activation())
        definition = run.config["network_def"]
        if self.may_change_network and not (definition.get("backbone") or run.is_given("network_def#decoder_channels")):
            self.apply(recipe.choose_network(patch, self.rater_model))
            if not run["augmentation"].patch:
                self.apply(*recipe.choose_centring())

    def file(self) -> dict[str, bytes]:
        """The choices as an overlay, to edit and to train with again."""
        values = {key: (value, choice.reason) for choice in self.choices for key, value in choice.values.items()}
        lines = [f"{key}: {json.dumps(value)}  # {reason}\n" for key, (value, reason) in values.items()]
        return {PLANNED: "".join(lines).encode()} if lines else {}
