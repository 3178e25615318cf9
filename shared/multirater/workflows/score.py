"""``multirater score``: every metric, for predictions that any tool saved."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..data.cases import Case
from ..data.label_set import LabelSet
from ..data.layouts.label_table import IMAGE, LABEL, class_name, header_rank
from ..data.layouts.registry import find_data
from ..data.mask_set import read_mask_set
from ..data.settings import DataSettings
from ..data.splits import select_split
from ..data.structures import raters_of, structure_masks
from ..errors import InputError, listed, raise_faults
from ..evaluation.accuracy import with_truth
from ..evaluation.saved import SavedPredictions, saved_structures
from ..evaluation.saved_places import find_saved
from ..evaluation.scores import Score
from ..evaluation.scores import score as score_structure
from ..io.formats import format_of
from ..io.tables import read_table
from ..reports.accuracy import accuracy_files
from ..reports.evaluation import evaluation_files
from ..reports.figures import CaseView
from ..system.files import exclusive
from ..system.outputs import OutputFolder
from ..system.workers import attempts

logger = logging.getLogger(__name__)


def _require_all(predictions: Path, missing: Sequence[str], split: str) -> None:
    """Leaving out the cases that a tool failed on would inflate its scores."""
    if missing:
        raise InputError(
            f"{predictions} has no prediction for {len(missing)} case(s) of the split {split}: {listed(missing, 5)}. "
            "Add them, or choose another --split."
        )


def _with_prediction(case: Case, place: Path | None) -> Case:
    """Or a grid around the raters' contours would cut off what the prediction has beyond them."""
    paths = [place, *sorted(place.rglob("[!.]*"))] if place else []
    return replace(case, predictions=tuple(path for path in paths if path.is_file() and format_of(path)))


def _score_masks(
    predictions: Path, listing: Sequence[Case], settings: DataSettings, split: str | None, samples: int
) -> dict[str, bytes]:
    split, chosen = select_split([case for case in listing if case.annotations], split)
    places = find_saved(predictions, chosen, listing)
    _require_all(predictions, [case.name for case in chosen if case.name not in places], split)
    listing = [case if case.images else _with_prediction(case, places.get(case.name)) for case in listing]
    known = saved_structures(places[chosen[0].name]) if chosen and not settings.structures else None
    data = read_mask_set(listing, settings, known=known)
    if known and not any(raters_of(case.labels, known) for case in data.cases):
        data = read_mask_set(listing, settings)
    data = data.checked(list(places))
    cases = {case.case.name: case for case in data.cases}
    saved = SavedPredictions(places, data, settings, samples)

    def scores(name: str) -> list[tuple[Score, int]]:
        case, estimates = cases[name], saved.read(name)
        results = []
        for structure in data.structures:
            if raters := structure_masks(case.labels, data.structures, structure, case.image.shape):
                estimate = estimates(structure)
                results.append((score_structure(case.case, structure, estimate, raters, case.image), estimate.samples))
        return results

    def view_of(name: str, structure: str) -> CaseView:
        case, estimate = cases[name], saved.read(name)(structure)
        raters = structure_masks(case.labels, data.structures, structure, case.image.shape)
        return CaseView(f"{name}, {structure}", data.read_image(case), raters, estimate)

    outcomes = list(attempts(scores, list(places), "Scoring", threads=1))  # one prediction in memory at a time
    raise_faults(outcome for outcome in outcomes if isinstance(outcome, InputError))
    results = [result for outcome in outcomes if isinstance(outcome, list) for result in outcome]
    if not results:
        raise InputError(f"No mask of the split {split} shows {listed(data.structures)}. Choose another --split.")
    setup = {"split": split, "samples": max(count for _, count in results), "reference": settings.reference}
    return evaluation_files([result for result, _ in results], setup, view_of, not data.anonymous)


def _predicted_labels(predictions: Path) -> dict[str, str]:
    if predictions.is_dir():
        tables = [path for name in ("predictions.csv", "labels.csv") if (path := predictions / name).exists()]
        if not tables:
            raise InputError(f"{predictions} holds no predictions.csv or labels.csv. Give the table itself.")
        predictions = tables[0]
    table = read_table(predictions, header_rank, "image and label")
    image, label = table.column(*IMAGE), table.column(*LABEL)
    if image is None or label is None:
        raise InputError(f"{table.path} has the columns {listed(table.header)}. Give it the columns image and label.")
    labels: dict[str, str] = {}
    for index, (_, row) in enumerate(table.rows):
        name, predicted = row[image], class_name(row[label])
        if predicted and labels.setdefault(name, predicted) != predicted:
            raise InputError(f"{table.place(index)} gives {name} {predicted} as well as {labels[name]}. Keep one.")
    return labels


def _by_file_name(labels: dict[str, str], names: Sequence[str]) -> dict[str, str]:
    """Also under the table's names, where those are longer paths to the same files and each fits one label alone."""
    paths = {name: name.replace("\\", "/") for name in names}
    endings = {name: [paths[name].split("/", depth)[-1] for depth in range(name.count("/") + 2)] for name in names}
    matches = {name: next(filter(labels.__contains__, options), None) for name, options in endings.items()}
    users = Counter(matches.values())
    return {name: labels[match] for name, match in matches.items() if match and users[match] == 1} | labels


def _score_table(
    predictions: Path, table: LabelSet, dataset: Path, split: str | None, reference: str | None
) -> dict[str, bytes]:
    table, faults = table.checked()
    raise_faults(faults)
    split, cases = select_split(with_truth(table.with_reference(reference).cases, dataset), split)
    labels = _by_file_name(_predicted_labels(predictions), [case.name for case in cases])
    _require_all(predictions, [case.name for case in cases if case.name not in labels], split)
    grades = table.classes if table.ordered else None
    summary, files = accuracy_files(cases, [labels[case.name] for case in cases], split, grades=grades)
    logger.info("Split %s, %d image(s): accuracy %.4f", split, len(cases), summary["accuracy"])
    return files


def score(
    predictions: Path,
    dataset: Path,
    output: Path,
    settings: DataSettings,
    split: str | None = None,
    samples: int = 100,
    overwrite: bool = False,
) -> None:
    """Write an evaluation's files for saved predictions. A probability map counts as ``samples`` level sets."""
    if not 1 <= samples <= 10_000:
        raise InputError(f"--samples is {samples}. Choose a number from 1 to 10000.")
    if not predictions.exists():
        raise InputError(f"{predictions} does not exist. Give a folder or a table of predictions.")
    data = find_data(dataset, settings)
    if isinstance(data, LabelSet):
        files = _score_table(predictions, data, dataset, split, settings.reference)
    else:
        files = _score_masks(predictions, data, settings, split, samples)
    with exclusive(output):
        OutputFolder(output, "score", overwrite, [dataset, predictions]).publish(files)
