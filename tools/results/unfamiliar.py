"""Images that are unlike a bundle's training images, as arrays of the sound ones' shapes."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
from scipy import ndimage

from multirater.data.layouts.registry import find_cases
from multirater.io.formats import read_file

OTHER_ANATOMY = {
    2: ("lidc/test", "qubiq/kidney", "bubil/phase_contrast", "brain_growth", "chase"),
    3: ("lits", "hippocampus"),
}
EACH = 6


def _others(data: Path, dims: int, source: str) -> Iterator[np.ndarray]:
    for name in (name for name in OTHER_ANATOMY[dims] if name.split("/")[0] not in source):
        cases = find_cases(data / name)
        for case in cases[:: max(len(cases) // EACH, 1)][:EACH]:
            yield read_file(case.path, dims).voxels[0].squeeze().astype(np.float32)


def _like(other: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Another image at this one's size and range, in each of its channels."""
    resized = ndimage.zoom(other, np.divide(image.shape[: other.ndim], other.shape), order=1)
    scaled = image.min() + np.ptp(image) * (resized - resized.min()) / np.ptp(resized)
    return np.broadcast_to(scaled.T, image.shape[::-1]).T


def changed_images(images: Sequence[np.ndarray], data: Path, dims: int, source: str) -> dict[str, list[np.ndarray]]:
    """By kind of change. Channels are last, and ``source`` is the data set that the images are from."""
    rng = np.random.default_rng(0)
    return {
        "Noise": [image + rng.normal(0, image.std(), image.shape) for image in images],
        "Blur": [ndimage.gaussian_filter(image, max(len(image) / 64, 2), axes=range(dims)) for image in images],
        "Inverted": [image.max() + image.min() - image for image in images],
        "Other anatomy": list(map(_like, _others(data, dims, source), cycle(images))),
    }
