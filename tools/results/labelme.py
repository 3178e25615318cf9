"""LabelMe's crowd labels as a table that the bundle reads."""

from __future__ import annotations

import io
from pathlib import Path

import numpy as np

from multirater.io.tables import csv_bytes
from multirater.system.files import write_atomically

SPLITS = {"train": "train", "valid": "val", "test": "test"}


def write_table(data: Path, folder: Path) -> Path:
    """A vector per item, and a column per annotator. In the source, a negative label is a missing one."""
    source, table = data / "crowd/labelme", folder / "labels.csv"
    if table.exists():
        return table
    answers, rows = np.loadtxt(source / "answers.txt", int), []
    for own, split in SPLITS.items():
        truth = np.loadtxt(source / f"LabelMe_Z_{own}.txt", int)
        for index, vector in enumerate(np.load(source / f"LabelMe_VGG_avg_{own}.npy")):
            np.save(buffer := io.BytesIO(), vector)
            write_atomically(folder / (name := f"{split}/{index}.npy"), buffer.getvalue())
            said = answers[index] if split == "train" else np.full(answers.shape[1], -1)
            rows.append([name, split, truth[index], *(label if label >= 0 else "" for label in said)])
    write_atomically(
        table, csv_bytes(["image", "split", "truth", *(f"worker{k}" for k in range(answers.shape[1]))], rows)
    )
    return table
