import openpyxl
import pytest

from multirater.errors import InputError
from multirater.io.points import read_points
from multirater.io.tables import csv_bytes, read_table

ROWS = [["a.png", "007", "2"], ["é b.png", "7", "None"]]


def table(path):
    return read_table(path, lambda names: len(names & {"image", "rater", "label"}), "image, rater and label")


def workbook(path, *sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize(("start", "ending"), [("", "\n"), ("\ufeff", "\r\n"), ("Study 4, by image\r\r", "\r")])
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, delimiter, start, ending):
    lines = [delimiter.join(row) for row in [[" Image", "RATER ", "label"], ROWS[0], ["", "", ""], ROWS[1]]]
    (tmp_path / "a.csv").write_bytes((start + ending.join(lines)).encode())
    read = table(tmp_path / "a.csv")
    assert [row for _, row in read.rows] == ROWS
    assert read.column("rater") == 1


def test_a_workbook_reads_as_excel_shows_it(tmp_path):
    rows = [["Study 4"], [], ["Image", "Rater", "Label"], ["a.png", 7, 2.0], ["é b.png", 7, "None"]]
    book = workbook(tmp_path / "a.xlsx", [["notes"]], rows)
    book.worksheets[-1]["B4"].number_format = "000"
    book.save(tmp_path / "a.XLSX")
    assert table(tmp_path / "a.XLSX").rows == [(4, ROWS[0]), (5, ROWS[1])]


def test_a_workbook_with_two_tables_or_cut_short_is_refused(tmp_path):
    workbook(path := tmp_path / "a.xlsx", *[[["image", "rater", "label"], *ROWS]] * 2)
    with pytest.raises(InputError, match="a table on each of the sheets"):
        table(path)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(InputError, match="a.xlsx cannot be read as a workbook"):
        table(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"image,label\na,1,2\n", "line 2, has 3 cells"),
        (b'image,label\n"a,1\nb,2\n', "Close the quote"),
        (b"image,label\na,1\nTotal,1\n", "row of totals"),
        (b"image,label\n\xe9,1\n", "not UTF-8"),
        (b"x,y\n1,2\n", "Give it the columns image, rater and label"),
    ],
)
def test_a_faulty_table_is_refused_with_the_cause(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        table(tmp_path / "a.csv")


def test_a_name_like_a_formula_stays_text_and_comes_back(tmp_path):
    (tmp_path / "a.csv").write_bytes(csv_bytes(["rater"], [["=1+1"], ["-2"]]))
    assert (tmp_path / "a.csv").read_text().split() == ["rater", "'=1+1", "-2"]
    assert table(tmp_path / "a.csv").cells(0) == ["=1+1", "-2"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "l,p,s\n1,2.5,3"),
        ("a.csv", "S;R;A\n3;\N{MINUS SIGN}1;-2,5"),
        ("a.mrk.json", '{"markups": [{"controlPoints": [{"position": [1, 2.5, 3]}]}]}'),
    ],
)
def test_points_are_in_ras(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    assert [point.ras for point in read_points(tmp_path / name)] == [(-1, -2.5, 3)]
