"""crowd-kit's and cleanlab's methods for crowd labels. Each gives ``(items, classes)`` probabilities."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from monai.bundle import ConfigParser
from torch import nn
from torch.nn import functional as F

from multirater.bundle import KernelMuon, parameter_groups, polynomial_schedule
from multirater.data.cases import Case
from multirater.data.label_set import LabelSet
from multirater.scripts import bundle_scripts

from .experiments import MNIST

CONAL_REGULARISER = 1e-4


def _frame(labels: LabelSet) -> pd.DataFrame:
    return pd.DataFrame({"task": labels.votes.item, "worker": labels.votes.rater, "label": labels.votes.label})


def _features(items: Sequence[Case]) -> np.ndarray:
    return np.array([item.array for item in items])


def aggregated(method: str, labels: LabelSet) -> np.ndarray:
    """By one of ``crowdkit.aggregation``, with its defaults."""
    from crowdkit import aggregation

    table = getattr(aggregation, method)().fit_predict_proba(_frame(labels))
    return table.reindex(index=range(len(labels)), columns=range(len(labels.classes))).fillna(0).to_numpy(float)


def crowdlab(labels: LabelSet) -> np.ndarray:
    """With a logistic regression on the vote, cross-validated as in cleanlab's tutorial.

    CROWDLAB gives only its label's probability, so the other classes get none.
    """
    from cleanlab.multiannotator import get_label_quality_multiannotator, get_majority_vote_label
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict
    from sklearn.preprocessing import scale

    wide = _frame(labels).pivot_table(index="task", columns="worker", values="label", aggfunc="first")
    np.random.seed(0)  # noqa: NPY002, as cleanlab breaks ties with it
    vote = get_majority_vote_label(wide)
    classifier = LogisticRegression(max_iter=1000)
    held_out = cross_val_predict(classifier, scale(_features(labels.cases)), vote, method="predict_proba")
    quality = get_label_quality_multiannotator(wide, held_out, verbose=False)["label_quality"]
    chosen = np.eye(len(labels.classes))[quality["consensus_label"].to_numpy(int)]
    return chosen * quality[["consensus_quality_score"]].to_numpy()


def crowd_network(method: str, labels: LabelSet, items: Sequence[Case], seed: int) -> np.ndarray:
    """For other ``items``, by CrowdLayer or CoNAL on the bundle's own classifier, optimiser and schedule."""
    from crowdkit.learning import CoNAL, CrowdLayer

    config = ConfigParser.load_config_file(MNIST / "configs/train.json")
    votes, features = labels.votes, torch.tensor(_features(labels.cases))
    torch.manual_seed(seed)
    sizes = {"spatial_dims": 0, "in_channels": features.shape[1], "out_channels": votes.classes}
    with bundle_scripts(MNIST):
        classifier = ConfigParser({"network": config["network_def"]["classifier"] | sizes}).get_parsed_content(
            "network"
        )
    layer = CoNAL(votes.classes, votes.raters) if method == "CoNAL" else CrowdLayer(votes.classes, votes.raters, "vw+b")

    def loss(chosen: np.ndarray) -> torch.Tensor:
        batch, inputs = votes.on_items(chosen), features[chosen]
        logits = classifier(inputs)[batch.item]
        raters, observed = torch.from_numpy(batch.rater), torch.from_numpy(batch.label)
        if method != "CoNAL":
            return F.cross_entropy(layer(logits, raters), observed)
        apart = (layer.annotator_confusion_matrices - layer.common_confusion_matrix).flatten(1).add(1e-8).norm(dim=1)
        return F.cross_entropy(layer(inputs[batch.item], logits, raters), observed) - CONAL_REGULARISER * apart.sum()

    loss(np.arange(2))  # CoNAL sizes a layer on first use
    optimizer = KernelMuon(parameter_groups(nn.ModuleList([classifier])), config["learning_rate"])
    optimizer.add_param_group(
        {"params": [each for each in layer.parameters() if each.requires_grad], "weight_decay": 0}
    )
    schedule = polynomial_schedule(optimizer, config["epochs"], config["epoch_steps"])
    rng = np.random.default_rng(seed)
    for _ in range(config["epochs"] * config["epoch_steps"]):
        optimizer.zero_grad()
        loss(rng.choice(votes.items, config["batch_size"], replace=False)).backward()
        optimizer.step()
        schedule.step()
    return classifier.eval()(torch.tensor(_features(items))).softmax(dim=1).detach().numpy()
