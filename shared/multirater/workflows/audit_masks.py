"""The audit of a data set of masks."""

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
from ..evaluation.mask_agreement import CaseAgreement, by_pair, compare, means, rater_statistics
from ..evaluation.scores import Estimate
from ..io.formats import read_image
from ..io.names import natural_key
from ..metrics.agreement import rater_clusters
from ..metrics.intervals import ratio_intervals
from ..reports.figures import CaseView, case_figure
from ..reports.findings import Findings, cluster_members, clustered_agreement_chart, describe_clusters
from ..reports.page import Figure, Headline, Section, Table
from ..system.workers import each_result

MOST_FIGURES = 4
MOST_CHARTS = 8
DISTANCES = ["dice", "surface_distance", "hausdorff_95"]
RATER_METRICS = ["sensitivity", "specificity", "volume_bias"]


def _figure(agreement: CaseAgreement, case: CaseFingerprint, data: MaskSet) -> Figure:
    raters = structure_masks(case.labels, data.structures, agreement.structure, case.image.shape)
    image = read_image(match_channels(case.case.images, data.channel_names), case.image.spatial_dims)
    title = f"{agreement.case.name}, {agreement.structure}: Dice {agreement.means[0]:.3f}"
    return case_figure(CaseView(title, image, raters, Estimate.from_samples(list(raters.values()))), not data.anonymous)


def _persons(
    compared: Sequence[CaseAgreement], structures: Structures, unit: str
) -> tuple[list[Section], dict[str, Any]]:
    """The sections on each rater and on pairs of raters, and the rater clusters."""
    charts: list[Figure] = []
    pair_rows, rater_rows, clusters = [], [], {}
    for name in structures:
        cases = [case for case in compared if case.structure == name]
        raters = sorted({rater for case in cases for rater in case.raters}, key=natural_key)
        counts = np.array([sum(rater in case.raters for case in cases) for rater in raters])
        matrix = np.full((len(raters), len(raters)), np.nan)
        for pair, metrics in by_pair(cases).items():
            pair_rows.append([name, *pair, len(metrics), *means(metrics)])
            first, second = map(raters.index, pair)
            matrix[first, second] = matrix[second, first] = means(metrics)[0]
        groups = rater_clusters(1 - matrix)
        statistics = rater_statistics(cases, raters).reshape(-1, 9).tolist()
        clusters[name] = cluster_members(groups, raters)
        rater_rows += [[name, r, int(n), *row] for r, n, row in zip(raters, counts, statistics, strict=True)]
        if len(charts) < MOST_CHARTS and len(raters) > 1:
            charts.append(clustered_agreement_chart(matrix, raters, counts, groups, f"Mean Dice: {name}"))
    words = " ".join(f"For {name}: {describe_clusters(members)}." for name, members in clusters.items())
    columns = [f"{metric}{end}" for metric in RATER_METRICS for end in ("", "_low", "_high")]
    sections = [
        Section(
            "How each rater differs",
            "Sensitivity and specificity are against STAPLE's estimate of the truth; specificity is near 1 whenever "
            "the structure is small. A volume bias of 0.1 means 10% larger masks than the raters' mean. Low and "
            "high bound a 95% interval over patients.",
            [Table(["structure", "rater", "cases", *columns], rater_rows, "raters.csv")],
        ),
        Section(
            "Who agrees with whom",
            f"Groups of raters who label alike. {words} Distances are in {unit}.",
            [*charts, Table(["structure", "rater", "other", "cases", *DISTANCES], pair_rows, "pairs.csv")],
        ),
    ]
    return sections, {"schools": clusters}


def _headlines(compared: Sequence[CaseAgreement], unit: str) -> list[Headline]:
    metrics = np.array([case.means for case in compared])
    bounds = ratio_intervals(np.nan_to_num(metrics), 1.0 * ~np.isnan(metrics), [case.case.patient for case in compared])
    ranges = [None if np.isnan(low) else [low, high] for low, high in bounds.tolist()]
    dice, distance, _ = means(metrics.tolist())
    split = sum(0 < int(np.count_nonzero(case.volumes)) < len(case.raters) for case in compared)
    return [
        Headline("Dice between raters", dice, "The mean overlap of two raters' masks. 1 is full agreement.", ranges[0]),
        Headline(f"Surface distance, {unit}", distance, "How far apart two surfaces are, on average.", ranges[1]),
        Headline("Left empty by some raters", split, "Structures that one rater segmented and another left empty."),
    ]


def audit_masks(listing: Sequence[Case], settings: DataSettings) -> Findings:
    """Masks that are wrong are listed and left out, and the rest are compared."""
    data = read_mask_set(listing, settings)
    sound = [case for case in data.cases if case.labels]
    structures = data.structures
    named = not data.anonymous
    faults = [str(fault) for _, fault in data.faults]
    notes = [*data.notes, *(missing_masks(data.cases, structures) if named else ())]
    lead = f"{len(data.cases):,} labelled case(s) of {len({case.case.patient for case in data.cases}):,} patient(s)"
    per_case = each_result(partial(compare, structures=structures), sound, "Comparing")
    compared = [agreement for agreements in per_case for agreement in agreements]
    if not compared:
        return Findings(f"{lead}, with nothing sound to compare.", faults, notes)

    compared.sort(key=lambda case: (np.nan_to_num(case.means[0], nan=2), -case.disputed))
    unit = "mm" if all(case.image.unit == "mm" for case in sound) else "voxels"
    by_name = {case.case.name: case for case in sound}
    figures = [_figure(agreement, by_name[agreement.case.name], data) for agreement in compared[:MOST_FIGURES]]
    rows = [[c.case.name, c.structure, len(c.raters), int(sum(c.volumes == 0)), *c.means, c.disputed] for c in compared]
    table = Table(["case", "structure", "raters", "empty", *DISTANCES, "disputed_voxels"], rows, "cases.csv")
    persons, summary = _persons(compared, structures, unit) if named else ([], {})
    advice = "Revisit these first. The consensus is the majority's, a tie included."
    order = f"Most disputed first, by the mean over pairs of raters. Distances are in {unit}."
    sections = [Section("The most disputed cases", advice, figures), *persons, Section("All cases", order, [table])]
    headlines = _headlines(compared, unit)
    summary |= {"cases": len(sound), "structures": list(structures), "unit": unit, "dice": headlines[0].value}
    summary |= {"surface_distance": headlines[1].value, "anonymous": not named}
    lead += f", with masks of {', '.join(structures)}."
    if not named:
        lead += " The raters are anonymous, so no person is compared with another."
    return Findings(lead, faults, notes, headlines, sections, summary)
