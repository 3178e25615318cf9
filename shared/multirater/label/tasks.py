"""A model's versions: inference with the latest, and fine-tuning it into the next."""

import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from monailabel.interfaces.datastore import Datastore
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.interfaces.tasks.train import TrainTask
from monailabel.tasks.infer.bundle import BundleInferTask

from ..data.structures import numbered
from ..planning.stored import load_plan
from ..system.files import exclusive
from ..workflows.model import open_bundle

LEARNING_RATE = 0.002


class Versions:
    """Numbered bundles in a folder. Each training adds one, since new annotators mean a new network."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        parser = open_bundle(self.latest)[0]
        self.segments = "structures" in parser["plan"]
        self.takes_clicks = bool(parser.get("tracker"))

    @property
    def latest(self) -> Path:
        """The folder of the highest version."""
        return max((path for path in self.folder.iterdir() if path.name.isdecimal()), key=lambda path: int(path.name))


class Inference(InferTask):
    """Label's own task for a bundle, with weights loaded strictly, made anew once training has added a version."""

    def __init__(self, versions: Versions) -> None:
        self.versions = versions
        self.lock = threading.Lock()  # Label's task rewrites its config for each request
        self.bundle: Path | None = None
        task = self._task()
        super().__init__(task.type, task.labels, task.dimension, task.description)

    def _task(self) -> BundleInferTask:
        if (latest := self.versions.latest) != self.bundle:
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


class Training(TrainTask):
    """Runs the bundle's training on the studies, with each annotator as a rater. Only a whole version is served."""

    def __init__(self, versions: Versions, studies: str) -> None:
        super().__init__("Fine-tunes on each annotator's own labels")
        self.versions = versions
        self.studies = studies

    def config(self) -> dict[str, Any]:
        return {"max_epochs": 10, "epoch_size": 200, "val_split": 0.2}

    def __call__(self, request: dict[str, Any], datastore: Datastore) -> dict[str, Any]:
        folder = self.versions.folder
        output = folder / "unfinished" / folder.name
        chosen = self.config() | request
        with exclusive(folder):
            plan: Any = load_plan(self.versions.latest)
            settings = {
                "config_file": repr(str(self.versions.latest / "configs/train.json")),
                "dataset_dir": self.studies,
                "output_dir": output,
                "finetune": True,
                "overwrite": True,
                "raters": "anonymous" if plan.anonymous else "named",
                "structures": {name: list(values) for name, values in numbered(plan.structures).items()},
                "epochs": int(chosen["max_epochs"]),
                "epoch_size": int(chosen["epoch_size"]),
                "val_fraction": float(chosen["val_split"]),
                "learning_rate": LEARNING_RATE,
            }
            options = [f"--{name}={value}" for name, value in settings.items()]
            subprocess.run([sys.executable, "-m", "monai.bundle", "run", *options], check=True)
            version = output.rename(folder / str(int(self.versions.latest.name) + 1))
        return {"version": version.name, "raters": list(load_plan(version).raters)}
