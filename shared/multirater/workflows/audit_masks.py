"""The audit of a data set of masks."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd

from ..data.cases import Case
from ..data.channels import match_channels
from ..data.checks import missing_masks
from ..data.mask_set import MaskSet, read_mask_set
from ..data.settings import DataSettings
from ..errors import InputError, listed
from ..evaluation.estimates import Estimate
from ..evaluation.mask_agreement import compare, cropped_masks
from ..evaluation.observers import Study
from ..evaluation.suspects import edge_strengths, most_suspect_first
from ..io.boxes import Box, cut, sizes
from ..io.formats import read_image
from ..io.image import Image
from ..metrics.surfaces import TOLERANCE
from ..reports import agreement
from ..reports.agreement_text import Units, methods, sentences
from ..reports.figures import CaseView, case_figure
from ..reports.findings import Findings
from ..reports.page import Figure
from ..reports.viewer import Viewer, case_slices, with_surroundings
from ..system.workers import each_result

MOST_FIGURES = 2
MOST_READ = 2**30  # voxels of images that the viewer reads again


def _read_tolerance(text: str | None) -> float | dict[str, float]:
    advice = "Give a distance in mm, or distances by structure such as \"{'lens': 1, 'parotid': 3}\"."
    try:
        value: Any = TOLERANCE if text is None else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        value = None
    distances = value.values() if isinstance(value, dict) else [value]
    if not all(type(distance) in (int, float) and 0 <= distance < 1e5 for distance in distances):
        raise InputError(f"--tolerance is {text!r}. {advice}")
    return value


def _by_structure(tolerance: float | Mapping[str, float], structures: Sequence[str]) -> dict[str, float]:
    if not isinstance(tolerance, Mapping):
        return dict.fromkeys(structures, tolerance)
    if unknown := [name for name in tolerance if name not in structures]:
        raise InputError(f"--tolerance names {listed(unknown)}, which is no structure. Use {listed(structures, 64)}.")
    return {name: tolerance.get(name, TOLERANCE) for name in structures}


class _Scenes:
    """Cases' images and masks, read again for whatever shows or inspects them."""

    def __init__(self, data: MaskSet) -> None:
        self.data = data
        self.cases = {case.case.name: case for case in data.cases if case.labels}  # a repeated name is a fault
        self.image = lru_cache(maxsize=1)(self._image)

    def _image(self, name: str) -> Image:
        case = self.cases[name]
        if not case.case.images:
            return case.image
        return read_image(match_channels(case.case.images, self.data.channel_names), case.image.spatial_dims)

    def masks(self, name: str, structure: str) -> tuple[Box, dict[str, np.ndarray]]:
        """A structure's surroundings, and its masks there."""
        box, masks = cropped_masks(self.cases[name], self.data.structures, structure)
        return with_surroundings(self.cases[name].image, masks, box)

    def edges(self, name: str, structure: str) -> dict[str, float]:
        if not self.cases[name].case.images:
            return {}
        box, masks = self.masks(name, structure)
        return edge_strengths(self.image(name).voxels[0][box], masks)

    def figure(self, name: str, structure: str, dice: float) -> Figure:
        box, masks = self.masks(name, structure)
        image = self.image(name)
        near = replace(image, voxels=cut(image.voxels, box), shape=sizes(box)[: len(image.shape)])
        raters = {rater: mask.reshape(near.shape, order="F") for rater, mask in masks.items()}
        vote = sum(raters.values(), np.zeros(near.shape, np.float32, order="F")) / len(raters)
        estimate = Estimate(vote, vote, len(raters), maps={"disagreement": lambda: vote * (1 - vote)})
        title = f"{name}, {structure}" + ("" if np.isnan(dice) else f": Dice {dice:.3f}")
        return case_figure(CaseView(title, near, raters, estimate), not self.data.anonymous)

    def views(self, places: Sequence[tuple[str, str]], reference: str | None) -> Iterator[dict[str, Any]]:
        """In order, until reading images would take long."""
        read = 0
        previous = None
        for name, structure in places:
            if name != previous and self.cases[name].case.images:
                read += self.cases[name].image.voxels.size
            if previous and read > MOST_READ:
                return
            previous = name
            box, masks = self.masks(name, structure)
            if self.data.anonymous:
                masks = {r if r == reference else f"Mask {k}": masks[r] for k, r in enumerate(masks, start=1)}
            yield case_slices(name, structure, self.image(name), masks, box)


def _places(table: pd.DataFrame) -> list[tuple[str, str]]:
    return list(zip(table["case"], table["structure"], strict=True))


def audit_masks(listing: Sequence[Case], settings: DataSettings, tolerance: str | None = None) -> Findings:
    """Masks that are wrong are listed and left out, and the rest are compared."""
    distances = _read_tolerance(tolerance)
    data = read_mask_set(listing, settings)
    scenes = _Scenes(data)
    sound = list(scenes.cases.values())
    structures = list(data.structures)
    named = not data.anonymous
    faults = [str(fault) for _, fault in data.faults]
    notes = [*data.notes, *(missing_masks(data.cases, data.structures) if named else ())]
    lead = f"{len(data.cases):,} labelled case(s) of {len({case.case.patient for case in data.cases}):,} patient(s)"
    tolerances = _by_structure(distances, structures) if sound else {}
    job = partial(compare, structures=data.structures, tolerances=tolerances, reference=settings.reference)
    compared = [each for agreements in each_result(job, sound, "Comparing") for each in agreements]
    if all(case.raters == [settings.reference] for case in compared):
        return Findings(f"{lead}, with nothing sound to compare.", faults, notes)

    without_spacing = [case.case.name for case in sound if case.image.unit != "mm"]
    if 0 < len(without_spacing) < len(sound):
        notes.append(f"Distances mix mm and voxels, since there is no spacing in {listed(without_spacing)}.")
    units = Units(" or ".join(sorted({case.image.unit for case in sound})), sound[0].image.spatial_dims)
    study = Study(compared, structures, named, settings.reference)
    suspects = most_suspect_first(study.masks, scenes.edges)
    places = list(dict.fromkeys(_places(suspects) + _places(study.cases)))
    viewer = Viewer.from_views(scenes.views(places, settings.reference), len(places))
    disputed = study.cases.head(MOST_FIGURES)
    figures = [scenes.figure(*place, dice) for place, dice in zip(_places(disputed), disputed["dice"], strict=True)]
    persons, clusters = agreement.person_sections(study, units) if named else ([], None)
    sections = [
        agreement.mask_section(study, suspects, viewer, units),
        *agreement.structure_sections(study, units),
        *persons,
        *agreement.case_sections(study, figures, units),
    ]
    summary: dict[str, Any] = {"schools": clusters} if named else {}
    summary |= {"cases": len(sound), "structures": structures, "unit": units.length, "anonymous": not named}
    summary |= {name: study.overall[name] for name in ("dice", "surface_dice", "surface_distance")}
    summary |= {"reference": settings.reference, "tolerance": tolerances}
    lead += f", with masks of {listed(structures, 6)}"
    if named:
        lead += f" by {len({rater for case in compared for rater in case.raters}):,} rater(s)."
    else:
        lead += ". The raters are anonymous, so no person is compared with another."
    return Findings(
        lead,
        faults,
        notes,
        agreement.headlines(study, units),
        sections,
        summary,
        sentences=sentences(study, suspects, units),
        methods=methods(study, tolerances, units),
    )
