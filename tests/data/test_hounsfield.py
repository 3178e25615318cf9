import numpy as np
import pytest

from data.data_sets import read_set, write_case
from files import square
from multirater.data.hounsfield import hounsfield_fault
from multirater.errors import InputError
from multirater.io.image import from_array

RADIUS = np.hypot(*(np.indices((64, 64)) - 31.5))
NOISE = np.random.default_rng(0).normal(0, 10, RADIUS.shape)
CT = (np.select([RADIUS < 4, RADIUS < 20, RADIUS < 24], [700, 60, -90], -1000) + NOISE).round().clip(-1024)
WINDOWED = (CT.clip(-160, 240) + 160) / 400
SOUND = {
    "whole": CT.astype(np.int16),
    "padded": np.where(RADIUS > 31, -3024, CT),
    "clipped": CT.clip(-40, 160),
    "soft tissue": CT[16:26, 24:40],
    "masked with 0": np.where((RADIUS > 4) & (RADIUS < 20), CT, 0),
    "lung": NOISE - 800,
    "lung, padded": np.where(RADIUS > 20, -2048, NOISE - 800),
    "constant": CT * 0,
}
UNSOUND = {
    "0 to 1": WINDOWED,
    "z-scores": (CT - CT.mean()) / CT.std(),
    "no intercept": (CT + 1024).astype(np.uint16),
    "no intercept, padded": np.where(RADIUS > 31, -2000, CT + 1024),
    "no intercept, cropped": CT[16:26, 24:40] + 1024,
    "intercept twice": CT - 1024,
    "intercept twice, padded": np.where(RADIUS > 31, -3024, CT) - 1024,
    "8 bits": (255 * WINDOWED).astype(np.uint8),
    "8 bits as floats": 255 * WINDOWED,
}


@pytest.mark.parametrize("kind", SOUND)
def test_hounsfield_units_are_never_refused(kind):
    assert hounsfield_fault(from_array(SOUND[kind], 2)) is None


@pytest.mark.parametrize("kind", UNSOUND)
def test_other_values_are_refused_by_name(kind):
    assert "scan.nii is not a CT" in str(hounsfield_fault(from_array(UNSOUND[kind], 2, source="scan.nii")))


def test_a_rescaled_scan_among_cts_is_refused_unless_the_user_insists(tmp_path):
    for name, image in {"c": CT, "d": CT + 1, "e": WINDOWED}.items():
        write_case(tmp_path / name, {"ann": square(20, 30, 64)}, image=image)
    with pytest.raises(InputError, match="e/image.nii is not a CT .* --assume_hounsfield"):
        read_set(tmp_path).checked()
    assert not read_set(tmp_path, assume_hounsfield=True).faults
