import base64
import io
import json
import re
from xml.etree import ElementTree

import nibabel as nib
import numpy as np
import PIL.Image
import pytest
from matplotlib.path import Path as Polygon

from multirater.io.image import from_array
from multirater.reports.charts import skill_chart
from multirater.reports.page import Section, report_files
from multirater.reports.viewer import MOST_BYTES, MOST_SLICES, VIEW_BYTES, Viewer, case_slices


def filled(path, width, height):
    """The pixels inside an outline, by the even-odd rule."""
    centres = 2 * np.indices((height, width))[::-1].reshape(2, -1).T + 1
    inside = np.zeros(len(centres), bool)
    for loop in path.split("z")[:-1]:
        corners = np.array(re.findall(r"-?\d+", loop), int).reshape(-1, 2).cumsum(axis=0)
        inside ^= Polygon(corners).contains_points(centres)
    return inside.reshape(height, width)


@pytest.mark.parametrize("seed", range(4))
def test_outlines_lie_on_their_pixels_the_right_way_up_however_the_volume_is_stored(seed):
    rng = np.random.default_rng(seed)
    upright = np.zeros((60, 60, 9), np.uint8)
    upright[30:40, 30:44, 3:6] = rng.random((10, 14, 3)) < 0.7
    stored = nib.Nifti1Image(upright, np.diag([1.0, 1, 3, 1]))
    stored = stored.as_reoriented(np.column_stack([rng.permutation(3), rng.choice([-1, 1], 3)]))
    voxels = np.asarray(stored.dataobj)
    view = case_slices("case", "gtv", from_array(voxels, 3, stored.affine), {"ann": voxels > 0})
    assert (view["sides"], [each["number"] for each in view["slices"]]) == (("Axial", "R", "A"), [3, 4, 5, 6, 7])
    middle = view["slices"][2]
    picture = np.array(PIL.Image.open(io.BytesIO(base64.b64decode(middle["image"].partition(",")[2]))))
    expected = upright[18:52, 18:56, 4].T[::-1, ::-1] > 0
    assert np.array_equal(picture > 127, expected)
    assert np.array_equal(filled(middle["outlines"][0], *view["pixels"]), expected)


def test_views_of_long_or_noisy_masks_and_of_many_cases_stay_small():
    rng = np.random.default_rng(0)
    rod = np.ones((3, 3, 400), bool)
    long = case_slices("case", "cord", from_array(np.zeros(rod.shape), 3), {"ann": rod})
    assert len(long["slices"]) == MOST_SLICES
    assert {each["image"] for each in long["slices"]} == {None}
    noise = rng.random((400, 400)) < 0.5
    noisy = case_slices("case", "noise", from_array(np.zeros(noise.shape), 2), {"ann": noise})
    assert VIEW_BYTES / 8 < len(json.dumps(noisy)) < VIEW_BYTES
    viewer = Viewer.from_views([noisy] * 5000, 5000)
    page = report_files("Title", "", [], [Section("Cases", "", [viewer])])["report.html"].decode()
    assert MOST_BYTES / 2 < len(page) < 1.01 * MOST_BYTES
    assert f"shows only {len(viewer.views)} of the 5,000" in page


def test_each_figure_is_saved_for_publication_with_names_as_text_and_the_same_bytes_each_time():
    names = ["<b>$x$", "a\x01"]
    charts = [skill_chart(np.array([[0.5, 0.6], [0.4, 0.5], [0.6, 0.7]]), names) for _ in range(2)]
    files = report_files("Title", "", [], [Section("Skill", "", charts)])
    assert list(files) == ["figures/skill.svg", "figures/skill-2.svg", "report.html"]
    assert files["figures/skill.svg"] == files["figures/skill-2.svg"]
    assert {"<b>$x$", "a?", "Skill"} <= set(ElementTree.fromstring(files["figures/skill.svg"]).itertext())
