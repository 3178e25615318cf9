import numpy as np
import pytest

from dicom_files import AFFINE, ring, write_structure_set
from files import read, save, square
from multirater.cli import main


def score(root):
    main(["score", str(root / "saved"), str(root / "data"), "--output_dir", str(root / "out")])
    return read(root / "out/metrics.json")


def contours(path, low, high, slices):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_structure_set(path, {"GTV": [ring(low, high, height) for height in slices]})


def test_a_folder_of_structures_is_scored_against_raters_folders_of_the_same_form(tmp_path):
    for folder, side in {"data/ann": 9, "data/bob": 9, "saved": 6}.items():
        for case in "xy":
            save(tmp_path / folder / case / "masks/lens.nii", square(3, side))
            save(tmp_path / folder / case / "masks/orbit.nii", np.flip(square(3, side)))
    figures = score(tmp_path)
    assert (list(figures["structures"]), figures["dice"]) == (["lens", "orbit"], pytest.approx(0.4))
    assert figures["experts"]["verdict"] == "worse"


@pytest.mark.parametrize("form", ["contours", "label map"])
def test_what_a_prediction_has_beyond_the_raters_contours_counts_against_it(tmp_path, form):
    for rater in ("ann", "bob"):
        contours(tmp_path / f"data/{rater}/x/structures.dcm", 20, 40, [1, 2])
    if form == "contours":
        contours(tmp_path / "saved/x.dcm", 10, 50, [0, 1, 2, 3])
    else:
        save(tmp_path / "saved/x.nii", np.dstack([square(10, 50, 60)] * 4), AFFINE)
    assert score(tmp_path)["dice"] == pytest.approx(2 / 9, abs=0.01)
