"""Which masks are likely to be mistakes, and of what kind."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from scipy import ndimage

SUSPECT = 3.0
CLEARED = 2.0  # the most suspicion that is left to the more plausible of two masks
DISPUTED = 1.5  # the suspicion from which two raters' masks are told apart
DICE_FLOOR = 0.02
NO_OVERLAP = 0.1  # the Dice below which a mask is suspect, whatever is usual
USUAL_OMISSIONS = 0.2  # from this share on, raters simply differ on whether the structure is there
CLEARLY_ODD = 4.0  # robust standard deviations
CLEARLY_SHARPER = 1.25
MOST_INSPECTED = 10  # disputes for which the image is read again
PLACE_SPREAD = 5  # in pixels, the least that is expected from case to case
SIZE_SPREAD = 0.15  # likewise, of the logarithm of the volume
PLACE = ["x", "y", "z"]

Edges = Callable[[str, str], Mapping[str, float]]
"""By rater, the `edge_strengths` of a case's structure. Empty if there is no image."""


def edge_strengths(voxels: np.ndarray, masks: Mapping[str, np.ndarray]) -> dict[str, float]:
    """The median gradient of an image along the boundary of each mask that has one."""
    gradient = ndimage.gaussian_gradient_magnitude(np.nan_to_num(voxels.squeeze().astype(np.float32)), 1)
    boundaries = {rater: mask.squeeze() & ~ndimage.binary_erosion(mask.squeeze()) for rater, mask in masks.items()}
    return {rater: float(np.median(gradient[boundary])) for rater, boundary in boundaries.items() if boundary.any()}


def _suspicion(masks: pd.DataFrame) -> pd.Series:
    """How many times further each mask is from its peer than is usual for the structure.

    It is the geometric mean of three such ratios, since Dice alone would put every small organ above a shifted brain.
    """
    gaps = masks[["peer_surface_distance", "peer_centre_shift"]].add(masks["pixel"] / 2, axis=0)
    gaps["overlap"] = 1 - masks["peer_dice"] + DICE_FLOOR
    logs = np.log(gaps)
    suspicion = np.exp((logs - logs.groupby(masks["structure"]).transform("median")).mean(axis=1))
    is_apart = masks["peer_dice"] < NO_OVERLAP
    is_omission = is_apart & masks["peer_centre_shift"].isna()
    omissions = is_omission.groupby(masks["structure"])
    is_usual = is_omission & (omissions.transform("sum") > 10) & (omissions.transform("mean") > USUAL_OMISSIONS)
    return suspicion.mask(is_apart, suspicion.clip(lower=SUSPECT)).mask(is_usual, 1)


def _oddness(masks: pd.DataFrame) -> pd.Series:
    """How far a mask's size and place are from those of its structure in all cases, in robust standard deviations."""
    traits = masks[PLACE].div(PLACE_SPREAD * masks["pixel"], axis=0)
    traits["size"] = np.log(masks["volume"].where(masks["volume"] > 0)) / SIZE_SPREAD
    offsets = traits - traits.groupby(masks["structure"]).transform("median")
    by_case = masks.groupby("case")["structure"].transform("nunique") >= 3
    offsets.loc[by_case, PLACE] -= offsets[PLACE].groupby(masks["case"]).transform("median")  # where the patient lay
    spread = 1.4826 * offsets.abs().groupby(masks["structure"]).transform("median")
    return np.sqrt(((offsets / spread.clip(lower=1)) ** 2).sum(axis=1)).mask(masks["volume"] == 0, np.inf)


def _reasons(masks: pd.DataFrame) -> pd.Series:
    """The first description that fits each mask."""
    ratio = masks["volume"] / masks["peer_volume"]
    is_apart = masks["peer_dice"] < NO_OVERLAP
    is_mirrored = (masks["x"] * masks["peer_x"] < 0) & (
        (masks["x"] - masks["peer_x"]).abs() > 0.9 * masks["peer_centre_shift"]
    )
    tests = {
        "empty": masks["volume"] == 0,
        "inverted": is_apart & (masks["filled"] > 0.5),
        "a copy of another case's": masks.groupby(["structure", "digest"])["case"].transform("nunique") > 1,
        "left empty by others": masks["peer_volume"] == 0,
        "on the other side": is_apart & is_mirrored & masks["is_anatomical"],
        "elsewhere": is_apart,
        "shifted": (masks["peer_centre_shift"] / masks["peer_hausdorff_95"]).between(0.7, 1.3),
        "larger": ratio > 1.3,
        "smaller": ratio < 1 / 1.3,
    }
    return pd.Series(np.select(list(tests.values()), list(tests), "of another shape"), masks.index)


def _cleared(pair: pd.DataFrame, edges: Edges | None) -> int | None:
    """Of two masks that disagree, the one that is clearly the more plausible, if one is."""
    is_blunder = pair["reason"].isin(["empty", "inverted", "a copy of another case's"])
    if is_blunder.sum() == 1:
        return is_blunder.idxmin()
    strengths = pair["rater"].map(edges(pair["case"].iloc[0], pair["structure"].iloc[0]) if edges else {})
    if strengths.max() > CLEARLY_SHARPER * strengths.min():
        return strengths.idxmax()
    if pair["oddness"].max() > max(CLEARLY_ODD, 2 * pair["oddness"].min()):
        return pair["oddness"].idxmin()
    return None


def most_suspect_first(masks: pd.DataFrame, edges: Edges) -> pd.DataFrame:
    """The masks of `Study.masks` in order, with their ``suspicion`` and, from `SUSPECT` on, a ``reason``.

    Two raters are equally far from each other. One is cleared, and goes below the suspects, if the other's mask is a
    blunder, follows the image's edges less, or is unlike the structure in other cases.
    """
    masks = masks.assign(suspicion=_suspicion(masks), oddness=_oddness(masks), reason=_reasons(masks))
    in_pairs = masks.groupby(["case", "structure"])["peer_dice"].transform("count") == 2
    is_mutual = in_pairs & ~masks["against_reference"] & (masks["suspicion"] >= DISPUTED)
    disputes = masks[is_mutual].sort_values("suspicion", ascending=False, kind="stable")
    for rank, (_, pair) in enumerate(disputes.groupby(["case", "structure"], sort=False)):
        if (cleared := _cleared(pair, edges if rank < MOST_INSPECTED else None)) is not None:
            masks.loc[cleared, "suspicion"] = min(0.99 * pair["suspicion"].min(), CLEARED)
    masks["reason"] = masks["reason"].where(masks["suspicion"] >= SUSPECT, "")
    return masks.sort_values(["suspicion", "oddness"], ascending=False, kind="stable")
