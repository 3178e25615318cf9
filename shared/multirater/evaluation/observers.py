"""The tables of an inter-observer study. Means count each case once, and intervals resample patients."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..data.votes import Votes
from ..fusion.em import estimate, normalised
from ..io.names import natural_key
from ..metrics.intervals import mean_estimates, ratio_intervals
from ..metrics.volumes import LIMIT, bland_altman, coefficient_of_variation, intraclass_correlation
from .mask_agreement import CaseAgreement, MaskFacts, Measures

MEASURES = list(Measures._fields)
HABITS = ["sensitivity", "specificity", "volume_bias"]
LIMITS = ["volume_difference", "lower_limit", "upper_limit"]
PLACE = ["case", "patient", "structure", "unit"]
EACH_OTHER = "each other"
REFERENCE = "reference"


def _columns(names: Sequence[str], estimates: np.ndarray) -> dict[str, float]:
    """``(names, 3)`` values and bounds as cells of a row."""
    headings = [name + end for name in names for end in ("", "_low", "_high")]
    return dict(zip(headings, estimates.ravel().tolist(), strict=True))


def _means(rows: pd.DataFrame, names: Sequence[str]) -> dict[str, float]:
    return _columns(names, mean_estimates(rows[list(names)].to_numpy(float), rows["patient"].tolist()))


def _limits(masks: pd.DataFrame) -> dict[str, float]:
    differences = (masks["volume"] - masks["others_volume"]).to_numpy()
    limits = bland_altman(differences, masks["patient"].tolist())
    return _columns(LIMITS, np.where(np.abs(limits) < 1e-6, 0, limits))  # differences that cancel leave rounding errors


def _place(case: CaseAgreement) -> tuple[str, ...]:
    return case.case.name, case.case.patient, case.structure, case.unit


def _truth(cases: Sequence[CaseAgreement], raters: list[str]) -> list[np.ndarray]:
    """Per case, each pattern's probability of being foreground, from one STAPLE over all cases."""
    starts = np.cumsum([0, *(len(case.counts) for case in cases)])
    item = np.arange(starts[-1]).repeat(np.repeat([len(case.raters) for case in cases], np.diff(starts)))
    rater = np.concatenate([np.tile([raters.index(name) for name in case.raters], len(case.counts)) for case in cases])
    label = np.concatenate([case.patterns.ravel() for case in cases]).astype(int)
    votes = Votes(item, rater, label, int(starts[-1]), len(raters), 2)
    counts = np.concatenate([case.counts for case in cases])
    fused = estimate(votes, prior=normalised(counts @ normalised(votes.counts)), weights=counts, tolerance=1e-6)
    return np.split(fused.posterior[:, 1], starts[1:-1])


def _habits(cases: Sequence[CaseAgreement], has_reference: bool) -> dict[str, dict[str, float]]:
    """By rater: sensitivity, specificity and volume bias, against the reference or else STAPLE and the mean volume."""
    if not (cases := [case for case in cases if case.masks]):
        return {}
    raters = sorted({rater for case in cases for rater in case.raters})
    truths = [case.patterns[:, -1] for case in cases] if has_reference else _truth(cases, raters)
    above, below = np.zeros((2, len(cases), len(raters), 3))
    for row, (case, inside) in enumerate(zip(cases, truths, strict=True)):
        columns = [raters.index(rater) for rater in case.raters]
        volumes = case.volumes
        usual = volumes[-1] if has_reference else volumes.mean()
        true = case.counts * inside
        false = case.counts - true
        above[row, columns] = np.transpose([true @ case.patterns, false @ ~case.patterns, volumes - usual])
        below[row, columns] = true.sum(), false.sum(), usual
    patients = [case.case.patient for case in cases]
    bounds = ratio_intervals(above.reshape(len(cases), -1), below.reshape(len(cases), -1), patients)
    totals = below.sum(axis=0)
    values = np.dstack([above.sum(axis=0) / np.where(totals, totals, np.nan), bounds.reshape(len(raters), 3, 2)])
    return {rater: _columns(HABITS, rows) for rater, rows in zip(raters, values, strict=True)}


@dataclass(frozen=True)
class Study:
    """Every compared case. With a ``reference``, the raters are measured against it, and also against each other.

    Attributes:
        named: a rater's name is one person in every case.
    """

    compared: Sequence[CaseAgreement]
    structures: Sequence[str]
    named: bool
    reference: str | None

    @property
    def against(self) -> str:
        """The comparison that leads the report."""
        return EACH_OTHER if self.reference is None else REFERENCE

    @cached_property
    def agreement(self) -> pd.DataFrame:
        """A row per case, structure and pair of raters. A reference is always the ``other``."""
        rows = []
        for case in self.compared:
            for rater, other in itertools.combinations(case.raters, 2):
                back = case.pairs[other, rater].added_path_length
                volumes = case.facts[rater].volume, case.facts[other].volume
                rows.append((*_place(case), rater, other, *case.pairs[rater, other], back, *volumes))
        numbers = [*MEASURES, "added_path_length_back", "volume", "other_volume"]
        return pd.DataFrame(rows, columns=[*PLACE, "rater", "other", *numbers]).astype(dict.fromkeys(numbers, float))

    def _mask_rows(self, case: CaseAgreement) -> Iterator[tuple[Any, ...]]:
        """A mask's peer is the reference, or the other rater of median Dice: one bad mask then taints no other."""
        for rater in (rater for rater in case.raters if rater != self.reference):
            others = [other for other in case.raters if other != rater and self.reference in (None, other)]
            others.sort(key=lambda other: case.pairs[rater, other].dice)
            peer = others[len(others) // 2] if others else rater
            with_peer = case.pairs.get((rater, peer), Measures())
            others_volume = sum(case.facts[other].volume for other in others) / (len(others) or np.nan)
            figures = *case.masks.get(rater, Measures()), *case.facts[rater], others_volume
            yield *_place(case), rater, *figures, *with_peer, case.facts[peer].volume, case.facts[peer].x

    @cached_property
    def masks(self) -> pd.DataFrame:
        """A row per case, structure and rater, but for the reference."""
        peer = [f"peer_{name}" for name in (*MEASURES, "volume", "x")]
        columns = [*PLACE, "rater", *MEASURES, *MaskFacts._fields, "others_volume", *peer]
        rows = [row for case in self.compared for row in self._mask_rows(case)]
        return pd.DataFrame(rows, columns=columns).assign(against_reference=self.reference is not None)

    def by_case(self, against: str) -> pd.DataFrame:
        """Each case and structure's means over the pairs of one comparison, and its conformity index."""
        pairs = self.agreement[(self.agreement["other"] == self.reference) == (against == REFERENCE)].copy()
        if against == EACH_OTHER:
            pairs["added_path_length"] = pairs[["added_path_length", "added_path_length_back"]].mean(axis=1)
        pairs["union"] = (pairs["volume"] + pairs["other_volume"]) * (1 - pairs["dice"] / 2)
        pairs["shared"] = pairs["union"] * pairs["jaccard"]
        means = pairs.groupby(PLACE, sort=False)[[*MEASURES, "shared", "union"]].mean().reset_index()
        return means.assign(conformity_index=(means.pop("shared") / means.pop("union")).fillna(1))

    @cached_property
    def cases(self) -> pd.DataFrame:
        """A row per case and structure, the most disputed first."""
        rows = [(*_place(c), len(c.raters), np.count_nonzero(c.volumes == 0), c.disputed) for c in self.compared]
        counts = pd.DataFrame(rows, columns=[*PLACE, "raters", "empty", "disputed_voxels"])
        table = counts.merge(self.by_case(self.against), "left", PLACE)
        return table.sort_values(["dice", "disputed_voxels"], ascending=[True, False], kind="stable")

    def volumes(self, against: str) -> pd.DataFrame:
        """The masks of one comparison, with the volume to subtract and the mean for a Bland-Altman plot."""
        masks = self.masks.assign(mean_volume=self.masks[["volume", "others_volume"]].mean(axis=1))
        if against == EACH_OTHER:
            volumes = masks.groupby(["case", "structure"])["volume"]
            others = (volumes.transform("size") - 1).replace(0, np.nan)
            masks["others_volume"] = (volumes.transform("sum") - masks["volume"]) / others
            masks["mean_volume"] = volumes.transform("mean")
        return masks.dropna(subset="others_volume")

    def differences(self, masks: pd.DataFrame, against: str) -> pd.DataFrame:
        """Of one structure's `volumes`, those in its Bland-Altman plot. Two persons give one difference a case."""
        raters = sorted(set(masks["rater"]), key=natural_key)
        is_pair = self.named and against == EACH_OTHER and len(raters) == 2
        return masks[masks["rater"] == raters[0]] if is_pair else masks

    def _volume_figures(self, masks: pd.DataFrame, against: str) -> dict[str, float]:
        slots = masks["rater"] if self.named else masks.groupby("case").cumcount()
        table = masks.assign(slot=slots).pivot(index=["case", "patient"], columns="slot", values="volume")
        volumes = table.to_numpy()
        if against == REFERENCE:
            volumes = np.column_stack([volumes, masks.groupby(["case", "patient"])["others_volume"].first()])
        patients = table.index.get_level_values("patient").tolist()
        figures = [
            mean_estimates(np.nanmean(volumes, axis=1, keepdims=True), patients)[0],
            intraclass_correlation(volumes, patients, self.named),
            coefficient_of_variation(volumes, patients),
        ]
        names = ["volume", "volume_icc", "volume_cv"]
        return _columns(names, np.array(figures)) | _limits(self.differences(masks, against))

    @cached_property
    def by_structure(self) -> pd.DataFrame:
        """A row per comparison and structure that has a pair of masks."""
        rows = []
        for against in dict.fromkeys([self.against, EACH_OTHER]):
            by_case = dict(list(self.by_case(against).groupby("structure")))
            volumes = self.volumes(against).groupby("structure")
            for name in (name for name in self.structures if name in by_case):
                cases = by_case[name]
                row: dict[str, Any] = {"structure": name, "against": against}
                row |= {"cases": len(cases), "patients": cases["patient"].nunique()}
                row |= _means(cases, [*MEASURES[:2], "conformity_index", *MEASURES[2:]])
                rows.append(row | self._volume_figures(volumes.get_group(name), against))
        return pd.DataFrame(rows)

    @cached_property
    def raters(self) -> pd.DataFrame:
        """A row per structure and rater, the highest Dice first."""
        rows = []
        unknown = _columns(HABITS, np.full(9, np.nan))
        for name, masks in self.masks.groupby("structure", sort=False):
            habits = _habits([case for case in self.compared if case.structure == name], self.reference is not None)
            for rater, drawn in sorted(masks.groupby("rater"), key=lambda group: natural_key(group[0])):
                row = {"structure": name, "rater": rater, "cases": len(drawn)} | habits.get(rater, unknown)
                rows.append(row | _means(drawn, [*MEASURES, "volume"]) | _limits(drawn.dropna(subset="others_volume")))
        table = pd.DataFrame(rows).sort_values("dice", ascending=False, kind="stable")
        ranks = table.groupby("structure")["dice"].rank(method="min", ascending=False)
        return table.assign(rank=ranks.astype("Int64"))

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """A row per structure and pair of raters."""
        rows = self.agreement.assign(volume_difference=self.agreement["volume"] - self.agreement["other_volume"])
        groups = rows.groupby(["structure", "rater", "other"])
        table = groups[[*MEASURES, "volume_difference"]].mean().assign(cases=groups.size())
        reach = LIMIT * groups["volume_difference"].std()
        table["lower_limit"] = table["volume_difference"] - reach
        table["upper_limit"] = table["volume_difference"] + reach
        order = sorted(table.index, key=lambda key: (self.structures.index(key[0]), *map(natural_key, key[1:])))
        return table.loc[order].reset_index()

    @cached_property
    def overall(self) -> dict[str, float]:
        """The means over all cases and structures, with their bounds."""
        return _means(self.cases, ["dice", "surface_dice", "surface_distance"])
