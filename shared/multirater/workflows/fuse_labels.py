"""``multirater fuse`` for a table of class labels."""

import logging

from ..data.label_set import LabelSet
from ..errors import InputError, raise_faults
from ..fusion.confidence import calibrated_pooled_fusion
from ..fusion.em import dawid_skene, normalised
from ..io.tables import csv_bytes
from ..reports.accuracy import predictions_csv
from ..system.files import exclusive
from ..system.outputs import OutputFolder

logger = logging.getLogger(__name__)

TABLE_METHODS = {"pooled": calibrated_pooled_fusion, "dawid-skene": dawid_skene, "vote": None, "mean": None}


def fuse_labels(table: LabelSet, output: OutputFolder, method: str | None = None) -> int:
    """Write each item's label and probabilities, and return how many."""
    method = method or "pooled"
    if method not in TABLE_METHODS:
        raise InputError(f"--method {method} is for masks. For a table, choose one of {', '.join(TABLE_METHODS)}.")
    table, faults = table.checked()
    raise_faults(faults)
    for note in table.notes():
        logger.warning("%s", note)
    table = table.labelled()
    model = TABLE_METHODS[method]
    probabilities = model(table.votes).posterior if model else normalised(table.votes.counts)
    names = [case.name for case in table.cases]
    labels = [table.classes[best] for best in probabilities.argmax(axis=1)]
    files = {
        "probabilities.csv": predictions_csv(names, table.classes, probabilities.round(9)),
        "labels.csv": csv_bytes(["image", "label"], zip(names, labels, strict=True)),
    }
    with exclusive(output.path):
        output.publish(files)
    return len(names)
