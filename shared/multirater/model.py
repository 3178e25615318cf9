"""Using a bundle from Python."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser
from monai.data import MetaTensor

from .data.images import Image, from_array, read_image
from .data.plan import Plan
from .errors import InputError
from .hardware import default_device
from .inference.inferer import HypothesisInferer
from .inference.prediction import Result
from .metrics.arrays import as_array
from .networks.blocks import folded
from .runs.stored import check_format
from .runs.workflow import resolve
from .shipped import find_bundle
from .storage import load_weights


class Model:
    """A bundle's network with its weights, ready to predict. `multirater.load` makes one."""

    def __init__(self, bundle: str | Path, device: str | None = None) -> None:
        root = find_bundle(bundle)
        check_format(root)
        if str(root) not in sys.path:
            sys.path.append(str(root))  # for a network in the bundle's scripts/
        parser = ConfigParser(ConfigParser.load_config_file(root / "configs" / "inference.json"))
        self.plan: Plan = resolve(parser, "plan")
        self.inferer: HypothesisInferer = resolve(parser, "inferer")
        self.device = torch.device(device) if device else default_device()
        network = resolve(parser, "network_def")
        load_weights(network, root / "models" / "model.pt")
        self.network = folded(network).to(self.device)

    def read(self, image: Any) -> Image:
        """What `predict` makes of its ``image``."""
        dims = self.plan.spatial_dims
        paths = image if isinstance(image, Sequence) and not isinstance(image, str) else [image]
        if all(isinstance(path, str | os.PathLike) for path in paths):
            return read_image([Path(path) for path in paths], dims)
        array = as_array(image)
        affine = as_array(image.affine) if isinstance(image, MetaTensor) and image.affine.shape == (4, 4) else None
        if array.ndim > dims and len(array) == self.plan.channels != array.shape[-1]:  # channels first, as in MONAI
            array = array[0] if len(array) == 1 else array.transpose(*range(1, array.ndim), 0)
        return from_array(array, dims, affine)

    def predict(
        self, image: Any, draws: int | None = None, samples: int = 100, seed: int | None = None, amp: bool = True
    ) -> Result:
        """Predict one image, with the same result as the bundle's inference command.

        Args:
            image: a path, a path per channel, or an array with the axes that its file would have: (column, row) for
                a picture. Channels come first or last. Only a MetaTensor brings a spacing and direction with it.
            draws: weight draws, or latent samples; by default, the bundle's number.
            samples: the most that ``result[structure].samples(count)`` will be asked for.
            amp: use bfloat16 where the device has it.
        """
        if draws is not None and not isinstance(draws, int):
            raise InputError(f"draws: expected a whole number, found {draws!r}")
        draws, seed = self.inferer.draws if draws is None else draws, self.inferer.seed if seed is None else seed
        tensor, grid = self.plan.prepare(self.read(image))
        inferer = HypothesisInferer(self.plan, draws, samples, seed=seed, amp=amp)
        return inferer(tensor[None].to(self.device), self.network, [grid])[0]
