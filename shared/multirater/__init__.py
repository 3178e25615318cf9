"""MONAI bundles that learn from experts who disagree."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .workflows.model import Model

__version__ = "0.3.0"


def load(bundle: str | Path, device: str | None = None) -> Model:
    """Open a shipped bundle by its name, or any bundle by its folder.

    >>> result = multirater.load("omba_unet_lidc").predict("slice.png", draws=50)
    >>> result.consensus, result.probability, result.disagreement, result.epistemic
    """
    from .workflows.model import Model  # imports MONAI, which takes seconds

    return Model(bundle, device)


def train(data: Any, output_dir: str | Path, **settings: Any) -> Model:
    """Train a new bundle into ``output_dir``, and open it. A mistake in the data or a setting raises an `InputError`.

    >>> model = multirater.train("DATA", "MINE", epochs=20, **{"loss#base": {"_target_": "DiceFocalLoss"}})

    Args:
        data: a labelled folder, a manifest or table, or a list of dictionaries with an ``image`` and a ``label``.
        settings: those of ``multirater train``. ``bundle`` is the one to start from, and ``config_file`` its overlays.
    """
    from .workflows.commands import run_bundle

    run_bundle("train", data, output_dir=output_dir, **settings)
    return load(Path(output_dir).expanduser(), settings.get("device"))
