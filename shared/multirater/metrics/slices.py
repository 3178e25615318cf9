"""Which way a volume was sliced."""

import math
from collections.abc import Sequence


def slice_axis(spacing: Sequence[float]) -> int:
    """The last of three axes across which pixels are square, or the last of all if they are nowhere."""
    for axis in (2, 1, 0):
        if math.isclose(spacing[axis - 1], spacing[axis - 2], rel_tol=1e-3):
            return axis
    return 2
