"""``multirater audit``: is the data sound, how do its raters differ, and which cases need another look?"""

import logging
from pathlib import Path

from ..data.label_set import LabelSet
from ..data.layouts.registry import find_data
from ..data.settings import DataSettings
from ..errors import InputError
from ..io.tables import csv_bytes
from ..reports.page import Headline, Section, Table, report_files
from ..system.files import exclusive, json_bytes
from ..system.outputs import OutputFolder
from .audit_labels import audit_labels
from .audit_masks import audit_masks

logger = logging.getLogger(__name__)


def audit(
    dataset: Path, output: Path, settings: DataSettings, overwrite: bool = False, tolerance: str | None = None
) -> None:
    """Write the report and its tables. If the data has faults, an `InputError` follows.

    Args:
        tolerance: of the surface Dice and the added path length, as it was typed.
    """
    data = find_data(dataset, settings)
    findings = audit_labels(data, settings) if isinstance(data, LabelSet) else audit_masks(data, settings, tolerance)
    rows = [["fault", text] for text in findings.faults] + [["note", text] for text in findings.notes]
    text = "A fault must be fixed, and what it touches is left out below. A note is allowed, but may be a mistake."
    problems = Section("Problems", text, [Table(["kind", "problem"], rows)] if rows else [])
    meaning = f"Things to fix before training. There are {len(findings.notes)} note(s)."
    headlines = [Headline("Faults", len(findings.faults), meaning), *findings.headlines]
    sections = [problems, *findings.sections]
    warnings = [f"The data has {len(findings.faults)} fault(s) to fix: see Problems."] if findings.faults else []
    files = report_files("Audit", findings.lead, headlines, sections, warnings, findings.sentences, findings.methods)
    summary = {key: None if value != value else value for key, value in findings.summary.items()}
    files = {**findings.files, "problems.csv": csv_bytes(["kind", "problem"], rows), **files}
    files["audit.json"] = json_bytes(summary | {"faults": findings.faults, "notes": findings.notes})
    with exclusive(output):
        OutputFolder(output, "audit", overwrite, [dataset]).publish(files)
    for kind, problem in rows:
        logger.warning("%s: %s", kind.capitalize(), problem)
    logger.info("%s", "; ".join(f"{headline.name}: {headline.value:.4g}" for headline in headlines))
    logger.info("Report: %s", output / "report.html")
    if faults := findings.faults:
        raise InputError(
            f"{dataset} has {len(faults)} fault(s), listed above and in the report. The first: {faults[0]}"
        )
