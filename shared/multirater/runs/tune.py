"""Training as MONAI Label's stock app asks for it: on one unnamed mask per image, into the bundle's own weights."""

from __future__ import annotations

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from .. import processes
from ..data.cases import Case, MaskFile
from ..data.structures import numbered
from ..data.survey import Surveyed, survey
from ..storage import write_whole
from ..training.handlers import CHECKPOINT
from ..training.losses import ConsensusLoss
from ..weights import WEIGHTS, load_weights
from .workflow import Run, holding

logger = logging.getLogger(__name__)

RATER = "label"
ORIGINAL = WEIGHTS.with_name("model_before_label.pt")
RATE = 0.1  # of the rate for training from scratch


def _surveyed(entries: list[dict[str, str]], spatial_dims: int) -> tuple[Surveyed, ...]:
    names = [Path(entry["image"]).name for entry in entries]
    cases = [
        Case(name, (Path(entry["image"]),), (MaskFile(Path(entry["label"]), RATER),), name)
        for name, entry in zip(names, entries, strict=True)
    ]
    return tuple(survey(cases, spatial_dims))


def _adopt(bundle: Path, output: Path) -> None:
    if not (bundle / ORIGINAL).exists():
        write_whole(bundle / ORIGINAL, (bundle / WEIGHTS).read_bytes(), durable=True)
    write_whole(bundle / WEIGHTS, (output / WEIGHTS).read_bytes(), durable=True)


def tune(run: Run) -> None:
    """Fine-tune what the hypotheses share. The decoders stay as they are, and with them the raters' differences."""
    bundle, output, config = Path(run["bundle_root"]), run.path("output_dir"), run.config
    plan = replace(run["plan"], structures=numbered(run["plan"].structures), raters=[RATER])
    loader, *handlers = config["train"]["handlers"]
    lenient = loader["_target_"] == "CheckpointLoader"  # Label's own, which would pass over keys that do not fit
    values: dict[str, Any] = {"plan": plan, "learning_rate": run["learning_rate"] * RATE}
    values["train#handlers"] = [
        handler | {"board": False} if handler["_target_"].endswith(".Progress") else handler
        for handler in (handlers if lenient else [loader, *handlers])
    ]
    for part in ("train", "validate"):
        values[f"{part}#dataset#data"] = _surveyed(config[part]["dataset"]["data"], plan.spatial_dims)
    run.fill(values if run["network_def"].latent else values | {"loss": ConsensusLoss()})
    torch.manual_seed(run["seed"])
    load_weights(run["network"], Path(loader["load_path"]) if lenient else bundle / WEIGHTS)
    run["network"].freeze()
    with holding(output):
        processes.by_first(lambda: (output / CHECKPOINT).unlink(missing_ok=True))
        run["train#trainer"].run()
        processes.by_first(_adopt, bundle, output)
    logger.info("Fine-tuned %s. The weights from before any of this are in %s", bundle / WEIGHTS, ORIGINAL)
