import shutil

import nibabel as nib
import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from files import case_folders, evaluate
from multirater.io.image import from_array
from multirater.reports.planes import planes


@pytest.mark.parametrize("seed", range(5))
def test_planes_are_the_right_way_up_and_in_proportion_however_the_volume_is_stored(seed):
    rng = np.random.default_rng(seed)
    upright = nib.Nifti1Image(np.moveaxis(np.indices((20, 22, 9)), 0, -1).astype(np.int16), np.diag([1.0, 2, 5, 1]))
    stored = upright.as_reoriented(np.column_stack([rng.permutation(3), rng.choice([-1, 1], 3)]))
    right, front, top = np.moveaxis(np.asarray(stored.dataobj), -1, 0)
    found, centre = planes(from_array(right, 3, stored.affine), right >= 0, (right == 3) & (front == 15) & (top == 6))
    assert (centre, [(plane.name, plane.aspect) for plane in found]) == (
        [3, 15, 6],
        [("Axial", 2), ("Coronal", 5), ("Sagittal", 2.5)],
    )
    for plane, (leftwards, upwards) in zip(found, [(right, front), (right, top), (front, top)], strict=True):
        assert (plane.sample(leftwards)[0, 0], plane.sample(upwards)[0, 0]) == (leftwards.max(), upwards.max())


@pytest.mark.slow
def test_the_page_works_in_a_browser_with_no_network(trained, tmp_path):
    data = case_folders(tmp_path / "data", 12, seed=4)
    (data / "case0").rename(data / (name := "<img src=x onerror=alert(1)> $a_{b$"))
    evaluate(trained, data, tmp_path / "out")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        page, events = (
            playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet).new_page(offline=True),
            [],
        )
        for kind in ("request", "dialog", "pageerror", "console"):
            page.on(kind, lambda event: events.append(event))
        page.goto((tmp_path / "out/report.html").as_uri())
        assert [event.url for event in events] == [page.url]
        assert (
            page.evaluate("[...document.images].filter(image => image.naturalWidth > 300).length")
            == page.locator("img").count()
            > 6
        )
        table = page.locator("table").last

        def sorted_by(heading):
            column = table.locator("th").all_inner_texts().index(heading) + 1
            table.get_by_role("button", name=heading).first.click()
            return table.locator(f"td:nth-child({column})").all_inner_texts()

        assert sorted_by("case") == [name, *(f"case{k}" for k in range(1, 12))]
        rising = list(map(float, sorted_by("ged")))
        assert rising == sorted(rising) != rising[::-1] == list(map(float, sorted_by("ged")))
