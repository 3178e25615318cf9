import numpy as np
import pytest

from files import lidc_slices, read, save, square
from multirater.cli import main
from multirater.data.layouts.registry import find_cases
from multirater.data.phantoms import simulated_masks


def test_a_square_loses_and_gains_a_disc_of_one_voxel():
    sizes = {name: mask.sum() for name, mask in simulated_masks(square(4, 9)).items()}
    assert sizes == {"eroded": 9, "unchanged": 25, "dilated": 45}


@pytest.mark.parametrize(("spacing", "size"), [((1, 1, 1), 7), ((0.7, 0.7, 5), 5), ((5, 0.7, 0.7), 5)])
def test_thick_slices_stay_independent(spacing, size):
    dilated = simulated_masks(np.pad(np.ones((1, 1, 1), np.uint8), 2), spacing=spacing)["dilated"]
    assert dilated.sum() == size
    assert dilated.take(2, axis=np.argmax(spacing)).sum() == 5


@pytest.mark.parametrize("shape", [(16, 16), (16, 16, 1), (16, 16, 3)])
def test_the_command_keeps_image_geometry_values_and_split(tmp_path, shape):
    labels = (square(2, 12) + square(5, 9)).reshape(16, 16, *[1] * (len(shape) - 2)) * np.ones(shape, np.uint8)
    for name, array in {"i": labels * 1.5, "m": labels}.items():
        save(tmp_path / f"{name}.nii", array, np.diag([-1, 1, 4, 1]))
    (tmp_path / "list.csv").write_text("case,image,rater,mask,patient,split\nc,i.nii,x,m.nii,p,val")
    main(["simulate", str(tmp_path / "list.csv"), "--output_dir", str(tmp_path / "out")])
    (case,) = find_cases(tmp_path / "out")
    assert (case.patient, case.split) == ("p", "val")
    assert np.array_equal(read(case.path), labels * 1.5)
    tumours = {mask.rater: (read(mask.mask) == 2).sum() * 256 // labels.size for mask in case.annotations}
    assert tumours == {"eroded": 4, "unchanged": 16, "dilated": 32}


def test_data_with_several_raters_needs_a_choice(tmp_path):
    command = ["simulate", str(lidc_slices(tmp_path / "data", patients=1)), "--output_dir", str(tmp_path / "out")]
    with pytest.raises(SystemExit, match="mask-0, mask-1.*--rater"):
        main(command)
    main([*command, "--rater", "mask-0"])
    assert [(case.patient, len(case.annotations)) for case in find_cases(tmp_path / "out")] == [("patient0", 3)] * 2
