import numpy as np
import pytest

from data.data_sets import masks_in, read_set, write_case
from files import dice

BALL = np.linalg.norm(np.indices((25, 25, 25)) - 12, axis=0) < 9.5


@pytest.mark.parametrize(("axis", "step"), [(2, 2), (2, 3), (0, 2)])
def test_skipped_slices_are_named_and_filled_on_request(tmp_path, axis, step):
    gapped = BALL & (np.indices(BALL.shape)[axis] % step == 0)
    write_case(tmp_path / "c", {"ann": BALL.astype(np.uint8), "bob": gapped.astype(np.uint8)}, shape=BALL.shape)
    assert read_set(tmp_path).notes == ["Rater bob skipped slices in c. Pass --interpolate_slices True to fill them."]
    assert np.array_equal(masks_in(tmp_path)["c"]["foreground"]["bob"], gapped)
    filled = masks_in(tmp_path, interpolate_slices=True)["c"]["foreground"]
    assert np.array_equal(filled["ann"], BALL)
    assert dice(filled["bob"], BALL) > 0.95


def test_separate_lesions_are_not_joined(tmp_path):
    lesions = np.zeros(BALL.shape, np.uint8)
    lesions[2:5, 2:5, 3] = lesions[10:13, 2:5, 6] = lesions[18:21, 2:5, 9] = 1
    write_case(tmp_path / "c", {"ann": lesions}, shape=BALL.shape)
    assert not read_set(tmp_path).notes
    assert np.array_equal(masks_in(tmp_path, interpolate_slices=True)["c"]["foreground"]["ann"], lesions)
