import numpy as np
import openpyxl
import pytest

from multirater.data.layouts.registry import find_labels
from multirater.data.settings import DataSettings
from multirater.errors import InputError, raise_faults

EXPECTED = [("a.png", "007", "-2"), ("a.png", "7", "0"), ("b.png", "7", "5")]


def labels_in(folder, text, **settings):
    (folder / "labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    labels, faults = find_labels(folder / "labels.csv", DataSettings.from_values(settings)).checked()
    raise_faults(faults)
    return labels


def votes_of(labels):
    votes = zip(labels.votes.item, labels.votes.rater, labels.votes.label, strict=True)
    return [(labels.cases[item].name, labels.raters[rater], labels.classes[label]) for item, rater, label in votes]


def crowd(classes=("1", "2", "3"), gap=None, count=90):
    """Columns of four raters who are mostly right. Each leaves a third of the images with the mark ``gap``."""
    rng = np.random.default_rng(0)
    truth, guesses = rng.choice(classes, count), rng.choice(classes, (4, count))
    labels = np.where(rng.random((4, count)) < 0.85, truth, guesses)
    labels = labels if gap is None else np.where(rng.random((4, count)) < 1 / 3, gap, labels)
    return dict(zip(["ann", "bob", "cy", "di"], labels, strict=True))


def wide(columns):
    rows = [(f"i{index}", *row) for index, row in enumerate(zip(*columns.values(), strict=True))]
    return "\n".join(",".join(map(str, row)) for row in [("image", *columns), *rows])


@pytest.mark.parametrize(
    "text",
    [
        "image,rater,label\na.png,007,-2\na.png,7,0\nb.png,7,5\n",
        "\ufeffMine\r\n\r\n Label ;IMAGE;Rater;\r\n5;b.png;7;\r\n;;;\r\n0;a.png;7;\r\n-2,0;a.png;007;\r\n;b.png;007;",
        "task\tworker\tlabel\na.png\t007\t\N{MINUS SIGN}2\na.png\t7\t0\nb.png\t7\t5\nb.png\t007\tNA",
        "```csv\nimage,007,7\na.png,-2\0,0\nb.png,,5\n```\n",
        ",image,7,007,truth\n0,a.png,0,-2.0,1\n1,b.png,5,NaN,1\n",
        "image,007,7\na.png,-2.00e+00,0.00e+00\nb.png,nan,5E+00\n",
        "Task,Pneumonia,Batch 3\nimage,007,7\na.png,-2,0\nb.png,?,5\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert votes_of(labels_in(tmp_path, text)) == EXPECTED


def test_a_workbook_is_a_table(tmp_path):
    book = openpyxl.Workbook()
    for row in [("image", "007", 7), ("a.png", -2, 0), ("b.png", None, 5.0)]:
        book.active.append(row)
    book.save(tmp_path / "labels.xlsx")
    assert votes_of(find_labels(tmp_path)) == EXPECTED


def test_words_stay_words_and_a_second_label_counts(tmp_path):
    labels = labels_in(tmp_path, "image,rater,label\nx,None,None\nx,None,NA\nx,None,None\ny,nan,true")
    assert votes_of(labels) == [("x", "None", "NA"), *[("x", "None", "None")] * 2, ("y", "nan", "true")]
    assert labels.votes.counts.tolist() == [[1, 2, 0], [0, 0, 1]]
    assert "Labelled twice by one rater, and both count (1): x" in labels.notes()


def test_a_missing_truth_is_no_class(tmp_path):
    labels = labels_in(tmp_path, "image,ann,truth\nx,cat,cat\ny,dog,NA\nz,dog,")
    assert [case.truth for case in labels.cases] == ["cat", None, None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,ann,bo\nx,cat,NA\ny,dog,dog", "'NA', which may be a class or a mark for no label"),
        ("image,reader,label\nx,ann,cat", "or a column per rater"),
        ("image,rater,class\nx,ann,cat", "or a column per rater"),
        ("image,ann,bo,Status\nx,1,1,checked", "column Status that does not look like a rater's"),
        ("image,ann,bo,n\nw,1,1,1\nx,1,0,2\ny,0,0,3\nz,1,1,4", "column n that does not look like a rater's"),
        ("image,ann,bo\nx,1,1\nTotal,1,1", "line 3, is a row of totals"),
        ("image,ann\nx,\x1b[32mcat", "control characters"),
        ("image,ann,ann\nx,1,2", "several columns of one name"),
        ("image,ann,\nx,1,2", "line 2, has '2' in a column with no name"),
        ("image,rater,label\nx,,cat", "line 2, has nothing under rater"),
        ("image,rater,label\n,ann,cat", "line 2, has nothing under image"),
        ("image,ann,bo\nx,Cat,cat", "label 'Cat' is also spelt 'cat'"),
        ("image,ann,bo\nx,cat.,cat", "label 'cat' is also spelt 'cat.'"),
        ("image,ann,bo\na/x,1,\na\\x,,1", "Use one spelling"),
        ("image,ann,truth\nx,1,1\nx,1,2", "line 3, gives x the truth 2"),
        ("image,ann,subject_id,set\nx,1,p,train\ny,1,p,test", "Patient p is in two splits"),
        ('image,ann\nx,"1\ny,2\nz,3', "Close the quote"),
        ("image,ann\n" + "".join(f"{k},{k}\n" for k in range(1001)), "at most 1000 classes"),
        ("image,ann\nx,é".encode("cp1252"), "Save it as UTF-8"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_ambiguous_tables_name_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        labels_in(tmp_path, text)


@pytest.mark.parametrize("name", ["fold", "ID", "Unnamed: 0", "row_number", "majority vote", "Remarks"])
def test_columns_with_usual_names_are_no_raters(tmp_path, name):
    assert labels_in(tmp_path, wide(crowd() | {name: np.arange(90) % 3 + 1})).raters == list(crowd())


@pytest.mark.parametrize(
    "column",
    [np.arange(90), np.arange(90) % 3 + 1, np.arange(90) // 30 + 1, np.random.default_rng(1).integers(0, 5, 90)],
    ids=["counter", "cycle", "blocks", "random folds"],
)
def test_other_columns_that_are_no_raters_are_refused_until_the_raters_are_listed(tmp_path, column):
    text = wide(crowd() | {"k": column})
    with pytest.raises(InputError, match="column k .* --rater_columns"):
        labels_in(tmp_path, text)
    assert labels_in(tmp_path, text, rater_columns="ann,bob").raters == ["ann", "bob"]


def test_unusual_raters_are_still_raters(tmp_path):
    columns = dict(zip(["Pat", "Val", "TR", "TS"], crowd(("0", "1")).values(), strict=True))
    columns |= {"guesser": np.random.default_rng(1).integers(0, 2, 90), "lazy": [1] * 90, "idle": [""] * 90}
    labels = labels_in(tmp_path, wide(columns))
    assert set(labels.raters) == set(columns)
    assert {case.split for case in labels.cases} == {None}


@pytest.mark.parametrize("classes", [("-1", "0", "1"), ("None", "1", "2"), ("None", "a", "b"), ("bus", "train"), "-+"])
def test_classes_that_raters_agree_on_are_classes(tmp_path, classes):
    assert set(labels_in(tmp_path, wide(crowd(list(classes)))).classes) == set(classes)


@pytest.mark.parametrize("gap", ["NA", "#N/A", "-", "?", "\\N"])
def test_plain_marks_for_no_label_are_gaps(tmp_path, gap):
    assert votes_of(labels_in(tmp_path, wide(crowd(gap=gap)))) == votes_of(labels_in(tmp_path, wide(crowd(gap=""))))


@pytest.mark.parametrize(
    ("classes", "gap"), [("123", "-1"), ("012", "-999"), ("012", "99"), ("123", "0"), ("123", "None"), ("ab", "skip")]
)
def test_a_mark_that_may_be_a_class_is_refused_until_the_user_says(tmp_path, classes, gap):
    text = wide(crowd(list(classes), gap))
    with pytest.raises(InputError, match=f"'{gap}', which may be a class"):
        labels_in(tmp_path, text)
    assert labels_in(tmp_path, text, no_label=f"['{gap}']").classes == list(classes)
    assert set(labels_in(tmp_path, text, no_label="[]").classes) == {*classes, gap}


@pytest.mark.parametrize("name", ["cv_split", "foldId", "Scanner", "ann confidence", "majority_label", "site_id"])
def test_a_word_in_a_columns_name_may_tell_that_it_is_no_rater(tmp_path, name):
    columns = crowd() | {"David": crowd()["ann"]}
    assert set(labels_in(tmp_path, wide(columns | {name: crowd()["bob"]})).raters) == set(columns)


@pytest.mark.parametrize("gap", ["not rated", "unknown", "#VALUE!", "N.D."])
def test_other_words_for_no_label_are_no_silent_class(tmp_path, gap):
    with pytest.raises(InputError, match="may be a class or a mark"):
        labels_in(tmp_path, wide(crowd(list("123"), gap)))
