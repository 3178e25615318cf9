"""The app: which tasks it has."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from monailabel.config import settings
from monailabel.tasks.activelearning.random import Random

import multirater

from .annotators import AnnotatorDatastore
from .choosing import MostUnsure, Scoring
from .models import Inference, Versions
from .training import Training


class MultiRaterApp:
    """To be mixed into a ``MONAILabelApp``."""

    studies: str
    _infers: dict[str, Inference]

    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        self.models = {name: Versions(Path(app_dir, "model", name)) for name in conf["models"].split("/")}
        about = {"name": "multirater", "description": "Learns from every annotator", "version": multirater.__version__}
        super().__init__(app_dir=app_dir, studies=studies, conf=conf, **about)  # type: ignore[call-arg]

    def init_datastore(self) -> AnnotatorDatastore:
        extensions, reload = settings.MONAI_LABEL_DATASTORE_FILE_EXT, settings.MONAI_LABEL_DATASTORE_AUTO_RELOAD
        return AnnotatorDatastore(self.studies, extensions=extensions, auto_reload=reload)

    def init_infers(self) -> dict[str, Inference]:
        return {name: Inference(versions) for name, versions in self.models.items()}

    def init_trainers(self) -> dict[str, Training]:
        return {name: Training(versions) for name, versions in self.models.items() if versions.segments}

    def init_strategies(self) -> dict[str, Any]:
        return {"epistemic": MostUnsure(), "random": Random()}

    def init_scoring_methods(self) -> dict[str, Scoring]:
        return {"epistemic": Scoring(next(iter(self._infers.values())))}
