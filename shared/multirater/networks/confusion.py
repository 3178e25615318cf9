"""A classifier with a confusion matrix per annotator (Tanno et al., CVPR 2019)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..io.weights import watch_loading


class ConfusionClassifier(nn.Module):
    """Gives the log-probability of each true class. The matrices, which start near the identity, serve training.

    >>> network = ConfusionClassifier(monai.networks.nets.DenseNet121(2, 1, 10), classes=10, raters=4)

    Args:
        classifier: any network from an item to `width` numbers.
        shared: one matrix for all raters.
        encoder: from images to the vectors that the classifier takes. An item that is a vector already skips it.
        temperature: divides the log-probabilities outside training.

    Attributes:
        order: which of the classifier's outputs each class is. Known experts may rename them.
    """

    order: Tensor

    def __init__(
        self,
        classifier: nn.Module,
        classes: int,
        raters: int,
        shared: bool = False,
        encoder: nn.Module | None = None,
        temperature: float = 1.0,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.temperature = float(temperature)
        self.classifier = classifier
        self.raters = raters
        self.confusion = nn.Parameter((6 * torch.eye(classes) - 5).repeat(1 if shared else raters, 1, 1))
        self.register_buffer("order", torch.arange(classes))
        watch_loading(self)

    @staticmethod
    def width(classes: int, raters: int) -> int:
        """How many outputs the classifier must have."""
        return classes

    def interpret(self, outputs: Tensor) -> Tensor:
        """From those outputs to log-probabilities."""
        return outputs.log_softmax(dim=1)

    def outputs(self, image: Tensor) -> Tensor:
        """The classifier's `width` numbers for each item."""
        if self.encoder is not None:  # noqa: SIM102, as TorchScript must see this test alone
            if image.dim() > 2:
                image = self.encoder(image)
        return self.classifier(image).flatten(1).float()

    def log_probabilities(self, outputs: Tensor) -> Tensor:
        """Of each true class."""
        interpreted = self.interpret(outputs).index_select(1, self.order)
        return interpreted if self.training else (interpreted / self.temperature).log_softmax(dim=1)

    def forward(self, image: Tensor) -> Tensor:
        return self.log_probabilities(self.outputs(image))

    def matrices(self) -> Tensor:
        """``(raters, true, observed)``, each row adding up to 1."""
        positive = F.softplus(self.confusion)
        return (positive / positive.sum(dim=2, keepdim=True)).expand(self.raters, -1, -1)

    @torch.jit.unused
    def forward_train(self, batch: Any) -> Any:
        """One training pass: the true classes' ``probabilities``, the ``matrices`` and the ``order``."""
        return {"probabilities": self(batch["image"]).exp(), "matrices": self.matrices(), "order": self.order}

    @torch.jit.unused
    def set_matrices(self, raters: Any, matrices: Tensor) -> None:
        """Give some raters these matrices."""
        self.confusion.data[raters] = matrices.to(self.confusion).clamp(min=1e-6).expm1().log()

    @torch.jit.unused
    def rename(self, renaming: Tensor) -> None:
        """Call class ``renaming[c]`` class ``c`` from now on. Each rater's expected labels stay the same."""
        self.order.copy_(self.order[renaming])
        self.confusion.data.copy_(self.confusion.data[:, renaming])


class ImageConfusionClassifier(ConfusionClassifier):
    """Confusion that depends on the image: one more output, its clarity, shifts each rater's odds of being right.

    Attributes:
        sensitivity: per rater, the change in those log-odds for one standard deviation of clarity.
    """

    def __init__(self, classifier: nn.Module, classes: int, raters: int, **options: Any) -> None:
        super().__init__(classifier, classes, raters, **options)
        self.standardise = nn.BatchNorm1d(1, affine=False)
        self.sensitivity = nn.Parameter(torch.full([raters], 0.5))

    @staticmethod
    def width(classes: int, raters: int) -> int:
        return classes + 1

    def interpret(self, outputs: Tensor) -> Tensor:
        return outputs[:, :-1].log_softmax(dim=1)

    @torch.jit.unused
    def forward_train(self, batch: Any) -> Any:
        """Also each image's ``clarity``, and the ``shifts`` of the log-odds as ``(batch, annotations)``."""
        outputs = self.outputs(batch["image"])
        clarity = self.standardise(outputs[:, -1:])
        return {
            "probabilities": self.log_probabilities(outputs).exp(),
            "matrices": self.matrices(),
            "order": self.order,
            "clarity": clarity[:, 0],
            "shifts": clarity * self.sensitivity[batch["rater"]],
        }
