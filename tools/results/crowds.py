"""Real annotators: LabelMe against other methods, each tuned on the validation set in the same way."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from multirater.data.layouts.registry import find_labels
from multirater.system.files import json_bytes, write_atomically

from .classifiers import Trial, accuracy, in_parallel
from .labelme import write_table
from .labelme_peers import peer_accuracies
from .pages import markdown

DROPOUTS = (0.5, 0.7, 0.8)
VARIANTS = {
    "Confusion matrices (ours)": ("shrinkage 0.3", "shrinkage 1.0", "shrinkage 3.0"),
    "The same, unshrunk": ("shrinkage 0.0",),
    "Majority vote": ("epochs 2", "epochs 4", "epochs 12"),
    "CrowdLayer": ("mw on logits", "mw on probabilities", "vw+b on logits"),
    "CoNAL": ("0", "1e-5", "1e-4"),
}
CHOOSING_SEEDS, SEEDS = 2, 5


def _accuracies(table: Path, method: str, variant: str, dropout: float, seed: int) -> dict[str, float]:
    folder = table.parents[1] / "-".join(f"{method} {variant} {dropout} {seed}".split())
    if not (saved := folder / "accuracies.json").exists():
        if method in ("CrowdLayer", "CoNAL"):
            found = peer_accuracies(table, method, variant, dropout, seed)
        else:
            name, value = variant.split()
            settings = {name: json.loads(value), "network_def#classifier#dropout": dropout, "seed": seed}
            Trial(folder, table, ["plain_cnn"] * (method == "Majority vote"), settings).train()
            items = find_labels(table).cases
            found = {split: accuracy(folder, [own for own in items if own.split == split]) for split in ("val", "test")}
        write_atomically(saved, json_bytes(found))
    return dict(json.loads(saved.read_bytes()))


def labelme(data: Path, runs: Path, jobs: int) -> dict[str, str]:
    """Each method's setting is chosen on ``val`` over two seeds, then scored on ``test`` over five."""
    run: Callable[..., dict[str, float]] = partial(_accuracies, write_table(data, runs / "labelme/data"))
    grids = {method: list(itertools.product(variants, DROPOUTS)) for method, variants in VARIANTS.items()}
    in_parallel(
        [partial(run, m, *own, seed) for m, grid in grids.items() for own in grid for seed in range(CHOOSING_SEEDS)],
        jobs,
    )
    chosen = {
        m: max(grid, key=lambda own: sum(run(m, *own, seed)["val"] for seed in range(CHOOSING_SEEDS)))
        for m, grid in grids.items()
    }
    in_parallel([partial(run, method, *own, seed) for method, own in chosen.items() for seed in range(SEEDS)], jobs)
    rows = []
    for method, (variant, dropout) in chosen.items():
        val, test = (
            100 * np.array([run(method, variant, dropout, s)[split] for s in range(SEEDS)]) for split in ("val", "test")
        )
        setting = f"regulariser {variant}" if method == "CoNAL" else variant
        rows.append(
            [
                method,
                f"{setting}, dropout {dropout}",
                f"{val.mean():.1f}%",
                f"{test.mean():.1f}% ± {test.std(ddof=1):.1f}",
            ]
        )
    return {"labelme": markdown(["Method", "Chosen", "Validation", "Test, mean ± SD"], rows)}
