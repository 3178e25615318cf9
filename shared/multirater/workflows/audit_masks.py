"""The audit of a data set of masks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..data.cases import Case
from ..data.channels import match_channels
from ..data.checks import missing_masks
from ..data.fingerprints import CaseFingerprint
from ..data.mask_set import MaskSet, read_mask_set
from ..data.settings import DataSettings, Structures
from ..data.structures import structure_masks
from ..evaluation.mask_agreement import Compared, by_pair, compare, means, rater_figures
from ..evaluation.scores import Estimate
from ..io.formats import read_image
from ..io.names import natural_key
from ..metrics.agreement import rater_clusters
from ..metrics.intervals import ratio_intervals
from ..reports.figures import Shown, case_picture
from ..reports.findings import Findings, matrix_picture, members, schools_in_words
from ..reports.page import Headline, Picture, Section, Table
from ..system.workers import each_result

SHOWN = 4
MOST_CHARTS = 8
DISTANCES = ["dice", "surface_distance", "hausdorff_95"]
HABITS = ["sensitivity", "specificity", "volume_bias"]


def _picture(own: Compared, case: CaseFingerprint, data: MaskSet) -> Picture:
    raters = structure_masks(case.labels, data.structures, own.structure, case.image.shape)
    image = read_image(match_channels(case.case.images, data.channel_names), case.image.spatial_dims)
    estimate, named = Estimate.from_samples(list(raters.values())), not data.anonymous
    return case_picture(
        Shown(f"{own.case.name}, {own.structure}: Dice {own.means[0]:.3f}", image, raters, estimate), named
    )


def _persons(compared: Sequence[Compared], structures: Structures, unit: str) -> tuple[list[Section], dict[str, Any]]:
    """Pairs, schools and each rater's habits."""
    charts: list[Picture] = []
    pair_rows, rater_rows, found = [], [], {}
    for name in structures:
        cases = [own for own in compared if own.structure == name]
        raters = sorted({rater for own in cases for rater in own.raters}, key=natural_key)
        matrix, work = (
            np.full((len(raters),) * 2, np.nan),
            np.array([sum(r in own.raters for own in cases) for r in raters]),
        )
        for pair, figures in by_pair(cases).items():
            pair_rows.append([name, *pair, len(figures), *means(figures)])
            first, second = map(raters.index, pair)
            matrix[first, second] = matrix[second, first] = means(figures)[0]
        groups, habits = rater_clusters(1 - matrix), rater_figures(cases, raters).reshape(-1, 9).tolist()
        found[name] = members(groups, raters)
        rater_rows += [[name, r, int(n), *own] for r, n, own in zip(raters, work, habits, strict=True)]
        if len(charts) < MOST_CHARTS and len(raters) > 1:
            charts.append(matrix_picture(matrix, raters, work, groups, f"Mean Dice: {name}"))
    words = " ".join(f"For {name}: {schools_in_words(own)}." for name, own in found.items())
    columns = [column for habit in HABITS for column in (habit, f"{habit}_low", f"{habit}_high")]
    sections = [
        Section(
            "How each rater differs",
            "Sensitivity and specificity are against STAPLE's estimate of the truth; specificity is near 1 whenever "
            "the structure is small. A volume bias of 0.1 means 10% larger outlines than the raters' mean. Low and "
            "high bound a 95% interval over patients.",
            [Table(["structure", "rater", "cases", *columns], rater_rows, "raters.csv")],
        ),
        Section(
            "Who agrees with whom",
            f"Groups of raters who label alike. {words} Distances are in {unit}.",
            [*charts, Table(["structure", "rater", "other", "cases", *DISTANCES], pair_rows, "pairs.csv")],
        ),
    ]
    return sections, {"schools": found}


def _headlines(compared: Sequence[Compared], unit: str) -> list[Headline]:
    figures = np.array([own.means for own in compared])
    bounds = ratio_intervals(np.nan_to_num(figures), 1.0 * ~np.isnan(figures), [own.case.patient for own in compared])
    (dice, distance, _), intervals = (
        means(figures.tolist()),
        [None if np.isnan(own[0]) else own for own in bounds.tolist()],
    )
    split = sum(0 < int(np.count_nonzero(own.volumes)) < len(own.raters) for own in compared)
    return [
        Headline(
            "Dice between raters", dice, "The mean overlap of two raters' masks. 1 is full agreement.", intervals[0]
        ),
        Headline(f"Surface distance, {unit}", distance, "How far apart two outlines lie, on average.", intervals[1]),
        Headline("Left empty by some raters", split, "Structures that one rater outlined and another left empty."),
    ]


def audit_masks(listing: Sequence[Case], settings: DataSettings) -> Findings:
    """Masks that are wrong are listed and left out, and the rest are compared."""
    data = read_mask_set(listing, settings)
    sound, structures, named = [case for case in data.cases if case.labels], data.structures, not data.anonymous
    faults = [str(fault) for _, fault in data.faults]
    notes = [*data.notes, *(missing_masks(data.cases, structures) if named else ())]
    lead = f"{len(data.cases):,} labelled case(s) of {len({case.case.patient for case in data.cases}):,} patient(s)"
    compared = [
        own for case in each_result(partial(compare, structures=structures), sound, "Comparing") for own in case
    ]
    if not compared:
        return Findings(f"{lead}, with nothing sound to compare.", faults, notes)

    compared.sort(key=lambda own: (np.nan_to_num(own.means[0], nan=2), -own.disputed))
    unit = "mm" if all(case.image.unit == "mm" for case in sound) else "voxels"
    by_name = {own.case.name: own for own in sound}
    pictures = [_picture(own, by_name[own.case.name], data) for own in compared[:SHOWN]]
    rows = [
        [c.case.name, c.structure, len(c.raters), int((c.volumes == 0).sum()), *c.means, c.disputed] for c in compared
    ]
    persons, figures = _persons(compared, structures, unit) if named else ([], {})
    sections = [
        Section(
            "The most disputed cases", "Revisit these first. The consensus is the majority's, a tie included.", pictures
        ),
        *persons,
        Section(
            "All cases",
            f"Most disputed first, by the mean over pairs of raters. Distances are in {unit}.",
            [Table(["case", "structure", "raters", "empty", *DISTANCES, "disputed_voxels"], rows, "cases.csv")],
        ),
    ]
    headlines = _headlines(compared, unit)
    figures |= {"cases": len(sound), "structures": list(structures), "unit": unit, "dice": headlines[0].value}
    figures |= {"surface_distance": headlines[1].value, "anonymous": not named}
    ending = "." if named else ". The raters are anonymous, so no person is compared with another."
    return Findings(
        f"{lead}, with masks of {', '.join(structures)}{ending}", faults, notes, headlines, sections, figures
    )
