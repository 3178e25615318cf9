"""The weights from which training on masks starts, and which of them it may change."""

from pathlib import Path

from ..io.weights import WEIGHTS, load_tensors
from ..losses.keeping import KeepingLoss
from ..networks.blocks import folded
from ..networks.ensemble import member_weights
from ..training.finetuning import hold_embeddings, inherit, train_only_new
from .mask_results import anchor
from .run import Run
from .training_data import TrainingData


def start_network(run: Run, data: TrainingData) -> None:
    """Give a filled run's network the weights to start from, and hold what this data cannot teach it."""
    network, plan, team = run["network"], data.plan, data.team
    anchor(run, plan, network)
    if not run["finetune"]:
        return
    weights = load_tensors(Path(run["bundle_root"]) / WEIGHTS)
    members = getattr(network, "members", [network])
    for number, member in enumerate(members):
        inherit(member, member_weights(weights, number), run.stored_plan, plan, team.starts if team else {})
    if team and team.only_new:
        for member in members:
            train_only_new(member, len(team.known))
    if not run["epochs"] or (team and team.only_new):
        return
    active = {label.rater for case in data.splits["train"] for label in case.labels}
    absent = [number for number, rater in enumerate(plan.raters) if rater not in active] if team else []
    if network.has_embeddings:
        hold_embeddings(network, absent)
        absent = []
    unlabelled = [k for k, name in enumerate(plan.structures) if name in run["train#preprocessing"].unlabelled]
    if (absent or unlabelled) and not network.latent:
        trainer = run["train#trainer"]
        trainer.loss_function = KeepingLoss(trainer.loss_function, folded(network), absent, unlabelled)
