"""Using a bundle from Python."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.bundle import ConfigParser
from monai.data import MetaTensor

from ..data.cases import UNNAMED, Case
from ..data.channels import IMAGE, by_channel, match_channels
from ..errors import InputError
from ..inference.classes import Classification, ClassInferer
from ..inference.inferer import HypothesisInferer
from ..io.formats import image_stem, read_image
from ..io.image import Image, from_array
from ..io.names import squeezed_name
from ..io.points import Point, marks, read_points
from ..io.weights import WEIGHTS, load_weights
from ..metrics.arrays import as_array
from ..migration import current_format
from ..networks.blocks import folded
from ..planning.class_plan import ClassPlan, read_item
from ..scripts import bundle_scripts
from ..shipped import find_bundle
from ..system.devices import default_device
from ..transforms.load import prepared
from .fit import warn_if_unfinished
from .run import read_configs, resolve


def open_bundle(root: Path) -> tuple[ConfigParser, torch.nn.Module]:
    """A bundle's inference config, and its network with the weights loaded strictly."""
    root = current_format(root)
    parser = ConfigParser(read_configs(root, ["inference.json"]) | {"bundle_root": str(root)})
    with bundle_scripts(root):
        resolve(parser, "postprocessing")
        network = resolve(parser, "network_def")
    load_weights(network, root / WEIGHTS)
    return parser, network


def _points(points: Any) -> list[Point]:
    if isinstance(points, str | os.PathLike):
        return read_points(Path(points))
    positions = np.atleast_2d(as_array(points))
    if positions.shape[1:] != (3,) or not len(positions) or not np.isfinite(positions).all():
        raise InputError(f"points has the shape {positions.shape}. Give a file, or (count, 3) RAS positions in mm.")
    return [Point(tuple(position), f"points[{index}]") for index, position in enumerate(positions.tolist())]


def _in_channel_order(paths: list[Path], names: Sequence[str] | None) -> list[Path]:
    """By name wherever the files' names say which channel they are; otherwise as given."""
    channels = by_channel(paths)
    has_prefix = any(IMAGE.fullmatch(image_stem(path.name)) for path in paths)
    are_named = has_prefix or not channels.keys().isdisjoint(names or ())
    return match_channels(channels, names) if are_named else paths


class Model:
    """A bundle's network with its weights, ready to predict. `multirater.load` makes one."""

    def __init__(self, bundle: str | Path, device: str | None = None) -> None:
        root = find_bundle(bundle)
        parser, network = open_bundle(root)
        warn_if_unfinished(root)
        self.plan = resolve(parser, "plan")
        self.preprocessing = resolve(parser, "preprocessing")
        self.inferer = resolve(parser, "inferer")
        self.draws = parser.get("draws") and resolve(parser, "draws")
        self.postprocessing = resolve(parser, "postprocessing")
        self.device = torch.device(device) if device else default_device()
        self.network = folded(network).to(self.device)

    def read(self, image: Any, spatial_dims: int | None = None) -> Image:
        """What `predict` makes of its ``image``."""
        dims = spatial_dims or self.plan.spatial_dims
        names = getattr(self.plan, "channel_names", None)
        if isinstance(image, Mapping):
            return read_image(match_channels({squeezed_name(k): Path(v) for k, v in image.items()}, names), dims)
        paths = image if isinstance(image, Sequence) and not isinstance(image, str) else [image]
        if paths and all(isinstance(path, str | os.PathLike) for path in paths):
            return read_image(_in_channel_order(list(map(Path, paths)), names), dims)
        array = as_array(image)
        affine = as_array(image.affine) if isinstance(image, MetaTensor) and image.affine.shape == (4, 4) else None
        if array.ndim > dims and len(array) == self.plan.channels != array.shape[-1]:  # channels first, as in MONAI
            array = array[0] if len(array) == 1 else array.transpose(*range(1, array.ndim), 0)
        return from_array(array, dims, affine)

    def _classify(self, image: Any, plan: ClassPlan) -> Classification:
        if plan.spatial_dims:
            source: Any = self.read(image)
        elif isinstance(image, str | os.PathLike):
            source = read_item(Case("image", {UNNAMED: Path(image)}), 0)
        else:
            source = read_item(Case("image", {UNNAMED: Path("image")}, array=as_array(image)), 0)
        (probabilities,) = ClassInferer(plan)(plan.prepare(source)[None], self.network)
        return Classification.from_probabilities(plan.classes, probabilities)

    def predict(
        self,
        image: Any,
        draws: int | None = None,
        samples: int = 100,
        seed: int | None = None,
        amp: bool = True,
        points: Any = None,
        exact: bool = False,
        assume_hounsfield: bool = False,
        calibrate: bool = True,
        raters: Sequence[str] = (),
    ) -> Any:
        """Predict one image, as the bundle's inference command does: a `Result`, or a classifier's `Classification`.

        Args:
            image: a path, a list or dictionary with a path per channel, or an array with the axes that its file would
                have: (column, row) for PNG. Channels come first or last. Only a MetaTensor brings its geometry.
            draws: weight draws, or latent samples; by default, the bundle's number.
            samples: the most that ``result[structure].samples(count)`` will be asked for.
            amp: use bfloat16 where the device has it.
            points: nodules in a whole CT, as a file or as ``(count, 3)`` RAS positions in mm.
            exact: sample even where the first draws find certain background.
            assume_hounsfield: do not check that a CT is in Hounsfield units.
            calibrate: False gives the votes of thresholded draws, as in the paper.
            raters: names whose masks are wanted, where the bundle has too many to predict them all.
        """
        plan = replace(self.plan, assume_hounsfield=True) if assume_hounsfield else self.plan
        if isinstance(plan, ClassPlan):
            return self._classify(image, plan)
        draws, seed = self.draws if draws is None else draws, self.inferer.seed if seed is None else seed
        calibration = self.inferer.calibration if calibrate else None
        inferer = HypothesisInferer(plan, draws, samples, 0, seed, amp, exact, calibration, raters)
        if points is None:
            item = prepared(plan, self.read(image))
        else:
            source = self.read(image, 3)
            item = replace(self.preprocessing, plan=plan).at_points(source, marks(_points(points), source))
        return self.postprocessing({"pred": inferer.predict(item, self.network)})["pred"]
