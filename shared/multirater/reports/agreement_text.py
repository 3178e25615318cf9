"""An inter-observer study in words: its findings, and its methods."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pandas as pd

from .. import __version__
from ..errors import listed
from ..evaluation.observers import Study
from ..metrics.intervals import RESAMPLES

FEW_PATIENTS = 10
NOTABLE_BIAS = 0.05
MOST_NAMED = 3


@dataclass(frozen=True)
class Units:
    """Of lengths, and of the masks' sizes."""

    length: str
    spatial_dims: int

    @property
    def volume(self) -> str:
        return self.length.replace("mm", "mm³" if self.spatial_dims == 3 else "mm²")


def _with_interval(figures: Mapping[str, float], name: str) -> str:
    low, high = figures[f"{name}_low"], figures[f"{name}_high"]
    return f"{figures[name]:.2f}" + ("" if math.isnan(low) else f" (95% interval {low:.2f} to {high:.2f})")


def _agreement(study: Study, units: Units) -> Iterator[str]:
    overall = study.overall
    who = (
        "Pairs of raters' masks overlap"
        if study.reference is None
        else f"The raters' masks overlap {study.reference}'s"
    )
    yield f"{who} with a mean Dice of {_with_interval(overall, 'dice')}."
    if not math.isnan(overall["surface_distance"]):
        yield f"Their surfaces are {overall['surface_distance']:.2g} {units.length} apart on average."
    structures = study.by_structure[study.by_structure["against"] == study.against].set_index("structure")
    dice = structures["dice"]
    if dice.max() - dice.min() >= 0.01:
        highest = f"{dice.idxmax()} ({dice.max():.2f})"
        yield f"Dice is highest for {highest} and lowest for {dice.idxmin()} ({dice.min():.2f})."


def _persons(study: Study) -> Iterator[str]:
    target = "the other raters" if study.reference is None else study.reference
    masks = study.agreement.melt("dice", ["rater", "other"], value_name="name").rename(columns={"name": "rater"})
    dice = (masks if study.reference is None else study.masks).groupby("rater")["dice"].mean().dropna()
    if dice.max() - dice.min() >= 0.005:
        yield (
            f"Rater {dice.idxmax()} is closest to {target} (mean Dice {dice.max():.2f}), "
            f"and {dice.idxmin()} is furthest ({dice.min():.2f})."
        )
    raters = study.raters
    is_clear = (raters["volume_bias_low"] * raters["volume_bias_high"] > 0) & (
        raters["volume_bias"].abs() > NOTABLE_BIAS
    )
    biased = raters[is_clear].sort_values("volume_bias", key=abs, ascending=False).drop_duplicates("structure")
    usual = "the raters' mean" if study.reference is None else study.reference
    for row in biased.head(MOST_NAMED).itertuples():
        way = "larger" if row.volume_bias > 0 else "smaller"
        what = row.structure if len(study.structures) > 1 else "masks"
        yield f"Rater {row.rater} draws {what} {abs(row.volume_bias):.0%} {way} than {usual}."


def _suspects(study: Study, masks: pd.DataFrame) -> str:
    suspects = masks[masks["reason"] != ""]
    if suspects.empty:
        return "No mask stands out from what is usual for its structure."
    first = []
    for row in suspects.head(MOST_NAMED).itertuples():
        what = f"the {row.structure}" if len(study.structures) > 1 else "the mask"
        who = row.rater if study.named else "one rater"
        first.append(f"{what} by {who} in {row.case} ({row.reason})")
    return f"Look again at {len(suspects):,} of the {len(masks):,} masks, starting with {'; '.join(first)}."


def sentences(study: Study, suspects: pd.DataFrame, units: Units) -> list[str]:
    """The findings, given the masks with the most suspect first."""
    if math.isnan(study.overall["dice"]):
        return ["No case has two masks of one structure to compare, so agreement is unknown."]
    findings = [" ".join(_agreement(study, units)), _suspects(study, suspects)]
    if study.named:
        findings += _persons(study)
    if 1 < (patients := study.cases["patient"].nunique()) < FEW_PATIENTS:
        findings.append(f"With only {patients} patients, the intervals are likely to be too narrow.")
    return findings


def methods(study: Study, tolerances: Mapping[str, float], units: Units) -> str:
    """A paragraph for a paper."""
    if len(values := set(tolerances.values())) == 1:
        tolerance = f"{values.pop():g} {units.length}"
    else:
        tolerance = listed([f"{value:g} {units.length} for {name}" for name, value in tolerances.items()], 100)
    if study.reference is None:
        comparison = (
            "Each pair of raters was compared in each case, and each mask with the majority of the other raters' "
            "masks, a tie included."
        )
        difference = "the mean of the other raters' volumes"
    else:
        comparison = (
            f"Each rater's mask was compared with that of the reference, {study.reference}, which was left out of the "
            "agreement between raters."
        )
        difference = "the reference's"
    icc = "ICC(2,1)" if study.named else "ICC(1,1), since the raters were anonymous"
    return (
        f"Agreement was measured with multirater {__version__} on the masks' own grids, in "
        f"{study.cases['case'].nunique():,} case(s) of {study.cases['patient'].nunique():,} patient(s). {comparison} "
        "Overlap is given as Dice, Jaccard and the generalised conformity index (the pairs' summed intersections over "
        "their summed unions); two empty masks agree fully. The surface Dice (Nikolov et al., 2018) and the added path "
        f"length (slice by slice, as in platipy) used a tolerance of {tolerance}. The mean surface distance and the "
        "Hausdorff distance, with its 95th percentile, were taken in both directions between the centres of boundary "
        "voxels. They and the shift of the centre of mass leave out empty masks. Volumes were compared by "
        f"{icc}, by the mean coefficient of variation within cases, and by Bland-Altman limits (the mean ± 1.96 "
        f"standard deviations of a volume less {difference}). Figures are means over cases. The 95% intervals are "
        f"percentiles of {RESAMPLES:,} bootstrap resamples of whole patients."
    )
