"""A bundle's transforms and inferers as MONAI Label uses them.

Label runs no engine. It iterates over ``preprocessing`` and ``postprocessing``, calls each step with its request, and
gives the inferer one tensor. So each of ours also iterates, to a step that answers a request with the same result as
the command, and the item travels in that tensor's metadata.
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor

from ..data.cases import UNNAMED, Case
from ..data.structures import is_inside
from ..errors import InputError
from ..inference import classes, inferer, outputs, postprocessing
from ..inference.prediction import Result
from ..io.formats import read_file
from ..io.image import Image
from ..io.points import Mark
from ..networks.blocks import folded
from ..planning.class_plan import read_item
from ..planning.plan import Plan
from ..planning.stored import escape
from ..transforms import load as transforms

Request = dict[str, Any]

ITEM = "multirater_item"
SCALES = {"probability": 255, "disagreement": 1020, "epistemic": 1020}  # viewers cast to 8 bits
ALL = "all"
OUTPUTS = ("labels", "pred")  # Label restores the metadata's first output, which must exist, but writes "pred"


def map_choices(plan: Plan) -> list[str]:
    """What a request may ask for as its ``map``."""
    return ["consensus", *SCALES, *([] if plan.anonymous else (escape(f"rater_{rater}") for rater in plan.raters))]


def structure_choices(plan: Plan) -> list[str]:
    """What a request may ask for as its ``structure``."""
    return [ALL, *map(escape, plan.structures)]


def _option(request: Request, name: str, default: str) -> str:
    """A drop-down arrives whole when nothing was chosen."""
    value = request.get(name) or default
    return str(value[0] if isinstance(value, list) else value)


def _chosen(request: Request, name: str, choices: list[str]) -> str:
    wanted = _option(request, name, choices[0])
    for choice in choices:
        if wanted in (choice, escape(choice)):
            return choice
    raise InputError(f"There is no {name} called {wanted!r}. Choose one of {', '.join(choices)}.")


def _plan_for(request: Request, plan: Any) -> Any:
    is_assumed = _option(request, "assume_hounsfield", "").lower() == "true"
    return replace(plan, assume_hounsfield=True) if is_assumed else plan


def _with_item(request: Request, item: dict[str, Any]) -> Request:
    source = item["source"]
    affine = source.affine if isinstance(source, Image) else None
    return request | {"image": MetaTensor(torch.zeros(1), meta={ITEM: item, "original_affine": affine})}


def _as_label_writes(array: np.ndarray, source: Image | np.ndarray) -> np.ndarray:
    """Of two axes for a PNG or TIFF image, and of three wherever the affine must be written."""
    flat = not isinstance(source, Image) or (source.affine is None and source.voxels.shape[3] == 1)
    return array.reshape(array.shape[:2]) if flat else array.reshape((*array.shape, 1)[:3])


def _scan(path: Path) -> Image:
    """A volume, or a slice as a volume of one."""
    try:
        return read_file(path, 3)
    except InputError:
        image = read_file(path, 2)
        return replace(image, shape=image.voxels.shape[1:], spatial_dims=3)


class LabelStep:
    """Iterates to its ``_step``, which takes Label's request and returns it with more keys."""

    def __iter__(self: Any) -> Iterator[Callable[[Request], Request]]:
        yield self._step


class PrepareCase(transforms.PrepareCase, LabelStep):
    __doc__ = transforms.PrepareCase.__doc__

    def _step(self, request: Request) -> Request:
        """For a bundle with a tracker, each click in ``foreground`` is a voxel to start from."""
        path = Path(request["image_path"])
        plan = _plan_for(request, self.plan)
        item = {"structures": self.plan.structures, "draws": request.get("draws")}
        if self.tracker and (clicks := request.get("foreground")):
            source = _scan(path)
            marks = [Mark.within(source, click, "foreground") for click in clicks]
            item |= replace(self, plan=plan).at_points(source, marks)
        else:
            item |= transforms.prepared(plan, read_file(path, plan.spatial_dims))
        return _with_item(request, item)


class LoadItems(classes.LoadItems, LabelStep):
    __doc__ = classes.LoadItems.__doc__

    def _step(self, request: Request) -> Request:
        path = Path(request["image_path"])
        source = read_item(Case(path.name, {UNNAMED: path}), self.plan.spatial_dims)
        image = _plan_for(request, self.plan).prepare(source)
        return _with_item(request, {"source": source, "image": image, "classes": self.plan.classes})


def _requested(inputs: torch.Tensor, network: Any) -> dict[str, Any] | None:
    """The item, if the call comes from Label. It loads weights leniently, and would answer from random ones."""
    if not isinstance(inputs, MetaTensor) or ITEM not in inputs.meta:
        return None
    if network.unmatched:
        raise InputError(f"model.pt does not fit network_def at {network.unmatched}. Use the config that trained it.")
    return dict(inputs.meta[ITEM])


class HypothesisInferer(inferer.HypothesisInferer):
    __doc__ = inferer.HypothesisInferer.__doc__

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> list[Result]:
        if (item := _requested(inputs, network)) is None:
            return super().__call__(inputs, network, *args, **kwargs)
        draws = self.draws if item["draws"] is None else item["draws"]
        for_request = copy.copy(self)
        for_request.draws = inferer.checked_count("draws", int(draws) if str(draws).isdecimal() else draws)
        return [for_request.predict(item, folded(network))]


class ClassInferer(classes.ClassInferer):
    __doc__ = classes.ClassInferer.__doc__

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> np.ndarray:
        if (item := _requested(inputs, network)) is None:
            return super().__call__(inputs, network)
        return super().__call__(item["image"][None], folded(network))


class Postprocess(postprocessing.Postprocess, LabelStep):
    __doc__ = postprocessing.Postprocess.__doc__

    def _step(self, request: Request) -> Request:
        """Masks are numbered by structure, inner ones on top. A map is the highest over the structures, in 8 bits."""
        item = request["image"].meta[ITEM]
        result = self(request)["pred"]
        first = next(iter(result.values()))
        name = _chosen(request, "map", ["consensus", *SCALES, *first.names])
        wanted = _chosen(request, "structure", [ALL, *result])
        answer = np.zeros(first.grid.shape, np.uint8, order="F")
        structures = item["structures"]
        depths = {key: sum(is_inside(structures[key], other) for other in structures.values()) for key in result}
        for key in sorted(result if wanted == ALL else [wanted], key=depths.__getitem__):
            if name in SCALES:
                np.maximum(answer, (getattr(result[key], name) * SCALES[name]).round(), answer, casting="unsafe")
            else:
                answer[result[key].mask(["consensus", *first.names].index(name))] = list(result).index(key) + 1
        summaries = {key: outputs.summary(result[key], result[key].sampling.max_samples) for key in result}
        report = {"map": name, "scale": SCALES.get(name, 1), "structures": summaries}
        report["epistemic"] = max(summary["epistemic"] for summary in summaries.values())
        masks = dict.fromkeys(OUTPUTS, _as_label_writes(answer, item["source"]))
        geometry = {"affine": request["image"].meta["original_affine"]}
        return request | masks | {"pred_meta_dict": geometry, "result": report}


class KeepProbabilities(LabelStep):
    """A classifier's ``postprocessing``: keeps what is `Classified` of a batch."""

    def __init__(self, bundle_root: str = "") -> None:
        name = Path(bundle_root).name.lower()
        self.wants_scores = "classification" in name and "segmentation" not in name  # Label goes by the folder's name

    def __call__(self, data: dict[str, Any]) -> classes.Classified:
        names = [item.name for item in data["items"]]
        return classes.Classified(names, classes.fingerprints(data["image"].numpy()), data["faults"], data["pred"])

    def _step(self, request: Request) -> Request:
        """An image filled with the class's number, and the probabilities beside it."""
        item, probabilities = request["image"].meta[ITEM], request["pred"]
        if self.wants_scores:
            return request | {"pred": MetaTensor(probabilities)}
        source = item["source"]
        shape = source.shape if isinstance(source, Image) else (1, 1)
        filled = np.full(shape, probabilities.argmax(), np.min_scalar_type(len(probabilities)))
        classification = classes.Classification.from_probabilities(item["classes"], probabilities)
        return request | {"pred": _as_label_writes(filled, source), "result": asdict(classification)}
