import pytest

from warplab.classroom.gradebook.filling import fill_gradebook
from warplab.classroom.gradebook.layout import read_gradebook, scaled
from warplab.classroom.records import Submission
from warplab.classroom.sheets.reading import SheetError, as_text, from_text, read_sheet

CANVAS = """\
Student,ID,SIS User ID,SIS Login ID,Section,Lab 7 (501),Lab 70 (502),Current Score
,,,,,Manual Posting,,
    Points Possible,,,,,10.00,5.00,(read only)
"Élève, Zoë",101,0042,zoe@example.edu,A,{},4.00,80.00
"Student, Two",102,43,two,"A
and ""B"" too",{},,
"Namesake, Same",103,44,same1,A,{},,
"Namesake, Same",104,45,same2,A,{},,
"""
MOODLE = """\
"First name","Last name","ID number","Email address","Assignment: Lab 07 (Real)",\
"Assignment: Lab 07 (Percentage)","Assignment: Lab 07 (Feedback)","Course total (Real)"
Zoë,Élève,42,zoe@example.edu,{},-,,-
Same,Namesake,44,same1@example.edu,{},-,,-
Same,Namesake,45,same2@example.edu,{},-,,-
"""
WORKSHEET = """\
Identifier,"Full name",Status,Grade,"Maximum Grade","Grade can be changed","Feedback comments"
"Participant 11","Zoë Élève",Submitted,{},10.00,Yes,
"Participant 12","Student Two",Submitted,{},10.00,No,
"""


def canvas(*cells):
    return CANVAS.format(*cells, *[""] * 4)


def by(student, outcome="graded", **identifiers):
    return Submission(student, "file", identifiers=identifiers, outcome=outcome)


@pytest.fixture
def fill(tmp_path):
    def fill(export, scores, title="Lab 07", max_score=10, scale=False, **options):
        data = export.encode() if isinstance(export, str) else export
        path, copy = tmp_path / "export.csv", tmp_path / "copy.csv"
        path.write_bytes(data)
        gradebook = read_gradebook(path, title, **options)
        filled = fill_gradebook(scaled(gradebook, max_score, scale), scores, max_score, copy)
        assert path.read_bytes() == data
        return copy.read_bytes(), filled

    return fill


def in_german_excel(text):
    return text.replace(",", ";").replace("; ", ", ").replace(".00", ",00").replace(".50", ",50")


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.rstrip().encode(),
        lambda text: text.upper().encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("\n", "\r\n").encode("cp1252"),
        lambda text: in_german_excel(f"sep=;\n{text}").encode("cp1252"),
        lambda text: text.replace(",", "\t").replace("\t ", ", ").encode("utf-16"),
        lambda text: f"\ufeff{text}".encode("utf-16-be"),
        lambda text: f"Grades, autumn,,\n,,,\n\n{text},,,\n\n".encode(),
    ],
)
def test_the_copy_differs_in_the_scores_alone(fill, save):
    scores = [(by("zoe eleve"), 7.5), (by("x", canvas="102"), 0)]
    copy, filled = fill(save(canvas()), scores)
    assert copy == save(canvas("7.50", "0.00"))
    assert (filled.count, len(filled.absent), filled.warnings) == (2, 2, [])


def test_quotes_stay_and_a_short_row_is_lengthened(fill):
    export = 'Student,ID,Note,Lab 7\n"a","1","",""\nb,2\n'
    copy, _ = fill(export, [(by("a"), 1), (by("b"), 2)])
    assert copy == b'Student,ID,Note,Lab 7\n"a","1","","1.00"\nb,2,,2.00\n'


@pytest.mark.parametrize("typed", ["42", "ZOE", "zoe@example.edu", "Élève, Zoë", "elevezoe", "101"])
def test_a_typed_id_may_be_a_number_a_login_or_a_name(fill, typed):
    assert fill(canvas(), [(by(typed, typed=typed), 1)])[0] == canvas("1.00").encode()


def test_nobody_is_guessed_or_dropped(fill):
    scores = [
        (by("Same Namesake"), 1),
        (by("elevezoe", canvas="999", name="elevezoe"), 2),
        (by("two"), 3),
        (by("43"), 4),
        (by("Zo"), 5),
    ]
    copy, filled = fill(canvas(), scores)
    assert copy == canvas().encode()
    assert (len(filled.unmatched), len(filled.absent)) == (5, 4)
    assert "could be Namesake, Same (line 7) or Namesake, Same (line 8)" in "\n".join(
        filled.lines()
    )
    assert "also fits the work of 43" in "\n".join(filled.lines())


def test_moodles_gradebook_is_matched_by_name_and_namesakes_by_their_ids(fill):
    scores = [
        (by("z", moodle="11", name="Zoë Élève", typed="44"), 1),
        (by("s", moodle="12", name="Same Namesake", typed="45"), 2),
        (by("t", moodle="13", name="Same Namesake"), 3),
        (by("u", moodle="14", name="Not Enrolled", typed="42"), 4),
    ]
    copy, filled = fill(MOODLE.format("-", "-", "-"), scores)
    assert copy.decode() == MOODLE.format("1.00", "-", "2.00")
    assert [entry[0] for entry in filled.unmatched] == ["t", "u"]
    assert "out of 10" in filled.warnings[0]


def test_moodles_worksheet_is_matched_by_participant(fill):
    scores = [(by("a", moodle="11"), 9), (by("b", moodle="12"), 8)]
    copy, filled = fill(WORKSHEET.format("", ""), scores, title="Anything")
    assert copy.decode() == WORKSHEET.format("9.00", "")
    assert "locked" in filled.left[0]


def test_earlier_entries_are_kept_or_reported(fill):
    scores = [(by("101"), 1), (by("102"), 2), (by("103", "duplicate"), 0), (by("104"), 4)]
    copy, filled = fill(canvas("EX", "9", "3", "4"), scores)
    assert copy.decode() == canvas("EX", "2.00", "3", "4")
    assert filled.replaced == ["Student, Two (line 5): 9 becomes 2.00"]
    assert len(filled.left) == 2


def test_other_points_stop_the_run_until_the_teacher_says_whether_to_scale(fill):
    with pytest.raises(
        SheetError, match=r"10 points, but the assignment has 5\. Add --gradebook-s"
    ):
        fill(canvas(), [], max_score=5, scale=None)
    copy, filled = fill(canvas(), [(by("101"), 4)], max_score=5)
    assert copy.decode() == canvas("4.00")
    assert "out of 5 points, and are not scaled" in "\n".join(filled.lines())
    assert fill(canvas(), [(by("101"), 4)], max_score=5, scale=True)[0].decode() == canvas("8.00")
    with pytest.raises(SheetError, match="cannot be scaled"):
        fill(MOODLE.format("", "", ""), [], scale=True)


def test_a_column_in_doubt_is_an_error_that_lists_the_choices(fill):
    with pytest.raises(SheetError, match=r"2 columns .*'Lab 7 \(501\)', 'Lab 70 \(502\)'"):
        fill(canvas(), [], title="Lab")
    with pytest.raises(SheetError, match=r"It has: 'Lab 7 \(501\)', 'Lab 70 \(502\)'\. "):
        fill(canvas(), [], title="Homework")
    with pytest.raises(SheetError, match="no column"):
        fill(canvas().replace("Lab 7 ", "Lab 7.1 "), [])
    assert fill(canvas(), [], column="lab 70")[1].column == "Lab 70 (502)"


def test_an_encoding_can_be_named(fill):
    export = "Student,ID,Lab 7\nŽák Řádný,1,\n".encode("cp1250")
    assert "--gradebook-encoding" in fill(export, [(by("Žák Řádný"), 1)])[1].warnings[-1]
    assert fill(export, [(by("Žák Řádný"), 1)], encoding="cp1250")[1].count == 1


def test_the_teachers_file_is_never_the_copy(tmp_path):
    path = tmp_path / "export.csv"
    path.write_text(canvas())
    with pytest.raises(SheetError, match="itself"):
        fill_gradebook(read_gradebook(path, "Lab 7"), [(by("101"), 1)], 10, path)


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"", "no row of headings"), (b"PK\x03\x04", "damaged"), (b"Student,ID,Lab 7", "no student")],
)
def test_what_is_no_gradebook_is_named(fill, data, message):
    with pytest.raises(SheetError, match=message):
        fill(data, [])


def test_a_number_in_doubt_names_its_line(tmp_path):
    path = tmp_path / "marks.csv"
    path.write_text('who,points\na,"1,5"\nb,\nc,"1,500"\nd,nan\n')
    sheet = read_sheet(path, lambda cells: "points" in cells, "points")
    assert [sheet.number(row, 1) for row in sheet.rows[:2]] == [1.5, None]
    for row in sheet.rows[2:]:
        with pytest.raises(SheetError, match=f"line {row.line}, column 'points'"):
            sheet.number(row, 1)


@pytest.mark.parametrize("cell", ["=1+1", "+1", "-a", "@a", "\tx", "  =a", "\uff1da"])
def test_a_formula_stays_text(cell):
    assert as_text(cell) == f"'{cell}"
    assert from_text(as_text(cell)) == cell


def test_an_id_that_was_given_decimals_still_matches(fill):
    assert fill(canvas().replace(",101,", ",101.0,"), [(by("a", canvas="101"), 1)])[1].count == 1
