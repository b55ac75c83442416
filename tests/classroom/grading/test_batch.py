"""What is run, and what is remembered. Each job is replaced by a note that it was asked for."""

import tracemalloc
from dataclasses import replace

import pytest

from warplab.classroom.assignment import whole_labs
from warplab.classroom.grading import batch, executors, result_cache
from warplab.classroom.grading import run as grading
from warplab.classroom.grading.batch import Batch
from warplab.classroom.grading.results_folder import locked
from warplab.classroom.records import Limits, Mark, Notebook, Result, Submission
from warplab.classroom.sandbox.bubblewrap import Isolation
from warplab.cli import main

LAB = whole_labs(["07"])


def submission(number, code=None, **changes):
    notebook = Notebook("a.ipynb", "07", [code or f"x = {number}"], **changes)
    return Submission(f"student-{number:02}", "a.ipynb", [notebook])


CLASS = [submission(number) for number in range(3)]


@pytest.fixture
def ran(monkeypatch):
    codes = []

    def grade_one(submission, *_):
        code = submission.notebooks[0].code[0]
        if code == "interrupt":
            raise KeyboardInterrupt
        codes.append(code[:20])
        marks = {"coalescing.lanes": Mark("passed", 1, html=code)}
        is_isolated = batch.find_isolation().program is not None
        return Result(submission, "graded", marks=marks, is_isolated=is_isolated)

    monkeypatch.setattr(executors, "grade_one", grade_one)
    monkeypatch.setattr(batch, "reference_submission", lambda _: Submission("", ""))
    monkeypatch.setattr(batch, "find_isolation", lambda: Isolation(None, "it is off"))
    return codes


def grade(out, submissions=CLASS, assignment=LAB, **options):
    with locked(out):
        opened = Batch(assignment, submissions, out)
        return opened.grade(jobs=1, **options), list(opened)


def test_a_machine_error_is_graded_again(ran, tmp_path, monkeypatch):
    with monkeypatch.context() as full:
        full.setattr(executors, "grade_one", lambda work, *_: Result(work, "machine error"))
        grade(tmp_path)
    fresh, results = grade(tmp_path)
    assert (fresh, {result.outcome for result in results}) == (3, {"graded"})


def test_a_rerun_grades_only_changed_code(ran, tmp_path):
    grade(tmp_path)
    explained = submission(1, explanations={"why": "New words."})
    renamed = replace(CLASS[2], student="student-09", source="b.ipynb")
    fresh, results = grade(tmp_path, [submission(0, "y = 0"), explained, renamed])
    assert (fresh, ran[3:]) == (1, ["y = 0"])
    assert [result.submission for result in results[1:]] == [explained, renamed]


@pytest.mark.parametrize(
    ("change", "fresh"),
    [
        ({"points": dict.fromkeys(LAB.points, 3.0)}, 0),
        ({"limits": Limits(seconds=600.0)}, 0),
        ({"limits": Limits(seconds=60)}, 3),
        ({"gpu": "A100"}, 3),
        ({"variant_key": "key"}, 3),
    ],
)
def test_new_points_need_no_rerun_but_new_limits_or_exercises_do(ran, tmp_path, change, fresh):
    grade(tmp_path)
    assert grade(tmp_path, assignment=replace(LAB, **change))[0] == fresh


def test_a_new_package_a_new_sandbox_or_a_request_regrades(ran, tmp_path, monkeypatch):
    grade(tmp_path)
    assert grade(tmp_path, regrade=True)[0] == 3
    monkeypatch.setattr(result_cache, "package_digest", lambda: "upgraded")
    assert grade(tmp_path)[0] == 3
    monkeypatch.setattr(batch, "find_isolation", lambda: Isolation("bwrap"))
    assert [grade(tmp_path)[0] for _ in range(2)] == [3, 0]


def test_an_interrupted_run_resumes(ran, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        grade(tmp_path, [*CLASS[:2], submission(2, "interrupt")])
    assert len(grade(tmp_path)[1]) == 3
    assert ran == ["x = 0", "x = 1", "x = 2"]


@pytest.mark.parametrize("damage", ["", '{"format": 1, "mar', '{"format": 99}', "[1]"])
def test_a_damaged_result_is_graded_again(ran, tmp_path, damage):
    _, before = grade(tmp_path)
    next(tmp_path.glob(".results/*.json")).write_text(damage)
    assert grade(tmp_path) == (1, before)


def test_equal_code_runs_once_and_what_was_set_aside_never(ran, tmp_path):
    twin = submission(1, "x = 0")
    aside = replace(CLASS[2], outcome="duplicate", reason="There are two.")
    _, results = grade(tmp_path, [CLASS[0], twin, aside])
    assert ran == ["x = 0"]
    assert [(r.outcome, r.reason, len(r.marks)) for r in results[1:]] == [
        ("graded", "", 1),
        ("duplicate", "There are two.", 0),
    ]


def test_two_runs_cannot_share_a_folder(ran, tmp_path):
    with locked(tmp_path), pytest.raises(ValueError, match="another run"):
        grade(tmp_path)


def test_memory_does_not_grow_with_the_results(ran, tmp_path):
    def peak(count):
        handed_in = [submission(n, f"x = {n}".ljust(200_000)) for n in range(count)]
        tracemalloc.start()
        try:
            with locked(out := tmp_path / str(count)):
                opened = Batch(LAB, handed_in, out)
                opened.grade(jobs=1)
                assert sum(1 for _ in opened) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(40) < peak(4) + 1_000_000


def test_the_terminal_says_when_there_is_no_sandbox(ran, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(grading, "_submissions", lambda *_: (CLASS, []))
    monkeypatch.setenv("WARPLAB_SANDBOX", "off")
    command = ["grade", "class", "--lab", "7", "--out", str(tmp_path)]
    assert main([*command, "--require-sandbox"]) == 2
    assert not ran
    assert main(command) == 0
    printed = capsys.readouterr()
    assert "isolation is NOT in use: WARPLAB_SANDBOX is off" in printed.err
    assert "Isolation was NOT in use for 3 of the 3" in printed.out


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--gpu", "Z80"], "Z80"),
        (["--marks", "missing.csv"], "no marks file"),
        (["--gradebook", "missing.csv"], "missing.csv"),
        (["--gradebook-scale"], "--gradebook"),
    ],
)
def test_a_teachers_slip_is_named_before_anything_runs(
    ran, tmp_path, monkeypatch, capsys, options, words
):
    monkeypatch.setattr(grading, "_submissions", lambda *_: (CLASS, []))
    assert main(["grade", "class", "--lab", "07", "--out", str(tmp_path), *options]) == 2
    assert words in capsys.readouterr().err
    assert not ran
