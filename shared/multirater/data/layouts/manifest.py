"""A table with a row per mask. Paths count from the table's own folder."""

from collections import defaultdict
from pathlib import Path

from ...errors import InputError, listed
from ...io.tables import Table, locate
from ..cases import Annotation, Case
from ..channels import by_channel
from .case_columns import case_columns, facts_by_case, rater_cells, required_cells

COLUMNS = ("case", "image", "rater", "mask")
STRUCTURE = ("structure", "structurename", "organ", "roi", "roiname")


def read(table: Table) -> list[Case]:
    """The cases of a table with the `COLUMNS`. A row with no mask lists its image alone.

    Without any image, the cases are masks alone.
    """
    if missing := [name for name in COLUMNS if table.column(name) is None and name != "image"]:
        raise InputError(f"{table.path} lacks the column {listed(missing)}. Give it the columns {listed(COLUMNS)}.")
    case, image, rater, mask = columns = [table.column(name) for name in COLUMNS]
    names, files = required_cells(table, case), table.cells(mask)
    structure = table.column(*STRUCTURE)
    facts = case_columns(table, [*columns, structure])[1]
    if any(table.cells(image)):
        facts["image"] = [str(locate(table.path, cell)) for cell in required_cells(table, image)]
    annotations = defaultdict(list)
    raters = rater_cells(table, rater, files)
    for name, who, file, shown in zip(names, raters, files, table.cells(structure), strict=True):
        if file:
            annotations[name].append(Annotation(who, locate(table.path, file), shown or None))
    cases = []
    for name, stated in facts_by_case(table, names, facts).items():
        images = by_channel([Path(stated["image"])]) if "image" in stated else {}
        if images or annotations[name]:
            cases.append(Case(name, images, tuple(annotations[name]), stated.get("patient", ""), stated.get("split")))
    return cases
