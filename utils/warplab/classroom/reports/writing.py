"""Turn a class's results into the files of the output folder."""

import hashlib
import itertools
import json
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from warplab.classroom.assignment import Assignment
from warplab.classroom.grading.results_folder import MARKED, REPORTS
from warplab.classroom.records import Result
from warplab.classroom.reports import identical, marked_work
from warplab.classroom.reports.explanations import explanations
from warplab.classroom.reports.feedback import Details, details_of, feedback, with_unplaced_answers
from warplab.classroom.reports.grades import Grade, grades_csv
from warplab.classroom.reports.marks_file import MarksFile, read_marks, write_template
from warplab.classroom.reports.pages import is_report, page_names, write_page
from warplab.classroom.reports.summary import summary
from warplab.wording import counted

_LEFT_TO_YOU = {
    "timeout": ("Timed out even alone", "on a quieter machine or with a longer --timeout"),
    "machine error": ("Stopped by the grading machine", "once the cause in grades.csv is cured"),
}


@dataclass(frozen=True)
class Totals:
    grades: Sequence[Grade]
    """One for each row of grades.csv."""
    notices: Sequence[str]
    """For the teacher. The summary has them too."""


def read_marks_for(out: Path, assignment: Assignment, named: Path | None = None) -> MarksFile:
    """From the file that is named, else the one that was named last, else the folder's own."""
    own = out / "marks.csv"
    if named is None and (last := REPORTS.read(out).get("marks")):
        named = Path(last)
        if not named.exists():
            raise ValueError(
                f"The last grading took manual marks from {named}, which is gone. Say where they"
                f" are now with --marks, or start again with --marks {own}."
            )
    if named is None and (workbook := own.with_suffix(".xlsx")).exists():
        raise ValueError(
            f"The marks could be in {own} or in {workbook}. Say which with --marks, or"
            " remove the other."
        )
    path = named or own
    if path.exists():
        return read_marks(path, assignment)
    if path.resolve() != own.resolve():
        raise ValueError(f"There is no marks file {path}. Grading writes one to fill in: {own}.")
    return MarksFile(own)


def write_reports(
    out: Path,
    assignment: Assignment,
    results: Iterable[Result],
    adjustments_file: Path | None = None,
    references: Mapping[str, str] | None = None,
) -> Totals:
    """`results` is read once, one at a time. `references` has a code digest for each exercise."""
    marks = read_marks_for(out, assignment, adjustments_file)
    (out / "feedback").mkdir(parents=True, exist_ok=True)
    # Pages are made aside and moved in at the end, so that an interruption leaves the old ones.
    with tempfile.TemporaryDirectory(prefix=".reports-", dir=out) as folder:
        draft = Path(folder)
        grades, details = _spool(draft, assignment, results)
        grades, notices = marks.applied_to(grades)
        grades, outdated, marked = marked_work.without_outdated_marks(
            grades, lambda grade: details(grade).explanations, out, marks.path
        )
        MARKED.write(draft, students=marked)
        notices += outdated
        for outcome, (cause, cure) in _LEFT_TO_YOU.items():
            stopped = (grade for grade in grades if grade.result.outcome == outcome)
            if waiting := [grade.student for grade in stopped if grade.is_left_to_teacher]:
                notices.append(
                    f"{cause}, so left to you and out of the gradebook: {', '.join(waiting)}."
                    f" Run again {cure}. Or settle it in {marks.path}: add a column named for an"
                    " exercise, and enter its points, even 0."
                )
        if unmarked := sum(len(grade.unmarked) for grade in grades):
            notices.append(
                f"Not marked yet, and so worth 0 for now: {counted(unmarked, 'written answer')}."
                f" Read explanations.html, and enter the points in {marks.path}."
            )
        notices += _keep_edited_grades(out)

        (draft / "feedback").mkdir()
        title = assignment.title
        for grade in grades:
            parts = feedback(grade, details(grade))
            write_page(draft / "feedback" / grade.page, f"{title}: {grade.student}", parts)
        if assignment.questions:
            parts = explanations(assignment, grades, details, marks.path.name)
            write_page(draft / "explanations.html", f"{title}: written answers", parts)
        if groups := identical.identical_groups(grades, references or {}):
            parts = identical.side_by_side(groups, details)
            write_page(draft / identical.FILE_NAME, f"{title}: identical code", parts)
        # A page may be passed on, so only the terminal names the teacher's folders.
        shown = [notice.replace(str(marks.path), marks.path.name) for notice in notices]
        parts = summary(assignment, grades, shown, references or {})
        write_page(draft / "summary.html", f"{title}: class summary", parts)
        table = grades_csv(assignment, grades).encode(errors="replace")
        (draft / "grades.csv").write_bytes(table)

        is_own = marks.path.resolve() == (out / "marks.csv").resolve()
        named = None if is_own else str(marks.path.resolve())
        REPORTS.write(draft, marks=named, grades=hashlib.sha256(table).hexdigest())
        _move_in(draft, out)
    was_run = any(grade.result.submission.outcome == "graded" for grade in grades)
    if is_own and was_run and not marks.path.exists():
        write_template(marks.path, assignment, grades)
    return Totals(grades, notices)


def _spool(
    draft: Path, assignment: Assignment, results: Iterable[Result]
) -> tuple[list[Grade], Callable[[Grade], Details]]:
    """The grades by student, and a way to read back what is too bulky to keep for everybody."""
    questions = frozenset(question.name for question in assignment.questions)
    kept = []
    for position, result in enumerate(results):
        details, path = details_of(result, assignment), draft / f"{position}.details"
        result = with_unplaced_answers(result, details)
        path.write_text(json.dumps(asdict(details)))
        marks = {
            name: replace(mark, html="", reasons=())
            for name, mark in result.marks.items()
            if name in assignment.points
        }
        submission = replace(result.submission, notebooks=())
        slim = replace(result, submission=submission, marks=marks, notes=())
        work = marked_work.work_digests(result.submission, assignment)
        answered = questions & set(details.explanations)
        kept.append((Grade(assignment, slim, "", answered, work=work), path))

    kept.sort(key=lambda entry: (entry[0].student.casefold(), entry[0].student))
    pages = page_names(grade.student for grade, _ in kept)
    paths = {page: path for page, (_, path) in zip(pages, kept, strict=True)}
    grades = [replace(grade, page=page) for page, (grade, _) in zip(pages, kept, strict=True)]
    return grades, lambda grade: Details(**json.loads(paths[grade.page].read_text()))


def _keep_edited_grades(out: Path) -> list[str]:
    path = out / "grades.csv"
    if not path.exists():
        return []
    data = path.read_bytes()
    if hashlib.sha256(data).hexdigest() == REPORTS.read(out).get("grades"):
        return []
    copies = (out / f"grades-edited-{n}.csv" for n in itertools.count(1))
    copy = next(copy for copy in copies if not copy.exists())
    copy.write_bytes(data)
    return [
        f"grades.csv had been edited, so that version is kept as {copy.name}. Only what is in the"
        " marks file carries over to a regrade."
    ]


def _move_in(draft: Path, out: Path) -> None:
    tables = (draft / name for name in ("grades.csv", REPORTS.name, MARKED.name))
    made = [*draft.glob("feedback/*"), *draft.glob("*.html"), *tables]
    targets = {out / path.relative_to(draft): path for path in made}
    optional = out / "explanations.html", out / identical.FILE_NAME
    for path in {*out.glob("feedback/*.html"), *optional} - set(targets):
        if is_report(path):
            path.unlink()
    for target, path in targets.items():
        path.replace(target)
