"""The real crowds' labels, each as one long table with its truth and any features."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pandas as pd

from multirater.system.files import write_atomically

SPLITS = {"train": "train", "valid": "val", "test": "test"}


def _dog(source: Path) -> pd.DataFrame:
    return pd.read_csv(source / "answer.csv").merge(pd.read_csv(source / "truth.csv"))


def _music(source: Path) -> pd.DataFrame:
    labels, gold, test = (pd.read_csv(source / f"music_genre_{name}.csv") for name in ("mturk", "gold", "test"))
    items = pd.concat([gold, test], keys=["train", "test"], names=["split", None]).reset_index("split")
    return items.rename(columns={"class": "truth"}).merge(labels[["id", "annotator", "class"]], how="left")


def _labelme(source: Path) -> pd.DataFrame:
    """In the source, a negative label is a missing one."""
    parts = []
    for name, split in SPLITS.items():
        features = pd.DataFrame(np.load(source / f"LabelMe_VGG_avg_{name}.npy")).add_prefix("feature")
        truth = np.loadtxt(source / f"LabelMe_Z_{name}.txt", int)
        parts.append(features.assign(item=[f"{split}{index}" for index in features.index], split=split, truth=truth))
    answers = np.loadtxt(source / "answers.txt", int)
    item, rater = np.nonzero(answers >= 0)
    labels = pd.DataFrame({"item": [f"train{index}" for index in item], "rater": rater, "label": answers[item, rater]})
    return pd.concat(parts).merge(labels.astype(str), how="left")


def crowd_table(name: str, data: Path, runs: Path) -> Path:
    """The table of a folder in ``crowd/``, written under ``runs`` if it is not one already."""
    if name == "cifar10n":
        return data / "crowd/cifar10n/labels.csv"
    if not (table := runs / "crowds/tables" / f"{name}.csv").exists():
        frame = {"dog": _dog, "music": _music, "labelme": _labelme}[name](data / "crowd" / name)
        write_atomically(table, frame.to_csv(index=False).encode())
    return table
