"""LIDC nodules as volumes, and in a whole scan."""

from __future__ import annotations

import xml.etree.ElementTree as ElementTree
from collections.abc import Iterator
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

from multirater.data.layouts.registry import find_cases
from multirater.data.masks import read_mask
from multirater.data.structures import structure_masks
from multirater.io.formats import read_file
from multirater.io.image import Image
from multirater.io.polygons import fill_contours
from multirater.metrics import Overlaps, qubiq_dice
from multirater.workflows.model import Model

from .experiments import LIDC
from .runs import dice

SAMPLES = 100
OFFSETS_MM = {"At its middle": (0, 0, 0), "5 mm to the side": (5, 0, 0), "7 mm aside, 5 mm up": (-5, 5, 5)}


def stacked_scores(data: Path) -> pd.DataFrame:
    """The 2D model on the test nodules' volumes. Each slice's samples are ordered by size, and stacked by rank."""
    model, rows = Model(LIDC), []
    for case in find_cases(data / "lidc/test", None, 3):
        image = read_file(case.path, 3)
        labels = [label for annotation in case.annotations for label in read_mask(annotation, image)]
        raters = np.array(list(structure_masks(labels, {"nodule": ()}, "nodule", image.shape).values()))
        slices = [model.predict(pixels, calibrate=False)["nodule"] for pixels in np.moveaxis(image.voxels[0], 2, 0)]
        samples = [own[own.sum(axis=(1, 2)).argsort(kind="stable")] for own in (s.samples(SAMPLES) for s in slices)]
        overlaps = Overlaps.between(np.stack(samples, axis=3), raters)
        figures = {"ged": overlaps.ged, "hungarian_iou": overlaps.hungarian_iou}
        figures["qubiq_dice"] = qubiq_dice(np.dstack([own.probability for own in slices]), raters)
        rows.append({"patient": case.patient, **figures})
    return pd.DataFrame(rows)


def readers_masks(annotations: Path, scan: Image) -> np.ndarray:
    """Each reader's largest nodule. LIDC's outlines run just outside a nodule, so their own pixels are left out."""
    heights, masks = np.array([float(header.ImagePositionPatient[2]) for header in scan.headers]), []
    for session in ElementTree.parse(annotations).iterfind("{*}readingSession"):
        nodule = max(session.iterfind("{*}unblindedReadNodule"), key=lambda own: len(own.findall(".//{*}edgeMap")))
        masks.append(np.zeros(scan.shape, bool))
        for roi in nodule.iterfind("{*}roi[{*}inclusion='TRUE']"):
            points = np.array([[int(str(part.text)) for part in edge] for edge in roi.iterfind("{*}edgeMap")])
            inside = fill_contours([points.astype(float)], scan.shape[:2])
            inside[*points.T] = False
            masks[-1][..., np.abs(heights - float(str(roi.findtext("{*}imageZposition")))).argmin()] |= inside
    return np.array(masks)


def _slices(mask: np.ndarray) -> str:
    found = np.flatnonzero(mask.any(axis=(0, 1)))
    return f"{found[0]} to {found[-1]}"


def point_rows(data: Path) -> Iterator[list[str]]:
    """Per click, the Dice with the readers' majority, the GED, and the slices reached; then the readers' own."""
    folder = data / "dicom/lidc_0001"
    scan, model = read_file(folder / "ct", 3), Model(LIDC)
    readers = readers_masks(folder / "69.xml", scan)
    majority = readers.mean(axis=0) >= 0.5
    middle = nib.affines.apply_affine(scan.affine, np.argwhere(majority).mean(axis=0))
    for name, offset in OFFSETS_MM.items():
        found = model.predict(folder / "ct", points=middle + offset, calibrate=False)["nodule"]
        ged = Overlaps.between(found.samples(SAMPLES), readers).ged
        yield [name, f"{dice(found.consensus, majority):.3f}", f"{ged:.3f}", _slices(found.consensus)]
    for number, mask in enumerate(readers, start=1):
        yield [f"Reader {number}", f"{dice(mask, majority):.3f}", "", _slices(mask)]
