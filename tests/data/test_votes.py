import numpy as np
import pytest

from multirater.data.label_tables import read_labelling
from multirater.errors import InputError

EXPECTED = [("a.png", "007", "-2"), ("a.png", "7", "0"), ("b.png", "7", "5")]


def votes_in(path, text):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    found = read_labelling(path)
    votes = zip(found.votes.item, found.votes.rater, found.votes.label, strict=True)
    return [(found.items[item].name, found.raters[rater], found.classes[label]) for item, rater, label in votes]


@pytest.mark.parametrize(
    "text",
    [
        "image,rater,label\na.png,007,-2\na.png,7,0\nb.png,7,5\n",
        "\ufeffMine\r\n\r\n Label ;IMAGE;Rater;\r\n5;b.png;7;\r\n;;;\r\n0;a.png;7;\r\n-2,0;a.png;007;\r\n;b.png;007;",
        "task\tworker\tlabel\na.png\t007\t\N{MINUS SIGN}2\na.png\t7\t0\nb.png\t7\t5\nb.png\t007\tNA",
        "```csv\nimage,007,7\na.png,-2\0,0\nb.png,,5\n```\n",
        ",image,7,007,truth\n0,a.png,0,-2.0,1\n1,b.png,5,NaN,1\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert votes_in(tmp_path / "labels.csv", text) == EXPECTED


def test_words_stay_words_and_a_second_label_counts(tmp_path):
    found = votes_in(tmp_path / "labels.csv", "image,rater,label\nx,None,None\nx,None,NA\nx,None,None\ny,nan,true")
    assert found == [("x", "None", "NA"), ("x", "None", "None"), ("x", "None", "None"), ("y", "nan", "true")]
    assert read_labelling(tmp_path / "labels.csv").votes.tally.tolist() == [[1, 2, 0], [0, 0, 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,ann,bo\nx,cat,NA\ny,dog,dog", "'NA', which may be a class or a gap"),
        ("image,reader,label\nx,ann,cat", "expected image, rater and label, or a column per rater"),
        ("image,rater,class\nx,ann,cat", "expected image, rater and label, or a column per rater"),
        ("image,ann,bo,Remarks\nx,1,1,checked", "labels under Remarks, found only values that no other column has"),
        ("image,ann,bo\nx,1,1\nTotal,1,1", "line 3: expected a row of data, found a row of totals"),
        ("image,ann\nx,\x1b[32mcat", "control characters"),
        ("image,ann,ann\nx,1,2", "one column per rater"),
        ("image,ann,\nx,1,2", "line 2: expected a rater's name above '2'"),
        ("image,rater,label\nx,,cat", "line 2: expected a value under rater"),
        ("image,rater,label\n,ann,cat", "line 2: expected a value under image"),
        ("image,ann,bo\nx,Cat,cat", "label cat: expected one spelling"),
        ("image,ann,bo\na/x,1,\na\\x,,1", "expected one spelling"),
        ("image,ann,truth\nx,1,1\nx,1,2", "line 3: expected one truth for x"),
        ("image,ann,patient,split\nx,1,p,train\ny,1,p,test", "patient p: expected one split"),
        ('image,ann\nx,"1\ny,2\nz,3', "a quote that was left open"),
        ("image,ann\n" + "".join(f"{k},{k}\n" for k in range(1001)), "at most 1000 classes"),
        ("image,ann\nx,é".encode("cp1252"), "save it as UTF-8"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_ambiguous_tables_name_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        votes_in(tmp_path / "labels.csv", text)


def test_a_subset_keeps_each_items_votes(tmp_path):
    votes_in(tmp_path / "labels.csv", "image,a,b\nw,1,2\nx,,\ny,3,\nz,2,2")
    votes = read_labelling(tmp_path / "labels.csv").votes
    assert np.array_equal(votes.of_items(np.array([3, 1, 0, 3])).tally, votes.tally[[3, 1, 0, 3]])
