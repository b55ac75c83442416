import io
import zipfile

import openpyxl
import pytest

from warplab.classroom.assignment import whole_labs
from warplab.classroom.gradebook.filling import fill_gradebook
from warplab.classroom.gradebook.layout import read_gradebook
from warplab.classroom.records import Submission
from warplab.classroom.reports.marks_file import read_marks
from warplab.classroom.sheets.reading import SheetError

MARKS = ["student", "late_penalty_percent", "adjustment", "comment"]


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def rewritten(path, old, new):
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as source:
        parts = {name: source.read(name) for name in source.namelist()}
    assert any(old in data for data in parts.values())
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in parts.items():
            archive.writestr(name, data.replace(old, new))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "book.xlsx"


def marks_in(path):
    return read_marks(path, whole_labs(["07"], None)).entries


def test_a_workbook_gives_a_csv_file_to_import(path):
    book = workbook(
        ["Student", "ID", "SIS User ID", "Lab 7 (501)", "Other"],
        ["Points Possible", None, None, 10],
        ["Élève, Zoë", 101, 42, None, 0.1 + 0.2],
        ["@Two", 102.0, "s43", "-", -1],
    )
    book.active["C3"].number_format = "0000"
    book.active["H9"].number_format = "0.00"
    book.create_sheet("Notes", 0).append(["nothing", "here"])
    book.save(path)
    rewritten(path, b'<dimension ref="A1:H9"', b'<dimension ref="A1:A1"')
    before, copy = path.read_bytes(), path.with_name("copy.csv")
    fill_gradebook(read_gradebook(path, "Lab 7"), [(Submission("101", "file"), 7.5)], 10, copy)
    assert copy.read_text("utf-8").splitlines() == [
        "Student,ID,SIS User ID,Lab 7 (501),Other",
        "Points Possible,,,10,",
        '"Élève, Zoë",101,0042,7.50,0.3',
        "'@Two,102,s43,-,-1",
    ]
    assert path.read_bytes() == before


def test_marks_are_read_as_the_teacher_sees_them(path):
    book = workbook(["Autumn"], [], MARKS, ["a", 0.1, -1.5, "- Two\nlines"], [42, 20])
    book.active["B4"].number_format = "0%"
    book.active["B5"].number_format = '0"%"'
    book.save(path)
    first, second = marks_in(path)
    assert (first.marks.late_penalty_percent, first.marks.adjustment) == (10, -1.5)
    assert first.marks.comment == "- Two\nlines"
    assert (second.line, second.student, second.marks.late_penalty_percent) == (5, "42", 20)


def test_a_formula_gives_its_saved_result_and_never_a_silent_blank(path):
    book = workbook(MARKS, ["a", None, "=1+1", '=""'])
    book.save(path)
    with pytest.raises(SheetError, match="no saved result in cell C2"):
        marks_in(path)
    with zipfile.ZipFile(path) as archive:
        empty = b"<v />" if b"<v />" in archive.read("xl/worksheets/sheet1.xml") else b"<v></v>"
    rewritten(path, b"1+1</f>" + empty, b"1+1</f><v>2</v>")
    rewritten(path, b'<c r="D2"', b'<c r="D2" t="str"')
    assert marks_in(path)[0].marks.adjustment == 2


def test_a_number_that_became_a_date_is_refused(path):
    book = workbook(MARKS, ["a", None, 46143])
    book.active["C2"].number_format = "d-mmm"
    book.save(path)
    with pytest.raises(SheetError, match=r"line 2, column 'adjustment'.* not a number"):
        marks_in(path)


def test_of_two_sheets_that_fit_neither_is_guessed(path):
    book = workbook(MARKS, ["a", None, 1])
    book.copy_worksheet(book.active)["C2"] = 2
    book.save(path)
    with pytest.raises(SheetError, match="2 sheets that could be meant: 'Sheet', 'Sheet Copy'"):
        marks_in(path)
    book["Sheet"].sheet_state = "hidden"
    book.save(path)
    assert marks_in(path)[0].marks.adjustment == 2


def test_what_is_too_large_or_too_old_is_refused(path):
    book = workbook(MARKS)
    book.active["XFD1000"] = 1
    book.save(path)
    with pytest.raises(SheetError, match="cells, the limit"):
        marks_in(path)
    rewritten(path, b"<sheetData>", b" " * 2**26 + b"<sheetData>")
    with pytest.raises(SheetError, match="unpacks to over 64 MB"):
        marks_in(path)
    path.write_bytes(b"\xd0\xcf\x11\xe0")
    with pytest.raises(SheetError, match=r"old \.xls"):
        marks_in(path)
