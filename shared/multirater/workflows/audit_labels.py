"""The audit of a table of class labels."""

from __future__ import annotations

import numpy as np
from scipy.spatial.distance import cdist

from ..data.label_set import LabelSet
from ..data.settings import DataSettings
from ..fusion.annotators import ConfusionPrior, entropy, interval
from ..fusion.em import Fused, confusions
from ..fusion.pooled import pooled_fusion
from ..metrics.agreement import Pairs, alpha_terms, krippendorff_alpha, rater_clusters
from ..metrics.intervals import ratio_intervals
from ..reports.annotators import ASSUMPTION, annotator_parts, wanted_section
from ..reports.charts import MOST_NAMES
from ..reports.findings import Findings, matrix_picture, members, schools_in_words
from ..reports.page import Headline, Section, Table

SHRINKAGE = 2.0
ENOUGH_LABELS = 5  # per class, to place a rater in a school
ENOUGH_SHARED = 5
MOST_PLACED = 500


def _pairs(label_set: LabelSet, found: Fused) -> tuple[Section, list[list[str]]]:
    """Schools go by the raters' matrices, since two who share few images can still make the same mistakes."""
    votes, raters, pairs = label_set.votes, label_set.raters, Pairs.from_votes(label_set.votes)
    busiest = np.argsort(-votes.per_rater, kind="stable")
    placed = np.sort([r for r in busiest[:MOST_PLACED] if votes.per_rater[r] >= ENOUGH_LABELS * votes.classes]).astype(
        int
    )
    habits = found.matrices[placed].reshape(len(placed), votes.classes**2)
    groups = np.full(votes.raters, votes.raters + 1)
    groups[placed] = rater_clusters(cdist(habits, habits, "cityblock"))
    found_schools = members(groups[placed], [raters[r] for r in placed])

    shown = np.sort(busiest[:MOST_NAMES])
    matrix, kept = (
        np.full((len(shown),) * 2, np.nan),
        np.isin(pairs.first, shown) & np.isin(pairs.second, shown) & (pairs.shared >= ENOUGH_SHARED),
    )
    first, second = (shown.searchsorted(own[kept]) for own in (pairs.first, pairs.second))
    matrix[first, second] = matrix[second, first] = pairs.agreement[kept]
    chart = matrix_picture(
        matrix, [raters[r] for r in shown], votes.per_rater[shown], groups[shown], "Share of labels alike"
    )
    columns = zip(pairs.first, pairs.second, pairs.shared.tolist(), pairs.agreement.tolist(), strict=True)
    rows = sorted(([raters[a], raters[b], count, alike] for a, b, count, alike in columns), key=lambda row: -row[2])
    text = (
        f"Groups who make the same mistakes, among the {len(placed)} with enough labels: "
        f"{schools_in_words(found_schools)}. "
        f"The chart leaves out pairs with fewer than {ENOUGH_SHARED} images in common."
    )
    return Section(
        "Who agrees with whom", text, [chart, Table(["rater", "other", "images", "agreement"], rows, "pairs.csv")]
    ), found_schools


def _by_class(label_set: LabelSet, found: Fused) -> Section:
    counts = confusions(label_set.votes, found.posterior)
    hits, members = counts.diagonal(axis1=1, axis2=2), counts.sum(axis=2)
    others = members.sum(axis=1, keepdims=True) - members
    figures = [interval(hits, members), interval(others - (counts.sum(axis=1) - hits), others)]
    table = np.moveaxis(np.concatenate(figures), 0, -1).tolist()
    rows = [
        [rater, name, *own]
        for rater, classes in zip(label_set.raters, table, strict=True)
        for name, own in zip(label_set.classes, classes, strict=True)
    ]
    header = [f"{name}{end}" for name in ("sensitivity", "specificity") for end in ("", "_low", "_high")]
    return Section(
        "Each annotator, class by class",
        "Against the estimated true classes, with 95% intervals.",
        [Table(["rater", "class", *header], rows, "classes.csv")],
    )


def _disputed(label_set: LabelSet, found: Fused) -> Section:
    tally, doubt = label_set.votes.counts, entropy(found.posterior)
    labels = tally.sum(axis=1)
    with np.errstate(invalid="ignore"):
        alike = (tally * (tally - 1)).sum(axis=1) / (labels * (labels - 1))
    rows = [
        [
            label_set.cases[k].name,
            int(labels[k]),
            alike[k],
            label_set.classes[found.posterior[k].argmax()],
            found.posterior[k].max(),
        ]
        for k in np.lexsort((-doubt, alike))
    ]
    text = "Most disputed first. Agreement is the share of pairs of labels that are alike."
    return Section(
        "All images", text, [Table(["image", "labels", "agreement", "likeliest", "probability"], rows, "cases.csv")]
    )


def _headlines(label_set: LabelSet) -> list[Headline]:
    votes, tally = label_set.votes, label_set.votes.counts
    observed, expected = (term[:, None] for term in alpha_terms(votes))
    low, high = 1 - ratio_intervals(observed, expected, [item.patient for item in label_set.cases])[0, ::-1]
    meaning, single = "Agreement beyond chance: 1 is full, 0 is none.", (tally.sum(axis=1) == 1).sum()
    return [
        Headline("Krippendorff's alpha", krippendorff_alpha(votes), meaning, None if np.isnan(low) else [low, high]),
        Headline("Labels per image", len(votes.item) / votes.items, f"{single:,} image(s) have only one."),
        Headline("Disputed", int(((tally > 0).sum(axis=1) > 1).sum()), "Images whose labels are not all alike."),
    ]


def audit_labels(table: LabelSet, settings: DataSettings) -> Findings:
    """The true classes and the matrices are Dawid and Skene's, drawn a little towards the crowd's matrix."""
    listed, errors = table.checked()
    label_set, raters = listed.labelled(), settings.raters
    votes, headlines = label_set.votes, _headlines(label_set)
    faults, notes = list(map(str, errors)), list(listed.notes())
    figures = {"cases": votes.items, "alpha": headlines[0].value, "anonymous": raters == "anonymous"}
    lead = f"{len(votes.item):,} labels on {votes.items:,} images of {votes.classes} classes"
    if raters == "anonymous":
        found = pooled_fusion(votes.as_one_rater())
        return Findings(
            f"{lead}, by anonymous annotators.", faults, notes, headlines, [_disputed(label_set, found)], figures
        )
    found = ConfusionPrior.from_skills(label_set.raters, votes.classes, SHRINKAGE, None).estimate(votes)
    (persons, files), (pairs, groups) = annotator_parts(label_set, found), _pairs(label_set, found)
    rest = [_disputed(label_set, pooled_fusion(votes)), wanted_section(label_set, found), _by_class(label_set, found)]
    lead += f", by {votes.raters} annotators. {ASSUMPTION}"
    return Findings(lead, faults, notes, headlines, [*persons, pairs, *rest], figures | {"schools": groups}, files)
