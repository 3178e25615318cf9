"""``multirater audit``: is the data sound, how do its raters differ, and which cases need another look?"""

from __future__ import annotations

import logging
from pathlib import Path

from ..data.structures import Structures
from ..errors import InputError
from ..reports.page import Headline, Section, Table, report_files
from ..reports.tables import csv_bytes
from ..storage import exclusive, json_bytes, publish
from .audit_labels import audit_labels
from .audit_masks import audit_masks
from .examined import is_label_table

logger = logging.getLogger(__name__)


def audit(
    dataset: Path,
    output: Path,
    raters: str | None = None,
    structures: Structures | None = None,
    overwrite: bool = False,
) -> None:
    """Write the report and its tables. If the data has faults, an `InputError` follows."""
    found = audit_labels(dataset, raters) if is_label_table(dataset) else audit_masks(dataset, raters, structures)
    rows = [["fault", text] for text in found.faults] + [["note", text] for text in found.notes]
    text = "A fault must be mended, and what it touches is left out below. A note is allowed, but may be a slip."
    problems = Section("Problems", text, [Table(["kind", "problem"], rows)] if rows else [])
    count = Headline(
        "Faults", len(found.faults), f"Things to mend before training. There are {len(found.notes)} note(s)."
    )
    files = report_files("Audit", found.lead, [count, *found.headlines], [problems, *found.sections])
    figures = {key: None if value != value else value for key, value in found.figures.items()}
    files = {**found.files, "problems.csv": csv_bytes(["kind", "problem"], rows), **files}
    files["audit.json"] = json_bytes(figures | {"faults": found.faults, "notes": found.notes})
    with exclusive(output):
        publish(output, files, overwrite, [dataset])
    for kind, problem in rows:
        logger.warning("%s: %s", kind.capitalize(), problem)
    logger.info("%s", "; ".join(f"{own.name}: {own.value:.4g}" for own in [count, *found.headlines]))
    logger.info("Report: %s", output / "report.html")
    if found.faults:
        raise InputError(
            f"{dataset}: expected sound data, found {len(found.faults)} fault(s), listed above and in the report"
        )
