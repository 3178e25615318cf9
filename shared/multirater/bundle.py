"""Everything that a bundle's configs and scripts may name.

Trained bundles are stored with these names and their arguments, so they are kept from release to release. What lies
behind them is free to change.
"""

from .data.transforms import LoadCase, LoadExample
from .hardware import default_device
from .inference.engine import Predictor
from .inference.inferer import HypothesisInferer
from .inference.outputs import SavePrediction
from .networks.bayesian import Conv, Stochastic, gaussian_kl
from .networks.blocks import ConvUnit, Decoder, Encoder, conv_block, join, upsample
from .networks.omba_unet import OMBAUNet
from .networks.plain_unet import PlainUNet
from .networks.segmenter import Labels, Proposal, Segmenter, stack_heads
from .reports.scores import ScoreCases
from .runs.evaluate import evaluate
from .runs.infer import infer
from .runs.stored import stored_plan
from .runs.train import train
from .runs.workflow import root
from .training.augmentation import Augmentation
from .training.batches import ExampleCache, PrepareBatch, TrainingInferer, training_loader, validation_loader
from .training.handlers import Checkpoints, Progress
from .training.losses import MultiRaterLoss
from .training.optimizer import KernelMuon, polynomial_schedule
from .training.validation import Validator

__all__ = [
    "Augmentation",
    "Checkpoints",
    "Conv",
    "ConvUnit",
    "Decoder",
    "Encoder",
    "ExampleCache",
    "HypothesisInferer",
    "KernelMuon",
    "Labels",
    "LoadCase",
    "LoadExample",
    "MultiRaterLoss",
    "OMBAUNet",
    "PlainUNet",
    "Predictor",
    "PrepareBatch",
    "Progress",
    "Proposal",
    "SavePrediction",
    "ScoreCases",
    "Segmenter",
    "Stochastic",
    "TrainingInferer",
    "Validator",
    "conv_block",
    "default_device",
    "evaluate",
    "gaussian_kl",
    "infer",
    "join",
    "polynomial_schedule",
    "root",
    "stack_heads",
    "stored_plan",
    "train",
    "training_loader",
    "upsample",
    "validation_loader",
]
