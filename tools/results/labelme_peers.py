"""crowd-kit's CrowdLayer and CoNAL on LabelMe, with the bundle's own classifier, optimiser and schedule."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from monai.bundle import ConfigParser
from torch import nn
from torch.nn import functional as F

from multirater.bundle import KernelMuon, polynomial_schedule
from multirater.data.layouts.registry import find_labels
from multirater.scripts import bundle_scripts

from .experiments import MNIST


def peer_accuracies(table: Path, method: str, variant: str, dropout: float, seed: int) -> dict[str, float]:
    """On ``val`` and ``test``.

    Args:
        variant: CrowdLayer's connection and whether it reads logits or probabilities, or CoNAL's regulariser.
    """
    from crowdkit.learning import CoNAL, CrowdLayer

    config, listed = ConfigParser.load_config_file(MNIST / "configs/train.json"), find_labels(table)
    training = listed.labelled()
    votes, features = training.votes, torch.tensor(np.array([np.load(item.path) for item in training.cases]))
    torch.manual_seed(seed)
    sizes = {"spatial_dims": 0, "in_channels": features.shape[1], "out_channels": votes.classes, "dropout": dropout}
    with bundle_scripts(MNIST):
        classifier = ConfigParser({"own": config["network_def"]["classifier"] | sizes}).get_parsed_content("own")
    connection, _, reads = variant.partition(" on ")
    layer = (
        CoNAL(votes.classes, votes.raters) if method == "CoNAL" else CrowdLayer(votes.classes, votes.raters, connection)
    )

    def loss(chosen: np.ndarray) -> torch.Tensor:
        own, inputs = votes.on_items(chosen), features[chosen]
        logits, raters, said = classifier(inputs)[own.item], torch.from_numpy(own.rater), torch.from_numpy(own.label)
        if method != "CoNAL":
            return F.cross_entropy(layer(logits if reads == "logits" else logits.softmax(dim=1), raters), said)
        apart = (layer.annotator_confusion_matrices - layer.common_confusion_matrix).flatten(1).add(1e-8).norm(dim=1)
        return F.cross_entropy(layer(inputs[own.item], logits, raters), said) - float(variant) * apart.sum()

    loss(np.arange(2))  # CoNAL sizes a layer on first use
    optimizer = KernelMuon(nn.ModuleList([classifier]), config["learning_rate"])
    optimizer.add_param_group({"params": [own for own in layer.parameters() if own.requires_grad], "weight_decay": 0})
    epochs = config["epochs"]
    steps, rng = epochs * config["epoch_steps"], np.random.default_rng(seed)
    schedule = polynomial_schedule(optimizer, epochs, config["epoch_steps"])
    for _ in range(steps):
        optimizer.zero_grad()
        loss(rng.choice(votes.items, config["batch_size"], replace=False)).backward()
        optimizer.step()
        schedule.step()
    classifier.eval()
    found = {}
    for split in ("val", "test"):
        items = [item for item in listed.cases if item.split == split]
        said = classifier(torch.tensor(np.array([np.load(item.path) for item in items]))).argmax(dim=1)
        found[split] = float(np.mean([listed.classes[k] == item.truth for k, item in zip(said, items, strict=True)]))
    return found
