"""NumPy's ``.npy`` files."""

from pathlib import Path

import numpy as np

from ..errors import reading
from .image import Image, check_size, from_array


def load_array(path: Path) -> np.ndarray:
    """The array as it was saved. Pickled objects are refused."""
    with reading(path):
        array = np.load(path, mmap_mode="r")
        check_size(array.shape, path)
        return np.array(array)


def read_array(path: Path, spatial_dims: int | None, is_mask: bool) -> Image:
    """An image with no geometry."""
    return from_array(load_array(path), spatial_dims, source=str(path))
