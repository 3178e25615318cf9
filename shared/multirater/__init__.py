"""MONAI bundles that learn from experts who disagree."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .model import Model

__version__ = "0.2.0"


def load(bundle: str | Path, device: str | None = None) -> Model:
    """Open a shipped bundle by its name, or any bundle by its folder.

    >>> result = multirater.load("omba_unet_lidc").predict("slice.png", draws=50)
    >>> result.consensus, result.probability, result.disagreement, result.epistemic
    """
    from .model import Model  # imports MONAI, which takes seconds

    return Model(bundle, device)
