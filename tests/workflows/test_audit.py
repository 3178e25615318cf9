import re
import shutil

import numpy as np
import pytest
from scipy import ndimage

from files import audit, case_folders, contents, lidc_slices, read, rows, save, square
from label_files import vector_table
from multirater.data.phantoms import phantom


def test_every_problem_is_listed_at_once_and_the_rest_is_still_compared(tmp_path):
    data = case_folders(tmp_path / "data/train", 7).parent
    save(data / "train/case0/eroded.nii.gz", square(3, 9, 32), np.diag([2.0, 1, 1, 1]))
    save(data / "train/case0/dilated.nii.gz", square(3, 9, 31))
    save(data / "train/case1/eroded.nii.gz", square(3, 9, 32) + square(4, 6, 32, 6))
    (data / "train/case2/dilated.nii.gz").unlink()
    (data / "train/case3/image.nii.gz").write_bytes(b"cut")
    save(data / "train/bare/image.nii.gz", square(3, 9, 32))
    shutil.copytree(data / "train/case4", data / "test/copy")
    shutil.move(data / "train/case6", data / "test/case6")
    for case in ("train/case5", "test/case6"):
        (data / case / "patient.txt").write_text("<b>p")
    with pytest.raises(SystemExit, match=r" 6 fault\(s\)"):
        audit(data, tmp_path / "out")
    problems = "\n".join(f"{row['kind']} {row['problem']}" for row in rows(tmp_path / "out/problems.csv"))
    for expected in (
        "fault .*<b>p.*two splits",
        "fault .*train/case0, rater dilated",
        r"fault .*train/case0, rater eroded.*spacing \[2.0, 1.0, 1.0\]",
        r"fault (?=.*eroded).*\b7\b",
        "fault .*train/case3",
        "fault .*two splits(?=.*test/copy).*train/case4",
        "note .*left out.*train/bare",
        "note .*dilated.*no vote.*train/case2",
    ):
        assert re.search(expected, problems), problems
    assert len(rows(tmp_path / "out/cases.csv")) == 7
    assert "<b>p" not in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_worked_figures_and_the_most_disputed_first(tmp_path):
    for case, second in (("calm", square(4, 12)), ("close", square(5, 11)), ("opposed", square(0, 0))):
        for name, array in {
            "image": np.random.default_rng(0).random((16, 16)),
            "a": square(4, 12),
            "b": second,
        }.items():
            save(tmp_path / "data" / case / f"{name}.nii", array, np.diag([2.0, 2, 2, 1]))
    cases = rows(audit(tmp_path / "data", tmp_path / "out") / "cases.csv")
    assert [(row["case"], row["dice"], row["disputed_voxels"]) for row in cases] == [
        ("opposed", "0", "64"),
        ("close", "0.72", "28"),
        ("calm", "1", "0"),
    ]
    assert float(cases[1]["surface_distance"]) == pytest.approx(2 * (44 + 4 * 2**0.5) / 48, abs=1e-4)
    assert [float(row["volume_bias"]) for row in rows(tmp_path / "out/raters.csv")] == pytest.approx(
        [46 / 146, -46 / 146], abs=1e-5
    )


@pytest.mark.parametrize("shape", [(40, 40), (24, 24, 20)])
def test_habits_and_schools_are_recovered_with_raters_missing(tmp_path, shape):
    rng = np.random.default_rng(0)
    for case in range(12):
        image, mask = phantom(rng, shape)
        save(tmp_path / f"data/{case}/image.nii", image)
        for index in rng.permutation(5)[:4]:
            own = ndimage.binary_dilation(mask, iterations=2) if index < 2 else mask > 0
            save(tmp_path / f"data/{case}/r{index}.nii", (own & (rng.random(shape) > 0.03)).astype(np.uint8))
    out = audit(tmp_path / "data", tmp_path / "out")
    assert read(out / "audit.json")["schools"] == {"foreground": [["r2", "r3", "r4"], ["r0", "r1"]]}
    raters = sorted(rows(out / "raters.csv"), key=lambda row: row["rater"])
    assert [float(row["volume_bias_low"]) > 0 for row in raters] == [True, True, False, False, False]
    assert all(
        float(row["sensitivity_low"]) <= float(row["sensitivity"]) <= float(row["sensitivity_high"]) for row in raters
    )


def test_anonymous_raters_are_not_ranked_and_their_order_changes_no_figure(tmp_path):
    data = lidc_slices(tmp_path / "data")
    out = audit(data, tmp_path / "out")
    assert not {"raters.csv", "pairs.csv"} & {path.name for path in out.iterdir()}
    assert "mask-0" not in (out / "report.html").read_text(encoding="utf-8")
    (data / "patient1/nodule-0/mask-0").rename(data / "patient1/nodule-0/mask-9")
    assert (audit(data, tmp_path / "again") / "cases.csv").read_bytes() == (out / "cases.csv").read_bytes()


def test_a_table_of_labels(tmp_path):
    skills = {"a": 0.95, "b": 0.95, "c": 0.95, "d": 0.5, "e": 0.5, "idle": 1}
    out = audit(table := vector_table(tmp_path / "data", skills, shown={"idle": 0}), tmp_path / "out")
    figures = read(out / "audit.json")
    assert (figures["schools"], figures["cases"]) == ([["a", "b", "c"], ["d", "e"]], 300)
    assert "Raters with no labels (1): idle" in figures["notes"]
    found = {row["rater"]: float(row["skill"] or "nan") for row in rows(out / "raters.csv")}
    assert found == pytest.approx(skills | {"idle": np.nan}, abs=0.07, nan_ok=True)
    agreement = [float(row["agreement"]) for row in rows(out / "cases.csv")]
    assert agreement == sorted(agreement)
    assert "raters.csv" not in map(str, contents(audit(table, tmp_path / "anonymous", "--raters", "anonymous")))


def test_a_misspelt_option_names_the_nearest(tmp_path, capsys):
    with pytest.raises(SystemExit):
        audit(tmp_path, tmp_path, "--ratres", "named")
    assert capsys.readouterr().err.splitlines()[-1].count("--raters") == 1
