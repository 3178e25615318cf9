"""Paired differences between two sets of scores, A and B."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from ..errors import InputError, listed
from .paired import ROUNDING, paired_difference
from .score_tables import BEST_END, ScoreTable
from .scores import USES

KEY = ["case", "structure"]


def _verdict(interval: list[float] | None, best_end: int) -> str:
    if interval is None:
        return "undecided"
    low, high = interval
    if low <= ROUNDING and high >= -ROUNDING:
        return "no clear difference"
    if not best_end:
        return "B is higher" if low > 0 else "A is higher"
    return "B is better" if low * best_end > 0 else "A is better"


def _names(rows: pd.DataFrame) -> list[str]:
    return (rows["case"] + " " + rows["structure"]).str.strip().tolist()


@dataclass(frozen=True, eq=False)
class Comparison:
    """Two sets of scores, paired by case and structure. Those that cannot be compared are refused."""

    a: ScoreTable
    b: ScoreTable

    def __post_init__(self) -> None:
        both = f"{self.a.path} and {self.b.path}"
        if self.a.of_classes != self.b.of_classes:
            raise InputError(f"One of {both} scores masks, and the other class labels. Give two of one kind.")
        references = [side.setup.get("reference") for side in (self.a, self.b) if side.setup]
        if len(set(references)) > 1:
            names = " and ".join(str(name or "the raters' majority") for name in references)
            raise InputError(f"{both} were scored against {names}. Score both with the same --reference.")
        if self.pairs.empty:
            raise InputError(
                f"{both} have no case and structure in common: the first has {listed(_names(self.a.rows), 3)}, and "
                f"the second {listed(_names(self.b.rows), 3)}. Score both on the same data, --split and --structures."
            )
        if not self.metrics:
            raise InputError(f"{both} have no metric in common. Score both again.")
        if cases := self._differing("truth"):
            raise InputError(f"{both} have other true labels for {listed(cases, 5)}. Score both on the same data.")

    @cached_property
    def _structures_differ(self) -> bool:
        """Whether each has one structure, under another name."""
        first, second = (set(side.rows["structure"]) for side in (self.a, self.b))
        return len(first) == len(second) == 1 and first != second

    @cached_property
    def _all_rows(self) -> pd.DataFrame:
        second = self.b.rows.assign(structure=self.a.rows["structure"][0]) if self._structures_differ else self.b.rows
        return self.a.rows.merge(second, "outer", KEY, suffixes=("_a", "_b"), indicator="side")

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """The rows that both have. A column of both ends in ``_a`` and ``_b``. Without patients, each case is one."""
        rows = self._all_rows[self._all_rows["side"] == "both"]
        return rows.assign(patient=next(rows[name] for name in ("patient_a", "patient", "case") if name in rows))

    @property
    def metrics(self) -> list[str]:
        """The columns that both have values in."""
        shared = [name for name in BEST_END if f"{name}_a" in self.pairs]
        return [name for name in shared if self.pairs[[f"{name}_a", f"{name}_b"]].notna().all(axis=1).any()]

    def _differing(self, column: str) -> list[str]:
        if f"{column}_a" not in self.pairs:
            return []
        return _names(self.pairs[self.pairs[f"{column}_a"] != self.pairs[f"{column}_b"]])

    def _unpaired(self, side: str) -> list[str]:
        return _names(self._all_rows[self._all_rows["side"] == side])

    def warnings(self) -> Iterator[str]:
        """Whatever makes the two less alike than they seem."""
        for letter, side in (("A", "left_only"), ("B", "right_only")):
            if names := self._unpaired(side):
                yield (
                    f"The cases differ: {len(names):,} row(s) are only in {letter}, and are left out "
                    f"({listed(names, 5)}). Only the {len(self.pairs):,} that both have are compared."
                )
        if self._structures_differ:
            first, second = (side.rows["structure"][0] for side in (self.a, self.b))
            yield f"A's only structure is called {first}, and B's {second}. They are taken to be the same."
        if names := self._differing("raters"):
            yield f"A and B were scored against different numbers of raters in {listed(names, 5)}."
        samples = [side.setup.get("samples") for side in (self.a, self.b)]
        if all(samples) and samples[0] != samples[1]:
            yield f"A has {samples[0]} sample(s) and B {samples[1]}. GED and diversity depend on that number."
        for letter, side_table in (("A", self.a), ("B", self.b)):
            seen = side_table.rows.filter(USES).isin(["True", "TRUE"]).any(axis=1).sum()
            if seen or any(side_table.setup.get(flag) for flag in USES):
                yield f"{letter}'s weights were trained or chosen on some of its cases, so its scores are optimistic."
        if not any("patient" in side.rows for side in (self.a, self.b)):
            yield "Neither table names patients, so the intervals take each image as independent."

    def _differences(self, rows: pd.DataFrame) -> dict[str, dict[str, Any]]:
        differences = {}
        for name in self.metrics:
            is_pooled = name == "confident_errors" and "wrong_voxels_a" in rows
            weights = (rows["wrong_voxels_a"], rows["wrong_voxels_b"]) if is_pooled else None
            if result := paired_difference(rows[f"{name}_a"], rows[f"{name}_b"], rows["patient"], weights):
                means = {"a": result.pop("first"), "b": result.pop("second")}
                verdict = _verdict(result["interval"], BEST_END[name])
                differences["accuracy" if name == "correct" else name] = means | result | {"verdict": verdict}
        return differences

    def summary(self) -> dict[str, Any]:
        """The content of ``comparison.json``. Each difference is B less A."""
        groups = () if self.a.of_classes else self.pairs.groupby("structure")
        return {
            "a": str(self.a.path),
            "b": str(self.b.path),
            "metrics": self._differences(self.pairs),
            "structures": {name: self._differences(rows) for name, rows in groups},
            "cases": self.pairs["case"].nunique(),
            "patients": self.pairs["patient"].nunique(),
            "only_in_a": self._unpaired("left_only"),
            "only_in_b": self._unpaired("right_only"),
            "warnings": list(self.warnings()),
        }
