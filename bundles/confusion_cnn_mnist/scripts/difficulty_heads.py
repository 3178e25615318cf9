"""Two other ways from a classifier's outputs to probabilities. The talk names them; these readings are ours."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from multirater.bundle import ConfusionClassifier

SAMPLES = 32


class LogitNoise(ConfusionClassifier):
    """Each logit has a predicted spread, and the softmax is averaged over samples (Kendall and Gal 2017)."""

    noise: Tensor

    def __init__(self, classifier: nn.Module, classes: int, raters: int, **options: Any) -> None:
        super().__init__(classifier, classes, raters, **options)
        self.register_buffer("noise", torch.randn(SAMPLES, 1, classes))  # so that prediction repeats

    @staticmethod
    def width(classes: int, raters: int) -> int:
        return 2 * classes

    def interpret(self, outputs: Tensor) -> Tensor:
        mean, spread = outputs.chunk(2, dim=1)
        noise = torch.randn_like(self.noise) if self.training else self.noise
        return (mean + F.softplus(spread) * noise).log_softmax(dim=2).logsumexp(dim=0).log_softmax(dim=1)


class LossAttenuation(ConfusionClassifier):
    """The logits are divided by a temperature that is predicted for each image."""

    @staticmethod
    def width(classes: int, raters: int) -> int:
        return classes + 1

    def interpret(self, outputs: Tensor) -> Tensor:
        return (outputs[:, 1:] / (F.softplus(outputs[:, :1]) + 0.1)).log_softmax(dim=1)
