"""Training and scoring by the bundles' own commands. A job that has finished is not run again."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd


def run_bundle(configs: Sequence[Path], dataset: Path, output: Path, settings: Mapping[str, Any]) -> None:
    """One ``python -m monai.bundle run`` on one core, logging beside its output."""
    command = [sys.executable, "-m", "monai.bundle", "run", "--config_file", repr([str(path) for path in configs])]
    for name, value in {"dataset_dir": dataset, "output_dir": output, **settings}.items():
        command += [f"--{name}", str(value)]
    output.parent.mkdir(parents=True, exist_ok=True)
    with output.with_suffix(".log").open("a") as log:
        subprocess.run(command, stdout=log, stderr=log, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)


@dataclass(frozen=True)
class Job:
    """Trains a bundle with some overlays, or takes it as it is if ``train_on`` is None, and scores it."""

    title: str
    folder: Path
    source: Path
    train_on: Path | None
    score_on: Path
    overlays: Sequence[Path] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    scoring: Mapping[str, Any] = field(default_factory=dict)

    @property
    def bundle(self) -> Path:
        return self.folder / "bundle" if self.train_on else self.source

    def run(self) -> None:
        if not (self.folder / "scores/metrics.json").exists():
            if self.train_on:
                overlaid = [self.source / "configs/train.json", *self.overlays]
                run_bundle(overlaid, self.train_on, self.bundle, self.settings)
            configs = [self.bundle / "configs" / name for name in ("train.json", "evaluate.json")]
            run_bundle(configs, self.score_on, self.folder / "scores", self.scoring)
        print(f"{self.folder}: GED {self.metrics()['ged']:.3f}", flush=True)

    def metrics(self) -> dict[str, Any]:
        return json.loads((self.folder / "scores/metrics.json").read_bytes())

    def cases(self) -> pd.DataFrame:
        return pd.read_csv(self.folder / "scores/cases.csv")
