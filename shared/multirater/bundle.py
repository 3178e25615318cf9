"""Everything that a bundle's configs and networks may name.

Trained bundles are stored with these names and their arguments, so a change to them needs a migration.
"""

from typing import Any

from . import migration
from .evaluation.scores import ScoreCase
from .inference.calibration import load_calibration
from .inference.engine import Predictor
from .inference.outputs import WritePrediction
from .label.choices import map_choices, structure_choices
from .label.serving import (
    ClassInferer,
    HypothesisInferer,
    KeepProbabilities,
    LoadItems,
    Postprocess,
    PrepareCase,
)
from .label.tune import tune
from .losses.confusion import ConfusionLoss
from .losses.segmentation import MultiRaterLoss
from .networks.bayesian import Conv, Stochastic, gaussian_kl
from .networks.blocks import ConvUnit, Decoder, Encoder, conv_block, folded, join, pad_to_multiple, upsample
from .networks.confusion import ConfusionClassifier, ImageConfusionClassifier
from .networks.ensemble import Ensemble
from .networks.omba_unet import OMBAUNet
from .networks.pretrained import PretrainedEncoder
from .networks.segmenter import Segmenter, stack_heads
from .planning.stored import load_plan, stored_plan
from .scripts import Script
from .system.devices import default_device
from .training.batches import PrepareBatch, TrainingInferer, training_loader, validation_loader
from .training.cache import ExampleCache
from .training.classifiers import VoteValidator
from .training.handlers import Checkpoints, Progress
from .training.known_raters import AlignClasses, confusion_prior
from .training.optimizer import KernelMuon, parameter_groups, polynomial_schedule
from .training.validation import Validator
from .transforms.augmentation import Augmentation
from .transforms.load import LoadClassExample, LoadExample
from .workflows.monai_workflow import root, run_in_workflow, started_by_label


def run_training() -> None:
    """The ``run`` of ``train.json``."""
    run_in_workflow("train", tune if started_by_label() else None)


def run_prediction() -> None:
    """The ``run`` of ``inference.json``."""
    run_in_workflow("predict")


def run_evaluation() -> None:
    """The ``run`` of ``evaluate.json``."""
    run_in_workflow("evaluate")


def __getattr__(name: str) -> Any:
    return migration.earlier_name(name, globals())
