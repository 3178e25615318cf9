"""Fusing, scoring and auditing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import SimpleITK as sitk

from multirater.data.layouts.registry import find_labels
from multirater.data.phantoms import phantom, simulated_masks
from multirater.fusion import dawid_skene, multi_label_staple, staple
from multirater.io.formats import read_file
from multirater.metrics import generalized_energy_distance
from results.experiments import LIDC

from .measure import bundle_command, call, multirater_command, row

Work = Callable[[], Any]


def _livers(data: Path, binary: bool) -> np.ndarray:
    """Four simulated raters of a real liver, 256×256×156."""
    labels = read_file(data / "lits/test/lits_030/label.nii.gz", 3).voxels[0].repeat(2, axis=2).astype(np.uint8)
    masks = np.ascontiguousarray([*simulated_masks(labels).values(), np.roll(labels, 2, axis=0)])
    return np.minimum(masks, 1) if binary else masks


def _slices(count: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    return np.array([phantom(rng, (128, 128))[1] for _ in range(count)])


def _nodule(data: Path) -> np.ndarray:
    folder = data / "lidc/val/LIDC-IDRI-0006/nodule-0"
    masks = [read_file(folder / f"mask-{reader}/slice-1.png", 2).voxels[0, ..., 0] > 0 for reader in range(4)]
    return np.ascontiguousarray(masks, np.uint8)


def _fusing(masks: Callable[[], np.ndarray], binary: bool, peer: bool) -> Work:
    arrays = masks()
    if peer:
        return partial(
            sitk.STAPLE if binary else sitk.MultiLabelSTAPLE, [sitk.GetImageFromArray(own) for own in arrays]
        )
    return lambda: (staple if binary else multi_label_staple)(arrays).consensus


def _crowd_kit(table: Path, votes: Callable[[], pd.DataFrame]) -> Work:
    from crowdkit.aggregation import DawidSkene

    frame = votes()
    theirs = DawidSkene().fit(frame)
    ours = dawid_skene((listed := find_labels(table)).votes).posterior.argmax(axis=1)
    alike = np.mean(
        [str(theirs.labels_[int(item.name)]) == listed.classes[k] for item, k in zip(listed.cases, ours, strict=True)]
    )
    print(f"Dawid-Skene: {alike:.2%} of the labels are crowd-kit's")
    return partial(DawidSkene().fit_predict, frame)


def _loop_over_pairs() -> Work:
    masks = _slices(104) > 0
    samples, raters = masks[:100], masks[100:]

    def mean(first: np.ndarray, second: np.ndarray) -> float:
        return float(np.mean([1 - (a & b).sum() / (a | b).sum() for a in first for b in second]))

    return lambda: 2 * mean(samples, raters) - mean(samples, samples) - mean(raters, raters)


def fusion(data: Path, scratch: Path) -> Iterator[list[str]]:
    """In Python, on inputs that are already in memory."""
    for title, masks, binary in (
        ("STAPLE, four masks of 256×256×156", partial(_livers, data, True), True),
        ("STAPLE, four masks of 128²", partial(_slices, 4), True),
        ("STAPLE, four masks of a small nodule in 128²", partial(_nodule, data), True),
        ("Multi-label STAPLE, four maps of 256×256×156", partial(_livers, data, False), False),
    ):
        ours, theirs = (call(partial(_fusing, masks, binary, peer), 3, 1) for peer in (False, True))
        yield row(title, ours, "ITK", theirs)
    dog = data / "crowd/dog/answer.csv"
    ours = call(lambda: partial(dawid_skene, find_labels(dog).votes))
    theirs = call(partial(_crowd_kit, dog, lambda: pd.read_csv(dog, names=["task", "worker", "label"], header=0)), 3, 0)
    yield row("Dawid-Skene, `crowd/dog`", ours, "crowd-kit", theirs)
    ours = call(lambda: partial(generalized_energy_distance, *np.split(_slices(104) > 0, [100])))
    yield row("GED of 100 samples and 4 raters, 128²", ours, "A loop over pairs", call(_loop_over_pairs, 3, 1))


def reports(data: Path, scratch: Path) -> Iterator[list[str]]:
    """Whole commands on LIDC's 1,921 test slices, on 21 organs in four scans, and on a table."""
    test = data / "lidc/test"

    def paged(title: str, name: str, cost: Any) -> list[str]:
        return row(f"{title}; its page has {(scratch / name / 'report.html').stat().st_size / 1e6:.1f} MB", cost)

    yield paged("`multirater audit`", "audit", multirater_command("audit", test, "--output_dir", scratch / "audit"))
    cost = multirater_command("audit", data / "head_neck", "--output_dir", scratch / "organs")
    yield paged("`multirater audit` on `head_neck`", "organs", cost)
    yield row("`multirater fuse`", multirater_command("fuse", test, "--output_dir", scratch / "fused"))
    yield paged(
        "`multirater score` of that",
        "score",
        multirater_command("score", scratch / "fused", test, "--output_dir", scratch / "score"),
    )
    yield paged(
        "Evaluating `omba_unet_lidc`",
        "scores",
        bundle_command(LIDC, ["train.json", "evaluate.json"], test, scratch / "scores"),
    )
    yield row(
        "`multirater fuse` on `crowd/dog`",
        multirater_command("fuse", data / "crowd/dog/answer.csv", "--output_dir", scratch / "dog"),
    )
