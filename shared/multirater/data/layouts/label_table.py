"""Class labels in a long table (a row per label) or a wide one (a column per rater)."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path

from ...errors import InputError, listed
from ...io.names import natural_key
from ...io.tables import Table, locate
from ..cases import UNNAMED, Annotation, Case
from ..label_set import LabelSet
from ..settings import DataSettings
from .case_columns import case_columns, facts_by_case, rater_cells, required_cells
from .feature_columns import read_features
from .label_cells import NOT_AVAILABLE, NUMBER, Cell, check_rater_columns, names_no_rater, no_label_marks

logger = logging.getLogger(__name__)

IMAGE = ("image", "task", "item", "question")
RATER = ("rater", "annotator", "worker")
LABEL = ("label", "answer")
TRUTH = ("truth", "groundtruth", "truelabel", "trueclass", "gold", "goldlabel", "goldstandard")
COLUMNS = "case, image, rater and mask for masks; or image, rater and label for classes"
MAX_CLASSES = 1000
MAX_ENTRIES = 2**26  # of all confusion matrices together


def header_rank(names: set[str]) -> float:
    """How much a line is like the header of a table of labels or masks. A title may have one such word by chance."""
    if names.isdisjoint(IMAGE):
        return 0.25 if "id" in names and len(names) > 2 and "mask" not in names else 0
    return sum(not names.isdisjoint(group) for group in (IMAGE, RATER, LABEL, TRUTH, ["mask"])) + ("image" in names) / 2


def class_name(text: str) -> str:
    """Spreadsheets, pandas and NumPy write ``3.0`` or ``3.0e+00`` for 3, and may use a typographic minus."""
    plain = text.replace("\N{MINUS SIGN}", "-")
    if re.fullmatch(r"-?\d(\.\d+)?[eE]\+\d\d", plain):
        plain = str(float(plain))
    return match[1] if (match := re.fullmatch(r"(-?\d+)(?:[.,]0+)?", plain)) else unicodedata.normalize("NFC", text)


def _in_order(classes: Collection[str], order: Iterable[str] | None, path: Path) -> list[str]:
    """A grade that nobody gave keeps its place in a stated order."""
    if order is not None:
        grades = list(map(class_name, order))
        if len(set(grades)) < len(grades) or "" in grades:
            raise InputError(f"--order is {','.join(grades)}. Name each grade once, from the lowest to the highest.")
        if others := sorted(set(classes) - set(grades)):
            raise InputError(f"{path} has the label {others[0]!r}, which --order lacks. Add it in its place.")
        return grades
    numeric = all(NUMBER.fullmatch(name) for name in classes)
    return sorted(classes, key=lambda name: (float(name), name)) if numeric else sorted(classes, key=natural_key)


def _rater_columns(table: Table, taken: Collection[int | None], chosen: Iterable[str] | None) -> dict[str, int]:
    header = table.header
    image = table.column(*IMAGE, "id") or 0
    columns = [at for at, name in enumerate(header) if at not in taken and name]
    if chosen is not None:
        if unknown := [name for name in chosen if name not in header]:
            raise InputError(f"--rater_columns has {unknown[0]!r}, which {table.path} lacks. Choose among {header}.")
        return {name: header.index(name) for name in chosen}
    if skipped := [at for at in columns if names_no_rater(header[at])]:
        logger.info("These columns are no raters: %s", listed(header[at] for at in skipped))
    raters = {header[at]: at for at in columns if at not in skipped}
    if table.column(*RATER) is not None or (table.column(*LABEL) is not None and len(raters) > 1):
        raise InputError(f"{table.path} has the columns {header}. Use {COLUMNS}, or a column per rater.")
    if len(raters) < len(columns) - len(skipped):
        raise InputError(f"{table.path} has several columns of one name in {header}. Give each rater one.")
    for at in (at for at in range(image + 1, len(header)) if not header[at]):
        for index, cell in enumerate(table.cells(at)):
            if cell:
                raise InputError(f"{table.place(index)} has {cell!r} in a column with no name. Name its rater.")
    return raters


def read(table: Table, settings: DataSettings) -> LabelSet:
    """The labels of a long or wide table, whatever its rows' order. If a rater labelled an image twice, both count."""
    image, rater, truth = (table.column(*names) for names in ((*IMAGE, "id"), RATER, TRUTH))
    label = table.column(*LABEL) if rater is None else table.column(*LABEL, "class")
    columns = [image, rater, label, truth]
    names = required_cells(table, image)
    tidy = cache(class_name)
    described, facts = case_columns(table, columns)
    is_wide = rater is None or label is None
    chosen_raters = [table.header.index(name) for name in settings.rater_columns or () if name in table.header]
    taken = {*columns, *described, *chosen_raters}
    features, vectors = read_features(table, names, taken, is_wide and not chosen_raters, settings.feature_columns)
    if features and is_wide and truth is None:
        truth = table.column("class")
    is_wide = is_wide or (not features and table.column(*LABEL) is None)  # only beside features is a class a label
    facts["truth"] = list(map(tidy, table.cells(truth)))
    cells: list[Cell] = []
    if is_wide:
        for who, column in _rater_columns(table, {image, truth, *described, *features}, settings.rater_columns).items():
            cells += [(name, who, tidy(text)) for name, text in zip(names, table.cells(column), strict=True)]
    else:
        texts = table.cells(label)
        cells += zip(names, rater_cells(table, rater, texts), map(tidy, texts), strict=True)
    raters = sorted({who for _, who, _ in cells if who}, key=natural_key)
    stated = None if settings.no_label is None else tuple(map(tidy, settings.no_label))
    gaps = no_label_marks(cells, is_wide, table.path, stated)
    cells = [cell for cell in cells if cell[2] not in gaps]
    if is_wide and settings.rater_columns is None:
        check_rater_columns(cells, table.path)
    classes = {text for *_, text in cells}
    if len(classes) > MAX_CLASSES or len(raters) * len(classes) ** 2 > MAX_ENTRIES:
        raise InputError(
            f"{table.path} has {len(classes)} classes and {len(raters)} raters. Use at most {MAX_CLASSES} classes, "
            f"and keep raters x classes x classes within {MAX_ENTRIES:,}."
        )
    gaps |= {text for text in set(facts["truth"]) - classes if text.lower() in NOT_AVAILABLE}
    annotations = defaultdict(list)
    annotation = cache(lambda who, text: Annotation(who, label=text))
    for name, who, text in sorted(cells):
        annotations[name].append(annotation(who, text))
    cases = [
        Case(
            name,
            {UNNAMED: locate(table.path, name)},
            tuple(annotations[name]),
            known.get("patient", ""),
            known.get("split"),
            truth=None if known.get("truth") in gaps else known.get("truth"),
            array=vectors.get(name),
        )
        for name, known in facts_by_case(table, names, facts).items()
    ]
    cases.sort(key=lambda case: natural_key(case.name))
    grades = _in_order(classes, settings.order, table.path)
    return LabelSet(cases, raters, grades, settings.order is not None, [table.header[at] for at in features])
