"""What is reported of annotators and their class labels, after training or by an audit."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..data.label_set import LabelSet
from ..fusion.annotators import ConfusionPrior, entropy, skills, wanted_labels
from ..fusion.confidence import calibrated_fusion
from ..fusion.em import Fused
from ..io.tables import csv_bytes
from .accuracy import predictions_csv
from .charts import MOST_MATRICES, confusion_chart, skill_chart
from .page import Headline, Section, Table, report_files

ASSUMPTION = (
    "No annotator's skill was given, so this assumes that, on average, annotators give each class's name more often to "
    "that class than to any other. If they do not, classes swap names here and nothing in the data shows it."
)
SINGLE_LABELS = (
    "Most images have one label, so the skills rest on the assumption that each class's clearest images are "
    "unambiguous. If they are not, all skills are too low by a like amount."
)
SEEN = (
    "The network was trained on these images' labels, so the skills and the curated labels' probabilities are "
    "optimistic where it learned them by heart. With 60 patients or more, --cross_fit True avoids that."
)
ESTIMATED = (
    "Skill is the share of all images that an annotator would label correctly. Where the 95% intervals overlap, the "
    "order is uncertain. An annotator with few labels is shrunk towards the crowd."
)


def annotator_parts(
    label_set: LabelSet,
    matrices: np.ndarray,
    estimates: np.ndarray,
    text: str = ESTIMATED,
    columns: Mapping[str, np.ndarray] | None = None,
) -> tuple[list[Section], dict[str, bytes]]:
    """The sections on skill and confusion, and the files of the matrices.

    Args:
        estimates: ``(3, raters)`` skills with their intervals, which the ``text`` explains.
        columns: further figures per rater.
    """
    columns = columns or {}
    raters, classes, labels = label_set.raters, label_set.classes, label_set.votes.per_rater
    ranked = np.argsort(-estimates[0], kind="stable")
    figures = [values.tolist() for values in (estimates[0], labels, *estimates[1:], *columns.values())]
    rows = [[raters[rater], *(values[rater] for values in figures)] for rater in ranked]
    table = Table(["rater", "skill", "labels", "low", "high", *columns], rows, "raters.csv")
    active = ranked[~np.isnan(estimates[0, ranked])]
    busiest = active[np.sort(np.argsort(-labels[active], kind="stable")[:MOST_MATRICES])]
    titles = [f"{raters[rater]} ({labels[rater]:,} labels)" for rater in busiest]
    heat_maps = confusion_chart(matrices[busiest], titles, classes)
    sections = [
        Section(
            "Annotators by skill",
            text,
            [skill_chart(estimates[:, active], [raters[rater] for rater in active]), table],
        ),
        Section(
            "What each annotator confuses",
            f"The probability of each label, given the true class, for up to {MOST_MATRICES} annotators with the most "
            "labels. confusion.csv has them all.",
            [heat_maps],
        ),
    ]
    header = ["rater", "true", *(f"said_{name}" for name in classes)]
    entries = ([raters[r], name, *matrices[r, k].tolist()] for r in active for k, name in enumerate(classes))
    return sections, {"confusion.csv": csv_bytes(header, entries), "confusion.png": heat_maps.png}


def to_label_section(label_set: LabelSet, fused: Fused) -> Section:
    """The images most worth another label, and whom to ask."""
    wanted = wanted_labels(fused, label_set.votes)
    rows = [[label_set.cases[item].name, label_set.raters[rater], gain] for item, rater, gain in wanted]
    text = "Gain is how much that annotator's label is expected to tell of the true class, in nats. Only annotators "
    text += "who have not yet labelled the image are named"
    text += "." if rows else ", and here everybody has labelled everything."
    return Section("Worth another label", text, [Table(["image", "rater", "gain"], rows, "to_label.csv")])


def image_skill_section(label_set: LabelSet, image_skills: np.ndarray) -> Section:
    """For confusion that depends on the image, from each label's probability of being right."""
    labels = [(case.name, annotation.rater) for case in label_set.cases for annotation in case.annotations]
    rows = [[*labels[k], float(image_skills[k])] for k in np.argsort(image_skills, kind="stable")]
    text = "Here the annotators' confusion depends on the image, and the matrices above are means over all images. "
    text += "Skill is the probability that this annotator is right on this image, lowest first."
    return Section("Skill by image", text, [Table(["image", "rater", "skill"], rows, "image_skills.csv")])


def training_files(
    label_set: LabelSet,
    probabilities: np.ndarray,
    held_out: np.ndarray | None,
    prior: ConfusionPrior,
    simulated: bool,
    more: Sequence[Section] = (),
) -> dict[str, bytes]:
    """What training adds to a new bundle.

    Args:
        probabilities: the network's, for each item.
        held_out: the same from networks that did not train on the item, if there are any.
    """
    votes, classes = label_set.votes, label_set.classes
    evidence = probabilities if held_out is None else held_out
    fused = calibrated_fusion(votes, prior.estimate(votes, evidence).posterior, prior, evidence)
    sections, files = annotator_parts(label_set, fused.matrices, skills(fused, votes))
    names = [item.name for item in label_set.cases]
    counts = votes.counts
    best, confidence = fused.posterior.argmax(axis=1), fused.posterior.max(axis=1)
    votes_for, totals = counts[np.arange(len(best)), best], counts.sum(axis=1)
    entropies = entropy(fused.posterior)
    columns = [column.tolist() for column in (confidence, entropies, votes_for, totals)]
    order = np.argsort(-entropies, kind="stable")
    rows = [[names[k], classes[best[k]], *(column[k] for column in columns)] for k in order]
    curated = Table(["image", "label", "probability", "entropy", "votes_for", "votes"], rows, "labels.csv")
    sections += [
        *more,
        to_label_section(label_set, fused),
        Section("Curated labels", "From the network and the votes together, least certain first.", [curated]),
    ]
    correct = float(fused.posterior[votes.item, votes.label].mean())
    overruled = int((votes_for < counts.max(axis=1)).sum())
    headlines = [
        Headline("Labels that look right", correct, "The share of all given labels."),
        Headline("Overruled", overruled, "Images whose curated label is not the majority's."),
        Headline("Uncertain", int((confidence < 0.9).sum()), "Images whose curated label has a probability below 90%."),
    ]
    lead = f"{len(votes.item):,} labels by {votes.raters} annotator(s), on {votes.items:,} images."
    warnings = ["These annotators are simulated."] if simulated else []
    if not prior.known.any():
        warnings.append(f"{ASSUMPTION} Naming one known expert with --priors settles it.")
    if held_out is None:
        warnings.append(SEEN)
    if np.median(totals) < 2:
        warnings.append(SINGLE_LABELS)
    files["predictions.csv"] = predictions_csv(names, classes, probabilities)
    return files | report_files("Annotators and curated labels", lead, headlines, sections, warnings)
