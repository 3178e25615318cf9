"""The files that a prediction becomes."""

from __future__ import annotations

import logging
import re
from pathlib import Path
from typing import Any

import numpy as np
from monai.transforms import Transform

from ..data.images import nifti_bytes
from ..storage import case_folder, file_name, json_bytes, publish
from .prediction import Prediction, Result

logger = logging.getLogger(__name__)

OPTIONAL = re.compile(r"(samples|rater_.+|hypothesis_\d+)\.nii\.gz")


def prediction_files(prediction: Prediction, samples: int, save_samples: int = 0) -> dict[str, bytes]:
    """One structure's files by name, ending with the summary."""
    grid, masks = prediction.grid, prediction.hypotheses
    names = [f"hypothesis_{index}" for index in range(len(masks))]
    if prediction.raters:
        names = [f"rater_{rater}" for rater in prediction.raters]
    maps = {
        "probability": prediction.probability,
        "consensus": prediction.consensus,
        "disagreement": prediction.disagreement,
        "epistemic": prediction.epistemic,
        **dict(zip(names, masks, strict=True)),
    }
    if save_samples:
        maps["samples"] = np.moveaxis(prediction.samples(save_samples), 0, -1)
    diversity, epistemic = prediction.spread(samples)
    size = grid.voxel_size
    summary = {
        "hypotheses": names,
        "weights": prediction.weights.tolist(),
        "volumes": [int(np.count_nonzero(mask)) * (size or 1) for mask in masks],
        "consensus_volume": int(np.count_nonzero(prediction.consensus)) * (size or 1),
        "volume_unit": f"mm{len(grid.working)}" if size else "voxels",
        "cut_off": prediction.is_cut_off,
        "diversity": diversity,
        "epistemic": epistemic,
        "draws": prediction.draws,
        "samples": samples,
    }
    files = {file_name(f"{name}.nii.gz"): nifti_bytes(array, grid.affine) for name, array in maps.items()}
    return {**files, "summary.json": json_bytes(summary)}


class SavePrediction(Transform):
    """Writes an item's ``pred`` to ``<output_dir>/<case>/``, in a folder per structure if there are several."""

    def __init__(self, output_dir: str, samples: int = 100, save_samples: int = 0, overwrite: bool = False) -> None:
        self.output_dir = Path(output_dir)
        self.samples = samples
        self.save_samples = save_samples
        self.overwrite = overwrite

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        result: Result = data["pred"]
        for structure, prediction in result.items():
            folder = case_folder(self.output_dir, data["case"].name)
            folder = folder / file_name(structure) if len(result) > 1 else folder
            files = prediction_files(prediction, self.samples, self.save_samples)
            if prediction.is_cut_off:
                logger.warning("%s: the outline reaches the edge of the field that the network sees", folder)
            replacing = self.overwrite and (folder / "summary.json").exists()
            publish(folder, files, self.overwrite)
            for path in list(folder.iterdir()) if replacing else ():
                if path.name not in files and OPTIONAL.fullmatch(path.name):
                    path.unlink()  # it belongs to the prediction that this one replaces
        return data
