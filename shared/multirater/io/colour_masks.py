"""The regions that a person sees in a mask that was saved as PNG, TIFF or JPEG, as one label value per colour.

A grey's value is its level, and another colour's is ``COLOURED`` + 0xRRGGBB. Which colour is the background takes the
whole data set to tell, so `data.backgrounds` decides that.
"""

import numpy as np
import PIL.Image
from scipy import ndimage

from ..errors import InputError

COLOURED = 1 << 24
WHITE = 255
DARK = 64  # grey levels below this cannot be seen, so they are label values and no drawing
MAX_COLOURS = 64
JPEG_NOISE = 40  # how far a region's colour may stray and still be that colour
STRAY = 0.001  # of a region's pixels: fewer of another grey are no structure
LEAST_BLENDS = 3  # fewer colours that occur only along edges may be thin structures


def border_of(plane: np.ndarray) -> np.ndarray:
    """The values along the edges of the first two axes, as a flat array."""
    return np.concatenate([plane[[0, -1]].ravel(), plane[1:-1, [0, -1]].ravel()])


def _values(rgb: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(rgb.astype(np.int32), -1, 0)
    return np.where((red == green) & (green == blue), red, COLOURED | red << 16 | green << 8 | blue)


def _local_range(rgb: np.ndarray, size: int) -> np.ndarray:
    return ndimage.morphological_gradient(rgb, size=(size, size, 1)).max(axis=2)


def _region_colours(rgb: np.ndarray, flat: np.ndarray, radius: int) -> np.ndarray:
    """The colours of flat areas, commonest first, and the colour farthest from them if a thin structure has it."""
    _, first, counts = np.unique(_values(rgb[flat]), return_index=True, return_counts=True)
    remaining = rgb[flat][first[np.argsort(-counts, kind="stable")]]
    colours: list[np.ndarray] = []
    while len(remaining) and len(colours) <= MAX_COLOURS:
        colours.append(remaining[0])
        remaining = remaining[np.abs(remaining - remaining[0]).max(axis=1) > radius]
    colours = colours or [rgb[0, 0]]
    reach = np.abs(rgb - colours[0]).sum(axis=2)
    if reach.max() > max(np.abs(colour - colours[0]).sum() for colour in colours) + 3 * DARK:
        colours.append(rgb[np.unravel_index(reach.argmax(), reach.shape)])
    return np.array(colours)


def _without_blends(rgb: np.ndarray, lossy: bool, source: str) -> np.ndarray:
    """Give each pixel of an anti-aliased or JPEG-blurred edge the nearer colour of the regions that meet there."""
    values, brightness = _values(rgb), rgb.sum(axis=2)
    flat = _local_range(rgb, 5) <= JPEG_NOISE // 3 if lossy else _local_range(rgb, 3) == 0
    darkest, brightest = ndimage.minimum_filter(brightness, 3), ndimage.maximum_filter(brightness, 3)
    on_slope = (darkest < brightness) & (brightness < brightest)
    solid = np.unique(values[flat])
    thin = ~np.isin(values, solid)
    if not lossy and (len(np.unique(values[thin])) < LEAST_BLENDS or on_slope[thin].mean() < 0.4):
        return values
    colours = _region_colours(rgb, flat, JPEG_NOISE if lossy else 8)
    if not lossy and len(colours) < len(solid):  # regions that differ so little are label values
        return values
    best, least = np.zeros(values.shape, int), np.full(values.shape, np.inf)
    for index, colour in enumerate(colours):
        cost = np.linalg.norm(rgb - colour, axis=2) / np.sqrt(3)
        if len(colours) > 2 and (region := flat & (cost < JPEG_NOISE)).any():
            on_edge = on_slope & (_local_range(rgb, 3) > DARK)
            cost[on_edge & (ndimage.distance_transform_cdt(~region) > 6)] += WHITE  # that region is not here
        best[cost < least] = index
        least = np.minimum(least, cost)
    if len(colours) > MAX_COLOURS or (np.abs(rgb - colours[best]).max(axis=2) > JPEG_NOISE).mean() > 0.3:
        raise InputError(f"{source} shows shades, not regions of one colour each. Save the mask as a label map.")
    colours = np.where(colours <= 16, 0, np.where(colours >= WHITE - 16, WHITE, colours))
    is_grey = np.ptp(colours, axis=1, keepdims=True) <= (8 if lossy else 0)
    return _values(np.where(is_grey, colours[:, :1], colours))[best]


def _has_only_specks(grey: np.ndarray, counts: np.ndarray) -> bool:
    """Whether a mask is black and white but for a few stray pixels, or for the noise of once having been a JPEG."""
    if len(counts) != WHITE + 1:
        return False
    if 0 < counts[1:WHITE].sum() < STRAY * min(counts[0], counts[WHITE]):
        return True
    is_noisy = counts[1] and counts[WHITE - 1] and not counts[96:160].any()
    return bool(is_noisy and ndimage.binary_erosion(grey == 1).sum() < counts[1] / 4)


def _grey_labels(grey: np.ndarray, lossy: bool, source: str) -> np.ndarray:
    if grey.dtype == bool:
        return grey.astype(np.uint8) * np.uint8(WHITE)
    if grey.dtype == np.uint8 and not lossy and np.count_nonzero(grey) == np.count_nonzero(grey == max(grey.max(), 1)):
        return grey  # binary, as most masks are: counting its levels would take longer than decoding it
    if grey.dtype.kind == "f" or grey.min() < 0 or grey.max() >= 2**16:
        return grey
    counts = np.bincount(grey.ravel())
    levels = np.flatnonzero(counts)
    is_bright = levels[-1] >= 2**16 - DARK * 256  # perhaps a drawing in 16 bits
    if is_bright and (len(levels) <= 2 or len(np.unique(levels >> 8)) > 1 + LEAST_BLENDS):
        drawing = _grey_labels((grey >> 8).astype(np.uint8), lossy, source)
        return drawing if len(np.unique(drawing)) <= 2 else grey
    if _has_only_specks(grey, counts):
        return (grey > WHITE // 2) * np.uint8(WHITE)
    if levels[-1] > WHITE or len(levels) <= (1 if lossy else 1 + LEAST_BLENDS):
        return grey
    if lossy and levels[-1] < DARK:
        raise InputError(f"{source} holds small label values, which JPEG does not keep. Save the mask as PNG.")
    if not lossy and levels[-2] < DARK:  # label values, and perhaps one for what is to be ignored
        return grey
    return _without_blends(np.dstack([grey.astype(np.int16)] * 3), lossy, source)


def _palette_indices(image: PIL.Image.Image, labels: np.ndarray) -> dict[int, int]:
    """Each colour's index, unless the palette is only a way to store greys or blends."""
    indices, first = np.unique(np.asarray(image), return_index=True)
    colours = labels.ravel()[first].tolist()
    if len(set(colours)) < len(colours) or max(colours) <= WHITE:
        return {}
    return dict(zip(colours, indices.tolist(), strict=True))


def colour_labels(image: PIL.Image.Image, lossy: bool, source: str) -> tuple[np.ndarray, dict[int, int]]:
    """``(row, column)`` label values, in which black and transparent are 0, and any palette's index of each."""
    if image.mode != "P" and len(image.getbands()) == 1:
        return _grey_labels(np.asarray(image), lossy, source), {}
    rgba = np.asarray(image.convert("RGBA"))
    if image.mode == "P" and (rgba == rgba[0, 0]).all() and np.ptp(np.asarray(image)):
        return np.asarray(image), {}  # a palette that shows nothing
    opaque = rgba[..., 3] > rgba[..., 3].max() // 2
    rgb = rgba[..., :3] * opaque[..., None] if opaque.any() and not opaque.all() else rgba[..., :3]
    if all(np.array_equal(rgb[..., 0], rgb[..., channel]) for channel in (1, 2)):
        labels = _grey_labels(rgb[..., 0], lossy, source).astype(np.int32)
    else:
        labels = _values(rgb)
        if lossy or len(np.unique(labels)) > 1 + LEAST_BLENDS:
            labels = _without_blends(rgb.astype(np.int16), lossy, source)
    if opaque.any() and not opaque.all() and (not labels.any() or border_of(opaque).mean() < 0.5):
        labels[opaque & ~rgb.any(axis=2)] = COLOURED  # drawn in black, on nothing
    return labels, _palette_indices(image, labels) if image.mode == "P" else {}
