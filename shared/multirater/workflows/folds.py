"""``--folds``: a network per fold, scored on the patients that it did not see."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..data.fingerprints import CaseFingerprint
from ..data.splits import shuffled_patients
from ..errors import InputError
from ..evaluation.scores import Score, ScoreCase, dice_from_counts
from ..inference.calibration import Calibration
from ..inference.inferer import HypothesisInferer
from ..io.tables import csv_bytes
from ..io.weights import WEIGHTS, load_tensors, load_weights, tensor_bytes
from ..networks.blocks import folded
from ..networks.ensemble import ensemble_weights
from ..system.workers import each_result
from ..transforms.load import PrepareCase
from .calibrate import calibrate
from .evaluate import case_view
from .fit import FOLDS
from .mask_results import skill_file
from .run import Run

logger = logging.getLogger(__name__)

SCORES = "cross_validation"
DRAWS, SAMPLES = 2, 100
LEAST_GAIN = 0.001  # of mean Dice


def network_count(run: Run) -> int:
    """How many networks a run trains: one without each fold, and one on all cases if it refits or has no folds."""
    folds, refit = (run.config.get(name) and run[name] for name in ("folds", "refit"))
    if refit and not folds:
        raise InputError("--refit follows a cross-validation. Give --folds too, or --val_fraction 0 alone.")
    return int(folds + bool(refit) if folds else 1)


@dataclass
class CrossValidation:
    """The folds of a run.

    Attributes:
        values: the run's items, with all cases in ``train#dataset``.
        start: fills the run with some items, and builds its network's first weights.
    """

    run: Run
    values: Mapping[str, Any]
    start: Callable[[Mapping[str, Any]], Any]

    def __post_init__(self) -> None:
        self.count, self.networks = self.run["folds"], network_count(self.run)
        self.refits = self.networks > self.count
        self.cases: Sequence[CaseFingerprint] = self.values["train#dataset"].cases
        patients = shuffled_patients((case.case.patient for case in self.cases), self.run["seed"])
        if len(patients) < self.count:
            raise InputError(
                f"--folds {self.count} needs as many patients, and the data has {len(patients)}. Lower it."
            )
        fold_of = {patient: place % self.count for place, patient in enumerate(patients)}
        self.folds = np.array([fold_of[case.case.patient] for case in self.cases])

    def _folder(self, fold: int) -> Path:
        return self.run.path("output_dir") / FOLDS / str(fold)

    def train(self) -> None:
        """Train each member, or resume it. Each keeps its last epoch, so that its fold has chosen nothing."""
        seed = self.run["seed"]
        for fold in range(self.networks):
            logger.info("%s", f"Fold {fold + 1} of {self.count}" if fold < self.count else "All cases")
            dataset = self.values["train#dataset"][np.flatnonzero(self.folds != fold).tolist()]
            self.start({**self.values, "train#dataset": dataset, "output_dir": self._folder(fold), "seed": seed + fold})
            self.run["train#trainer"].run()

    def _members(self) -> list[Any]:
        members = []
        for fold in range(self.networks):
            load_weights(self.run["network"], self._folder(fold) / WEIGHTS)
            members.append(folded(self.run["network"]))
        return members

    def _predictor(self, members: Sequence[Any], calibration: Calibration | None) -> Callable[[int], dict[str, Any]]:
        """From a case's number to its item, as predicted by the member that did not see it."""
        plan = self.values["plan"]
        if calibration:  # its features are those of one network
            calibration = replace(calibration, features=None, whole_features=None)
        inferer = HypothesisInferer(plan, DRAWS, SAMPLES, amp=self.run["amp"], calibration=calibration)

        def predict(index: int) -> dict[str, Any]:
            item = PrepareCase(plan)(self.cases[index])
            return item | {"pred": inferer.predict(item, members[self.folds[index]])}

        return predict

    def _weights(self) -> bytes:
        if self.refits:
            return (self._folder(self.count) / WEIGHTS).read_bytes()
        return tensor_bytes(
            ensemble_weights([load_tensors(self._folder(fold) / WEIGHTS) for fold in range(self.count)])
        )

    def finish(self) -> tuple[list[int], dict[str, bytes]]:
        """The structures that gain from keeping only their largest part, and the files of weights and scores."""
        from ..reports.evaluation import evaluation_files  # needs pandas, which MONAI Label's environment lacks

        self.run.fill(self.values)
        members = self._members()
        calibration = calibrate(
            self.run, members[-1 if self.refits else 0], self.cases, lambda index: members[self.folds[index]]
        )
        plan, postprocess = self.values["plan"], self.run["postprocessing"]
        predict = self._predictor(members, calibration)
        names, given = list(plan.structures), list(postprocess.largest_component)

        def scored(index: int) -> list[tuple[Score, Score]]:
            item, variants = predict(index), []
            for postprocess.largest_component in (given, range(len(names))):
                variants.append(ScoreCase(SAMPLES)(postprocess(item)))
            return list(zip(*variants, strict=True))

        pairs = [pair for case in each_result(scored, range(len(self.cases)), "Scoring", threads=1) for pair in case]
        gains = [
            [
                dice_from_counts(*after.overlap) - dice_from_counts(*before.overlap)
                for before, after in pairs
                if before.structure == name
            ]
            for name in names
        ]
        chosen = [k for k, gain in enumerate(gains) if k in given or sum(gain) > LEAST_GAIN * len(gain)]
        chosen = given if self.run.is_given("postprocessing#largest_component") else chosen
        postprocess.largest_component = chosen
        logger.info("Structures that keep only their largest part: %s", ", ".join(names[k] for k in chosen) or "none")
        scores = [pair[names.index(pair[0].structure) in chosen] for pair in pairs]
        numbers = {case.case.name: index for index, case in enumerate(self.cases)}
        report = evaluation_files(
            scores,
            {"split": "out of fold", "samples": SAMPLES, "draws": DRAWS, "folds": self.count},
            lambda case, structure: case_view(postprocess(predict(numbers[case])), structure, SAMPLES),
            not plan.anonymous,
        )
        rows = [(case.case.name, case.case.patient, int(k)) for case, k in zip(self.cases, self.folds, strict=True)]
        report["folds.csv"] = csv_bytes(["case", "patient", "fold"], rows)
        files = {WEIGHTS: self._weights()}
        files |= calibration.file(files[WEIGHTS]) if calibration else {}
        files |= skill_file(self.run, self.cases, lambda index: members[self.folds[index]])
        return chosen, files | {f"{SCORES}/{name}": file for name, file in report.items()}
