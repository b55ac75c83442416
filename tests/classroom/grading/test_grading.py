"""`warplab grade`, with real processes: on this machine, and on a Dask cluster."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from warplab.classroom import job
from warplab.classroom.assignment import whole_labs
from warplab.classroom.grading.executors import Job, run_on_cluster
from warplab.classroom.job import GraderError, grade_one
from warplab.classroom.records import Limits, Notebook, Submission
from warplab.classroom.reports.grades import Grade
from warplab.classroom.reports.writing import write_reports
from warplab.classroom.sandbox.bubblewrap import find_isolation
from warplab.classroom.sandbox.scratch import Ending, Sandbox
from warplab.classroom.student_assignment import StudentAssignment
from warplab.cli import main
from warplab.package_files import package_digest

ROOT = Path(__file__).parents[3]
ASSIGNED = StudentAssignment("T4", ("coalescing.sectors", "coalescing.lanes"))
FIRST_ANSWER = """
import warplab as wl
wl.check("coalescing.sectors", lambda stride: len({lane * stride // 8 for lane in range(32)}))
"""


def handed_in(*code):
    return Submission("student-01", "student-01.ipynb", [Notebook("a.ipynb", "07", code)])


def write_notebook(path, *code):
    cells = [{"cell_type": "code", "source": source, "metadata": {}} for source in code]
    path.write_text(json.dumps({"nbformat": 4, "metadata": {}, "cells": cells}))


def rows_in(out):
    with open(out / "grades.csv", encoding="utf-8-sig", newline="") as file:
        return {row["student"]: row for row in csv.DictReader(file)}


def test_every_file_of_a_class_gets_a_row_and_keeps_what_it_earned(tmp_path, capsys):
    folder, out = tmp_path / "class", tmp_path / "results"
    folder.mkdir()
    solution = (ROOT / "solutions/07_coalescing.ipynb").read_bytes()
    (folder / "solved.ipynb").write_bytes(solution)
    (folder / "truncated.ipynb").write_bytes(solution[:1000])
    shutil.copy(ROOT / "labs/00_start_here.ipynb", folder / "lost.ipynb")
    write_notebook(folder / "crash.ipynb", FIRST_ANSWER, "import os; os.abort()")
    write_notebook(folder / "flood.ipynb", FIRST_ANSWER, "for _ in range(100): print('x' * 2**20)")
    command = ["grade", str(folder), "--lab", "07", "--out", str(out), "--jobs", "2"]

    assert main(command) == 0
    rows = rows_in(out)
    assert {name: (row["status"], row["score"]) for name, row in rows.items()} == {
        "solved": ("graded", "5"),
        "truncated": ("unreadable", "0"),
        "lost": ("wrong lab", "0"),
        "crash": ("crashed", "1"),
        "flood": ("too much output", "1"),
    }
    assert all(row["reason"] for name, row in rows.items() if name != "solved")
    assert "SIGABRT" in rows["crash"]["reason"]
    assert "<td>the reference" in (out / "summary.html").read_text()
    printed = capsys.readouterr()
    assert "5/5" in printed.err
    assert ("NOT in use" in printed.out) == (find_isolation().program is None)

    assert main(command) == 0
    assert "0 run now, 3 unchanged" in capsys.readouterr().out
    assert rows_in(out) == rows


def test_a_memory_hog_keeps_its_marks_and_cannot_lead_the_scorer_elsewhere(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPLAB_SANDBOX", "off")
    (tmp_path / "other").write_text("untouched")
    hog = f"""
import os, time
os.symlink("{tmp_path}/other", "../evidence/answer-coalescing.lanes.json")
held = b"x" * 500_000_000
time.sleep(60)
"""
    result = grade_one(handed_in(FIRST_ANSWER, hog), ASSIGNED, Limits(memory_mb=500))
    assert (result.outcome, result.is_isolated) == ("out of memory", False)
    assert "500 MB" in result.reason
    assert [mark.status for mark in result.marks.values()] == ["passed", "not started"]
    assert (tmp_path / "other").read_text() == "untouched"


@pytest.mark.parametrize(
    ("program", "cure"),
    [(None, "apt install bubblewrap"), ("#!/bin/sh\nexit 1\n", "user namespaces")],
)
def test_nothing_runs_unconfined_unless_it_is_trusted(tmp_path, monkeypatch, capsys, program, cure):
    if program:
        (tmp_path / "bwrap").write_text(program)
        (tmp_path / "bwrap").chmod(0o755)
    for needed in ("chmod", "rm"):
        (tmp_path / needed).symlink_to(shutil.which(needed))
    monkeypatch.delenv("WARPLAB_SANDBOX", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    write_notebook(tmp_path / "a.ipynb", FIRST_ANSWER)
    out = tmp_path / "results"
    command = ["grade", str(tmp_path / "a.ipynb"), "--lab", "07", "--out", str(out)]
    monkeypatch.setattr(Sandbox, "run", lambda *_: pytest.fail("a notebook ran"))

    assert main(command) == 2
    said = capsys.readouterr().err
    assert cure in said and "--trusted" in said and not (out / "grades.csv").exists()
    with pytest.raises(GraderError, match=cure):
        grade_one(handed_in(), ASSIGNED, Limits())
    with pytest.raises(GraderError, match=cure):
        Job("key", handed_in(), ASSIGNED, Limits(), [], package_digest()).run()

    play_steps(monkeypatch, Ending(None, job.job_steps.FINISHED, ""), pass_all)
    assert main([*command, "--trusted"]) == 0
    assert "NOT in use for 1 of the 1" in capsys.readouterr().out


def play_steps(monkeypatch, collected, score):
    """In place of the processes, for endings that would be slow to bring about."""

    def run(self, arguments, *_):
        step, orders = arguments[2], json.loads(Path(arguments[3]).read_bytes())
        if step == "collect":
            return collected
        return score(orders["assigned"]["exercises"], Path(orders["report"]))

    monkeypatch.setattr(Sandbox, "run", run)


def pass_all(names, report):
    lines = [[], *([name, {"status": "passed", "score": 1}] for name in names)]
    report.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    return Ending(None, job.job_steps.FINISHED, "")


@pytest.mark.parametrize(
    ("ending", "outcome", "words"),
    [
        (Ending("timeout", None, ""), "timeout", "more than 600 seconds"),
        (Ending("too many processes", None, ""), "too many processes", "more than 64 processes"),
        (Ending(None, 0, ""), "crashed", "quit with status 0"),
        (Ending(None, job.job_steps.OUT_OF_MEMORY, ""), "out of memory", "more memory than"),
    ],
)
def test_a_notebook_that_is_cut_short_is_still_scored(monkeypatch, ending, outcome, words):
    play_steps(monkeypatch, ending, pass_all)
    result = grade_one(handed_in(), ASSIGNED, Limits())
    assert (result.outcome, len(result.marks)) == (outcome, 2)
    assert words in result.reason


def test_an_answer_that_brings_the_scorer_down_costs_only_itself(monkeypatch):
    def score(names, report):
        if "coalescing.sectors" not in names:
            return pass_all(names, report)
        report.write_text('[]\n["coalescing.sec')
        return Ending("out of memory", None, "")

    play_steps(monkeypatch, Ending(None, job.job_steps.FINISHED, ""), score)
    result = grade_one(handed_in(), ASSIGNED, Limits())
    assert [mark.score for mark in result.marks.values()] == [0, 1]
    assert result.reason.startswith("Scoring coalescing.sectors used more than")


def test_a_full_disk_in_scoring_gives_no_mark_and_is_left_to_the_teacher(monkeypatch):
    def score(names, report):
        if "coalescing.sectors" not in names:
            return pass_all(names, report)
        report.write_text("[]\n")
        return Ending(None, job.job_steps.MACHINE_ERROR, "No space left on device.")

    play_steps(monkeypatch, Ending(None, 0, ""), score)
    result = grade_one(handed_in(), ASSIGNED, Limits())
    assert (result.outcome, list(result.marks)) == ("machine error", ["coalescing.lanes"])
    assert "No space left" in result.reason
    assert Grade(whole_labs(["07"]), result, "").is_left_to_teacher


def test_a_machine_error_passes_from_the_processes_to_the_teacher(tmp_path):
    full = "def full(stride):\n    raise wl.MachineError('No space left on device.')"
    work = handed_in("import warplab as wl", full, 'wl.check("coalescing.sectors", full)')
    result = grade_one(
        work, replace(ASSIGNED, exercises=ASSIGNED.exercises[:1]), Limits(), trusted=True
    )
    assert (result.outcome, result.marks) == ("machine error", {})
    assert "No space left" in result.reason
    (notice,) = write_reports(tmp_path, whole_labs(["07"]), [result]).notices
    assert "left to you and out of the gradebook: student-01" in notice


def test_a_broken_installation_is_not_blamed_on_the_student(monkeypatch):
    broken = Ending(None, 1, "No module named 'numba'")
    play_steps(monkeypatch, broken, lambda *_: broken)
    with pytest.raises(GraderError, match="No module named 'numba'"):
        grade_one(handed_in(), ASSIGNED, Limits())


def test_a_dask_cluster_grades_the_same_jobs_and_refuses_another_version():
    distributed = pytest.importorskip("distributed", reason="the extra `cluster` is not installed")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_port": 0}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster:

        def run(package):
            sent = Job("key", handed_in(FIRST_ANSWER), ASSIGNED, Limits(), [], package)
            return dict(run_on_cluster([sent], cluster.scheduler_address, None))

        marks = json.loads(run(package_digest())["key"])["marks"]
        assert [mark["score"] for mark in marks.values()] == [1, 0]
        with pytest.raises(GraderError, match="another version of warplab"):
            run("older")
