"""The audit of a table of class labels."""

from itertools import product

import numpy as np
from scipy.spatial.distance import cdist

from ..data.label_set import LabelSet
from ..data.settings import DataSettings
from ..fusion.annotators import ConfusionPrior, entropy, interval
from ..fusion.em import Fused, confusions
from ..fusion.pooled import pooled_fusion
from ..metrics.agreement import Pairs, alpha_terms, krippendorff_alpha, rater_clusters
from ..metrics.intervals import ratio_intervals
from ..reports.annotators import ASSUMPTION, annotator_parts, to_label_section
from ..reports.charts import MOST_NAMES
from ..reports.findings import Findings, cluster_members, clustered_agreement_chart, describe_clusters
from ..reports.page import Headline, Section, Table

SHRINKAGE = 2.0
ENOUGH_LABELS = 5  # per class, to place a rater in a cluster
ENOUGH_SHARED = 5
MOST_PLACED = 500


def _pairs(label_set: LabelSet, fused: Fused) -> tuple[Section, list[list[str]]]:
    """Clusters go by the raters' matrices, since two who share few images can still make the same mistakes."""
    votes, raters = label_set.votes, label_set.raters
    busiest = np.argsort(-votes.per_rater, kind="stable")
    placed = np.sort(busiest[:MOST_PLACED])
    placed = placed[votes.per_rater[placed] >= ENOUGH_LABELS * votes.classes]
    matrices = fused.matrices[placed].reshape(len(placed), votes.classes**2)
    groups = np.full(votes.raters, votes.raters + 1)
    groups[placed] = rater_clusters(cdist(matrices, matrices, "cityblock"))
    clusters = cluster_members(groups[placed], [raters[r] for r in placed])

    pairs = Pairs.from_votes(votes)
    shown = np.sort(busiest[:MOST_NAMES])
    kept = np.isin(pairs.first, shown) & np.isin(pairs.second, shown) & (pairs.shared >= ENOUGH_SHARED)
    first, second = shown.searchsorted([pairs.first[kept], pairs.second[kept]])
    matrix = np.full((len(shown), len(shown)), np.nan)
    matrix[first, second] = matrix[second, first] = pairs.agreement[kept]
    names = [raters[r] for r in shown]
    chart = clustered_agreement_chart(matrix, names, votes.per_rater[shown], groups[shown], "Share of labels alike")
    columns = zip(pairs.first, pairs.second, pairs.shared.tolist(), pairs.agreement.tolist(), strict=True)
    rows = sorted(([raters[a], raters[b], count, alike] for a, b, count, alike in columns), key=lambda row: -row[2])
    table = Table(["rater", "other", "images", "agreement"], rows, "pairs.csv")
    text = (
        f"Groups who make the same mistakes, among the {len(placed)} with enough labels: {describe_clusters(clusters)}."
        f" The chart leaves out pairs with fewer than {ENOUGH_SHARED} images in common."
    )
    return Section("Who agrees with whom", text, [chart, table]), clusters


def _by_class(label_set: LabelSet, fused: Fused) -> Section:
    counts = confusions(label_set.votes, fused.posterior)
    hits, members = counts.diagonal(axis1=1, axis2=2), counts.sum(axis=2)
    others = members.sum(axis=1, keepdims=True) - members
    sensitivity = interval(hits, members)
    specificity = interval(others - (counts.sum(axis=1) - hits), others)
    values = np.concatenate([sensitivity, specificity])
    pairs = product(enumerate(label_set.raters), enumerate(label_set.classes))
    rows = [[rater, name, *values[:, r, k].tolist()] for (r, rater), (k, name) in pairs]
    header = [f"{name}{end}" for name in ("sensitivity", "specificity") for end in ("", "_low", "_high")]
    table = Table(["rater", "class", *header], rows, "classes.csv")
    return Section("Each annotator, class by class", "Against the estimated true classes, with 95% intervals.", [table])


def _disputed(label_set: LabelSet, fused: Fused) -> Section:
    counts = label_set.votes.counts
    labels = counts.sum(axis=1)
    with np.errstate(invalid="ignore"):
        alike = (counts * (counts - 1)).sum(axis=1) / (labels * (labels - 1))
    likeliest = [label_set.classes[best] for best in fused.posterior.argmax(axis=1)]
    order = np.lexsort((-entropy(fused.posterior), alike))
    rows = [[label_set.cases[k].name, int(labels[k]), alike[k], likeliest[k], fused.posterior[k].max()] for k in order]
    table = Table(["image", "labels", "agreement", "likeliest", "probability"], rows, "cases.csv")
    text = "Most disputed first. Agreement is the share of pairs of labels that are alike."
    return Section("All images", text, [table])


def _headlines(label_set: LabelSet) -> list[Headline]:
    votes, counts = label_set.votes, label_set.votes.counts
    observed, expected = (term[:, None] for term in alpha_terms(votes))
    low, high = 1 - ratio_intervals(observed, expected, [item.patient for item in label_set.cases])[0, ::-1]
    meaning = "Agreement beyond chance: 1 is full, 0 is none."
    single = (counts.sum(axis=1) == 1).sum()
    return [
        Headline("Krippendorff's alpha", krippendorff_alpha(votes), meaning, None if np.isnan(low) else [low, high]),
        Headline("Labels per image", len(votes.item) / votes.items, f"{single:,} image(s) have only one."),
        Headline("Disputed", int(((counts > 0).sum(axis=1) > 1).sum()), "Images whose labels are not all alike."),
    ]


def audit_labels(table: LabelSet, settings: DataSettings) -> Findings:
    """The true classes and the matrices are Dawid and Skene's, shrunk a little towards the crowd's matrix."""
    listed, errors = table.checked()
    label_set = listed.labelled()
    votes = label_set.votes
    headlines = _headlines(label_set)
    faults, notes = list(map(str, errors)), list(listed.notes())
    summary = {"cases": votes.items, "alpha": headlines[0].value, "anonymous": settings.raters == "anonymous"}
    lead = f"{len(votes.item):,} labels on {votes.items:,} images of {votes.classes} classes"
    if summary["anonymous"]:
        disputed = _disputed(label_set, pooled_fusion(votes.as_one_rater()))
        return Findings(f"{lead}, by anonymous annotators.", faults, notes, headlines, [disputed], summary)
    fused = ConfusionPrior.from_skills(label_set.raters, votes.classes, SHRINKAGE, None).estimate(votes)
    persons, files = annotator_parts(label_set, fused)
    pairs, groups = _pairs(label_set, fused)
    rest = [_disputed(label_set, pooled_fusion(votes)), to_label_section(label_set, fused), _by_class(label_set, fused)]
    lead += f", by {votes.raters} annotators. {ASSUMPTION}"
    return Findings(lead, faults, notes, headlines, [*persons, pairs, *rest], summary | {"schools": groups}, files)
