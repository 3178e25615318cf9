"""From the fingerprints of a data set's training cases to a plan."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..data.channels import usual_channel_count
from ..data.fingerprints import CaseFingerprint
from ..data.mask_set import MaskSet
from ..data.structures import raters_of
from ..errors import InputError
from ..io.image import has_geometry
from ..io.names import natural_key
from .grid import canonical_axes
from .plan import Plan

logger = logging.getLogger(__name__)

MAX_RATERS, MAX_DECODERS = 10_000, 256
MIN_WINDOW_HU = 100.0


def check_rater_count(count: int, rater_model: str | None = None) -> None:
    """Refuse more raters than this head, or any, can take."""
    if not 0 < count <= MAX_RATERS:
        raise InputError(
            f"The training cases have {count} raters, and a network takes 1 to {MAX_RATERS:,}. "
            "If names differ from case to case, pass --raters anonymous."
        )
    if count > MAX_DECODERS and rater_model == "decoders":
        raise InputError(
            f"The training cases have {count} raters, and a network has at most {MAX_DECODERS} decoders. "
            "Pass --rater_model embedding or, if names differ from case to case, --raters anonymous."
        )


def _raters(data: MaskSet) -> list[str]:
    drawn = [raters_of(case.labels, data.structures) for case in data.cases]
    if data.anonymous:
        return [str(number) for number in range(max(map(len, drawn)))]
    return sorted(set().union(*drawn), key=natural_key)


def _ct_channels(cases: Sequence[CaseFingerprint], channels: int, modality: str | None) -> list[int]:
    votes = np.bincount([k for case in cases for k, each in enumerate(case.channels) if each.is_ct], minlength=channels)
    detected = [k for k in range(channels) if 2 * votes[k] > len(cases)]
    if modality == "ct":
        return detected or list(range(channels))
    return [] if modality else detected


def _window(cases: Sequence[CaseFingerprint], ct_channels: Sequence[int]) -> tuple[float, float]:
    """The range of the foreground and a margin, within what the images hold."""
    channels = [each for case in cases for k, each in enumerate(case.channels) if k in ct_channels]
    extremes = np.array([channel.extremes for channel in channels])
    foreground = np.concatenate([channel.foreground for channel in channels])
    low, high = np.percentile(foreground if foreground.size else extremes, [0.5, 99.5])
    margin = max((high - low) / 4, (MIN_WINDOW_HU - (high - low)) / 2)
    return round(float(max(low - margin, extremes.min())), 1), round(float(min(high + margin, extremes.max())), 1)


def _span(case: CaseFingerprint) -> int:
    """How many voxels across a central square or cube must be to hold every mask."""
    sides = zip(case.box, case.image.voxels.shape[1:], strict=True)
    return max((max(size - 2 * side.start, 2 * side.stop - size) for side, size in sides if side.stop), default=0)


def _resolution(cases: Sequence[CaseFingerprint], working_size: int) -> tuple[list[float] | None, float]:
    """The spacing to resample to, and the factor to shrink by beyond that."""
    grids: list[Any] = [(*canonical_axes(case.image), has_geometry(case.image.affine)) for case in cases]
    spacings = [spacing for _, spacing, is_known in grids if is_known]
    if not spacings:
        return None, max(float(np.median([max(shape) for shape, *_ in grids])) / working_size, 1.0)
    median = np.median(spacings, axis=0)
    if len(median) == 3:  # thick slices are coarse enough as they are
        extents = [np.multiply(shape, spacing).max() for shape, spacing, is_known in grids if is_known]
        return np.maximum(median, np.median(extents) / working_size).tolist(), 1.0
    sides = [np.max(shape * (spacing / median if is_known else np.ones(2))) for shape, spacing, is_known in grids]
    return median.tolist(), max(float(np.median(sides)) / working_size, 1.0)


def derive_plan(
    data: MaskSet,
    working_size: int,
    field: int | None = None,
    modality: str | None = None,
    assume_hounsfield: bool = False,
) -> Plan:
    """Plan for the training cases of a data set.

    Args:
        working_size: typical images are shrunk until their longest side is no more than this.
        field: as in `Plan`; dropped if more than one case in twenty has a mask beyond it.
        modality: ``ct`` or ``other``; by default, from the images.
    """
    cases, raters = data.cases, _raters(data)
    check_rater_count(len(raters))
    spacing, shrink = _resolution(cases, working_size)
    if field and np.mean([_span(case) > field * shrink for case in cases]) > 0.05:
        logger.info("Masks reach beyond the central %d voxels, so the network will see whole images", field)
        field = None
    channels = usual_channel_count([len(case.channels) for case in cases])
    ct_channels = _ct_channels(cases, channels, modality)
    return Plan(
        spatial_dims=cases[0].image.spatial_dims,
        channels=channels,
        structures=data.structures,
        raters=raters,
        anonymous=data.anonymous,
        spacing=spacing and [float(f"{size:.5g}") for size in spacing],
        shrink=round(shrink, 4),
        window=_window(cases, ct_channels) if ct_channels else None,
        field=field,
        facing="LPS" if all(case.image.format == "picture" for case in cases) else "RAS",
        channel_names=data.channel_names and list(data.channel_names),
        ct_channels=ct_channels or None,
        assume_hounsfield=assume_hounsfield,
    )


def plan_for_finetuning(plan: Plan, parent: Plan) -> Plan:
    """A new plan, preparing images as the network that is to be fine-tuned has known them."""
    if plan.channels != parent.channels:
        raise InputError(
            f"The images have {plan.channels} channel(s), but the weights to fine-tune take {parent.channels}. "
            "Give the same channels, or leave out --finetune."
        )
    if plan.window and parent.window:
        plan = replace(plan, window=parent.window)
    if plan.spacing is not None:
        plan = replace(plan, facing=parent.facing)
    if (plan.spacing is None) == (parent.spacing is None):
        plan = replace(plan, spacing=parent.spacing, shrink=parent.shrink)
    return plan
