"""Everything that a bundle's configs and scripts may name.

Trained bundles are stored with these names and their arguments, so they are kept from release to release. What lies
behind them is free to change.
"""

from .data.crowd import Crowd
from .data.votes import Votes
from .evaluation.scores import ScoreCases
from .fusion.annotators import Beliefs
from .fusion.em import posterior
from .inference.classes import BatchPredictor
from .inference.engine import Predictor
from .label.serving import (
    ClassInferer,
    HypothesisInferer,
    KeepChances,
    LoadCase,
    LoadItems,
    SavePrediction,
    map_choices,
    structure_choices,
)
from .label.tune import tune
from .losses.segmentation import MultiRaterLoss
from .networks.bayesian import Conv, Stochastic, gaussian_kl
from .networks.blocks import ConvUnit, Decoder, Encoder, conv_block, folded, join, upsample
from .networks.confusion import ConfusionClassifier, Opinion
from .networks.omba_unet import OMBAUNet
from .networks.plain_unet import PlainUNet
from .networks.segmenter import Labels, Proposal, Segmenter, stack_heads
from .planning.stored import stored_class_plan, stored_plan
from .system.devices import default_device
from .training.annotated import PrepareVotes, VotedImages, vote_loader
from .training.batches import PrepareBatch, TrainingInferer, training_loader, validation_loader
from .training.cache import ExampleCache
from .training.confusion import AlignClasses, ConfusionLoss, VoteValidator, beliefs
from .training.handlers import Checkpoints, Progress
from .training.optimizer import KernelMuon, polynomial_schedule
from .training.validation import Validator
from .transforms.augmentation import Augmentation
from .transforms.load import LoadExample
from .workflows import train_classifier as classifier_training
from .workflows.classify import evaluate_classes, predict_classes
from .workflows.evaluate import evaluate_masks
from .workflows.monai_workflow import root, run_in_workflow, started_by_label
from .workflows.predict import predict_masks
from .workflows.train import train_segmenter

__all__ = [
    "AlignClasses",
    "Augmentation",
    "BatchPredictor",
    "Beliefs",
    "Checkpoints",
    "ClassInferer",
    "ConfusionClassifier",
    "ConfusionLoss",
    "Conv",
    "ConvUnit",
    "Crowd",
    "Decoder",
    "Encoder",
    "ExampleCache",
    "HypothesisInferer",
    "KeepChances",
    "KernelMuon",
    "Labels",
    "LoadCase",
    "LoadExample",
    "LoadItems",
    "MultiRaterLoss",
    "OMBAUNet",
    "Opinion",
    "PlainUNet",
    "Predictor",
    "PrepareBatch",
    "PrepareVotes",
    "Progress",
    "Proposal",
    "SavePrediction",
    "ScoreCases",
    "Segmenter",
    "Stochastic",
    "TrainingInferer",
    "Validator",
    "VoteValidator",
    "VotedImages",
    "Votes",
    "beliefs",
    "classify",
    "conv_block",
    "default_device",
    "evaluate",
    "evaluate_classifier",
    "folded",
    "gaussian_kl",
    "infer",
    "join",
    "map_choices",
    "polynomial_schedule",
    "posterior",
    "root",
    "stack_heads",
    "stored_class_plan",
    "stored_plan",
    "structure_choices",
    "train",
    "train_classifier",
    "training_loader",
    "upsample",
    "validation_loader",
    "vote_loader",
]


def train() -> None:
    """The ``run`` of a segmentation bundle's ``train.json``."""
    run_in_workflow(tune if started_by_label() else train_segmenter, "train.json")


def infer() -> None:
    """The ``run`` of its ``inference.json``."""
    run_in_workflow(predict_masks, "inference.json")


def evaluate() -> None:
    """The ``run`` of its ``evaluate.json``."""
    run_in_workflow(evaluate_masks, "train.json", "evaluate.json")


def train_classifier() -> None:
    """The ``run`` of a classification bundle's ``train.json``."""
    run_in_workflow(tune if started_by_label() else classifier_training.train_classifier, "train.json")


def classify() -> None:
    """The ``run`` of its ``inference.json``."""
    run_in_workflow(predict_classes, "inference.json")


def evaluate_classifier() -> None:
    """The ``run`` of its ``evaluate.json``."""
    run_in_workflow(evaluate_classes, "train.json", "evaluate.json")
