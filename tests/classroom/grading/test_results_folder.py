"""Several runs into one folder. A stand-in for the job passes every exercise, or times out."""

import csv
import json
import threading
import zipfile
from dataclasses import asdict
from pathlib import Path

import openpyxl
import pytest

from warplab.classroom.grading import batch, executors
from warplab.classroom.notebooks import read_notebook
from warplab.classroom.records import Mark, Result, Submission
from warplab.classroom.settings.reading import load_assignment
from warplab.classroom.variants import variant_key, with_variants
from warplab.cli import main
from warplab.course.notebooks.source import Cell

SEED = "a seed of enough letters"
SETTINGS = f"""\
version = 1
title = "Homework"
labs = ["09"]
variants = true
seed = "{SEED}"
[points]
"matmul.tiled" = 8
[[questions]]
name = "why"
lab = "09"
prompt = "Why?"
points = 2
"""
EXPORT = """\
Student,ID,SIS User ID,SIS Login ID,Section,Homework (1)
    Points Possible,,,,,10
"One, Student",1,s1,s1,A,
"Two, Student",2,s2,s2,A,
"""
OUT = Path("results")


@pytest.fixture(autouse=True)
def ran(tmp_path, monkeypatch):
    """For each job that was run, its last cell and how many ran at once."""
    jobs, run_here, lock = [], batch.run_here, threading.Lock()
    at_once = []

    def noting(waiting, count):
        at_once.append(count)
        return run_here(waiting, count)

    def grade_one(submission, paper, *_, **__):
        last = submission.notebooks[0].code[-1]
        with lock:
            jobs.append((last, at_once[-1]))
        if last == "endless" or (last == "slow" and at_once[-1] > 1):
            return Result(submission, "timeout", "It ran too long.", is_isolated=True)
        mark = Mark("failed", 0) if last == "wrong" else Mark("passed", 1)
        marks = dict.fromkeys(paper.exercises, mark)
        return Result(submission, "graded", marks=marks, is_isolated=True)

    monkeypatch.setattr(batch, "run_here", noting)
    monkeypatch.setattr(executors, "grade_one", grade_one)
    monkeypatch.setattr(batch, "reference_submission", lambda _: Submission("", ""))
    monkeypatch.chdir(tmp_path)
    Path("hw.toml").write_text(SETTINGS)
    Path("export.csv").write_text(EXPORT)
    hand_in("class.zip", s1=notebook("s1"), s2=notebook("s2"))
    return jobs


def notebook(student, code="right", why="Less traffic.", seed=SEED):
    stub = Cell("code", "", {"variant": "matmul.tiled", "starts_from": "tiled"})
    cells = [
        Cell("code", f'STUDENT_ID = "{student}"', {}),
        *with_variants([stub], ["matmul.tiled"], variant_key(seed)),
        Cell("markdown", f"<!-- answer: why -->\n{why}", {}),
        Cell("code", code, {}),
    ]
    return json.dumps({"cells": [{"cell_type": c.kind, "source": c.text} for c in cells]})


def hand_in(name, **notebooks):
    with zipfile.ZipFile(name, "w") as archive:
        for stem, text in notebooks.items():
            archive.writestr(f"{stem}.ipynb", text)


def grade(*arguments, what=("--assignment", "hw.toml")):
    return main(["grade", *arguments, *what, "--out", str(OUT), "--jobs", "2", "--trusted"])


def column(name, file="grades.csv", by="student"):
    with (OUT / file).open(newline="", encoding="utf-8-sig") as lines:
        return {row[by]: row[name] for row in csv.DictReader(lines) if row[by]}


def imported():
    return column("Homework (1)", "gradebook-filled.csv", "SIS User ID")


def mark(*rows, header="student,why"):
    (OUT / "marks.csv").write_text("\n".join([header, *rows]))


def contents():
    return {path: path.read_bytes() for path in OUT.rglob("*") if path.is_file()}


def as_released():
    for name in ("assignment.json", ".marked.json", ".results/submissions.json"):
        (OUT / name).unlink()


@pytest.mark.parametrize(
    ("old", "new", "cause", "is_released"),
    [
        ("Homework", "Resit", "another title", False),
        ("Homework", "Resit", "another title", True),
        (SEED, SEED.upper(), "another seed", False),
        ('"09"', '"07"', "other exercises", False),
        ('"09"', '"07"', "other exercises", True),
    ],
)
def test_another_assignment_is_stopped_and_changes_nothing(capsys, old, new, cause, is_released):
    grade("class.zip")
    if is_released:
        as_released()
    before, other = contents(), SETTINGS.replace(old, new)
    Path("hw.toml").write_text(other.replace("tiled", "coalesced") if "07" in new else other)
    assert grade("class.zip") == 2
    assert cause in capsys.readouterr().err
    assert contents() == before


@pytest.mark.parametrize("is_released", [False, True])
def test_edited_points_and_limits_leave_it_the_same_assignment(is_released):
    grade("class.zip")
    mark("s1,2")
    if is_released:
        as_released()
    Path("hw.toml").write_text(SETTINGS.replace("= 8", "= 6") + "[limits]\nseconds = 90\n")
    assert grade("class.zip") == 0
    assert column("score") == {"s1": "8", "s2": "6"}


def test_late_work_adds_to_the_rest_whose_files_may_be_gone():
    grade("class.zip")
    mark("s1,2")
    Path("class.zip").unlink()
    hand_in("late.zip", s3=notebook("s3"))
    grade("late.zip")
    hand_in("late.zip", s4=notebook("s4", "wrong"))
    grade("late.zip")
    assert column("score") == {"s1": "10", "s2": "8", "s3": "8", "s4": "0"}
    assert len(list(OUT.glob("feedback/*.html"))) == 4
    grade("late.zip", "--forget-earlier")
    assert column("score") == {"s4": "0"}


def test_a_released_folder_asks_for_the_earlier_files_and_loses_no_row(capsys):
    grade("class.zip")
    as_released()
    hand_in("late.zip", s3=notebook("s3"))
    assert grade("late.zip") == 2
    assert "Name the earlier files too" in capsys.readouterr().err
    assert grade("class.zip", "late.zip") == 0
    assert list(column("score")) == ["s1", "s2", "s3"]


def test_the_later_work_counts_also_when_the_first_command_is_repeated():
    hand_in("class.zip", s1=notebook("s1", "wrong"), s2=notebook("s2"))
    hand_in("late.zip", s1=notebook("s1"), s2=notebook("s2")[:-9])
    for path in ("class.zip", "late.zip", "class.zip"):
        grade(path)
    assert column("score") == {"s1": "8", "s2": "8"}
    assert "late.zip/s2.ipynb is not graded" in column("reason")["s2"]


def test_a_corrected_id_or_a_skipped_file_leaves_no_row_behind():
    grade("class.zip")
    hand_in("class.zip", s1=notebook("s1", "wrong"), s7=notebook("s7"))
    grade("class.zip")
    assert column("score") == {"s1": "0", "s7": "8"}
    grade("class.zip", "--skip", "s1.*")
    assert list(column("score")) == ["s7"]


def test_an_import_file_never_outlives_its_scores(capsys):
    grade("class.zip", "--gradebook", "export.csv")
    assert imported()["s1"] == "8.00"
    mark("s1,2")
    grade("class.zip")
    assert not list(OUT.glob("gradebook-filled*"))
    assert "run again with --gradebook" in capsys.readouterr().out


def test_a_changed_answer_needs_marking_again(capsys):
    grade("class.zip")
    mark("s1,2", "s2,1")
    hand_in("again.zip", s1=notebook("s1", why="Magic."), s2=notebook("s2", why="Less\ntraffic."))
    written = (OUT / "marks.csv").read_bytes()
    for _ in range(2):
        grade("again.zip")
        assert column("why") == {"s1": "", "s2": "1"}
        assert "s1: why needs marking again" in capsys.readouterr().out
    assert (OUT / "marks.csv").read_bytes() == written
    for entered, score in [("2!", "10"), ("0.5", "8.5")]:
        mark(f"s1,{entered}")
        grade("again.zip")
        assert column("score")["s1"] == score


def test_points_set_by_hand_do_not_pass_to_new_code():
    grade("class.zip")
    mark("s1,3", header="student,matmul.tiled")
    grade("class.zip")
    assert column("score")["s1"] == "3"
    hand_in("again.zip", s1=notebook("s1", "better"))
    grade("again.zip")
    assert column("score")["s1"] == "8"


def test_a_timeout_is_tried_alone_and_then_left_to_the_teacher(ran, capsys):
    hand_in("class.zip", s1=notebook("s1", "slow"), s2=notebook("s2", "endless"))
    grade("class.zip", "--gradebook", "export.csv")
    assert sorted(ran) == [("endless", 1), ("endless", 2), ("slow", 1), ("slow", 2)]
    assert imported() == {"s1": "8.00", "s2": ""}
    assert "left to you and out of the gradebook: s2" in capsys.readouterr().out
    mark("s2,2")
    grade("class.zip", "--gradebook", "export.csv")
    assert (ran[4:], imported()["s2"]) == ([("endless", 1)], "")
    mark("s2,2,0", header="student,why,matmul.tiled")
    grade("class.zip", "--gradebook", "export.csv")
    assert imported()["s2"] == "2.00"


@pytest.mark.parametrize("what", [("--lab", "09"), ("--assignment", "again.toml")])
def test_another_handouts_notebook_is_refused_and_the_right_settings_then_work(ran, what):
    Path("again.toml").write_text(SETTINGS.replace(SEED, SEED.upper()))
    grade("class.zip", what=what)
    assert set(column("status").values()) == {"refused"}
    assert "another handout's key" in column("reason")["s1"]
    assert not ran
    assert grade("class.zip") == 0
    assert column("score") == {"s1": "8", "s2": "8"}
    assert "why" in (OUT / "marks.csv").read_text("utf-8-sig")


@pytest.mark.parametrize("option", ["--roster", "--gradebook"])
def test_a_rerun_keeps_the_roster(capsys, option):
    hand_in("class.zip", s1=notebook("s1"), work=notebook("s2"), two=notebook("s1", "wrong"))
    Path("export.csv").write_text(EXPORT.replace("s2,s2", "s2,two"))
    statuses = {"s1": "graded", "s2": "graded"}
    for options in ([option, "export.csv"], []):
        assert grade("class.zip", *options) == 0
        assert column("status") == statuses
        assert column("score") == {"s1": "8", "s2": "8"}
        assert "filed under 'two' but holds the id 's1'" in column("reason")["s2"]
    Path("export.csv").unlink()
    assert grade("class.zip") == 2
    assert "export.csv, which is gone" in capsys.readouterr().err


def test_earlier_work_is_held_against_a_later_roster_and_can_be_accepted_again():
    for_student = load_assignment("hw.toml").for_student
    padded = next(t for n in range(1, 9) if for_student(t := "s2" + "x" * n) != for_student("s2"))
    hand_in("class.zip", twostudent_2_77_lab=notebook(padded))
    grade("class.zip")
    mark("twostudent,2")
    Path("class.zip").unlink()
    hand_in("late.zip", onestudent_1_78_lab=notebook("s1"))
    grade("late.zip", "--gradebook", "export.csv")
    assert column("status") == {"onestudent": "graded", "twostudent": "conflict"}
    assert imported() == {"s1": "8.00", "s2": ""}
    Path("roster.csv").write_text(EXPORT.replace("s2,s2", f"{padded},s2"))
    grade("late.zip", "--gradebook", "export.csv", "--roster", "roster.csv")
    assert imported() == {"s1": "8.00", "s2": "10.00"}


def test_a_duplicate_lasts_until_a_file_is_skipped_or_removed():
    hand_in("class.zip", a=notebook("s1"), b=notebook("s1", "wrong"))
    for options, status in [([], "duplicate"), (["--skip", "b.*"], "graded"), ([], "duplicate")]:
        grade("class.zip", *options)
        assert column("status") == {"s1": status}
    hand_in("class.zip", a=notebook("s1"))
    grade("class.zip")
    assert (column("score"), column("reason")) == ({"s1": "8"}, {"s1": ""})


def test_a_later_file_with_anothers_id_does_not_displace_that_students_work():
    grade("class.zip")
    hand_in("class.zip", s3=notebook("s2", "wrong"))
    grade("class.zip")
    assert column("score") == {"s1": "8", "s2": "8", "s3": "0"}
    hand_in("class.zip", s3=notebook("s3", "wrong"))
    grade("class.zip")
    assert column("status") == dict.fromkeys(["s1", "s2", "s3"], "graded")


@pytest.mark.parametrize("first", ["s1", ""])
def test_the_same_work_sent_again_under_another_name_is_no_duplicate(first):
    hand_in("class.zip", s1=notebook(first))
    hand_in("late.zip", again=notebook("s1"))
    for path in ("class.zip", "late.zip", "class.zip"):
        grade(path)
        assert column("score") == {"s1": "8"}


def test_marks_follow_a_row_that_a_roster_renames():
    hand_in("class.zip", s1=notebook("A-77"))
    grade("class.zip")
    mark("A-77,2")
    grade("class.zip", "--gradebook", "export.csv")
    assert column("score") == {"s1": "10"}


def test_the_first_format_of_kept_work_opens():
    def entry(student, number, code, **more):
        notebooks = [asdict(read_notebook("a.ipynb", notebook("s1", code).encode()))]
        known = {"canvas": number, "name": "ann", "typed": f"s{number}"}
        fields = {"student": student, "source": "gone.zip/a.ipynb", "identifiers": known}
        return {"origin": "/gone.zip", "submission": fields | {"notebooks": notebooks} | more}

    grade("class.zip")
    cut = {"notebooks": [], "outcome": "unreadable", "reason": "It is cut.", "identifiers": {}}
    entries = [entry("ann (7)", "7", "wrong"), entry("ann (8)", "8", "wrong", is_late=True)]
    entries += [entry("bob", "9", "", **cut), entry("ann", "7", "right")]
    (OUT / ".results/submissions.json").write_text(json.dumps({"format": 1, "handed_in": entries}))
    for _ in range(2):
        grade("class.zip")
        scores = {"ann (7)": "8", "ann (8)": "0", "bob": "0", "s1": "8", "s2": "8"}
        assert column("score") == scores
        assert (column("late")["ann (8)"], column("reason")["bob"]) == ("yes", "It is cut.")


def test_other_points_in_the_gradebook_stop_the_run_before_it_starts(ran, capsys):
    Path("export.csv").write_text(EXPORT.replace(",10", ",100"))
    assert grade("class.zip", "--gradebook", "export.csv") == 2
    assert "--gradebook-scale" in capsys.readouterr().err and not ran
    for option, score in [("--gradebook-scale", "80.00"), ("--no-gradebook-scale", "8.00")]:
        grade("class.zip", "--gradebook", "export.csv", option)
        assert imported()["s1"] == score


def test_a_handout_without_variants_is_not_scored_on_one():
    cells = ['STUDENT_ID = "s1"', 'start(STUDENT_ID, handout="0")', 'wl.check("matmul.tiled", f)']
    text = json.dumps({"cells": [{"cell_type": "code", "source": cell} for cell in cells]})
    hand_in("class.zip", s1=text)
    grade("class.zip")
    assert "from a handout without variants" in column("reason")["s1"]


def test_the_roster_joins_a_mailed_notebook_to_the_one_from_canvas():
    hand_in("class.zip", onestudent_1_77_lab=notebook("s1", "wrong"))
    hand_in("mail.zip", s1=notebook("s1"))
    for path in ("class.zip", "mail.zip"):
        grade(path, "--gradebook", "export.csv")
    assert (list(column("score").values()), imported()["s1"]) == (["8"], "8.00")


def test_a_released_folders_pages_tell_which_answer_was_marked():
    grade("class.zip")
    mark("s1,2", "s2,1")
    as_released()
    hand_in("class.zip", s1=notebook("s1", why="Magic."), s2=notebook("s2"))
    grade("class.zip")
    assert column("why") == {"s1": "", "s2": "1"}


def test_a_round_with_moodle_and_marks_in_a_workbook(capsys):
    names = "A_11_assignsubmission_file/lab", "B_12_assignsubmission_file/lab"
    hand_in("moodle.zip", **dict(zip(names, map(notebook, ["s1", "s2"]), strict=True)))
    Path("worksheet.csv").write_text(
        "Identifier,Full name,Status,Grade,Maximum grade,Feedback comments\n"
        "Participant 11,A,Submitted for grading,,10,\n"
        "Participant 12,B,Submitted for grading - 5 mins late,,10,\n"
    )
    assert grade("moodle.zip", "--gradebook", "worksheet.csv") == 0
    assert column("late") == {"A": "", "B": "yes"}

    book = openpyxl.Workbook()
    book.active.append(["student", "why", "comment"])
    book.active.append(["A", 1.5, "Good."])
    book.save(OUT / "marks.xlsx")
    assert grade("moodle.zip") == 2
    assert "Say which with --marks" in capsys.readouterr().err
    grade("moodle.zip", "--gradebook", "worksheet.csv", "--marks", "results/marks.xlsx")
    assert column("Feedback comments", "gradebook-filled.csv", "Full name") == {
        "A": "[Grading: 9.5 of 10 points (matmul.tiled: 8 of 8, why: 1.5 of 2). Good.]",
        "B": "[Grading: 8 of 10 points (matmul.tiled: 8 of 8, why: not marked yet).]",
    }
    with zipfile.ZipFile(OUT / "feedback-moodle.zip") as archive:
        assert b"9.5 of 10" in archive.read("for-A_11_assignsubmission_file_feedback.html")

    Path("export.csv").write_text("First name,Last name,Assignment: Homework (Real)\nA,,-\n")
    assert grade("moodle.zip", "--gradebook", "export.csv") == 2
    assert grade("moodle.zip", "--gradebook", "export.csv", "--gradebook-max", "100") == 0
    assert "A,,95.00" in (OUT / "gradebook-filled.csv").read_text()


def hand_in_to_moodle(**notebooks):
    Path("worksheet.csv").write_text(
        "Identifier,Full name,ID number,Status,Grade,Maximum grade\n"
        "Participant 1,Ann Lee,s1,Submitted for grading,,10\n"
        "Participant 2,Bob Ray,s2,Submitted for grading - 2 hours late,,10\n"
    )
    names = {"s1": "Ann Lee_1", "s2": "Bob Ray_2"}
    files = {f"{names[s]}_assignsubmission_file/lab": text for s, text in notebooks.items()}
    hand_in("moodle.zip", **files)


@pytest.mark.parametrize("option", ["--gradebook", "--roster"])
def test_a_worksheets_lateness_lasts_through_a_rerun_without_it(option):
    hand_in_to_moodle(s1=notebook("s1"), s2=notebook("s2"))
    for arguments in [option, "worksheet.csv"], []:
        assert grade("moodle.zip", *arguments) == 0
        assert column("late") == {"Ann Lee": "", "Bob Ray": "yes"}


@pytest.mark.parametrize(
    ("status", "slip"), [("refused", ("s2", "right", "Why.", SEED * 2)), ("conflict", ("s3",))]
)
def test_work_that_is_set_aside_is_not_returned_as_a_zero_with_no_answer(capsys, status, slip):
    hand_in_to_moodle(s1=notebook("s1"), s2=notebook(*slip))
    grade("moodle.zip", "--gradebook", "worksheet.csv")
    assert column("status")["Bob Ray"] == status
    assert "Bob_Ray.html: its score is yours to settle" in capsys.readouterr().out
    with zipfile.ZipFile(OUT / "feedback-moodle.zip") as archive:
        assert [name.split("_")[1] for name in archive.namelist()] == ["1"]
    for page in "feedback/Bob_Ray.html", "explanations.html":
        text = (OUT / page).read_text().casefold()
        assert "not read" in text and "no answer" not in text
