"""The files that a prediction becomes."""

from __future__ import annotations

import io
import logging
import math
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from monai.transforms import Transform

from ..data.nifti import nifti_bytes
from ..storage import case_folder, file_name, json_bytes, publish
from ..workers import cores
from .dicom_seg import check_source, dicom_seg_files
from .prediction import MAPS, Prediction, Result
from .slicer import segments_bytes

logger = logging.getLogger(__name__)

OPTIONAL = re.compile(r"(samples|rater_.+|hypothesis_\d+)\.nii\.gz|(segments|probability)\.dcm")
WORTH_THREADS = 2**22  # voxels


def summary(prediction: Prediction, samples: int) -> dict[str, Any]:
    """The weights, volumes and spread of a prediction."""
    diversity, epistemic = prediction.spread(samples)
    size = prediction.grid.voxel_size
    consensus, *volumes = (count * (size or 1) for count in prediction.counts)
    return {
        "hypotheses": prediction.names,
        "weights": prediction.weights.tolist(),
        "volumes": volumes,
        "consensus_volume": consensus,
        "volume_unit": f"mm{len(prediction.grid.working)}" if size else "voxels",
        "cut_off": prediction.is_cut_off,
        "diversity": diversity,
        "epistemic": epistemic,
        "draws": prediction.sampling.draws,
        "samples": samples,
    }


def _sample_bits(prediction: Prediction, samples: int) -> bytes:
    buffer = io.BytesIO()
    np.savez_compressed(buffer, bits=prediction.sample_bits(samples))
    return buffer.getvalue()


def prediction_files(
    prediction: Prediction, about: dict[str, Any], samples: int, save_samples: int
) -> dict[str, bytes]:
    """One structure's files by name. A map is whole in memory only while it is packed."""
    maps: dict[str, Callable[[], np.ndarray]] = {name: partial(getattr, prediction, name) for name in MAPS[:3]}
    maps["consensus"] = lambda: prediction.consensus
    maps |= {name: partial(prediction.hypothesis, index) for index, name in enumerate(prediction.names)}
    if save_samples:
        maps["samples"] = lambda: np.moveaxis(prediction.samples(save_samples), 0, -1)

    def packed(build: Callable[[], np.ndarray]) -> bytes:
        return nifti_bytes(build(), prediction.grid.affine)

    makers: dict[str, Callable[[], bytes]] = {file_name(f"{n}.nii.gz"): partial(packed, own) for n, own in maps.items()}
    if len(prediction.grid.working) == 3:
        makers["segments.seg.nrrd"] = partial(segments_bytes, prediction)
    makers["sample_bits.npz"] = partial(_sample_bits, prediction, samples)
    makers["summary.json"] = lambda: json_bytes(about | summary(prediction, samples))
    if math.prod(prediction.grid.shape) < WORTH_THREADS:
        return {name: make() for name, make in makers.items()}
    with ThreadPoolExecutor(min(cores(), 2)) as pool:
        return dict(zip(makers, pool.map(lambda make: make(), makers.values()), strict=True))


class SavePrediction(Transform):
    """Writes an item's ``pred`` to ``<output_dir>/<case>/``, in a folder per structure if there are several."""

    def __init__(
        self,
        output_dir: str,
        samples: int = 100,
        save_samples: int = 0,
        overwrite: bool = False,
        dicom_seg: bool = False,
    ) -> None:
        self.output_dir = Path(output_dir)
        self.samples = samples
        self.save_samples = save_samples
        self.overwrite = overwrite
        self.dicom_seg = dicom_seg

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        result: Result = data["pred"]
        if self.dicom_seg:
            check_source(data["source"])
        for structure, prediction in result.items():
            folder = case_folder(self.output_dir, data["case"].name)
            folder = folder / file_name(structure) if len(result) > 1 else folder
            about = {"structure": structure, "values": list(data["structures"][structure])}
            files = prediction_files(prediction, about, self.samples, self.save_samples)
            files |= dicom_seg_files(prediction, data["source"], structure) if self.dicom_seg else {}
            files["summary.json"] = files.pop("summary.json")  # written last, it says that all is there
            if prediction.is_cut_off:
                logger.warning("%s: the outline reaches the edge of the field that the network sees", folder)
            replacing = self.overwrite and (folder / "summary.json").exists()
            publish(folder, files, self.overwrite)
            for path in list(folder.iterdir()) if replacing else ():
                if path.name not in files and OPTIONAL.fullmatch(path.name):
                    path.unlink()  # it belongs to the prediction that this one replaces
        return data
