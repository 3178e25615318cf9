"""A model's numbered versions, and which of them is served."""

import json
from pathlib import Path
from typing import Any

from ..planning.class_plan import ClassPlan
from ..planning.stored import load_plan
from ..system.files import json_bytes, write_atomically

RECORD = "versions.json"


class Versions:
    """Whole bundles in a folder. Its record names the one that is served, and keeps the reply of each training.

    Attributes:
        classes: a classifier's, which all its versions share; none for a model of masks.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        plan = load_plan(self.served)
        self.classes = list(plan.classes) if isinstance(plan, ClassPlan) else []

    @property
    def names(self) -> list[str]:
        """From the earliest to the latest."""
        return sorted((path.name for path in self.folder.iterdir() if path.name.isdecimal()), key=int)

    def record(self) -> dict[str, Any]:
        """``served``, and by version the ``trainings``. Without a record, or its version, the latest is served."""
        path, names = self.folder / RECORD, self.names
        record = json.loads(path.read_bytes()) if path.exists() else {"trainings": {}}
        return record if record.get("served") in names else record | {"served": names[-1]}

    @property
    def served(self) -> Path:
        return self.folder / str(self.record()["served"])

    def _update(self, **changes: Any) -> None:
        write_atomically(self.folder / RECORD, json_bytes(self.record() | changes), durable=True)

    def serve(self, name: str) -> None:
        """Answer requests with this version from now on."""
        self._update(served=name)

    def add(self, bundle: Path) -> str:
        """Move a bundle in as the next version, which is not served, and return its name."""
        self._update()  # or, without a record, the new one would be served
        return bundle.rename(self.folder / str(int(self.names[-1]) + 1)).name

    def note(self, reply: dict[str, Any]) -> None:
        """Keep a training's reply, and serve the version that it names."""
        self._update(served=reply["served"], trainings=self.record()["trainings"] | {reply["version"]: reply})
