import json
from dataclasses import replace
from itertools import count

import pytest

from warplab.classroom.assignment import Assignment
from warplab.classroom.gradebook.filling import fill_gradebook
from warplab.classroom.gradebook.layout import read_gradebook, read_roster
from warplab.classroom.submissions.reading import read_hand_ins
from warplab.classroom.submissions.students import by_student

PLAIN = Assignment("Lab 07", {"07": ["matmul.coalesced"]}, {"matmul.coalesced": 10})
VARIED = replace(PLAIN, variant_key="key")
CANVAS = """\
Student,ID,SIS User ID,SIS Login ID,Section,Lab 07 (5)
    Points Possible,,,,,10.00
"One, Student",101,s1001,one@example.edu,A,
"Two, Student",102,s1002,two@example.edu,A,
"Three, Student",103,s1003,three@example.edu,A,
"""
WORKSHEET = """\
Identifier,Full name,ID number,Status,Group,Grade,Maximum Grade,Grade can be changed
Participant 1,Student One,s1001,Submitted,Team A,,10.00,Yes
Participant 2,Student Two,s1002,Submitted,Team A,,10.00,Yes
Participant 3,Student Three,s1003,Submitted,Team_B?,,10.00,Yes
Participant 4,Student Four,s1004,Submitted,Default group,,10.00,Yes
"""


def notebook(typed, work="pass"):
    code = [f'STUDENT_ID = "{typed}"', work, 'wl.check("matmul.coalesced", matmul)']
    return json.dumps({"cells": [{"cell_type": "code", "source": source} for source in code]})


@pytest.fixture
def find(tmp_path):
    def find(files, export=None, assignment=PLAIN, roster=None):
        for name, typed in files.items():
            path = tmp_path / "in" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(notebook(typed, f"# {name}"), encoding="utf-8")
        if export:
            (tmp_path / "export.csv").write_text(export, encoding="utf-8")
            roster = roster or read_gradebook(tmp_path / "export.csv", "Lab 07").roster
        found = by_student(read_hand_ins([tmp_path / "in"], assignment), assignment, roster)
        return {submission.student: submission for submission in found}

    return find


@pytest.fixture
def imported(tmp_path):
    def imported(found, **scores):
        """The gradebook's column. A submission that is graded scores 7 unless it is named."""
        pairs = [
            (each, scores.get(name.replace(" ", "_"), 7) * (each.outcome == "graded"))
            for name, each in found.items()
        ]
        copy = tmp_path / "copy.csv"
        fill_gradebook(read_gradebook(tmp_path / "export.csv", "Lab 07"), pairs, 10, copy)
        filled = read_gradebook(copy, "Lab 07")
        return [student.row[filled.column] for student in filled.roster.students]

    return imported


def outcomes(found):
    return {student: submission.outcome for student, submission in found.items()}


def padded(own, pad):
    """Padded until it draws another variant."""
    spellings = (pad(own, n) for n in count(1))
    return next(text for text in spellings if VARIED.for_student(text) != VARIED.for_student(own))


@pytest.mark.parametrize("export", [None, CANVAS])
@pytest.mark.parametrize(
    "name", ["s1002.ipynb", "s1002 (1).ipynb", "s1002_lab07.ipynb", "s1002/07_coalescing.ipynb"]
)
def test_a_file_that_holds_anothers_id_scores_nobody(find, imported, export, name):
    found = find({name: "s1003", "s1003/07_coalescing.ipynb": "s1003"}, export)
    assert outcomes(found) == {"s1002": "conflict", "s1003": "graded"}
    assert "'s1002' but holds the id 's1003'" in found["s1002"].reason
    assert not found["s1002"].notebooks
    if export:
        assert imported(found) == ["", "", "7.00"]


def test_the_roster_knows_a_conflict_between_a_name_and_an_id(find, imported):
    found = find({"Student Two.ipynb": "three", "one_final.ipynb": "s1001"}, CANVAS)
    assert outcomes(found) == {"Student Two": "conflict", "s1001": "graded"}
    assert imported(found) == ["7.00", "", ""]


@pytest.mark.parametrize(
    ("name", "typed"),
    [
        ("final.ipynb", "s1003"),
        ("hw1.ipynb", "ab1"),
        ("ece4750_lab.ipynb", "abc1234"),
        ("2026.ipynb", "1003"),
        ("s1002_s1003.ipynb", "s1003"),
        ("s1003.ipynb", "S1003@example.edu"),
        ("0042.ipynb", "42"),
    ],
)
def test_a_name_that_is_no_other_id_is_no_conflict(find, name, typed):
    assert outcomes(find({name: typed}, assignment=VARIED)) == {typed: "graded"}


def test_a_students_files_meet_under_any_of_their_ids(find, imported):
    found = find({"a.ipynb": "s1001", "b.ipynb": "one", "hw_s1002_final.ipynb": ""}, CANVAS)
    assert outcomes(found) == {"s1001": "duplicate", "s1002": "graded"}
    assert imported(found) == ["", "7.00", ""]


@pytest.mark.parametrize(
    "name", ["twostudent_102_9002_lab.ipynb", "s1002.ipynb", "07_coalescing.ipynb"]
)
@pytest.mark.parametrize("pad", [lambda own, n: own + "." * n, lambda own, n: "0" * n + own])
def test_a_padded_id_earns_nothing(find, imported, name, pad):
    found = find({name: padded("s1002", pad)}, CANVAS, VARIED)
    assert [each.outcome for each in found.values()] == ["conflict"]
    assert imported(found) == ["", "", ""]


def test_a_padded_id_is_seen_beside_the_files_name_without_a_roster(find):
    files = {"s1002.ipynb": padded("s1002", lambda own, n: own + "x" * n)}
    assert outcomes(find(files, assignment=VARIED)) == {"s1002": "conflict"}


def test_a_friends_id_in_a_download_counts_only_against_its_owner(find, imported):
    friend = next(
        f"s{n}" for n in count(1003) if VARIED.for_student(f"s{n}") != VARIED.for_student("s1002")
    )
    files = {"twostudent_102_92_a.ipynb": friend, "threestudent_103_93_a.ipynb": friend}
    found = find(files, CANVAS.replace("s1003", friend), VARIED)
    assert "export.csv has 's1002'" in found["twostudent"].reason
    assert imported(found) == ["", "", "7.00"]


def test_zeros_in_front_are_a_spreadsheets_loss_only_if_the_class_types_them(find):
    cheat = padded("43", lambda own, n: "000" * n + own)
    export = CANVAS.replace("s1001", "41").replace("s1002", "42").replace("s1003", "43")
    found = find({"a.ipynb": "0041", "b.ipynb": "0042", "c.ipynb": cheat}, export, VARIED)
    assert outcomes(found) == {"0041": "graded", "0042": "graded", cheat: "conflict"}


@pytest.mark.parametrize("usual", ["s100{n}", "{login}", "{login}@example.edu", "10{n}"])
def test_only_the_kind_of_id_that_the_class_types_draws_a_variant(find, listed, usual):
    one, two, three = (usual.format(n=n, login=x) for n, x in enumerate(["one", "two", "three"], 1))
    own = ["s1003", "three", "three@example.edu", "103", "Student Three"]
    other = next(text for text in own if VARIED.for_student(text) != VARIED.for_student(three))
    files = {
        "onestudent_101_1_a.ipynb": one,
        "twostudent_102_2_a.ipynb": two,
        "threestudent_103_3_a.ipynb": other,
    }
    found = find(files, CANVAS, VARIED)
    assert list(outcomes(found).values()) == ["graded", "conflict", "graded"]
    assert f"export.csv has {three!r}" in found["threestudent"].reason
    accepting = listed(CANVAS.replace("Lab 07 (5)", "Variant id").rstrip() + other)
    assert set(outcomes(find(files, CANVAS, VARIED, accepting)).values()) == {"graded"}


def test_a_blank_id_draws_the_students_own_variant(find):
    found = find({"s1001.ipynb": "s1001", "s1002.ipynb": ""}, CANVAS, VARIED)
    assert VARIED.for_notebooks(found["s1002"].notebooks) == VARIED.for_student("s1002")
    assert found["s1002"].notebooks[0].student_id == "s1002"


def test_a_gradebook_without_the_classs_kind_of_id_still_takes_the_scores(find, imported):
    files = {"onestudent_101_91_a.ipynb": "A-77001", "twostudent_102_92_a.ipynb": "A-77002"}
    found = find(files, CANVAS, VARIED)
    assert imported(found) == ["7.00", "7.00", ""]
    assert "lacks the ids" in found["onestudent"].reason


TEAMS = {
    "Team A_3_assignsubmission_file/lab.ipynb": "s1002",
    "Team B_1_assignsubmission_file/lab.ipynb": "s1003",
    "Default group_assignsubmission_file/lab.ipynb": "s1004",
}


@pytest.mark.parametrize("heading", ["Group", "Gruppe", "Groupe", "Grupo"])
def test_every_member_gets_the_teams_score(find, imported, heading):
    found = find(TEAMS, WORKSHEET.replace(",Group,", f",{heading},"), VARIED)
    assert "each of Student One, Student Two" in found["Team A"].reason
    assert imported(found, Team_A=9, Team_B=4) == ["9.00", "9.00", "4.00", "7.00"]


def test_a_groups_number_is_never_taken_for_a_participants(find, imported):
    found = find(TEAMS, WORKSHEET.replace(",Group,", ",Ryhmä,"))
    assert imported(found)[:3] == ["", "", ""]


def test_earlier_moodles_give_each_member_a_copy(find, imported):
    files = {
        f"Team A-Student {name}_{n}_assignsubmission_file_/lab.ipynb": "s1001"
        for n, name in enumerate(["One", "Two"], 1)
    }
    assert imported(find(files, WORKSHEET, VARIED)) == ["7.00", "7.00", "", ""]


def test_blind_marking_is_matched_by_participant(find, imported):
    export = "Identifier,Grade,Maximum Grade\nParticipant 1,,10\nParticipant 2,,10\n"
    files = {"Participant_2_assignsubmission_file/a.ipynb": "s1002"}
    files["Team A_1_assignsubmission_file/a.ipynb"] = "s1003"
    assert imported(find(files, export, VARIED)) == ["", "7.00"]


@pytest.mark.parametrize("name", ["विद्यार्थीएक", "นักเรียนหนึ่ง", "மாணவர்ஒன்று", "ශිෂ්\u200dය"])
def test_a_canvas_name_with_combining_marks_keeps_its_id_and_lateness(find, name):
    (found,) = find({f"{name}_LATE_101_9001_lab.ipynb": "s1001"}).values()
    assert (found.student, found.identifiers["canvas"], found.is_late) == (name, "101", True)


@pytest.fixture
def listed(tmp_path):
    def listed(text):
        (tmp_path / "class.txt").write_text(text, encoding="utf-8")
        return read_roster(tmp_path / "class.txt")

    return listed


@pytest.mark.parametrize(
    "text",
    [
        "s1001\ns1002\ns1003",
        "\ufeffs1001\r\n\r\ns1002\r\ns1003\r\n",
        "s1001, Student One\ns1002, Student Two\ns1003, Student Three\n",
        "Student\ns1001\ns1002\ns1003\n",
        "GPU course\n\nName;Student ID\nStudent One;s1001\nStudent Two;s1002\nThree;s1003\n",
        "First name,Last name,NetID\nStudent,One,s1001\nStudent,Two,s1002\nStudent,Three,s1003\n",
        "Email\ns1001@example.edu\ns1002@example.edu\ns1003@example.edu\n",
        CANVAS,
        WORKSHEET,
    ],
)
def test_a_roster_is_an_export_a_table_or_a_bare_list(find, listed, text):
    cheat = padded("s1002", lambda own, n: own + "x" * n)
    files = {"a.ipynb": "s1001", "b.ipynb": cheat, "s1003.ipynb": "s1001"}
    found = find(files, assignment=VARIED, roster=listed(text))
    assert outcomes(found) == {"s1001": "graded", cheat: "conflict", "s1003": "conflict"}
    assert found["s1001"].reason == ""
    assert "class.txt does not list it" in found[cheat].reason


def test_a_tables_own_ids_are_not_taken_for_canvass(find, listed):
    roster = listed("Student,ID\nOne Student,102\nTwo Student,101\n")
    found = find({"onestudent_101_91_a.ipynb": "102"}, assignment=VARIED, roster=roster)
    assert outcomes(found) == {"onestudent": "graded"}


def test_a_roster_gives_the_teams_that_a_gradebook_lacks(find, listed, imported):
    export = "First name,Last name,ID number,Lab 07\n"
    export += "Student,One,s1001,\nStudent,Two,s1002,\nStudent,Three,s1003,\n"
    for text in (WORKSHEET, "id,group\ns1001,Team A\ns1002,Team A\ns1003,Team B\n"):
        found = find(TEAMS, export, roster=listed(text))
        assert imported(found, Team_A=9) == ["9.00", "9.00", "7.00"]


@pytest.mark.parametrize("text", ["", "Name,ID\n"])
def test_an_empty_roster_is_an_error(listed, text):
    with pytest.raises(ValueError, match=r"class\.txt"):
        listed(text)


def test_a_canvas_group_may_type_any_members_id(find, imported, listed):
    files = {"teama_101_91_lab.ipynb": "s1002"}
    assert imported(find(files, CANVAS, VARIED)) == ["7.00", "", ""]
    groups = listed("login_id,group_name\ns1001,Team A\ns1002,Team A\ns1003,Team B\n")
    assert imported(find(files, CANVAS, VARIED, groups)) == ["7.00", "7.00", ""]
