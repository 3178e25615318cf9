import itertools
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from playwright.sync_api import sync_playwright

from files import audit, dice, lidc_slices, read, rows, save, square
from multirater.data.phantoms import phantom
from multirater.metrics import surface_metrics

SPACING = (0.8, 0.8, 2.5)
AFFINE = np.diag([*SPACING, 1])
SHAPE = (48, 32, 12)


def ball(centre, radius):
    return np.linalg.norm((np.moveaxis(np.indices(SHAPE), 0, -1) - centre) * SPACING, axis=-1) < radius


def organs(raters, cases=5):
    """By rater, case and structure. The raters differ far more, by Dice, on the small lens than on the gland."""
    rng = np.random.default_rng(0)
    masks = {}
    for case in range(cases):
        place = np.array([13, 16, 6]) + rng.uniform(-2, 2, 3) * [1, 2, 1]
        radius = rng.uniform(6, 8)
        for rater in raters:
            masks[rater, f"case{case}", "gland"] = ball(place + rng.normal(0, 0.15, 3), radius + rng.normal(0, 0.2))
            masks[rater, f"case{case}", "lens"] = ball([36, 8, 6] + rng.normal(0, 0.6, 3) * [1, 1, 0], 1.8)
    return masks


def written(root, masks):
    for (rater, case, structure), mask in masks.items():
        save(root / rater / case / f"{structure}.nii", mask.astype(np.uint8), AFFINE)
    return root


def itk_image(mask):
    image = sitk.GetImageFromArray(mask.T.astype(np.uint8))
    image.SetSpacing(SPACING)
    return image


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    masks = organs(["ann", "bob", "cy", "di"])
    return masks, audit(written(root / "data", masks), root / "out", "--tolerance", "{'lens': 0.5}")


def test_each_pairs_overlap_volume_and_centre_equal_itks(study):
    masks, out = study
    table = pd.read_csv(out / "agreement.csv")
    assert len(table) == 5 * 2 * 6
    for row in table[::7].itertuples():
        pair = [masks[rater, row.case, row.structure] for rater in (row.rater, row.other)]
        images = list(map(itk_image, pair))
        overlap = sitk.LabelOverlapMeasuresImageFilter()
        overlap.Execute(*images)
        shapes = [sitk.LabelShapeStatisticsImageFilter() for _ in images]
        for shape, image in zip(shapes, images, strict=True):
            shape.Execute(image)
        shift = np.linalg.norm(np.subtract(*(shape.GetCentroid(1) for shape in shapes)))
        expected = overlap.GetDiceCoefficient(), overlap.GetJaccardCoefficient(), shift, shapes[0].GetPhysicalSize(1)
        assert (row.dice, row.jaccard, row.centre_shift, row.volume) == pytest.approx(expected, rel=1e-4)
        surfaces = surface_metrics(*pair, SPACING, 0.5 if row.structure == "lens" else 2)
        assert [getattr(row, name) for name in surfaces._fields] == pytest.approx(surfaces, rel=1e-4)


def test_a_mask_meets_the_majority_of_the_others_and_raters_are_ranked_by_that(study):
    masks, out = study
    table = pd.read_csv(out / "masks.csv")
    for row in table.itertuples():
        others = [mask for key, mask in masks.items() if key[1:] == (row.case, row.structure) and key[0] != row.rater]
        expected = dice(masks[row.rater, row.case, row.structure], sum(others) >= 2)
        assert row.dice == pytest.approx(expected, abs=1e-5)
    assert (len(table), table["reason"].count()) == (40, 0)
    raters = pd.read_csv(out / "raters.csv", index_col=["structure", "rater"])
    means = table.groupby(["structure", "rater"])["dice"].mean().sort_values(ascending=False)
    assert (list(raters.index), list(raters["dice"])) == (list(means.index), pytest.approx(list(means), abs=1e-5))
    assert list(raters.loc["lens", "rank"]) == [1, 2, 3, 4]


def test_each_structure_has_its_conformity_index_and_volume_figures_within_their_intervals(study):
    masks, out = study
    glands = np.array([[masks[rater, f"case{k}", "gland"] for rater in ("ann", "bob", "cy", "di")] for k in range(5)])
    first, second = np.transpose(list(itertools.combinations(range(4), 2)))
    shared, union = ((way(glands[:, first], glands[:, second])).sum((1, 2, 3, 4)) for way in (np.minimum, np.maximum))
    volumes = glands.sum((2, 3, 4)) * np.prod(SPACING)
    by_case, by_rater = 4 * volumes.mean(1).var(ddof=1), 5 * volumes.mean(0).var(ddof=1)
    residual = (19 * volumes.var(ddof=1) - 4 * by_case - 3 * by_rater) / 12
    expected = {
        "conformity_index": (shared / union).mean(),
        "volume": volumes.mean(),
        "volume_icc": (by_case - residual) / (by_case + 3 * residual + 4 * (by_rater - residual) / 5),
        "volume_cv": (volumes.std(1, ddof=1) / volumes.mean(1)).mean(),
        "upper_limit": 1.96 * (volumes - (volumes.sum(1, keepdims=True) - volumes) / 3).std(ddof=1),
    }
    row = pd.read_csv(out / "structures.csv", index_col="structure").loc["gland"]
    assert dict(row[list(expected)]) == pytest.approx(expected, rel=1e-4)
    for name in [*expected, "dice", "surface_distance", "centre_shift"]:
        assert row[f"{name}_low"] < row[name] < row[f"{name}_high"]


def test_figures_have_units_and_the_methods_name_the_settings(study):
    _, out = study
    for name, labels in {
        "agreement_by_structure": {"95% Hausdorff distance (mm)"},
        "bland_altman": {"Difference (cm³)"},
        "case": {"Disagreement", "ann", "di"},
    }.items():
        assert labels <= set(map(str.strip, ElementTree.parse(out / f"figures/{name}.svg").getroot().itertext()))
    assert "2 mm for gland, 0.5 mm for lens" in (out / "methods.txt").read_text(encoding="utf-8")


@pytest.mark.parametrize("raters", [["ann", "bob"], ["ann", "bob", "cy"]])
def test_blunders_come_before_a_small_organs_usual_differences_and_before_their_peers(tmp_path, raters):
    masks = organs(raters, cases=12)
    blunders = {
        ("ann", "case1", "gland"): ("inverted", np.logical_not),
        ("bob", "case2", "gland"): ("on the other side", lambda mask: mask[::-1]),
        ("ann", "case3", "gland"): ("a copy of another case's", lambda _: masks["ann", "case0", "gland"]),
        ("bob", "case4", "lens"): ("empty", np.zeros_like),
        ("bob", "case5", "gland"): ("shifted", lambda mask: np.roll(mask, 6, axis=0)),
    }
    masks |= {key: spoil(masks[key]) for key, (_, spoil) in blunders.items()}
    table = rows(audit(written(tmp_path / "data", masks), tmp_path / "out") / "masks.csv")
    flagged = {(row["rater"], row["case"], row["structure"]): row["reason"] for row in table[: len(blunders) + 1]}
    flagged.pop(("ann", "case5", "gland"), None)  # with two raters and no image, either mask may be the shifted one
    assert {key: reason for key, reason in flagged.items() if reason} == {k: v[0] for k, v in blunders.items()}


def test_of_two_raters_the_one_who_misses_the_images_edges_is_the_suspect(tmp_path):
    rng = np.random.default_rng(0)
    for case in range(6):
        image, mask = phantom(rng, (48, 48))
        save(tmp_path / f"data/case{case}/image.nii", image)
        for index, rater in enumerate(("ann", "bob")):
            save(tmp_path / f"data/case{case}/{rater}.nii", np.roll(mask, 5 * (case == index), axis=0))
    table = rows(audit(tmp_path / "data", tmp_path / "out") / "masks.csv")
    assert {(row["case"], row["rater"]) for row in table if row["reason"]} == {("case0", "ann"), ("case1", "bob")}


def test_empty_masks_are_not_suspect_where_raters_often_differ_on_whether_there_is_a_lesion(tmp_path):
    table = rows(audit(lidc_slices(tmp_path / "data"), tmp_path / "out") / "masks.csv")
    assert (len(table), {(row["suspicion"], row["reason"]) for row in table}) == (32, {("1", "")})


def test_raters_are_measured_against_a_reference_where_there_is_one(tmp_path):
    for case in ("one", "two", "without"):
        for rater, mask in {"a_gold": square(4, 12), "large": square(3, 13), "small": square(5, 11)}.items():
            if (case, rater) != ("without", "a_gold"):
                save(tmp_path / f"data/{rater}/{case}/gland.nii", mask, np.diag([2.0, 2, 2, 1]))
    out = audit(tmp_path / "data", tmp_path / "out", "--reference", "a_gold", "--tolerance", "0")
    raters = pd.read_csv(out / "raters.csv", index_col="rater")
    assert list(raters.index) == ["large", "small"]
    columns = ["dice", "sensitivity", "volume_bias", "volume_difference", "added_path_length"]
    assert list(raters.loc["small", columns]) == pytest.approx([0.72, 36 / 64, -28 / 64, -28 * 4, 28 * 2])
    assert [row["dice"] for row in rows(out / "masks.csv") if row["case"] == "without"] == ["", ""]
    by_comparison = {row["against"]: float(row["dice"]) for row in rows(out / "structures.csv")}
    assert by_comparison == pytest.approx({"reference": (0.72 + 128 / 164) / 2, "each other": 72 / 136}, abs=1e-5)
    assert read(out / "audit.json")["dice"] == pytest.approx(by_comparison["reference"], abs=1e-5)


def test_one_rater_and_a_structure_that_nobody_drew_still_give_a_report(tmp_path):
    masks = {("ann", "case0", "gland"): ball([9, 9, 5], 4), ("ann", "case0", "lens"): np.zeros(SHAPE, bool)}
    for (_, case, structure), mask in masks.items():
        save(tmp_path / f"data/{case}/ann/{structure}.nii", mask.astype(np.uint8), AFFINE)
    save(tmp_path / "data/case0/image.nii", np.random.default_rng(0).random(SHAPE), AFFINE)
    out = audit(tmp_path / "data", tmp_path / "out")
    assert [row["dice"] for row in rows(out / "masks.csv")] == ["", ""]
    assert "agreement is unknown" in (out / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("tolerance", ["-1", "two", "nan", "{'glad': 1}", "{'lens': 'a'}"])
def test_a_wrong_tolerance_is_refused_by_name(study, tmp_path, tolerance):
    with pytest.raises(SystemExit, match="--tolerance"):
        audit(study[1].parent / "data", tmp_path, f"--tolerance={tolerance}")


@pytest.mark.slow
@pytest.mark.parametrize(("raters", "structures"), [(2, 21), (17, 1)])
def test_a_reader_filters_rows_chooses_a_case_moves_through_slices_and_switches_outlines(tmp_path, raters, structures):
    hostile = "<svg onload=alert(1)>"
    names = [hostile, *(f"rater{k}" for k in range(1, raters))]
    rng = np.random.default_rng(0)
    keys = itertools.product(names, ["calm", "<!--<script>"], (f"organ{k}" for k in range(structures)))
    out = audit(
        written(tmp_path / "data", {key: ball(rng.normal([20, 16, 6], 0.4), 7) for key in keys}), tmp_path / "out"
    )
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet).new_page(offline=True)
        events = []
        for kind in ("request", "dialog", "pageerror", "console"):
            page.on(kind, lambda event: events.append(event))
        page.goto((out / "report.html").as_uri())
        assert "mean Dice of 0." in page.locator("#findings").inner_text()
        table = page.locator(".table").first
        table.get_by_role("searchbox").fill("<SCRIPT onload organ0")
        table.locator("tbody tr:visible").click()  # which fails unless exactly one is left
        assert page.locator("#case option:checked").inner_text() == "<!--<script>, organ0"
        outlines = page.locator("#outlines path")
        assert outlines.count() == raters
        assert page.locator("#outlines path[stroke-width='3.5']").count() == 1
        middle = page.locator("#scene").screenshot()
        page.locator("#slice").press("ArrowLeft")
        assert page.locator("#scene").screenshot() != middle
        page.get_by_label(hostile).uncheck()
        assert outlines.count() == raters - 1
        page.get_by_role("button", name="All off").click()
        assert outlines.count() == 0
        assert [event.url for event in events] == [page.url]


def test_of_three_raters_the_middle_one_ranks_first_and_not_the_generous_one(tmp_path):
    for case in range(2):
        save(tmp_path / f"data/case{case}/image.nii.gz", np.random.default_rng(case).random((16, 16)))
        for rater, side in {"sparing": 6, "middle": 9, "generous": 10}.items():
            save(tmp_path / f"data/case{case}/{rater}.nii.gz", square(2, 2 + side))
    dice = {row["rater"]: float(row["dice"]) for row in rows(audit(tmp_path / "data", tmp_path / "out") / "raters.csv")}
    assert list(dice) == ["middle", "generous", "sparing"]
    assert dice["generous"] == pytest.approx((2 * 81 / 181 + 2 * 36 / 136) / 2, abs=1e-5)
