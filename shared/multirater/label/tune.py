"""Training as MONAI Label's stock app asks for it: on one unnamed mask per image, into the bundle's own weights."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from ..data.fingerprints import CaseFingerprint
from ..data.mask_set import read_mask_set
from ..data.seen_images import SeenImages, image_key
from ..data.structures import numbered
from ..errors import InputError
from ..inference.calibration import CALIBRATION
from ..inference.raters import choose_raters
from ..io.weights import WEIGHTS, load_weights
from ..losses.keeping import KeepingLoss
from ..losses.segmentation import ConsensusLoss
from ..networks.blocks import folded
from ..system import processes
from ..system.files import write_atomically
from ..system.outputs import OutputFolder
from ..training.batches import Batch
from ..workflows.calibrate import calibrate
from ..workflows.mask_training import crop_settings, drawn_structures
from ..workflows.run import Run, holding

logger = logging.getLogger(__name__)

RATER = "rater1"  # as a list of cases calls the rater of a single label
ORIGINALS = {CALIBRATION: "models/calibration_before_label.json", WEIGHTS: "models/model_before_label.pt"}
RATE = 0.1  # of the rate for training from scratch


@dataclass(frozen=True)
class ByEveryRater:
    """Gives a batch's one mask to each of some raters, since embeddings predict only for a batch's own raters."""

    raters: Sequence[int]

    def __call__(self, batch: Batch) -> Batch:
        masks = {key: batch[key].repeat_interleave(len(self.raters), dim=2) for key in ("label", "present")}
        return batch | masks | {"rater": batch["rater"].new_tensor(self.raters).expand(len(batch["rater"]), -1)}


def _members(network: Any) -> list[Any]:
    return list(getattr(network, "members", [network]))


def _start(run: Run, weights: Path) -> None:
    """Load the weights, and hold what one unnamed mask cannot teach: the raters' heads, and unlabelled structures."""
    network, trainer, raters = run["network"], run["train#trainer"], run["plan"].raters
    load_weights(network, weights)
    network.freeze()
    if network.has_embeddings:
        voting: Any = choose_raters(_members(network), raters, ())[1]
        trainer.prepare_batch.transforms.append(ByEveryRater(list(map(raters.index, voting.raters))))
    unlabelled = [k for k, name in enumerate(run["plan"].structures) if name in run["train#preprocessing"].unlabelled]
    if unlabelled and network.named:
        trainer.loss_function = KeepingLoss(trainer.loss_function, folded(network), (), unlabelled)


def _held_out(cases: Sequence[CaseFingerprint], seen: SeenImages) -> list[CaseFingerprint]:
    """The cases of the patients whom neither this run nor an earlier one trained on."""
    splits = seen.splits_of(cases)
    trained_on = {case.case.patient for case, split in zip(cases, splits, strict=True) if split == "train"}
    return [case for case in cases if case.case.patient not in trained_on]


def _adopt(run: Run, bundle: Path, output: Path, cases: Sequence[CaseFingerprint], seen: SeenImages) -> None:
    """Put the new weights in place, with their own calibration or with none."""
    weights = (output / WEIGHTS).read_bytes()
    load_weights(run["network"], output / WEIGHTS)
    network = folded(run["network"])
    calibration = calibrate(run, _members(network)[0], _held_out(cases, seen), lambda _: network)
    if not (bundle / ORIGINALS[WEIGHTS]).exists():
        for name in (name for name in ORIGINALS if (bundle / name).exists()):
            write_atomically(bundle / ORIGINALS[name], (bundle / name).read_bytes(), durable=True)
    (bundle / CALIBRATION).unlink(missing_ok=True)
    for name, content in (
        seen.file() | {WEIGHTS: weights} | (calibration.file(weights) if calibration else {})
    ).items():
        write_atomically(bundle / name, content, durable=True)


def tune(run: Run) -> None:
    """Fine-tune what the hypotheses share. The decoders stay as they are, and with them the raters' differences."""
    if run.classifies:
        raise InputError("MONAI Label's stock app sends masks, and this bundle learns classes. Use multirater label.")
    bundle = Path(run["bundle_root"])
    output = bundle / "training" / "label"
    plan = replace(run["plan"], structures=numbered(run["plan"].structures))
    loader, *handlers = run.config["train"]["handlers"]
    lenient = loader["_target_"] == "CheckpointLoader"  # Label's own, which would skip keys that do not fit
    values: dict[str, Any] = {"plan": plan, "output_dir": output, "learning_rate": run["learning_rate"] * RATE}
    values["train#handlers"] = handlers if lenient else [loader, *handlers]
    listed = run.listed_cases()
    splits = {case.name: case.split for case in reversed(listed)}  # Label may validate on its training images
    listing = list({case.name: replace(case, split=None) for case in listed}.values())
    data = read_mask_set(listing, run.data_settings, plan.spatial_dims, known=plan.structures).checked()
    cases = data.cases
    for part, split in (("train", "train"), ("validate", "val")):
        values[f"{part}#dataset#data"] = tuple(case for case in cases if splits[case.case.name] == split)
    values["train#preprocessing#unlabelled"] = tuple(plan.structures.keys() - drawn_structures(data).keys())
    values["train#preprocessing#plan"] = replace(plan, raters=[RATER])
    values |= crop_settings(run, plan, cases)
    seen = SeenImages.from_bundle(bundle).with_images((image_key(case), splits[case.case.name]) for case in cases)
    run.fill(values if run["network_def"].latent else values | {"loss": ConsensusLoss()})
    torch.manual_seed(run["seed"])
    _start(run, Path(loader["load_path"]) if lenient else bundle / WEIGHTS)
    with holding(output):
        processes.by_first(OutputFolder(output, "train", overwrite=True).publish, {})
        run["train#trainer"].run()
        processes.by_first(_adopt, run, bundle, output, cases, seen)
    logger.info("Fine-tuned %s. The weights from before any of this are in %s", bundle / WEIGHTS, ORIGINALS[WEIGHTS])
