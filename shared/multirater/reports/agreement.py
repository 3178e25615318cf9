"""The sections and tables of an inter-observer study."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..evaluation.observers import HABITS, LIMITS, MEASURES, REFERENCE, Study
from ..io.names import natural_key
from ..metrics.agreement import rater_clusters
from ..metrics.intervals import mean_estimates
from .agreement_charts import bland_altman_chart, interval_chart
from .agreement_text import Units
from .charts import MOST_NAMES
from .drawing import literal
from .findings import cluster_members, clustered_agreement_chart, describe_clusters
from .page import Figure, Headline, Section, Table
from .viewer import Viewer

MOST_CHARTS = 8
MOST_PANELS = 24
BRIEF = ["dice", "surface_dice", "surface_distance", "hausdorff_95"]
FIRST = ["dice", "surface_distance", "hausdorff_95"]  # a file's first measures stay in their places as others are added
REST = [name for name in MEASURES if name not in FIRST]


def _table(frame: pd.DataFrame, columns: Sequence[str], file: str | None, shown: Sequence[str] | None = None) -> Table:
    """Some columns, each with its bounds if it has them."""
    header = [name + end for name in columns for end in ("", "_low", "_high") if name + end in frame]
    cells = frame[header].astype(object)
    return Table(header, cells.where(cells.notna(), None).to_numpy().tolist(), file, shown)


def _labels(units: Units) -> dict[str, str]:
    return {"dice": "Dice", "surface_dice": "Surface Dice", "hausdorff_95": f"95% Hausdorff distance ({units.length})"}


def _target(study: Study) -> str:
    return "the consensus of the other raters" if study.reference is None else f"the reference, {study.reference}"


def headlines(study: Study, units: Units) -> list[Headline]:
    """Overlap, distance and missing structures, over all cases."""

    def headline(title: str, name: str, meaning: str) -> Headline:
        bounds = [study.overall[f"{name}_low"], study.overall[f"{name}_high"]]
        return Headline(title, study.overall[name], meaning, None if math.isnan(bounds[0]) else bounds)

    title = "Dice between raters" if study.reference is None else "Dice with the reference"
    split = int(study.cases["empty"].between(0, study.cases["raters"], inclusive="neither").sum())
    return [
        headline(title, "dice", "The mean overlap of two masks. 1 is full agreement."),
        headline(
            f"Surface distance, {units.length}", "surface_distance", "How far apart two surfaces are, on average."
        ),
        Headline("Left empty by some raters", split, "Structures that one rater segmented and another left empty."),
    ]


def structure_sections(study: Study, units: Units) -> list[Section]:
    """Overlap, surfaces and volumes, by structure."""
    table = study.by_structure
    if table.empty or study.against not in set(table["against"]):
        return []
    leading = table[table["against"] == study.against]
    keys = ["structure", "cases"] if study.reference is None else ["structure", "against", "cases"]
    columns = [name for name in table if not name.endswith(("_low", "_high"))]
    overlap = _table(table, columns, "structures.csv", [*keys, *MEASURES[:2], "conformity_index", *MEASURES[2:]])
    volumes = study.volumes(study.against).groupby("structure")
    panels = []
    for row in leading.head(MOST_PANELS).to_dict("records"):
        every = volumes.get_group(row["structure"])
        masks = study.differences(every, study.against)
        if study.against == REFERENCE:
            difference = "rater − reference"
        elif len(masks) < len(every):
            difference = " − ".join(literal(name, 14) for name in sorted(set(every["rater"]), key=natural_key))
        else:
            difference = "rater − mean of the others"
        panels.append((f"{literal(row['structure'])}\n{difference}", masks, [row[name] for name in LIMITS]))
    unit, scale = ("cm³", 1000) if units.volume == "mm³" else (units.volume, 1)
    return [
        Section(
            "Agreement by structure",
            "A dot is one case's mean over pairs of masks, and black is the mean over cases with its 95% interval. "
            f"Distances and lengths are in {units.length}.",
            [interval_chart(leading, study.cases, "structure", _labels(units)), overlap],
        ),
        Section(
            "Volumes",
            "The solid line is the mean difference, and the dashed limits of agreement should hold 95% of the "
            f"differences. An ICC near 1 means that raters differ little beside how cases differ. The table is in "
            f"{units.volume}."
            + (f" The first {MOST_PANELS} structures are drawn." if len(leading) > MOST_PANELS else ""),
            [
                bland_altman_chart(panels, unit, scale),
                _table(table, [*keys, "volume", "volume_icc", "volume_cv", *LIMITS], None),
            ],
        ),
    ]


def mask_section(study: Study, suspects: pd.DataFrame, viewer: Viewer, units: Units) -> Section:
    """The viewer, above the masks with the most suspect first."""
    keys = ["case", "structure", "rater"]
    columns = [*keys, "volume", *MEASURES, "suspicion", "reason", "others_volume", "patient", "unit"]
    shown = [*keys[: 3 if study.named else 2], "suspicion", "reason", "volume", *BRIEF, "centre_shift"]
    text = (
        f"Each mask against {_target(study)}. Suspicion is how many times further off it is than is usual for its "
        f"structure. Distances are in {units.length}, and volumes in {units.volume}."
    )
    return Section("The most suspect masks", text, [viewer, _table(suspects, columns, "masks.csv", shown)])


def _rater_chart(study: Study, units: Units) -> list[Figure]:
    """Over all structures, for those who labelled most. Two raters are equally far from each other."""
    masks = study.masks.dropna(subset="dice")
    labels = _labels(units)
    rows = []
    for rater in masks["rater"].value_counts().index[:MOST_NAMES]:
        drawn = masks[masks["rater"] == rater]
        rows.append([rater, *mean_estimates(drawn[list(labels)].to_numpy(), drawn["patient"].tolist()).ravel()])
    if len(rows) < (3 if study.reference is None else 2):
        return []
    means = pd.DataFrame(rows, columns=["rater", *(name + end for name in labels for end in ("", "_low", "_high"))])
    return [interval_chart(means.sort_values("dice", ascending=False, kind="stable"), masks, "rater", labels)]


def person_sections(study: Study, units: Units) -> tuple[list[Section], dict[str, list[list[str]]]]:
    """The sections on each rater and on pairs of raters, and each structure's rater clusters."""
    charts: list[Figure] = []
    clusters = {}
    for name in study.structures:
        counts = Counter(rater for case in study.compared if case.structure == name for rater in case.raters)
        raters = sorted(counts, key=natural_key)
        pairs = study.pairs[study.pairs["structure"] == name]
        first, second = (pd.Index(raters).get_indexer(pairs[column]) for column in ("rater", "other"))
        matrix = np.full((len(raters), len(raters)), np.nan)
        matrix[first, second] = pairs["dice"]
        matrix[second, first] = pairs["dice"]
        groups = rater_clusters(1 - matrix)
        clusters[name] = cluster_members(groups, raters)
        if len(charts) < MOST_CHARTS and len(raters) > 2:
            cases = np.array([counts[rater] for rater in raters])
            charts.append(clustered_agreement_chart(matrix, raters, cases, groups, f"Mean Dice: {name}"))
    split = {name: members for name, members in clusters.items() if len(members) > 1}
    words = [f"Groups who label {name} alike: {describe_clusters(members)}." for name, members in split.items()]
    keys = ["structure", "rater", "cases"]
    raters_table = _table(
        study.raters,
        [*keys, *HABITS, "rank", *MEASURES, "volume", *LIMITS],
        "raters.csv",
        [*keys, "rank", *BRIEF, *HABITS],
    )
    keys = ["structure", "rater", "other", "cases"]
    pairs_table = _table(study.pairs, [*keys, *FIRST, *REST, *LIMITS], "pairs.csv", [*keys, *BRIEF, *LIMITS])
    truth = "STAPLE's estimate of the truth, and the raters' mean" if study.reference is None else "the reference"
    alike = " ".join(words) or "No groups of raters who label alike stand out. It takes at least four raters to tell."
    sections = [
        Section(
            "How each rater differs",
            f"Ranked by Dice with {_target(study)}. Sensitivity, specificity and volume bias are against {truth}. "
            "Specificity is near 1 whenever the structure is small. A volume bias of 0.1 means 10% larger masks.",
            [*_rater_chart(study, units), raters_table],
        ),
        Section(
            "Who agrees with whom",
            f"{alike} Distances are in {units.length}. The volume difference is the rater's less the other's, with its "
            f"limits of agreement, in {units.volume}.",
            [*charts, pairs_table],
        ),
    ]
    return sections, clusters


def case_sections(study: Study, figures: Sequence[Figure], units: Units) -> list[Section]:
    """The most disputed cases, and the tables of all cases and of every pair in them."""
    keys = ["case", "structure", "raters", "empty"]
    cases = _table(
        study.cases,
        [*keys, *FIRST, "disputed_voxels", *REST, "conformity_index"],
        "cases.csv",
        [*keys, "dice", "conformity_index", *BRIEF[1:], "disputed_voxels"],
    )
    keys = ["case", "structure", "rater", "other"]
    pairs = _table(
        study.agreement.sort_values("dice", kind="stable"),
        [*keys, *MEASURES, "added_path_length_back", "volume", "other_volume", "patient", "unit"],
        "agreement.csv",
        [*keys[: 4 if study.named else 2], *MEASURES],
    )
    return [
        Section(
            "All cases",
            f"Most disputed first, by the mean over pairs of masks. Distances are in {units.length}. "
            "In the figures, the consensus is the majority's, a tie included.",
            [*figures, cases],
        ),
        Section("Every pair of masks", f"Lowest Dice first. Distances and lengths are in {units.length}.", [pairs]),
    ]
