"""Training many small classifiers, in worker processes that each import MONAI once. Finished ones are kept."""

from __future__ import annotations

import contextlib
import io
import multiprocessing
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import monai.bundle
import numpy as np
import pandas as pd
import torch

from multirater.data.cases import Case
from multirater.workflows.model import Model

from .experiments import MNIST

SECONDS = "seconds.txt"


@dataclass(frozen=True)
class Trial:
    """The classification bundle, trained into ``folder`` with some overlays and settings."""

    folder: Path
    dataset: Path
    overlays: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)

    def train(self) -> None:
        if not (self.folder / SECONDS).exists():
            start = time.process_time()
            configs = [
                str(MNIST / "configs" / name) for name in ("train.json", *(f"{each}.yaml" for each in self.overlays))
            ]
            with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
                paths = {"dataset_dir": str(self.dataset), "output_dir": str(self.folder)}
                monai.bundle.run(config_file=configs, **paths, **self.settings)
            (self.folder / SECONDS).write_text(str(time.process_time() - start))

    @property
    def seconds(self) -> float:
        """The processor time that the whole training command took, without its imports."""
        return float((self.folder / SECONDS).read_text())

    def table(self, name: str) -> pd.DataFrame:
        return pd.read_csv(self.folder / name, dtype={"label": str})


def probabilities(bundle: Path, items: Sequence[Case]) -> np.ndarray:
    """A bundle's probabilities for some items."""
    model = Model(bundle)
    return np.asarray(model.inferer(torch.from_numpy(np.array(list(map(model.plan.load, items)))), model.network))


def accuracy(bundle: Path, items: Sequence[Case]) -> float:
    """Against the items' truth. Classes are numbers from 0 in these data sets."""
    return float(np.mean(probabilities(bundle, items).argmax(axis=1) == [int(str(item.truth)) for item in items]))


def _call[Result](function: Callable[[], Result]) -> Result:
    torch.set_num_threads(1)
    return function()


def in_parallel[Result](functions: Sequence[Callable[[], Result]], jobs: int) -> list[Result]:
    """Each function's result, on one core each."""
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        return list(pool.map(_call, functions))
