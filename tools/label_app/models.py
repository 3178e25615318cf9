"""A model's versions, and inference with the latest."""

from __future__ import annotations

import json
import threading
from pathlib import Path
from typing import Any

from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.tasks.infer.bundle import BundleInferTask

from multirater.model import open_bundle


class Versions:
    """Numbered bundles in a folder. Each training adds one, since new annotators mean a new network."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        plan = json.loads((self.latest / "configs/inference.json").read_bytes())["plan"]
        self.segments = "structures" in plan
        self.takes_clicks = bool(plan.get("field")) and plan["spatial_dims"] == 2

    @property
    def latest(self) -> Path:
        return max((path for path in self.folder.iterdir() if path.name.isdecimal()), key=lambda path: int(path.name))


class Inference(InferTask):
    """Label's own task for a bundle, with weights loaded strictly, made anew once training has added a version."""

    def __init__(self, versions: Versions) -> None:
        self.versions, self.lock = versions, threading.Lock()  # Label's task rewrites its config for each request
        self.bundle: Path | None = None
        task = self._task()
        super().__init__(task.type, task.labels, task.dimension, task.description)

    def _task(self) -> BundleInferTask:
        if (latest := self.versions.latest) != self.bundle:
            open_bundle(latest)  # so that weights which do not fit stop the server at once
            kind = InferType.DEEPGROW if self.versions.takes_clicks else InferType.SEGMENTATION
            self.task = BundleInferTask(str(latest), {}, type=kind, add_post_restore=False, load_strict=True)
            self.bundle = latest
            if self.versions.takes_clicks:
                self.task.dimension = 3  # so that viewers send the whole scan
        return self.task

    def info(self) -> dict[str, Any]:
        with self.lock:
            return dict(self._task().info())

    def config(self) -> dict[str, Any]:
        return dict(self.info()["config"])

    def is_valid(self) -> bool:
        return True

    def __call__(self, request: dict[str, Any]) -> Any:
        with self.lock:
            return self._task()(request)
