"""A MONAI Label app for several annotators, with active learning."""

from pathlib import Path
from typing import Any

from monailabel.config import settings
from monailabel.interfaces.app import MONAILabelApp
from monailabel.tasks.activelearning.random import Random

from .. import __version__
from .active_learning import MostUncertain, Scoring
from .datastore import AnnotatorDatastore
from .tasks import Inference, Training, Versions


class MultiRaterApp(MONAILabelApp):
    """Serves and trains the bundles in the folder ``model`` beside ``app_dir``."""

    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        self.models = {name: Versions(Path(app_dir).parent / "model" / name) for name in conf["models"].split("/")}
        super().__init__(app_dir, studies, conf, "multirater", "Learns from every annotator", __version__)

    def init_datastore(self) -> AnnotatorDatastore:
        extensions = settings.MONAI_LABEL_DATASTORE_FILE_EXT
        reload = settings.MONAI_LABEL_DATASTORE_AUTO_RELOAD
        return AnnotatorDatastore(self.studies, extensions=extensions, auto_reload=reload)

    def init_infers(self) -> dict[str, Inference]:
        return {name: Inference(versions) for name, versions in self.models.items()}

    def init_trainers(self) -> dict[str, Training]:
        return {name: Training(versions, self.studies) for name, versions in self.models.items() if versions.segments}

    def init_strategies(self) -> dict[str, Any]:
        return {"epistemic": MostUncertain(), "random": Random()}

    def init_scoring_methods(self) -> dict[str, Scoring]:
        return {"epistemic": Scoring(next(iter(self._infers.values())))}
