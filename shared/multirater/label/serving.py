"""A bundle's transforms and inferers as MONAI Label uses them.

Label runs no engine. It iterates over ``preprocessing`` and ``postprocessing``, calls each step with its request, and
gives the inferer one tensor. So each of ours also iterates, to a step that answers a request with the same result as
the command, and the item travels in that tensor's metadata.
"""

import copy
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from monai.data import MetaTensor

from ..data.cases import UNNAMED, Case
from ..data.settings import Structures
from ..data.structures import is_inside
from ..errors import InputError
from ..inference import classes, inferer, outputs, postprocessing
from ..inference.case_list import doubt
from ..inference.prediction import Result
from ..io.formats import read_file
from ..io.image import Image
from ..io.points import Mark
from ..io.weights import WEIGHTS
from ..networks.blocks import folded
from ..planning.class_plan import read_item
from ..transforms import load as transforms
from .choices import (
    ALL,
    CONSENSUS,
    DEFAULT,
    RATER,
    SCALES,
    Request,
    bad_request,
    chosen,
    is_set,
    maps,
    named_raters,
    option,
    wanted_rater,
)

ITEM = "multirater_item"
OUTPUTS = ("labels", "pred")  # Label restores the metadata's first output, which must exist, but writes "pred"
FIGURES = ("volume_interval", "expected_dice", "review", "review_reasons")
FOLDED: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # Label makes a new network whenever its weights change
DRAWING = threading.Lock()  # a network holds the draws of one request at a time


@dataclass(frozen=True)
class Answer:
    """A prediction, with the map and the structures that the request asked for."""

    result: Result
    map: str
    structures: Sequence[str]


def _plan_for(request: Request, plan: Any) -> Any:
    return replace(plan, assume_hounsfield=True) if is_set(request, "assume_hounsfield") else plan


def _image_path(request: Request) -> Path:
    if not request["image_path"]:
        raise InputError("The studies have no image of that id. Give one that /datastore lists, or upload a file.")
    return Path(request["image_path"])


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
        yield bad_request()(self._step)


class PrepareCase(transforms.PrepareCase, LabelStep):
    __doc__ = transforms.PrepareCase.__doc__

    def _step(self, request: Request) -> Request:
        """For a bundle with a tracker, each click in ``foreground`` is a voxel to start from."""
        path = _image_path(request)
        plan = _plan_for(request, self.plan)
        item = {"structures": self.plan.structures, "request": dict(request)}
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
        path = _image_path(request)
        source = read_item(Case(path.name, {UNNAMED: path}), self.plan.spatial_dims)
        image = _plan_for(request, self.plan).prepare(source)
        return _with_item(request, {"source": source, "image": image, "classes": self.plan.classes})


def _item(inputs: torch.Tensor) -> dict[str, Any] | None:
    """None unless the call comes from Label."""
    return inputs.meta.get(ITEM) if isinstance(inputs, MetaTensor) else None


def _folded(network: Any) -> Any:
    """Label loads weights leniently, and would answer from random ones."""
    if network.unmatched:
        raise InputError(f"model.pt does not fit network_def at {network.unmatched}. Use the config that trained it.")
    if network not in FOLDED:
        FOLDED[network] = folded(network)
    return FOLDED[network]


class HypothesisInferer(inferer.HypothesisInferer):
    __doc__ = inferer.HypothesisInferer.__doc__

    def _for_request(self, request: Request, rater: str | None) -> inferer.HypothesisInferer:
        adapted = copy.copy(self)
        adapted.raters = [] if rater is None else [rater]
        if self.calibration and option(request, "model_filename", Path(WEIGHTS).name) != Path(WEIGHTS).name:
            adapted.calibration = None
            adapted.draws = max(self.draws, inferer.DRAWS)
        if (draws := option(request, "draws", DEFAULT)) != DEFAULT:
            adapted.draws = inferer.checked_count("draws", int(draws) if draws.isdecimal() else draws)
        return adapted

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> list[Any]:
        if (item := _item(inputs)) is None:
            return super().__call__(inputs, network, *args, **kwargs)
        with bad_request(), DRAWING:
            request = item["request"]
            structure = chosen(request, "structure", [ALL, *self.plan.structures])
            rater = wanted_rater(request, named_raters(self.plan, network))
            result = self._for_request(request, rater).predict(item, _folded(network))
            hypotheses = [] if network.named else next(iter(result.values())).names
            name = RATER + rater if rater else chosen(request, "map", maps(self.plan, network) + hypotheses)
        return [Answer(result, name, list(result) if structure == ALL else [structure])]


class ClassInferer(classes.ClassInferer):
    __doc__ = classes.ClassInferer.__doc__

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> np.ndarray:
        if (item := _item(inputs)) is None:
            return super().__call__(inputs, network)
        with bad_request():
            return super().__call__(item["image"][None], _folded(network))


def _report(answer: Answer) -> dict[str, Any]:
    """Each structure's summary, and beside them the figures of the least certain one that was asked for."""
    summaries = {key: outputs.summary(each, each.sampling.max_samples) for key, each in answer.result.items()}
    structure = max(answer.structures, key=lambda key: doubt(summaries[key]))
    return {
        "map": answer.map,
        "scale": SCALES.get(answer.map, 1),
        "structures": summaries,
        "epistemic": max(summary["epistemic"] for summary in summaries.values()),
        "least_certain": structure,
        **{name: summaries[structure][name] for name in FIGURES},
    }


def _label_map(answer: Answer, structures: Structures) -> np.ndarray:
    """Masks are numbered by structure, inner ones on top. A map is the highest over the structures, in 8 bits."""
    result, name = answer.result, answer.map
    first = next(iter(result.values()))
    voxels = np.zeros(first.grid.shape, np.uint8, order="F")
    depths = {key: sum(is_inside(structures[key], other) for other in structures.values()) for key in result}
    for key in sorted(answer.structures, key=depths.__getitem__):
        if name in SCALES:
            np.maximum(voxels, (getattr(result[key], name) * SCALES[name]).round(), voxels, casting="unsafe")
        else:
            voxels[result[key].mask([CONSENSUS, *first.names].index(name))] = list(result).index(key) + 1
    return voxels


class Postprocess(postprocessing.Postprocess, LabelStep):
    __doc__ = postprocessing.Postprocess.__doc__

    def _step(self, request: Request) -> Request:
        item = request["image"].meta[ITEM]
        answer = replace(request["pred"], result=self({"pred": request["pred"].result})["pred"])
        masks = dict.fromkeys(OUTPUTS, _as_label_writes(_label_map(answer, item["structures"]), item["source"]))
        geometry = {"affine": request["image"].meta["original_affine"]}
        return request | masks | {"pred_meta_dict": geometry, "result": _report(answer)}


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
