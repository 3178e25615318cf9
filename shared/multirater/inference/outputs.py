"""The files that a prediction becomes."""

import io
import json
import logging
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np

from ..errors import InputError
from ..io.dicom_seg import dicom_seg_bytes
from ..io.image import Image
from ..io.nifti import nifti_bytes
from ..io.rtstruct import rtstruct_bytes
from ..io.slicer import segmentation_bytes
from ..system.files import file_name, json_bytes
from ..system.outputs import OutputFolder
from ..system.workers import cores
from .prediction import Prediction, Result

logger = logging.getLogger(__name__)

SUMMARY = "summary.json"
SAVED_MAPS = ("probability", "disagreement", "epistemic", "consensus")
WORTH_THREADS = 2**22  # voxels


def summary(prediction: Prediction, samples: int) -> dict[str, Any]:
    """The weights, volumes and spread of a prediction."""
    diversity, epistemic = prediction.spread(samples)
    size = prediction.grid.voxel_size
    consensus, *volumes = (count * (size or 1) for count in prediction.counts)
    return {
        **prediction.assessment,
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
    """As ``np.savez_compressed`` would write them, whose level of compression is slow."""
    buffer = io.BytesIO()
    with (
        ZipFile(buffer, "w", ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("bits.npy", "w", force_zip64=True) as file,
    ):
        np.save(file, prediction.sample_bits(samples))
    return buffer.getvalue()


def _layers(prediction: Prediction) -> np.ndarray:
    """The consensus and each hypothesis, as ``(segments, x, y, z)`` with the first axis fastest."""
    shape = (*prediction.grid.shape, 1)[:3]
    layers = np.zeros((math.prod(shape), 1 + len(prediction.names)), bool)
    for index, layer in enumerate(layers.T):
        layer[prediction.mask_voxels(index)] = True
    return layers.reshape(*shape[::-1], -1).T


def _slicer_segmentation(prediction: Prediction) -> bytes:
    assert prediction.grid.source is not None
    names = ["consensus", *prediction.names]
    return segmentation_bytes(_layers(prediction).view(np.uint8), names, prediction.grid.source)


def _dicom_seg_files(prediction: Prediction, source: Image, structure: str) -> dict[str, bytes]:
    """The consensus and each hypothesis as binary segments, and the probability in steps of 1/255."""
    masks = np.moveaxis(_layers(prediction), 0, -1)
    probability = np.atleast_3d(prediction.probability)[..., None]
    return {
        "segments.dcm": dicom_seg_bytes(source, masks, ["consensus", *prediction.names], structure),
        "probability.dcm": dicom_seg_bytes(source, probability, ["probability"], structure),
    }


def _named_masks(result: Result) -> Iterator[tuple[str, np.ndarray]]:
    """For a planning system: each structure's consensus under its own name, and then any truth and named raters."""
    for structure, prediction in result.items():
        yield structure, prediction.consensus
        for index, name in enumerate(prediction.names if prediction.sampling.raters else ()):
            yield f"{structure}_{name.removeprefix('rater_')}", prediction.hypothesis(index)


def prediction_files(
    prediction: Prediction, about: dict[str, Any], samples: int, save_samples: int
) -> dict[str, bytes]:
    """One structure's files by name. A map is whole in memory only while it is packed."""
    maps: dict[str, Callable[[], Any]] = {name: partial(getattr, prediction, name) for name in SAVED_MAPS}
    maps |= {name: partial(prediction.hypothesis, index) for index, name in enumerate(prediction.names)}
    if save_samples:
        maps["samples"] = lambda: np.moveaxis(prediction.samples(save_samples), 0, -1)

    def packed(build: Callable[[], np.ndarray]) -> bytes:
        return nifti_bytes(build(), prediction.grid.source)

    makers: dict[str, Any] = {file_name(f"{name}.nii.gz"): partial(packed, build) for name, build in maps.items()}
    if len(prediction.grid.working) == 3:
        makers["segments.seg.nrrd"] = partial(_slicer_segmentation, prediction)
    makers["sample_bits.npz"] = partial(_sample_bits, prediction, samples)
    makers[SUMMARY] = lambda: json_bytes(about | summary(prediction, samples))
    if math.prod(prediction.grid.shape) < WORTH_THREADS:
        return {name: make() for name, make in makers.items()}
    with ThreadPoolExecutor(min(cores(), 2)) as pool:
        return dict(zip(makers, pool.map(lambda make: make(), makers.values()), strict=True))


@dataclass
class WritePrediction:
    """Writes an item's ``pred`` to ``<output_dir>/<case>/``, in a folder per structure if there are several.

    If DICOM-SEG or the RTSTRUCT cannot be written, the other files are, and an `InputError` follows.

    Attributes:
        unfinished: the bundle's training did not finish, which each summary then says.
    """

    output_dir: str | Path
    samples: int = 100
    save_samples: int = 0
    overwrite: bool = False
    dicom_seg: bool = False
    rtstruct: bool = False
    unfinished: bool = False

    def __call__(self, data: dict[str, Any]) -> list[dict[str, Any]]:
        """Returns the case's summaries."""
        result: Result = data["pred"]
        case = data["case"]
        fault = None
        files: dict[str, bytes] = {}
        for structure, prediction in result.items():
            about: dict[str, Any] = {"case": case.name, "structure": structure}
            about["values"] = list(data["structures"][structure])
            about["unfinished_training"] = self.unfinished
            outputs = prediction_files(prediction, about, self.samples, self.save_samples)
            try:
                outputs |= _dicom_seg_files(prediction, data["source"], structure) if self.dicom_seg else {}
            except InputError as error:
                fault = InputError(f"Case {case.name} has all its outputs but DICOM-SEG. {error}")
            outputs[SUMMARY] = outputs.pop(SUMMARY)  # written last, it says that all is there
            prefix = f"{file_name(structure)}/" if len(result) > 1 else ""
            files |= {prefix + name: content for name, content in outputs.items()}
            if prediction.is_cut_off:
                logger.warning("%s: the mask of %s reaches the edge of the network's field", case.name, structure)
        try:
            if self.rtstruct:
                files = {"structures.dcm": rtstruct_bytes(data["source"], _named_masks(result))} | files
        except InputError as error:
            fault = InputError(f"Case {case.name} has all its outputs but the RTSTRUCT. {error}")
        folder = OutputFolder(Path(self.output_dir), "predict", self.overwrite, list(case.images.values()))
        folder.for_case(case.name).publish(files)
        if fault:
            raise fault
        return [json.loads(content) for name, content in files.items() if Path(name).name == SUMMARY]
