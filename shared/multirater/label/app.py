"""A MONAI Label app for several annotators, with active learning."""

from pathlib import Path
from typing import Any

from monailabel.config import settings
from monailabel.interfaces.app import MONAILabelApp
from monailabel.tasks.activelearning.random import Random

from .. import __version__
from ..errors import one_line_errors
from .active_learning import MostUncertain, Scoring
from .choices import Request, bad_request, chosen
from .datastore import AnnotatorDatastore
from .tasks import Inference, Training
from .versions import Versions


class MultiRaterApp(MONAILabelApp):
    """Serves and trains the bundles in the folder ``model`` beside ``app_dir``."""

    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        self.models = {name: Versions(Path(app_dir).parent / "model" / name) for name in conf["models"].split("/")}
        super().__init__(app_dir, studies, conf, "multirater", "Learns from every annotator", __version__)

    def init_datastore(self) -> AnnotatorDatastore:
        extensions = settings.MONAI_LABEL_DATASTORE_FILE_EXT
        reload = settings.MONAI_LABEL_DATASTORE_AUTO_RELOAD
        classes = [name for versions in self.models.values() for name in versions.classes]
        return AnnotatorDatastore(self.studies, classes, extensions=extensions, auto_reload=reload)

    def init_infers(self) -> dict[str, Inference]:
        return {name: Inference(versions) for name, versions in self.models.items()}

    def init_trainers(self) -> dict[str, Training]:
        return {name: Training(versions, self.studies) for name, versions in self.models.items()}

    def init_strategies(self) -> dict[str, Any]:
        return {"epistemic": MostUncertain(), "random": Random()}

    def init_scoring_methods(self) -> dict[str, Scoring]:
        return {"epistemic": Scoring(next(iter(self._infers.values())))}

    def infer(self, request: Request, datastore: AnnotatorDatastore | None = None) -> Any:
        with bad_request():
            chosen(request, "model", list(self.models))
            return super().infer(request, datastore)

    def train(self, request: Request) -> Any:
        with bad_request() if self._server_mode else one_line_errors():  # in the background, it is a command
            chosen(request, "model", list(self.models))
            return super().train(request)

    def next_sample(self, request: Request) -> Any:
        with bad_request():
            chosen(request, "strategy", list(self._strategies))
            return super().next_sample(request)
