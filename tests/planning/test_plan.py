from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
import torch

from files import save, square, tallied
from multirater.data.cases import UNNAMED
from multirater.data.layouts.registry import find_cases
from multirater.data.mask_set import read_mask_set
from multirater.data.settings import DataSettings
from multirater.errors import InputError
from multirater.io.image import from_array
from multirater.planning.plan import Plan
from multirater.planning.planner import derive_plan


def plan(dims=2, **settings):
    return Plan(dims, 1, {"lesion": ()}, ["a"], **settings)


@pytest.mark.parametrize("seed", range(10))
def test_any_storage_order_gives_the_same_input_and_comes_back(seed):
    rng = np.random.default_rng(seed)
    dims = 2 + seed % 2
    scan = nib.Nifti1Image(rng.random((7, 9, 5 if dims == 3 else 1)), np.diag([1.0, 2, 3, 1]))
    turned = scan.as_reoriented(np.column_stack([rng.permutation(3), rng.choice([-1, 1], 3)]))
    (expected, _), (tensor, grid) = (
        plan(dims, window=(0, 1), assume_hounsfield=True).prepare(from_array(image.get_fdata(), dims, image.affine))
        for image in (scan, turned)
    )
    assert torch.equal(tensor, expected)
    assert np.array_equal(tallied(tensor[None], grid).consensus, turned.get_fdata() > 0.5)


def test_images_are_brought_to_the_training_spacing_and_field():
    image = from_array(np.zeros((40, 40)), 2, np.diag([0.5, 2, 1, 1]))
    assert plan(spacing=(1, 1), shrink=2).grid(image).working == (10, 40)
    grid = plan(spacing=(1, 1), field=16).grid(image)
    assert (grid.field, grid.working) == ((slice(4, 36), slice(16, 24)), (16, 16))


def test_gain_does_not_matter_and_odd_voxels_stay_finite():
    array = np.random.default_rng(0).random((20, 20))
    first, second = (plan().prepare(from_array(array * gain, 2))[0] for gain in (1, 900))
    torch.testing.assert_close(first, second)
    array[0, :2] = np.nan, np.inf
    assert all(plan().prepare(from_array(odd, 2))[0].isfinite().all() for odd in (array, np.ones((20, 20))))
    with pytest.raises(InputError, match=r"4 channel.*\(20, 20, 4\).*\(20, 20, 1\)"):
        plan().prepare(from_array(np.ones((20, 20, 4)), 2))


@pytest.mark.parametrize(("air", "window"), [(-1000, (-10.0, 60.0)), (0, None)])
def test_the_plan_is_read_from_the_data(tmp_path, air, window):
    image = np.where(square(2, 14), 40, air).astype(np.int16)
    image[2, 2] = 60
    for name, array in {"image": image, "r10": square(4, 8), "r2": square(4, 9)}.items():
        save(tmp_path / "c" / f"{name}.nii", array, np.diag([0.5, 0.5, 1, 1]))
    cases = read_mask_set(find_cases(tmp_path), DataSettings()).checked()
    expected = Plan(2, 1, {"foreground": ()}, ["r2", "r10"], spacing=[0.5, 0.5], shrink=2, window=window)
    expected = replace(expected, channel_names=[UNNAMED], ct_channels=window and [0])
    assert derive_plan(cases, working_size=8) == expected
    assert [derive_plan(cases, working_size=16, field=field).field for field in (7, 8)] == [None, 8]
