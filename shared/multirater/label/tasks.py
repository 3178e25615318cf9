"""Label's tasks for a model with versions."""

import threading
from functools import lru_cache
from pathlib import Path
from typing import Any

from monailabel.interfaces.datastore import Datastore
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.interfaces.tasks.train import TrainTask
from monailabel.tasks.infer.bundle import BundleInferTask

from ..io.weights import WEIGHTS
from ..migration import current_format
from ..workflows.run import read_configs
from .choices import Request, chosen
from .training import train, training_options
from .versions import Versions

SERVED = "served"
KEPT_OPEN = 2  # versions of a model


class VersionTask(BundleInferTask):
    """Label's own task for a bundle, with weights loaded strictly, and with its parts built once for all requests."""

    def __init__(self, bundle: Path) -> None:
        bundle = current_format(bundle)
        takes_clicks = bool(read_configs(bundle, ["inference.json"]).get("tracker"))
        kind = InferType.DEEPGROW if takes_clicks else InferType.SEGMENTATION
        super().__init__(str(bundle), {}, type=kind, add_post_restore=False, load_strict=True)
        if takes_clicks:
            self.dimension = 3  # so that viewers send the whole scan
        self.steps_before = super().pre_transforms(self.config())
        self.bundle_inferer = super().inferer()
        self.steps_after = super().post_transforms()

    def pre_transforms(self, data: Any = None) -> Any:
        return self.steps_before

    def inferer(self, data: Any = None) -> Any:
        return self.bundle_inferer

    def post_transforms(self, data: Any = None) -> Any:
        return self.steps_after


class Inference(InferTask):
    """Answers with the served version, or with the one that a request names."""

    def __init__(self, versions: Versions) -> None:
        self.versions = versions
        self.lock = threading.Lock()  # opening a bundle changes sys.path
        self.open = lru_cache(KEPT_OPEN)(lambda bundle, modified: VersionTask(bundle))
        task = self._task(versions.served)
        super().__init__(task.type, task.labels, task.dimension, task.description)

    def _task(self, bundle: Path) -> VersionTask:
        with self.lock:
            return self.open(bundle, (bundle / WEIGHTS).stat().st_mtime_ns)

    def info(self) -> dict[str, Any]:
        served = self.versions.served
        info = self._task(served).info()
        return {**info, "version": served.name, "config": info["config"] | {"version": [SERVED, *self.versions.names]}}

    def config(self) -> dict[str, Any]:
        return dict(self.info()["config"])

    def is_valid(self) -> bool:
        return True

    def __call__(self, request: Request) -> Any:
        version = chosen(request, "version", [SERVED, *self.versions.names])
        bundle = self.versions.served if version == SERVED else self.versions.folder / version
        file, reply = self._task(bundle)({"logging": "WARNING"} | request)
        return file, reply | {"version": bundle.name}


class Training(TrainTask):
    """Fine-tunes on the studies, with each annotator as a rater. Its ``stats`` are the record of the versions."""

    def __init__(self, versions: Versions, studies: str) -> None:
        super().__init__("Fine-tunes on each annotator's own labels, and serves the result if it is no worse")
        self.versions = versions
        self.studies = Path(studies)

    def config(self) -> dict[str, Any]:
        return training_options(self.versions)

    def stats(self) -> dict[str, Any]:
        return self.versions.record()

    def __call__(self, request: Request, datastore: Datastore) -> dict[str, Any]:
        return train(self.versions, self.studies, request)
