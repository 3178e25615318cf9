"""The audit of a table of class labels."""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy.spatial.distance import cdist

from ..data.label_set import LabelSet
from ..data.settings import DataSettings
from ..data.votes import Votes
from ..errors import InputError, listed
from ..fusion.annotators import ConfusionPrior, entropy, interval, skills
from ..fusion.confidence import calibrated_fusion, calibrated_pooled_fusion
from ..fusion.em import Fused, confusions
from ..metrics.agreement import Pairs, alpha_terms, rater_clusters
from ..metrics.intervals import ratio_intervals
from ..metrics.kappa import PairTables, kappa_terms
from ..reports.accuracy import fused_label_parts
from ..reports.annotators import ASSUMPTION, annotator_parts, to_label_section
from ..reports.charts import MOST_NAMES
from ..reports.findings import Findings, cluster_members, clustered_agreement_chart, describe_clusters
from ..reports.page import Headline, Section, Table

SHRINKAGE = 2.0
ENOUGH_LABELS = 5  # per class, to place a rater in a cluster
ENOUGH_SHARED = 5
MOST_PLACED = 500
AGREEMENT = {
    "alpha": ("Krippendorff's alpha", "Agreement beyond chance: 1 is full, 0 is none."),
    "fleiss_kappa": ("Fleiss' kappa", "The same, with every image counting equally."),
    "cohen_kappa": ("Cohen's kappa", "With chance by each annotator's own use of the classes, over all pairs."),
    "weighted_kappa": ("Weighted kappa", "A disagreement counts as the square of the grades between the labels."),
}
METHODS = (
    "Agreement was measured on images with several labels, by Krippendorff's alpha for nominal classes, Fleiss' kappa, "
    "and Cohen's kappa in Conger's form for any number of annotators, with quadratic weights for grades. Their 95% "
    "intervals resample patients; those of single pairs are large-sample intervals over images. Labels were fused by "
    "Dawid and Skene's model with partial pooling."
)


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
    tables = PairTables.from_votes(votes)
    columns = {"images": pairs.shared, "agreement": pairs.agreement}
    for name in ("kappa", "weighted_kappa") if votes.ordered else ("kappa",):
        columns |= zip((name, f"{name}_low", f"{name}_high"), tables.kappas(name != "kappa"), strict=True)
    figures = zip(pairs.first, pairs.second, *(values.tolist() for values in columns.values()), strict=True)
    rows = sorted(([raters[a], raters[b], *values] for a, b, *values in figures), key=lambda row: -row[2])
    table = Table(["rater", "other", *columns], rows, "pairs.csv")
    text = (
        f"Groups who make the same mistakes, among the {len(placed)} with enough labels: {describe_clusters(clusters)}."
        f" The chart leaves out pairs with fewer than {ENOUGH_SHARED} images in common."
    )
    return Section("Who agrees with whom", text, [chart, table]), clusters


def _by_class(label_set: LabelSet, counts: np.ndarray, standard: str) -> Section:
    hits, members = counts.diagonal(axis1=1, axis2=2), counts.sum(axis=2)
    others = members.sum(axis=1, keepdims=True) - members
    sensitivity = interval(hits, members)
    specificity = interval(others - (counts.sum(axis=1) - hits), others)
    values = np.concatenate([sensitivity, specificity])
    pairs = product(enumerate(label_set.raters), enumerate(label_set.classes))
    rows = [[rater, name, *values[:, r, k].tolist()] for (r, rater), (k, name) in pairs]
    header = [f"{name}{end}" for name in ("sensitivity", "specificity") for end in ("", "_low", "_high")]
    table = Table(["rater", "class", *header], rows, "classes.csv")
    return Section("Each annotator, class by class", f"Against {standard}, with 95% intervals.", [table])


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


def _agreement(label_set: LabelSet) -> dict[str, Headline]:
    """By their names in ``audit.json``. Cohen's kappa needs named raters, and the weighted one needs grades."""
    votes = label_set.votes
    terms = {"alpha": alpha_terms(votes), "fleiss_kappa": kappa_terms(votes.as_one_rater())}
    if votes.raters > 1:
        terms["cohen_kappa"] = kappa_terms(votes)
    if votes.ordered:
        terms["weighted_kappa"] = kappa_terms(votes, weighted=True)
    observed, expected = np.transpose(list(terms.values()), (1, 2, 0))
    intervals = 1 - ratio_intervals(observed, expected, [item.patient for item in label_set.cases])[:, ::-1]
    values = 1 - observed.sum(axis=0) / np.where(expected.sum(axis=0) > 1e-9, expected.sum(axis=0), np.nan)
    return {
        key: Headline(AGREEMENT[key][0], value, AGREEMENT[key][1], interval if np.isfinite(interval).all() else None)
        for key, value, interval in zip(terms, values.tolist(), intervals.tolist(), strict=True)
    }


def _counts(votes: Votes) -> list[Headline]:
    single = (votes.counts.sum(axis=1) == 1).sum()
    disputed = int(((votes.counts > 0).sum(axis=1) > 1).sum())
    return [
        Headline("Labels per image", len(votes.item) / votes.items, f"{single:,} image(s) have only one."),
        Headline("Disputed", disputed, "Images whose labels are not all alike."),
    ]


def _anonymised(label_set: LabelSet) -> LabelSet:
    cases = [
        replace(case, annotations=tuple(replace(each, rater="") for each in case.annotations))
        for case in label_set.cases
    ]
    return replace(label_set, cases=cases, raters=[""])


def _annotators(label_set: LabelSet, truth: np.ndarray, standard: str) -> Findings:
    """Raters are measured against the ``truth`` if there is any, and else against the estimated classes."""
    votes = label_set.votes
    prior = ConfusionPrior.from_skills(label_set.raters, votes.classes, SHRINKAGE, ordered=votes.ordered)
    fused = calibrated_fusion(votes, prior.estimate(votes).posterior, prior)
    estimates = skills(fused, votes)
    if truth.any():
        counts = confusions(votes, truth)
        judged = counts.sum(axis=(1, 2))
        measured = interval(counts.trace(axis1=1, axis2=2), judged)
        with np.errstate(invalid="ignore"):
            matrices = counts / counts.sum(axis=2, keepdims=True)
        columns = {"judged": judged.astype(int), "estimated_skill": estimates[0]}
        text = (
            f"Skill is the share of an annotator's judged labels that agree with {standard}, with its 95% interval. "
            "The estimated skill comes from the annotators' labels alone."
        )
        sections, files = annotator_parts(label_set, matrices, measured, text, columns)
    else:
        counts = confusions(votes, fused.posterior)
        sections, files = annotator_parts(label_set, fused.matrices, estimates)
    pairs, groups = _pairs(label_set, fused)
    sections += [pairs, to_label_section(label_set, fused), _by_class(label_set, counts, standard)]
    lead = f"by {votes.raters} annotators. " + (f"They are measured against {standard}." if truth.any() else ASSUMPTION)
    return Findings(lead, [], [], [], sections, {"schools": groups}, files)


def audit_labels(table: LabelSet, settings: DataSettings) -> Findings:
    """A reference rater is the truth, and takes no part in the agreement or the fused labels."""
    checked, errors = table.checked()
    notes = list(checked.notes())
    label_set = checked.with_reference(settings.reference).labelled()
    truths = {case.truth for case in label_set.cases if case.truth is not None}
    if settings.reference and not truths:
        raise InputError(f"--reference {settings.reference} labelled no image that another did. Choose another rater.")
    if others := truths.difference(label_set.classes):
        notes.append(f"True classes that nobody gave, whose images are not judged: {listed(sorted(others))}")
    anonymous = settings.raters == "anonymous"
    label_set = _anonymised(label_set) if anonymous else label_set
    votes = label_set.votes
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(label_set.classes)}
    truth = np.array([[numbers.get(case.truth, -1)] for case in label_set.cases]) == np.arange(votes.classes)
    standard = settings.reference or ("the true labels" if truth.any() else "the estimated true classes")
    raters = Findings("by anonymous annotators.", [], []) if anonymous else _annotators(label_set, truth, standard)
    fused = calibrated_pooled_fusion(votes)
    agreement = _agreement(label_set)
    headlines = [*agreement.values(), *_counts(votes)]
    sections = [*raters.sections, _disputed(label_set, fused)]
    summary = {"cases": votes.items, "anonymous": anonymous, "reference": settings.reference, **raters.summary}
    summary |= {key: headline.value for key, headline in agreement.items()}
    summary["intervals"] = {key: headline.interval for key, headline in agreement.items() if headline.interval}
    if truth.any():
        summary["fused"], more, section = fused_label_parts(label_set, fused.posterior, truth, standard)
        headlines += more
        sections.insert(0, section)
    lead = f"{len(votes.item):,} labels on {votes.items:,} images of {votes.classes} classes, {raters.lead}"
    return Findings(lead, list(map(str, errors)), notes, headlines, sections, summary, raters.files, methods=METHODS)
