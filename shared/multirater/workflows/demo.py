"""``multirater demo``: the tutorial's data and commands."""

import shlex
from pathlib import Path

import numpy as np

from ..data.phantoms import RATER_NAMES, phantom, simulated_masks
from ..data.settings import DataSettings
from ..io.nifti import nifti_bytes
from ..system.outputs import OutputFolder
from .audit import audit
from .commands import run_bundle

SPLITS = ["train"] * 32 + ["val"] * 12 + ["test"] * 8
MISPLACED = 7  # the case in which one mask is shifted, for the audit to find
EPOCHS = 6


def _write(folder: Path, arrays: dict[str, np.ndarray]) -> None:
    OutputFolder(folder, "demo").publish({f"{name}.nii.gz": nifti_bytes(array) for name, array in arrays.items()})


def write_data(folder: Path) -> None:
    """Phantoms with three simulated raters in ``data``, and new images in ``scans``, two of them unlike the rest."""
    rng = np.random.default_rng(0)
    for index, split in enumerate(SPLITS):
        image, lesion = phantom(rng)
        masks = {RATER_NAMES[kind]: mask for kind, mask in simulated_masks(lesion, radius=2).items()}
        if index == MISPLACED:
            masks["typical"] = np.roll(masks["typical"], 26, axis=0)
        _write(folder / "data" / split / f"case{index:02}", {"image": image, **masks})
    scans = {f"phantom{index:02}": phantom(rng)[0] for index in range(4)}
    scans["noisy"] = phantom(rng)[0] + 50 * rng.standard_normal((64, 64), np.float32)
    scans["inverted"] = 300 - phantom(rng)[0]
    _write(folder / "scans", scans)


def _announce(*words: object) -> None:
    print(f"\n$ multirater {shlex.join(map(str, words))}", flush=True)


def demo(folder: Path, data_only: bool = False) -> None:
    """Write the data, then audit, train, predict and score."""
    data = folder / "data"
    bundle = folder / "bundle"
    write_data(folder)
    print(f"Wrote phantoms to {data}, with the masks of three simulated raters: tight, typical and generous.")
    if data_only:
        return
    _announce("audit", data, "--output_dir", folder / "audit")
    audit(data, folder / "audit", DataSettings())
    _announce("train", data, "--output_dir", bundle, "--epochs", EPOCHS)
    run_bundle("train", data, output_dir=bundle, epochs=EPOCHS)
    steps = [("predict", folder / "scans", "predictions"), ("evaluate", data, "evaluation")]
    for command, images, output in steps:
        _announce(command, bundle, images, "--output_dir", folder / output)
        run_bundle(command, images, bundle, output_dir=folder / output)
    print(f"\nThe scans to review, the most doubtful first: {folder / 'predictions' / 'cases.csv'}")
    print(f"The raters beside the prediction and its uncertainty: {folder / 'evaluation' / 'report.html'}")
