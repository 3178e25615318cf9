"""What is reported of annotators and their class labels, after training or by an audit."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..data.label_set import LabelSet
from ..fusion.annotators import ConfusionPrior, entropy, skills, wanted_labels
from ..fusion.em import Fused
from ..io.tables import csv_bytes
from .accuracy import predictions_csv
from .charts import MOST_MATRICES, confusion_chart, skill_chart
from .page import Headline, Picture, Section, Table, report_files

ASSUMPTION = (
    "No annotator's skill was given, so this assumes that, on average, annotators give each class's name more often to "
    "that class than to any other. If they do not, classes swap names here and nothing in the data shows it."
)
SINGLE_LABELS = (
    "Most images have one label, so mistakes that all annotators share cannot be told from doubt about the image, and "
    "all skills may be off by a like amount. A second label on some images helps."
)
REMEDY = " Naming one known expert with --priors settles it."


def _heat_maps(label_set: LabelSet, found: Fused, ranked: np.ndarray) -> Picture:
    labels = label_set.votes.per_rater
    busiest = set(np.argsort(-labels, kind="stable")[:MOST_MATRICES])
    shown = [rater for rater in ranked if rater in busiest and labels[rater]]
    titles = [f"{label_set.raters[rater]} ({labels[rater]:,} labels)" for rater in shown]
    return confusion_chart(found.matrices[shown], titles, label_set.classes)


def annotator_parts(label_set: LabelSet, found: Fused) -> tuple[list[Section], dict[str, bytes]]:
    """The sections on skill and confusion, and the files of the matrices."""
    raters, classes, labels = label_set.raters, label_set.classes, label_set.votes.per_rater
    figures = skills(found, label_set.votes)
    ranked = np.argsort(-figures[0], kind="stable")
    known = ranked[labels[ranked] > 0]
    rows = [[raters[rater], figures[0, rater], int(labels[rater]), *figures[1:, rater]] for rater in ranked]
    heat_maps = _heat_maps(label_set, found, ranked)
    sections = [
        Section(
            "Annotators by skill",
            "Skill is the share of all images that an annotator would label rightly. Where the 95% intervals overlap, "
            "the order is not settled. An annotator with few labels is drawn towards the crowd.",
            [
                skill_chart(figures[:, known], [raters[r] for r in known]),
                Table(["rater", "skill", "labels", "low", "high"], rows, "raters.csv"),
            ],
        ),
        Section(
            "What each annotator confuses",
            f"The chance of each label, given the true class, for up to {MOST_MATRICES} annotators with the most "
            "labels. confusion.csv has them all.",
            [heat_maps],
        ),
    ]
    entries = (
        [raters[r], true, *row] for r in known for true, row in zip(classes, found.matrices[r].tolist(), strict=True)
    )
    return sections, {
        "confusion.csv": csv_bytes(["rater", "true", *(f"said_{name}" for name in classes)], entries),
        "confusion.png": heat_maps.png,
    }


def wanted_section(label_set: LabelSet, found: Fused) -> Section:
    """The images most worth another label, and whom to ask."""
    rows = [
        [label_set.cases[i].name, label_set.raters[r], gain] for i, r, gain in wanted_labels(found, label_set.votes)
    ]
    return Section(
        "Worth another label",
        "Gain is how much that annotator's label is expected to tell of the true class, in nats. Only annotators who "
        "have not yet labelled the image are named"
        + ("." if rows else ", and here everybody has labelled everything."),
        [Table(["image", "rater", "gain"], rows, "to_label.csv")],
    )


def training_files(
    label_set: LabelSet, probabilities: np.ndarray, prior: ConfusionPrior, simulated: bool
) -> dict[str, bytes]:
    """What training adds to a new bundle, given the network's probabilities for each item."""
    votes, classes = label_set.votes, label_set.classes
    found = prior.estimate(votes, probabilities)
    sections, files = annotator_parts(label_set, found)
    best, tally, doubt = found.posterior.argmax(axis=1), votes.counts, entropy(found.posterior)
    backing = tally[np.arange(len(best)), best]
    columns: Sequence[list] = [
        found.posterior.max(axis=1).tolist(),
        doubt.tolist(),
        backing.tolist(),
        tally.sum(axis=1).tolist(),
    ]
    rows = [
        [label_set.cases[k].name, classes[best[k]], *(own[k] for own in columns)]
        for k in np.argsort(-doubt, kind="stable")
    ]
    curated = Table(["image", "label", "probability", "entropy", "votes_for", "votes"], rows, "labels.csv")
    sections += [
        wanted_section(label_set, found),
        Section("Curated labels", "From the network and the votes together, least certain first.", [curated]),
    ]
    headlines = [
        Headline(
            "Labels that look right",
            float(found.posterior[votes.item, votes.label].mean()),
            "The share of all given labels.",
        ),
        Headline(
            "Overruled", int((backing < tally.max(axis=1)).sum()), "Images whose curated label is not the majority's."
        ),
        Headline(
            "Still in doubt",
            int((found.posterior.max(axis=1) < 0.9).sum()),
            "Images whose curated label is less than 90% sure.",
        ),
    ]
    lead = f"{len(votes.item):,} labels by {votes.raters} annotator(s), on {votes.items:,} images."
    warnings = ["These annotators are simulated."] * simulated + [ASSUMPTION + REMEDY] * (not prior.known.any())
    warnings += [SINGLE_LABELS] * bool(np.median(tally.sum(axis=1)) < 2)
    files["predictions.csv"] = predictions_csv([item.name for item in label_set.cases], classes, probabilities)
    return files | report_files("Annotators and curated labels", lead, headlines, sections, warnings)
