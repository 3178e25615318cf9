"""Fine-tuning on every annotator's labels, by the bundle's own training command."""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from monailabel.interfaces.tasks.train import TrainTask

from multirater.data.structures import numbered
from multirater.errors import InputError
from multirater.model import open_bundle
from multirater.system.files import exclusive, json_bytes, write_atomically
from multirater.workflows.run import resolve

from .annotators import AnnotatorDatastore
from .models import Versions

RATE = 0.002


class Training(TrainTask):
    """Each annotator becomes a rater. The new version is served only once it is whole."""

    def __init__(self, versions: Versions) -> None:
        super().__init__("Fine-tunes on each annotator's own labels")
        self.versions = versions

    def config(self) -> dict[str, Any]:
        return {"max_epochs": 10, "epoch_size": 200, "val_split": 0.2}

    def _command(self, request: dict[str, Any], datalist: Path, output: Path) -> list[str]:
        latest, chosen = self.versions.latest, self.config() | request
        plan = resolve(open_bundle(latest)[0], "plan")
        settings = {
            "config_file": repr(str(latest / "configs/train.json")),
            "dataset_dir": datalist,
            "output_dir": output,
            "finetune": True,
            "overwrite": True,
            "raters": "anonymous" if plan.anonymous else "named",
            "structures": {name: list(values) for name, values in numbered(plan.structures).items()},
            "epochs": int(chosen["max_epochs"]),
            "epoch_size": int(chosen["epoch_size"]),
            "val_fraction": float(chosen["val_split"]),
            "learning_rate": RATE,
            "train#handlers#3#board": False,  # Label's environment has no TensorBoard
        }
        return [sys.executable, "-m", "monai.bundle", "run", *(f"--{name}={value}" for name, value in settings.items())]

    def __call__(self, request: dict[str, Any], datastore: AnnotatorDatastore) -> dict[str, Any]:
        labels = {
            image: {name: str(path) for name, path in datastore.raters(image)} for image in datastore.list_images()
        }
        cases = [
            {"case": image, "image": datastore.get_image_uri(image), "label": own}
            for image, own in labels.items()
            if own
        ]
        if not cases:
            raise InputError("studies: expected a saved label to train on, found none")
        folder = self.versions.folder
        with exclusive(folder):
            write_atomically(datalist := folder / "labels.json", json_bytes({"training": cases}))
            subprocess.run(self._command(request, datalist, output := folder / "unfinished" / folder.name), check=True)
            version = output.rename(folder / str(int(self.versions.latest.name) + 1))
        return {
            "version": version.name,
            "raters": json.loads((version / "configs/metadata.json").read_bytes())["plan"]["raters"],
        }
