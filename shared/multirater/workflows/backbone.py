"""``--backbone``: a pretrained encoder before the classifier, and the features that a frozen one gives."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from ..data.label_set import LabelSet
from ..errors import InputError, refusing
from ..inference.classes import fingerprints
from ..io.weights import WEIGHTS, load_tensors
from ..networks.pretrained import PretrainedEncoder, load_backbone
from ..planning.class_plan import ClassPlan
from ..system.devices import reduced_precision
from ..system.workers import each_result
from .run import Run

logger = logging.getLogger(__name__)

TARGET = "multirater.bundle.PretrainedEncoder"
IMAGES_AT_ONCE = 8


def take_encoder(run: Run) -> tuple[dict[str, Any], PretrainedEncoder] | None:
    """The config and the loaded encoder of ``--backbone``, or else of the bundle. It leaves the run's config."""
    name, stored = run.text.get("backbone"), run.config["network_def"].pop("encoder", None)
    if name and run["finetune"]:
        if not stored:
            raise InputError("The bundle to fine-tune has no backbone. Leave out either --backbone or --finetune.")
        logger.warning("Fine-tuning keeps the bundle's backbone, so --backbone has no effect")
    if name and not run["finetune"]:
        arguments, weights = load_backbone(name)
    elif stored:
        arguments = {key: value for key, value in stored.items() if key != "_target_"}
        earlier = load_tensors(Path(run["bundle_root"]) / WEIGHTS)
        weights = {key.removeprefix("encoder."): earlier[key] for key in earlier if key.startswith("encoder.")}
    else:
        return None
    arguments["frozen"] = run["freeze"]
    encoder = PretrainedEncoder(**arguments)
    encoder.load_state_dict(weights)
    return {"_target_": TARGET, **arguments}, encoder.to(run["device"])


@torch.no_grad()
def feature_count(run: Run, encoder: PretrainedEncoder, plan: ClassPlan) -> int:
    """The length of the encoder's vectors. Items that it cannot take are refused."""
    if plan.spatial_dims != 2 or plan.channels not in (1, 3):
        raise InputError(
            f"A backbone takes 2D grey or colour images, but the data has {plan.describe()[-1].lower()}. "
            "Train without --backbone."
        )
    with refusing("The backbone fails on an image", "Give an image encoder, such as facebook/dinov2-small."):
        return encoder(torch.zeros(1, plan.channels, *plan.size, device=run["device"])).shape[1]


@torch.no_grad()
def encoded(run: Run, encoder: PretrainedEncoder, plan: ClassPlan, labels: LabelSet) -> LabelSet:
    """The same cases with their features as their arrays, and with the fingerprints of their images."""
    device = torch.device(run["device"])
    logger.info("Computing the backbone's features of %d images", len(labels))
    images: Iterator[Any] = each_result(plan.load, labels.cases, "Encoding")
    keys, vectors = [], []
    while batch := list(islice(images, IMAGES_AT_ONCE)):
        keys += fingerprints(batch)
        with reduced_precision(device, run["amp"]):
            vectors += list(encoder(torch.stack(list(map(torch.from_numpy, batch))).to(device)).cpu().numpy())
    cases = [replace(case, array=vector) for case, vector in zip(labels.cases, vectors, strict=True)]
    return replace(labels, cases=cases, image_keys={case.name: key for case, key in zip(cases, keys, strict=True)})
