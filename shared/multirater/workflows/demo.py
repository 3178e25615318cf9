"""``multirater demo``: the whole job on generated data, by the commands that users run."""

import shlex
from pathlib import Path
from typing import Any

from ..data.phantoms import write_phantoms
from .commands import run_bundle


def demo(folder: Path) -> None:
    """Generate phantoms with three simulated raters, then train, predict and score."""
    data, bundle = folder / "data", folder / "bundle"
    write_phantoms(data, {"train": 32, "val": 4, "test": 4})
    print(f"Wrote phantoms to {data}, with the masks of three simulated raters: tight, typical and generous.")
    steps: list[Any] = [
        ("train", None, data, bundle, {"epochs": 12}),
        ("predict", bundle, data / "test", folder / "predictions", {}),
        ("evaluate", bundle, data, folder / "evaluation", {}),
    ]
    for command, source, dataset, output, settings in steps:
        words = [command, source, dataset, "--output_dir", output, *(f"--{k}={v}" for k, v in settings.items())]
        print(f"\n$ multirater {shlex.join(map(str, filter(None, words)))}", flush=True)
        run_bundle(command, dataset, source, output_dir=output, **settings)
    print(f"\nThe raters beside the prediction and its uncertainty: {folder / 'evaluation' / 'report.html'}")
