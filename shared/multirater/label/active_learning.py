"""Active learning: scoring each image by the model's uncertainty, and serving the highest next."""

import logging
import time
from typing import Any

import torch
from fastapi import HTTPException
from monailabel.interfaces.tasks.scoring import ScoringMethod
from monailabel.interfaces.tasks.strategy import Strategy

from ..data.layouts.label_studies import FINAL_TAG
from ..inference.case_list import doubt
from ..io.weights import WEIGHTS
from .datastore import AnnotatorDatastore, tag_of
from .serving import FIGURES
from .tasks import Inference

logger = logging.getLogger(__name__)

EPISTEMIC = "epistemic"
SCORE = "priority"
SCORED_BY = "priority_model"
SERVED = "epistemic_served"
HELD_FOR = 3600  # seconds for which an image that was served and not labelled goes to the back


class Scoring(ScoringMethod):
    """Stores each image's figures, and its place in the order of ``cases.csv``; for a classifier, its entropy.

    Label restarts this often.
    """

    def __init__(self, inference: Inference) -> None:
        super().__init__("How much each image's prediction needs review")
        self.inference = inference

    def __call__(self, request: dict[str, Any], datastore: AnnotatorDatastore) -> dict[str, int]:
        served = self.inference.versions.served
        model = f"{served.parent.name}/{served.name}/{(served / WEIGHTS).stat().st_mtime_ns}"
        images = [image for image in datastore.list_images() if datastore.get_image_info(image).get(SCORED_BY) != model]
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # annotators' requests come first
        try:
            for image in images:
                figures = self._figures(datastore.get_image_uri(image))
                datastore.update_image_info(image, figures | {SCORED_BY: model})
        finally:
            torch.set_num_threads(threads)
        return {"scored": len(images)}

    def _figures(self, path: str) -> dict[str, Any]:
        try:
            result = self.inference({"image": path, "skip_writer": True})[1]["result"]
        except HTTPException:  # its reason is in the log
            logger.warning("%s is not scored, and is served last", path)
            return dict.fromkeys([EPISTEMIC, *FIGURES]) | {SCORE: -1.0}
        if "entropy" in result:
            return dict.fromkeys([SCORE, EPISTEMIC], result["entropy"])
        priority = doubt(result["structures"][result["least_certain"]])
        return {name: result[name] for name in (EPISTEMIC, *FIGURES)} | {SCORE: priority}


class MostUncertain(Strategy):
    """The highest score among the images that the asking annotator has not labelled; with no name, that nobody has."""

    def __init__(self) -> None:
        super().__init__("The image on which the model is most uncertain")

    def __call__(self, request: dict[str, Any], datastore: AnnotatorDatastore) -> dict[str, Any] | None:
        tag = tag_of(request.get("client_id"))
        done = tag if request.get("client_id") else FINAL_TAG
        images = [image for image in datastore.list_images() if done not in datastore.get_labels_by_image_id(image)]
        infos = {image: datastore.get_image_info(image) for image in images}
        now = time.time()

        def rank(image: str) -> tuple[float, bool, float]:
            served = infos[image].get(SERVED, {}).get(tag, 0)
            return served if now - served < HELD_FOR else 0, SCORE not in infos[image], -infos[image].get(SCORE, 0)

        if not images:
            return None
        chosen = min(images, key=rank)
        datastore.update_image_info(chosen, {SERVED: infos[chosen].get(SERVED, {}) | {tag: now}})
        return {"id": chosen, EPISTEMIC: infos[chosen].get(EPISTEMIC)}
