"""A whole run of `warplab grade`: from the files that were handed in to the reports."""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from warplab.classroom.assignment import Assignment
from warplab.classroom.gradebook.filling import fill_gradebook
from warplab.classroom.gradebook.layout import Gradebook
from warplab.classroom.gradebook.matching import with_lateness
from warplab.classroom.gradebook.roster import Roster
from warplab.classroom.grading import earlier_work, results_folder
from warplab.classroom.grading.batch import Batch
from warplab.classroom.records import Submission
from warplab.classroom.reports.grades import Grade
from warplab.classroom.reports.returning import comment_on, write_feedback_zips
from warplab.classroom.reports.writing import Totals, read_marks_for, write_reports
from warplab.classroom.sandbox.bubblewrap import find_isolation, refusal
from warplab.classroom.sandbox.models import fetch_models
from warplab.classroom.submissions.reading import read_hand_ins
from warplab.classroom.submissions.students import by_student
from warplab.wording import counted

FILLED_GRADEBOOK = "gradebook-filled.csv"
MAX_LISTED = 20
_EXPOSED = (
    "The limits hold, but a notebook can reach the network, and read or change any file that you"
    " can: the solutions, other students' work and the grades."
)


@dataclass(frozen=True)
class Run:
    paths: Sequence[Path]
    assignment: Assignment
    out: Path
    settings: Path | None = None
    marks: Path | None = None
    gradebook: Gradebook | None = None
    skip: Sequence[str] = ()
    jobs: int | None = None
    scheduler: str | None = None
    regrade: bool = False
    require_sandbox: bool = False
    trusted: bool = False
    forget_earlier: bool = False
    roster: Roster | None = None
    """Without one, the gradebook serves."""


def grade_class(run: Run) -> None:
    """Write the reports, and say in the terminal how it went."""
    assignment, out = run.assignment, run.out
    # A mistake in one of the teacher's files is reported now, rather than after the wait.
    if out.exists() and not out.is_dir():
        raise ValueError(f"{out} is a file. --out names a folder for the results.")
    results_folder.refuse_if_taken(out, assignment)
    read_marks_for(out, assignment, run.marks)
    if not run.scheduler:
        _check_isolation(run)

    exported = run.gradebook.sheet.path if run.gradebook else None
    roster = results_folder.roster_for(out, run.roster, run.gradebook)
    listed = roster.path if roster else None
    own = [path for path in (out, run.settings, run.marks, exported, listed) if path]
    hidden = [Path(path).resolve() for path in (*own, *run.paths, Path.home())]
    with results_folder.locked(out):
        submissions, remarks = _submissions(run, roster, own)
        if not run.scheduler:
            for complaint in fetch_models(assignment.points):
                _warn(f"cells that use a language model will fail. {complaint}")
        batch = Batch(assignment, submissions, out)
        fresh = batch.grade(run.jobs, run.scheduler, hidden, run.regrade, run.trusted)
        if (withdrawn := results_folder.withdraw_import_files(out, exported)) and not run.gradebook:
            remarks.append(
                f"Removed {', '.join(withdrawn)}, which an earlier run wrote. To have today's"
                " scores to import, run again with --gradebook."
            )
        totals = write_reports(out, assignment, batch, run.marks, batch.reference_digests())
    remarks += write_feedback_zips(out, totals.grades, roster)
    _say([*_account(totals, fresh, out), *remarks])
    if run.gradebook:
        scores = [_for_gradebook(grade) for grade in totals.grades]
        copy = out / FILLED_GRADEBOOK
        comments = {grade.student: comment_on(grade) for grade in totals.grades}
        filled = fill_gradebook(run.gradebook, scores, assignment.max_score, copy, comments)
        copy.with_suffix(".txt").write_text(_say(filled.lines()), encoding="utf-8")


def _submissions(
    run: Run, roster: Roster | None, own_files: Sequence[Path]
) -> tuple[list[Submission], list[str]]:
    """Of this run and the earlier ones, with what to say about them."""
    assignment, out = run.assignment, run.out
    new = read_hand_ins(run.paths, assignment, run.skip, own_files)
    earlier = [] if run.forget_earlier else earlier_work.earlier_files(out, run.skip)
    kept, new = earlier_work.merged(earlier, new)
    submissions = by_student([*kept, *new], assignment, roster)
    if not run.forget_earlier:
        earlier_work.refuse_to_lose_rows(out, submissions, run.skip)
    results_folder.take(out, assignment, any(each.outcome == "graded" for each in submissions))
    results_folder.HANDED_IN.write(out, handed_in=[*kept, *new])
    if roster:
        results_folder.remember_roster(out, roster)
    # Either may be Moodle's worksheet, and the roster is also known on a rerun.
    for listing in filter(None, (roster, run.gradebook.roster if run.gradebook else None)):
        submissions = with_lateness(listing, submissions)
    remark = (
        f"Kept from earlier runs into this folder: {counted(len(kept), 'file')}. To grade only the"
        " files that you name, add --forget-earlier."
    )
    return submissions, [remark] * bool(kept)


def _for_gradebook(grade: Grade) -> tuple[Submission, float]:
    """A gradebook's cell is left as it was for a submission that is set aside and has no points."""
    if grade.is_left_to_teacher:
        return replace(grade.result.submission, outcome=grade.result.outcome), 0
    return grade.result.submission, grade.score


def _check_isolation(run: Run) -> None:
    if refused := refusal(run.trusted):
        raise ValueError(refused)
    if why_not := find_isolation().why_not:
        if run.require_sandbox:
            raise ValueError(f"nothing was run, because {why_not}")
        _warn(f"isolation is NOT in use: {why_not}. {_EXPOSED}")


def _say(lines: Sequence[str]) -> str:
    """A student's text must not send commands to the teacher's terminal."""
    text = "".join("".join(c if c.isprintable() else " " for c in line) + "\n" for line in lines)
    print(text, end="")
    return text


def _warn(text: str) -> None:
    print(f"Warning: {text}", file=sys.stderr)


def _account(totals: Totals, fresh: int, out: Path) -> list[str]:
    results = [grade.result for grade in totals.grades]
    were_run = [result for result in results if result.submission.outcome == "graded"]
    outcomes = Counter(result.outcome for result in results).most_common()
    lines = [
        f"{counted(len(results), 'submission')}: "
        f"{', '.join(f'{count} {outcome}' for outcome, count in outcomes)}. "
        f"{fresh} run now, {len(were_run) - fresh} unchanged."
    ]
    remarkable = sorted((r for r in results if r.reason), key=lambda r: r.outcome == "graded")
    for result in remarkable[:MAX_LISTED]:
        lines.append(f"  {result.submission.student}: {result.outcome}. {result.reason}")
    if rest := remarkable[MAX_LISTED:]:
        lines.append(f"  grades.csv has the reasons for {len(rest)} more.")
    if exposed := sum(not result.is_isolated for result in were_run):
        lines.append(
            f"Isolation was NOT in use for {exposed} of the {len(were_run)} that were run: they"
            " ran without bubblewrap."
        )
    elif were_run:
        lines.append("Each ran in bubblewrap, without the network, solutions or others' work.")
    return [*lines, *totals.notices, f"Wrote {out / 'grades.csv'}, summary.html and feedback/."]
