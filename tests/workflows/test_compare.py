import json

import pytest
from scipy import stats

from files import read, rows
from multirater.cli import main

HEADER = "case,patient,structure,raters,ged,dice"


def scores(folder, *lines, header=HEADER, **setup):
    folder.mkdir()
    (folder / "cases.csv").write_text("\n".join([header, *lines]))
    if setup:
        (folder / "metrics.json").write_text(json.dumps(setup))
    return folder


def compare(first, second, output):
    main(["compare", str(first), str(second), "--output_dir", str(output)])
    return read(output / "comparison.json")


def test_rows_are_paired_by_name_and_each_structure_has_its_differences(tmp_path):
    before, after = [0.5, 0.7, 0.9], [0.6, 0.81, 0.99]
    lines = [
        [f"00{k},p{k},{row}" for k, dice in enumerate(side) for row in (f"liver,2,{1 - dice},{dice}", "<b>,2,0.5,0.5")]
        for side in (before, after)
    ]
    first, second = scores(tmp_path / "a", *lines[0]), scores(tmp_path / "b", *lines[1][::-1])
    result = compare(first, second / "cases.csv", tmp_path / "out")
    liver = result["structures"]["liver"]
    assert liver["dice"]["interval"] == pytest.approx(stats.ttest_rel(after, before).confidence_interval())
    assert (liver["dice"]["verdict"], liver["ged"]["verdict"]) == ("B is better", "B is better")
    assert result["structures"]["<b>"]["dice"]["verdict"] == "no clear difference"
    assert (result["metrics"]["dice"]["difference"], result["warnings"]) == (pytest.approx(0.05), [])
    assert rows(tmp_path / "out/differences.csv")[0]["case"] == "001"
    assert len(rows(tmp_path / "out/comparison.csv")) == 6
    assert "<td><b>" not in (tmp_path / "out/report.html").read_text()


def test_cases_that_only_one_side_has_are_named_and_only_shared_columns_compared(tmp_path, caplog):
    first = scores(tmp_path / "a", "x,x,s,2,0.1,0.9", "y,y,s,2,0.3,0.8", "z,z,s,2,0.9,0.1", samples=100)
    second = scores(tmp_path / "b", "x,x,t,2,0.2", "y,y,t,3,0.5", header=HEADER.removesuffix(",dice"), samples=1)
    result = compare(first, second, tmp_path / "out")
    assert (list(result["metrics"]), result["only_in_a"]) == (["ged"], ["z s"])
    assert result["metrics"]["ged"]["difference"] == pytest.approx(0.15)
    for text in ("The cases differ", "taken to be the same", "numbers of raters in y", "100 sample(s) and B 1"):
        assert text in caplog.text


def test_scores_of_class_labels_are_compared_by_accuracy(tmp_path):
    (tmp_path / "data.csv").write_text("image,ann,truth\n=a,1,1\nb,1,2\nc,2,2\nd,2,2\n")
    for name, labels in {"a": "1112", "b": "1222"}.items():
        table = tmp_path / f"{name}.csv"
        table.write_text("image,label\n" + "\n".join(map(",".join, zip(["=a", *"bcd"], labels, strict=True))))
        main(["score", str(table), str(tmp_path / "data.csv"), "--output_dir", str(tmp_path / name)])
    accuracy = compare(tmp_path / "a", tmp_path / "b", tmp_path / "out")["metrics"]["accuracy"]
    assert (accuracy["a"], accuracy["b"], accuracy["verdict"]) == (0.5, 1, "no clear difference")


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        (["y,y,s,2,0.1,0.9"], {}, "no case and structure in common"),
        (["x,x,s,2,0.1,0.9"] * 2, {}, "line 3, scores x a second time"),
        (["x,x,s,2,low,0.9"], {}, "line 2, has 'low' as its ged"),
        (["x,x,s,2,,"], {}, "no metric in common"),
        ([], {}, "has no scores"),
        (["x,x,s,2,0.1,0.9"], {"reference": "ann"}, "majority and ann.*same --reference"),
        (["x,1,1,1"], {"header": "image,truth,label,correct"}, "masks, and the other class labels"),
        (["x,s,0.9"], {"header": "case,structure,expected_dice"}, "that evaluate or score writes"),
    ],
)
def test_scores_that_cannot_be_compared_are_refused(tmp_path, lines, options, message):
    first = scores(tmp_path / "a", "x,x,s,2,0.1,0.9", samples=100)
    with pytest.raises(SystemExit, match=message):
        compare(first, scores(tmp_path / "b", *lines, **options), tmp_path / "out")
