"""``multirater score``: every metric, for predictions that any tool saved."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..data.images import read_image
from ..data.label_tables import IMAGE, LABEL, class_name, read_label_table, read_labelling
from ..data.layouts import find_cases
from ..data.splits import select_split
from ..data.structures import Structures, case_masks, find_structures, raters_of
from ..data.survey import each_case, labelled
from ..errors import InputError
from ..reports.accuracy import accuracy_files, with_truth
from ..reports.evaluation import evaluation_files
from ..reports.figures import Shown
from ..reports.scores import Score
from ..reports.scores import score as score_structure
from ..reports.tables import unguarded
from ..storage import exclusive, publish
from .examined import Examined, examine, is_label_table
from .saved import find_saved, read_saved, saved_structures

logger = logging.getLogger(__name__)


def _require_all(predictions: Path, missing: Sequence[str], split: str) -> None:
    """Leaving out the cases that a tool failed on would flatter it."""
    if missing:
        raise InputError(
            f"{predictions}: expected a prediction for every case of the split {split}, found none for "
            f"{', '.join(missing[:5])} ({len(missing)} in all); --split chooses another"
        )


def _score_masks(
    predictions: Path, dataset: Path, split: str | None, asked: Structures | None, samples: int
) -> dict[str, bytes]:
    split, cases = select_split(labelled(find_cases(dataset), dataset), split)
    saved = find_saved(predictions, cases)
    _require_all(predictions, [case.name for case in cases if case.name not in saved], split)
    examined = {own.case.name: own for own in examine(cases)}
    for fault in (fault for own in examined.values() for fault in own.faults):
        raise fault
    labels = [label for own in examined.values() for label in own.labels]
    known = saved_structures(saved[cases[0].name])
    structures = asked or (known if known and raters_of(labels, known) else find_structures(labels))

    def scores(own: Examined) -> list[tuple[Score, int]]:
        estimates = read_saved(saved[own.case.name], own.blank, structures, samples)
        masks = case_masks(own.labels, structures, own.shape)
        if absent := [name for name in masks if name not in estimates]:
            raise InputError(f"{saved[own.case.name]}: expected a prediction of {absent[0]}, found {list(estimates)}")
        return [
            (score_structure(own.case, n, estimates[n], raters), len(estimates[n].bits)) for n, raters in masks.items()
        ]

    def shown(name: str, structure: str) -> Shown:
        own = examined[name]
        estimate = read_saved(saved[name], own.blank, structures, samples)[structure]
        raters = case_masks(own.labels, structures, own.shape)[structure]
        return Shown(f"{name}, {structure}", read_image(own.case.images, own.spatial_dims), raters, estimate)

    found = [pair for own in each_case(scores, list(examined.values()), "Scoring") for pair in own]
    setup = {"split": split, "samples": max((count for _, count in found), default=0)}
    return evaluation_files([own for own, _ in found], setup, shown, not cases[0].anonymous)


def _predicted_labels(predictions: Path) -> dict[str, str]:
    tables = [predictions / name for name in ("predictions.csv", "labels.csv")] if predictions.is_dir() else []
    table = read_label_table(next((path for path in tables if path.exists()), predictions))
    image, label = table.column(*IMAGE), table.column(*LABEL)
    if image is None or label is None:
        raise InputError(f"{table.path}: expected the columns image and label, found {table.header}")
    found: dict[str, str] = {}
    for number, row in table.rows:
        name, said = (unguarded(row[at]) for at in (image, label))
        if said and found.setdefault(name, class_name(said)) != class_name(said):
            raise InputError(
                f"{table.path}, line {number}: expected one label for {name}, found {found[name]} and {said}"
            )
    return found


def _by_file_name(labels: dict[str, str], names: Sequence[str]) -> dict[str, str]:
    """Also under the table's names, where those are longer paths to the same files and each fits one label alone."""
    endings = {
        name: [name.replace("\\", "/").split("/", depth)[-1] for depth in range(name.count("/") + 2)] for name in names
    }
    found = {name: next((own for own in options if own in labels), None) for name, options in endings.items()}
    users = Counter(found.values())
    return {name: labels[own] for name, own in found.items() if own and users[own] == 1} | labels


def _score_table(predictions: Path, dataset: Path, split: str | None) -> dict[str, bytes]:
    split, items = select_split(with_truth(read_labelling(dataset).items, dataset), split)
    labels = _by_file_name(_predicted_labels(predictions), [item.name for item in items])
    _require_all(predictions, [item.name for item in items if item.name not in labels], split)
    figures, files = accuracy_files(items, [labels[item.name] for item in items], split)
    logger.info("Split %s, %d item(s): accuracy %.4f", split, len(items), figures["accuracy"])
    return files


def score(
    predictions: Path,
    dataset: Path,
    output: Path,
    split: str | None = None,
    structures: Structures | None = None,
    samples: int = 100,
    overwrite: bool = False,
) -> None:
    """Write what an evaluation would.

    Args:
        samples: how many level sets stand for a probability map.
    """
    if not 1 <= samples <= 10_000:
        raise InputError(f"--samples: expected 1 to 10000, found {samples}")
    if is_label_table(dataset):
        files = _score_table(predictions, dataset, split)
    else:
        files = _score_masks(predictions, dataset, split, structures, samples)
    with exclusive(output):
        publish(output, files, overwrite, [dataset, predictions])
