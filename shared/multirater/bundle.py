"""Everything that a bundle's configs and scripts may name.

Trained bundles are stored with these names and their arguments, so they are kept from release to release. What lies
behind them is free to change.
"""

from .data.transforms import LoadExample
from .data.votes import Votes
from .fusion.annotators import Beliefs
from .fusion.em import posterior
from .hardware import default_device
from .inference.classes import BatchPredictor
from .inference.engine import Predictor
from .networks.bayesian import Conv, Stochastic, gaussian_kl
from .networks.blocks import ConvUnit, Decoder, Encoder, conv_block, folded, join, upsample
from .networks.confusion import ConfusionClassifier, Opinion
from .networks.omba_unet import OMBAUNet
from .networks.plain_unet import PlainUNet
from .networks.segmenter import Labels, Proposal, Segmenter, stack_heads
from .reports.scores import ScoreCases
from .runs.classify import classify, evaluate_classifier
from .runs.evaluate import evaluate
from .runs.infer import infer
from .runs.stored import stored_class_plan, stored_plan
from .runs.train import train
from .runs.train_classifier import train_classifier
from .runs.workflow import root
from .serving import (
    ClassInferer,
    HypothesisInferer,
    KeepChances,
    LoadCase,
    LoadItems,
    SavePrediction,
    map_choices,
    structure_choices,
)
from .simulation.annotators import Crowd
from .training.annotated import PrepareVotes, VotedImages, vote_loader
from .training.augmentation import Augmentation
from .training.batches import PrepareBatch, TrainingInferer, training_loader, validation_loader
from .training.cache import ExampleCache
from .training.confusion import AlignClasses, ConfusionLoss, VoteValidator, beliefs
from .training.handlers import Checkpoints, Progress
from .training.losses import MultiRaterLoss
from .training.optimizer import KernelMuon, polynomial_schedule
from .training.validation import Validator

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
