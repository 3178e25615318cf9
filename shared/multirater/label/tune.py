"""Training as MONAI Label's stock app asks for it: on one unnamed mask per image, into the bundle's own weights."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ..data.mask_set import read_mask_set
from ..data.seen_images import SeenImages, image_key
from ..data.structures import numbered
from ..errors import InputError
from ..io.weights import WEIGHTS, load_weights
from ..losses.segmentation import ConsensusLoss
from ..system import processes
from ..system.files import write_atomically
from ..system.outputs import OutputFolder
from ..workflows.mask_training import crop_settings
from ..workflows.run import Run, holding

logger = logging.getLogger(__name__)

RATER = "rater1"  # as a list of cases calls the rater of a single label
ORIGINAL = "models/model_before_label.pt"
RATE = 0.1  # of the rate for training from scratch


def _adopt(bundle: Path, output: Path, seen: SeenImages) -> None:
    if not (bundle / ORIGINAL).exists():
        write_atomically(bundle / ORIGINAL, (bundle / WEIGHTS).read_bytes(), durable=True)
    write_atomically(bundle / WEIGHTS, (output / WEIGHTS).read_bytes(), durable=True)
    for name, content in seen.file().items():
        write_atomically(bundle / name, content)


def tune(run: Run) -> None:
    """Fine-tune what the hypotheses share. The decoders stay as they are, and with them the raters' differences."""
    if run.classifies:
        raise InputError("MONAI Label sent masks, and this bundle learns classes. Train it on a table of labels.")
    bundle = Path(run["bundle_root"])
    output = bundle / "training" / "label"
    plan = replace(run["plan"], structures=numbered(run["plan"].structures), raters=[RATER])
    loader, *handlers = run.config["train"]["handlers"]
    lenient = loader["_target_"] == "CheckpointLoader"  # Label's own, which would skip keys that do not fit
    values: dict[str, Any] = {"plan": plan, "output_dir": output, "learning_rate": run["learning_rate"] * RATE}
    values["train#handlers"] = handlers if lenient else [loader, *handlers]
    listed = run.listed_cases()
    splits = {case.name: case.split for case in reversed(listed)}  # Label may validate on its training images
    listing = list({case.name: replace(case, split=None) for case in listed}.values())
    cases = read_mask_set(listing, run.data_settings, plan.spatial_dims, known=plan.structures).checked().cases
    for part, split in (("train", "train"), ("validate", "val")):
        values[f"{part}#dataset#data"] = tuple(case for case in cases if splits[case.case.name] == split)
    values |= crop_settings(run, plan, cases)
    seen = SeenImages.from_bundle(bundle).with_images((image_key(case), splits[case.case.name]) for case in cases)
    run.fill(values if run["network_def"].latent else values | {"loss": ConsensusLoss()})
    torch.manual_seed(run["seed"])
    load_weights(run["network"], Path(loader["load_path"]) if lenient else bundle / WEIGHTS)
    run["network"].freeze()
    with holding(output):
        processes.by_first(OutputFolder(output, "train", overwrite=True).publish, {})
        run["train#trainer"].run()
        processes.by_first(_adopt, bundle, output, seen)
    logger.info("Fine-tuned %s. The weights from before any of this are in %s", bundle / WEIGHTS, ORIGINAL)
