import io
import zipfile
from dataclasses import replace

import nbformat
import pytest

from warplab.classroom.assignment import whole_labs
from warplab.classroom.gradebook.layout import read_roster
from warplab.classroom.records import Mark, Result
from warplab.classroom.reports.grades import ManualMarks
from warplab.classroom.reports.returning import comment_on, write_feedback_zips
from warplab.classroom.reports.writing import write_reports
from warplab.classroom.submissions.reading import read_hand_ins
from warplab.classroom.submissions.students import by_student

ASSIGNMENT = whole_labs(["07"], None)
EXERCISE = next(iter(ASSIGNMENT.points))
NOTEBOOK = nbformat.v4.writes(
    nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(f"warplab.check({EXERCISE!r}, f)")])
).encode()


def zipped(files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return file.getvalue()


def unzipped(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture
def grades_of(tmp_path):
    def grades_of(files, roster=None):
        (tmp_path / "class.zip").write_bytes(zipped(files))
        found = read_hand_ins([tmp_path / "class.zip"], ASSIGNMENT)
        results = [
            Result(each, each.outcome, each.reason, {EXERCISE: Mark("passed", 1)})
            for each in by_student(found, ASSIGNMENT, roster)
        ]
        return list(write_reports(tmp_path / "out", ASSIGNMENT, results).grades)

    return grades_of


def test_canvas_gets_each_page_as_the_kind_of_file_that_was_handed_in(tmp_path, grades_of):
    files = {
        "ann_LATE_101_9001_link, 101_7.ipynb": NOTEBOOK,
        "bob_102_9002_notes.pdf": b"",
        "bob_102_9003_work.zip": zipped({"bob_102_5_lab.ipynb": NOTEBOOK}),
        "cyd_103_9004_report.pdf": b"",
        "LATE_anon_aB3dE_9005_lab.ipynb": NOTEBOOK,
        "12_104_9006_lab.ipynb": NOTEBOOK,
    }
    out = tmp_path / "out"
    said = write_feedback_zips(out, grades_of(files))
    entries = unzipped((out / "feedback-canvas.zip").read_bytes())
    assert set(entries) == {
        "for-ann_101_9001_feedback.ipynb",
        "for-bob_102_9003_feedback.zip",
        "anon_aB3dE_9005_feedback.ipynb",
        "for-12_104_9006_feedback.ipynb",
    }
    page = (out / "feedback/bob.html").read_bytes()
    assert unzipped(entries["for-bob_102_9003_feedback.zip"]) == {"feedback.html": page}
    notebook = nbformat.reads(entries["for-ann_101_9001_feedback.ipynb"].decode(), 4)
    nbformat.validate(notebook)
    html = notebook.cells[0].outputs[0].data["text/html"]
    assert ": ann</h1>" in html and "bob" not in html
    assert "feedback/cyd.html" in said[-1]
    assert not (out / "feedback-moodle.zip").exists()


def test_moodle_gets_each_page_under_its_own_participant(tmp_path, grades_of):
    files = {
        "Same Name_11_assignsubmission_file/lab.ipynb": NOTEBOOK,
        "Same Name_12_assignsubmission_file_/lab.ipynb": NOTEBOOK,
        "Zoë 3_13_assignsubmission_file_lab.ipynb": NOTEBOOK,
    }
    out, grades = tmp_path / "out", grades_of(files)
    write_feedback_zips(out, grades)
    entries = unzipped((out / "feedback-moodle.zip").read_bytes())
    assert {tuple(name.split("_", 4)[1:]): data for name, data in entries.items()} == {
        (number, "assignsubmission", "file", "feedback.html"): (
            out / "feedback" / g.page
        ).read_bytes()
        for number, g in zip(["11", "12", "13"], grades, strict=True)
    }


def test_a_page_in_doubt_is_listed_and_no_old_zip_stays(tmp_path, grades_of):
    out = tmp_path / "out"
    team, slow, twice = grades_of(
        {f"{name}_assignsubmission_file/lab.ipynb": NOTEBOOK for name in ("A_1", "B_2", "C_3")}
    )
    write_feedback_zips(out, [team, slow, twice])
    assert (out / "feedback-moodle.zip").exists()
    submission = replace(team.result.submission, members=[{"moodle": "7"}])
    team = replace(team, result=replace(team.result, submission=submission))
    slow = replace(slow, result=replace(slow.result, outcome="timeout"))
    said = write_feedback_zips(out, [team, slow, twice, twice])
    assert not (out / "feedback-moodle.zip").exists()
    for line, why in zip(said[1:], ["group", "settle", "3 too", "3 too"], strict=True):
        assert why in line


def test_an_unknown_groups_page_does_not_go_to_the_student_with_its_number(tmp_path, grades_of):
    worksheet, out = tmp_path / "worksheet.csv", tmp_path / "out"
    worksheet.write_text("Identifier,Full name,Grade,Maximum grade\nParticipant 3,Ann Lee,,10\n")
    grades = grades_of({"Team B_3_assignsubmission_file/lab.ipynb": NOTEBOOK})
    assert "no student of this name" in write_feedback_zips(out, grades, read_roster(worksheet))[1]
    assert not (out / "feedback-moodle.zip").exists()


def test_a_groups_page_goes_back_unless_an_outsider_has_its_number(tmp_path, grades_of):
    worksheet, out = tmp_path / "worksheet.csv", tmp_path / "out"
    rows = [f"Participant {n},Student {n},{team},,10" for n, team in enumerate("AABC", 1)]
    worksheet.write_text("\n".join(["Identifier,Full name,Group,Grade,Maximum grade", *rows]))
    roster = read_roster(worksheet)
    files = {f"{name}_assignsubmission_file/lab.ipynb": NOTEBOOK for name in ("A_70", "B_3", "C_1")}
    said = write_feedback_zips(out, grades_of(files, roster), roster)
    assert unzipped((out / "feedback-moodle.zip").read_bytes()) == {
        f"for-{name}_assignsubmission_file_feedback.html": (out / "feedback" / page).read_bytes()
        for name, page in [("A_70", "A.html"), ("B_3", "B.html")]
    }
    assert "C.html" in said[-1] and "participant 1" in said[-1]


def test_names_keep_their_combining_marks(tmp_path, grades_of):
    names = ["किरण", "करुण", "น้ำ", "นำ", "மாலா", "மிலா"]
    files = {f"{name}_{n}_assignsubmission_file/a.ipynb": NOTEBOOK for n, name in enumerate(names)}
    grades = grades_of(files)
    assert {grade.page for grade in grades} == {f"{name}.html" for name in names}
    write_feedback_zips(tmp_path / "out", grades)
    entries = unzipped((tmp_path / "out/feedback-moodle.zip").read_bytes())
    assert {entry.split("_")[0] for entry in entries} == {f"for-{name}" for name in names}


def test_the_comment_accounts_for_the_score(grades_of):
    (grade,) = grades_of({"A_1_assignsubmission_file/lab.ipynb": NOTEBOOK})
    comment = comment_on(replace(grade, manual=ManualMarks({}, 50, 2, "Well done.")))
    assert comment.startswith(f"2.5 of {ASSIGNMENT.max_score:g} points ({EXERCISE}: 1 of 1, ")
    assert comment.endswith("late penalty: 50%, adjustment: 2). Well done.")
