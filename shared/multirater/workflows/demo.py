"""The whole job on generated data, by the commands that users run."""

from __future__ import annotations

import shlex
import subprocess
import sys
from pathlib import Path

from ..data.phantoms import write_phantoms
from ..shipped import find_bundle


def _run(configs: list[Path], dataset: Path, output: Path, *settings: str) -> None:
    files = str(configs[0]) if len(configs) == 1 else repr(list(map(str, configs)))
    command = ["-m", "monai.bundle", "run", "--config_file", files]
    command += ["--dataset_dir", str(dataset), "--output_dir", str(output), *settings]
    print(f"\n$ python {shlex.join(command)}", flush=True)
    if status := subprocess.run([sys.executable, *command], check=False).returncode:
        raise SystemExit(status)


def demo(folder: Path) -> None:
    """Generate phantoms with three simulated raters, then train, predict and score."""
    data, configs = folder / "data", folder / "bundle" / "configs"
    write_phantoms(data, {"train": 32, "val": 4, "test": 4})
    print(f"Wrote phantoms to {data}, outlined by three simulated raters: tight, typical and generous.")
    _run([find_bundle("omba_unet_qubiq") / "configs" / "train.json"], data, folder / "bundle", "--epochs", "12")
    _run([configs / "inference.json"], data / "test", folder / "predictions")
    _run([configs / "train.json", configs / "evaluate.json"], data, folder / "evaluation")
    print(f"\nThe raters beside the prediction and its uncertainty: {folder / 'evaluation' / 'report.html'}")
