"""Which colour is the background of PNG and TIFF masks, and which label each other colour stands for.

One mask may not tell: an all-white one is empty among black-on-white masks, and full among white-on-black ones. So
each rater's masks follow those of that rater whose borders are clear.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..errors import InputError
from ..io.boxes import sizes
from ..io.colour_masks import COLOURED, JPEG_NOISE, WHITE
from .masks import LabelMap

CLEAR = 0.9  # of a mask's border, in one colour
LEANING = 0.65
STATED = {"black": 0, "white": WHITE}
ADVICE = "Pass --background black or --background white, or save all of a rater's masks alike."


def _colours(label: LabelMap) -> set[int]:
    has_black = not label.values or sizes(label.box) != label.shape or not label.voxels.all()
    return {*label.values, 0} if has_black else set(label.values)


def _clear_border(label: LabelMap) -> int | None:
    """The colour around a mask that has more than one."""
    colour, share = label.border or (0, 0.0)
    return colour if share >= CLEAR and (bool(label.values) if colour == 0 else len(_colours(label)) > 1) else None


def _commonest(colours: Iterable[int | None]) -> int | None:
    counts = Counter(colour for colour in colours if colour is not None)
    return max(counts, key=lambda colour: (counts[colour], colour == 0), default=None)


def _background(label: LabelMap, usual: int | None, others: Sequence[np.ndarray]) -> int:
    """Given the rater's usual background, and what the other raters clearly marked in the same case."""
    assert label.border is not None
    colour, share = label.border
    default = usual or 0
    if colour == default or len(colours := _colours(label)) == 1:  # or the structure fills the image
        return default
    if default not in colours:
        return colour
    clear = _clear_border(label)
    if clear is None and (usual is not None or share < LEANING):
        return default
    if clear is not None and others:
        marked = np.mean(others, axis=0) >= 0.5
        return max((default, clear), key=lambda background: np.mean((label.dense() != background) == marked))
    raise InputError(f"{label.annotation.mask} may show a light region on black or a dark one on light. {ADVICE}")


def _backgrounds(cases: Sequence[Sequence[LabelMap]], stated: str | None) -> dict[LabelMap, int | InputError]:
    bordered = [label for labels in cases for label in labels if label.border]
    if stated:
        return dict.fromkeys(bordered, STATED[stated])
    clear = {label: _clear_border(label) for label in bordered}
    by_rater = defaultdict(list)
    for label in bordered:
        by_rater[label.rater].append(clear[label])
    overall = _commonest(clear.values())
    commonest = {rater: _commonest(colours) for rater, colours in by_rater.items()}
    usual = {rater: overall if colour is None else colour for rater, colour in commonest.items()}
    backgrounds: dict[LabelMap, int | InputError] = {}
    for labels in cases:
        sound = [label for label in labels if not label.border or clear[label] == usual[label.rater] is not None]
        for label in (label for label in labels if label.border):
            conflicts = clear[label] not in (None, usual[label.rater])
            peers = [peer for peer in sound if conflicts and peer.structure == label.structure and not peer.fault]
            try:
                others = [peer.dense() != (clear.get(peer) or 0) for peer in peers]
                backgrounds[label] = _background(label, usual[label.rater], others)
            except InputError as error:
                backgrounds[label] = error
    return backgrounds


def _rgb(colour: int) -> np.ndarray:
    return np.array([colour >> 16 & 255, colour >> 8 & 255, colour & 255] if colour & COLOURED else [colour] * 3)


def _label_values(marked: Mapping[LabelMap, set[int]]) -> dict[int, int]:
    """Each marked colour's label: its index if all palettes agree on one, else its grey level or 0xRRGGBB."""
    pairs = {(colour, label.palette.get(colour)) for label, colours in marked.items() for colour in colours}
    indices = {colour: index for colour, index in pairs if index}
    if indices and len(pairs) == len(indices) == len(set(indices.values())):
        return indices
    by_rater: dict[str, set[int]] = defaultdict(set)
    for label, colours in marked.items():
        by_rater[label.rater] |= colours
    counts = Counter(colour for colours in marked.values() for colour in colours)
    if len(counts) > 1 and all(len(colours) <= 1 for colours in by_rater.values()):
        return dict.fromkeys(counts, WHITE)  # each rater has a different colour
    jpegs = [label for label in marked if str(label.annotation.mask).lower().endswith(("jpg", "jpeg"))]
    lossy = {colour for label in jpegs for colour in marked[label]}
    values: dict[int, int] = {}
    for colour in sorted(counts, key=lambda colour: (colour in lossy, -counts[colour], colour)):
        alike = [other for other in values if np.abs(_rgb(other) - _rgb(colour)).max() < JPEG_NOISE / 2]
        plain = colour & ~COLOURED or WHITE
        if alike and colour in lossy:
            values[colour] = values[alike[0]]
        else:  # a dark blue must not become the grey of the same number
            values[colour] = colour | COLOURED if plain != colour and plain in counts else plain
    return values


def resolve_backgrounds(cases: Sequence[Sequence[LabelMap]], stated: str | None = None) -> list[list[LabelMap]]:
    """Each case's masks, with the PNG and TIFF ones recoded so that 0 is background.

    A mask whose background is ambiguous comes back with a ``fault``.

    Args:
        stated: ``black`` or ``white``, if the user says.
    """
    backgrounds = _backgrounds(cases, stated)
    marked = {
        label: (_colours(label) if colour else set(label.values)) - {colour}
        for label, colour in backgrounds.items()
        if isinstance(colour, int)
    }
    values = _label_values(marked)

    def recoded(label: LabelMap) -> LabelMap:
        background = backgrounds.get(label)
        if isinstance(background, InputError):
            return replace(label, fault=background)
        if background is None or (not background and all(values[colour] == colour for colour in label.values)):
            return label
        colours, result = label.dense(), np.zeros(label.shape, np.uint32)
        for colour in marked[label]:
            result[colours == colour] = values[colour]
        return label.with_voxels(result)

    return [list(map(recoded, labels)) for labels in cases]
