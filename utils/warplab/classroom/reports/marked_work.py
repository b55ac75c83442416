"""A manual mark counts only for the work that the teacher had before them when they gave it."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from warplab.classroom.assignment import Assignment
from warplab.classroom.grading.results_folder import MARKED, last_rows
from warplab.classroom.records import Submission
from warplab.classroom.reports.grades import Grade, number
from warplab.classroom.reports.markdown import written
from warplab.classroom.sheets.reading import as_text


def work_digests(submission: Submission, assignment: Assignment) -> dict[str, str]:
    """By question and by exercise. Spaces and line breaks do not count."""
    texts: dict[str, str] = {}
    for notebook in submission.notebooks:
        exercises = assignment.labs.get(notebook.lab or "", ())
        texts |= dict.fromkeys(exercises, " ".join(notebook.code))
        for question in assignment.questions:
            if question.lab == notebook.lab:
                answer = notebook.explanations.get(question.name)
                texts[question.name] = answer or " ".join(notebook.unplaced)
    # A mark that was given for graded work must not be the whole score once that is set aside.
    return dict.fromkeys(assignment.worth, "not graded") | {
        name: hashlib.sha256("".join(text.split()).encode(errors="replace")).hexdigest()[:16]
        for name, text in texts.items()
    }


def without_outdated_marks(
    grades: Sequence[Grade],
    answers: Callable[[Grade], Mapping[str, str]],
    out: Path,
    marks_file: Path,
) -> tuple[list[Grade], list[str], dict[str, Any]]:
    """The grades, a notice for each mark that no longer counts, and the record for the next run."""
    record = MARKED.read(out)
    students = record.get("students", {})
    pages = {} if record else {row.get("student"): row.get("feedback") for row in last_rows(out)}
    checked, notices = [], []
    for grade in grades:
        parts, points = students.setdefault(grade.student, {}), dict(grade.manual.points)
        if page := pages.get(as_text(grade.student)):
            for name in _changed_since(out / page, answers(grade)):
                parts[name] = {"shown": "", "entered": "", "marked": ""}
        for name, digest in grade.work.items():
            entered = grade.manual.as_entered(name)
            parts[name] = _noted(parts.get(name), digest, entered)
            if entered and parts[name]["marked"] != digest:
                what = "a notebook" if name in grade.assignment.points else "an answer"
                notices.append(
                    f"{grade.student}: {name} needs marking again. You gave"
                    f" {number(points.pop(name))} for {what} that is not the one graded now, so"
                    f" that mark does not count. Enter a new one in {marks_file}, or {entered}! to"
                    " give the same."
                )
        checked.append(replace(grade, manual=replace(grade.manual, points=points)))
    return checked, notices, students


def _changed_since(page: Path, answers: Mapping[str, str]) -> list[str]:
    """In a folder from before there was a record, only the student's page has what was marked.

    An answer that has grown counts as the same: more of it is found now than was then.
    """

    def words(html: str) -> str:
        return "".join(re.sub(r"<[^>]*>", "", html).split())

    html = page.read_text("utf-8", "replace") if page.is_file() else ""
    shown = re.findall(
        r'<h3 id="([^"]+)">(?:(?!<h3 id=).)*?<div class="written quoted">(.*?)</div>', html, re.S
    )
    return [
        name for name, old in shown if words(old) not in words(written(answers.get(name, ""), ""))
    ]


def _noted(last: Mapping[str, Any] | None, digest: str, entered: str) -> dict[str, str]:
    """A mark that is new since the last run is for the work that the last run's pages showed."""
    marked = digest if not last else last["marked" if entered == last["entered"] else "shown"]
    return {"shown": digest, "entered": entered, "marked": marked}
