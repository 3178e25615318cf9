import math

import numpy as np
import pytest
import SimpleITK as sitk
import surface_distance
import torch
from monai.metrics import compute_average_surface_distance, compute_hausdorff_distance
from scipy import ndimage

from multirater.errors import InputError
from multirater.metrics import surface_metrics
from multirater.metrics.surfaces import Surface


def blobs(shape, smoothing, shift):
    """Two masks with holes and islands that touch the image's edge. A large shift sets them far apart."""
    rng = np.random.default_rng(0)
    shared = rng.normal(size=shape)
    fields = [ndimage.gaussian_filter(shared + 0.6 * rng.normal(size=shape), smoothing) for _ in range(2)]
    rest = [(0, 0)] * (len(shape) - 1)
    return [np.pad(field > 0, [sides, *rest]) for field, sides in zip(fields, [(0, shift), (shift, 0)], strict=True)]


PAIRS = {
    "tiny 2D": (*blobs((9, 8), 1, 1), (0.7, 1.3)),
    "2D": (*blobs((60, 50), 2, 0), (1.0, 1.0)),
    "far apart 2D": (*blobs((40, 50), 2, 45), (0.5, 0.75)),
    "tiny 3D": (*blobs((4, 4, 3), 1, 1), (1.0, 1.0, 2.5)),
    "noise 3D": (*blobs((14, 13, 12), 0, 0), (0.7, 1.1, 3.0)),
    "far apart 3D": (*blobs((20, 18, 12), 2, 25), (2.5, 0.9, 0.9)),
}


@pytest.mark.parametrize("tolerance", [0, 2, 9.3])
@pytest.mark.parametrize("pair", PAIRS)
def test_surface_dice_equals_that_of_the_surface_distance_package(pair, tolerance):
    distances = surface_distance.compute_surface_distances(*PAIRS[pair])
    expected = surface_distance.compute_surface_dice_at_tolerance(distances, tolerance)
    assert surface_metrics(*PAIRS[pair], tolerance).surface_dice == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("pair", PAIRS)
def test_distances_equal_monais(pair):
    *masks, spacing = PAIRS[pair]
    tensors = [torch.from_numpy(mask)[None, None] for mask in masks]
    expected = [
        compute_average_surface_distance(*tensors, True, symmetric=True, spacing=spacing).item(),
        compute_hausdorff_distance(*tensors, True, percentile=95, spacing=spacing).item(),
        compute_hausdorff_distance(*tensors, True, spacing=spacing).item(),
    ]
    assert surface_metrics(tensors[0][0, 0], np.asfortranarray(masks[1]), spacing)[1:] == pytest.approx(
        expected, rel=1e-5
    )


@pytest.mark.parametrize("tolerance", [0, 0.7, 2, 6])
def test_added_path_length_is_the_references_contour_outside_itks_dilation_of_the_other(tolerance):
    drawn, reference = (np.pad(mask, 1) for mask in blobs((40, 36, 5), 2, 12))
    pixels = 0
    for index in range(drawn.shape[2]):
        near, wanted = (
            sitk.LabelContour(sitk.GetImageFromArray(m[..., index].astype("u1"))) for m in (drawn, reference)
        )
        if tolerance:
            near = sitk.BinaryDilate(near, [math.ceil(tolerance / 0.8)] * 2)
        pixels += np.count_nonzero(sitk.GetArrayFromImage(wanted) > sitk.GetArrayFromImage(near))
    for order in ([0, 1, 2], [2, 0, 1]):
        spacing = tuple(np.array([0.8, 0.8, 3])[order])
        first, second = (Surface(mask.transpose(order), spacing) for mask in (drawn, reference))
        assert first.added_path_lengths(second, tolerance)[0] == pytest.approx(0.8 * pixels)
    assert pixels > 0


def test_empty_masks_agree_only_with_each_other_and_have_no_distances():
    empty, full = np.zeros((4, 4), bool), np.ones((4, 4), bool)
    assert surface_metrics(empty, empty) == pytest.approx((1, np.nan, np.nan, np.nan), nan_ok=True)
    assert surface_metrics(full, empty) == pytest.approx((0, np.nan, np.nan, np.nan), nan_ok=True)
    assert Surface(empty, (2, 2)).added_path_lengths(Surface(full, (2, 2))) == (24, 0)


def test_a_spacing_in_float32_does_not_push_a_surface_beyond_the_tolerance():
    mask = np.pad(np.ones((4, 4), bool), 6)
    assert surface_metrics(mask, np.roll(mask, 5, axis=0), np.float32([0.4, 0.4]), 2).surface_dice == 1


def test_a_spacing_that_does_not_fit_is_refused():
    with pytest.raises(InputError, match="spacing for each axis"):
        surface_metrics(np.ones((4, 4)), np.ones((4, 4)), [1, 1, 1])
