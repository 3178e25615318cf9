"""The run of ``train.json``."""

from __future__ import annotations

import hashlib
import json
import logging
import shutil
from collections.abc import Sequence
from pathlib import Path

import torch

from ..data.layouts import find_cases
from ..data.plan import Plan, derive_plan, describe
from ..data.splits import with_validation
from ..data.survey import Surveyed, labelled, survey
from ..errors import InputError
from ..storage import exclusive, json_bytes, load_tensors, write_whole
from ..training.finetuning import inherit
from ..training.handlers import CHECKPOINT, EVENTS, WEIGHTS
from .new_bundle import bundle_files, planned
from .workflow import Run, running

logger = logging.getLogger(__name__)

RECORD = Path("training/run.json")
ADVICE = "choose another --output_dir or pass --overwrite True"


def _check_output(run: Run) -> None:
    output = run.path("output_dir")
    if output.resolve() in (run.bundle, Path(run["bundle_root"]).resolve()):
        raise InputError(f"{output}: expected a folder for the new bundle, found the bundle that is being run")
    others = sorted(path.name for path in output.glob("[!.]*") if path.is_file() or any(path.glob("[!.]*")))
    if others and not run["overwrite"] and not (output / RECORD).exists():
        raise InputError(f"{output}: expected an empty folder or an unfinished run, found {others[0]}; {ADVICE}")


def _signature(config: bytes, finetune: bool, cases: Sequence[Surveyed]) -> str:
    """The same for two commands only if they have the same settings and data."""
    digest = hashlib.sha256(config + bytes([finetune]))
    for case in cases:
        digest.update(ascii((case.case.name, case.case.split, case.fingerprint)).encode())
        for label in sorted(case.labels, key=lambda label: (label.file.rater, label.file.structure or "")):
            digest.update(ascii((label.file.rater, label.box)).encode() + label.voxels.tobytes())
    return digest.hexdigest()


def _record(output: Path, signature: str, finished: bool) -> None:
    write_whole(output / RECORD, json_bytes({"signature": signature, "finished": finished}), durable=True)


def _claim(output: Path, signature: str, overwrite: bool) -> bool:
    """Make the folder this run's, keeping what the same run left there. False if that run has finished."""
    record = json.loads((output / RECORD).read_bytes()) if (output / RECORD).exists() else {}
    if record.get("signature") == signature and not (overwrite and record["finished"]):
        return not record["finished"]
    if record and (output / WEIGHTS).exists() and not overwrite:
        found = "a finished bundle" if record["finished"] else "an unfinished run"
        raise InputError(f"{output}: expected an empty folder, found {found} with other settings or data; {ADVICE}")
    for stale in (CHECKPOINT, WEIGHTS):
        (output / stale).unlink(missing_ok=True)
    shutil.rmtree(output / EVENTS, ignore_errors=True)
    _record(output, signature, finished=False)
    return True


def _plan(run: Run, cases: Sequence[Surveyed]) -> Plan:
    plan = derive_plan(cases, run["working_size"], run["field"], run["raters"], run.structures, run["modality"])
    plan = plan.continuing(run["plan"]) if run["finetune"] else plan
    for line in describe(plan):
        logger.info("%s", line)
    return plan


def train() -> None:
    """Plan a network for ``dataset_dir``, and train it into a new bundle in ``output_dir``."""
    with running("train.json") as run:
        dataset, output, earlier = run.path("dataset_dir"), run.path("output_dir"), run["plan"]
        _check_output(run)
        cases = with_validation(labelled(find_cases(dataset), dataset), run["val_fraction"], run["seed"])
        surveyed = survey([case for case in cases if case.split != "test"], run["network_def#spatial_dims"])
        plan = _plan(run, surveyed)
        if unused := [s.case.name for s in surveyed if not plan.can_learn_from(s.case)]:
            logger.warning("Left out, having no mask of these raters and structures: %s", ", ".join(unused))
            surveyed = [s for s in surveyed if plan.can_learn_from(s.case)]
        training, validation = (tuple(s for s in surveyed if s.case.split == split) for split in ("train", "val"))
        logger.info("Cases: %d to train on, %d to choose the epoch", len(training), len(validation))

        run.config |= planned(run.config, plan)
        run.fill({"train#dataset#data": training, "validate#dataset#data": validation})
        torch.manual_seed(run["seed"])
        network = run["network"]
        if run["finetune"]:
            inherit(network, load_tensors(Path(run["bundle_root"]) / WEIGHTS), earlier, plan)
        trainer = run["train#trainer"]
        files = bundle_files(run.bundle, output.resolve().name, run.config, plan, network, cases, surveyed)
        signature = _signature(files["configs/train.json"], run["finetune"], surveyed)

        with exclusive(output):
            if not _claim(output, signature, run["overwrite"]):
                logger.info("%s is already trained with these settings and data", output)
                return
            for name, content in files.items():
                write_whole(output / name, content)
            trainer.run()
            _record(output, signature, finished=True)
            (output / CHECKPOINT).unlink()
        logger.info("The new bundle is in %s", output)
