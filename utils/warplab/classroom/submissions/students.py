"""Read what was handed in, and decide what of each student's can be graded."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from warplab.classroom.assignment import Assignment
from warplab.classroom.gradebook.roster import Roster
from warplab.classroom.notebooks import NotebookError, read_notebook, salvage_student_id
from warplab.classroom.records import Notebook, Outcome, Submission
from warplab.classroom.submissions.files import File, FileError, Parts, walk
from warplab.classroom.submissions.ids import TypedIds
from warplab.classroom.submissions.names import (
    Owner,
)
from warplab.classroom.submissions.owners import Item, by_student, find_owners
from warplab.classroom.variants.draw import normal_id

_MEANT_AS_WORK = re.compile(r".*\.(ipynb(\.\w+)?|zip)", re.IGNORECASE)
# Browsers and mail programs rename notebooks to these.
_MAY_BE_WORK = re.compile(r"[^.]*|.*\.(json|txt)", re.IGNORECASE)
_MAX_REMARKS = 6


def find_submissions(
    paths: Iterable[Path | str],
    assignment: Assignment,
    skip: Sequence[str] = (),
    leave_out: Iterable[Path] = (),
    roster: Roster | None = None,
) -> Iterator[Submission]:
    """One for each student, in order of name. A bad file is a reason, never an exception.

    `skip` has names or patterns of files to pass over, also inside archives. `leave_out` has
    files and folders that are the teacher's own, such as the one for the results.
    """
    named = {Path(path).resolve(): Path(path) for path in paths}
    for path in named.values():
        if not path.exists():
            raise ValueError(f"There is no file or folder {str(path)!r}.")
    passed_over = {*named, *(path.resolve() for path in leave_out)}
    items: list[Item] = []
    unused = set(skip)
    for path in named.values():
        folder = Path(os.path.abspath(path)).parent.parts
        found = []
        for file in walk(path, passed_over.__contains__):
            patterns = {pattern for pattern in skip if _matches(file.parts, pattern)}
            unused -= patterns
            if not patterns:
                found.append(_read(folder, file, assignment))
        find_owners(found)
        items += found
    if unused:
        raise ValueError(f"No file to skip is called {min(unused)!r}.")
    if not items:
        raise ValueError(f"There is no submission in {', '.join(map(str, named.values()))}.")
    typed = TypedIds([item.typed_id for item in items if item.typed_id], assignment, roster)
    cure = "Remove all but one, or name the others with --skip."
    submissions = []
    for owner, own in by_student(items, typed, roster).items():
        submission = _submission(owner, own, assignment, cure)
        submissions.append(_as_listed(roster, submission, own, typed) if roster else submission)
    submissions = _with_shared_ids_noted(_with_distinct_names(submissions))
    return iter(sorted(submissions, key=lambda submission: submission.student.casefold()))


def one_submission(path: Path, student: str, assignment: Assignment) -> Submission:
    """For a folder that is known to hold one student's files and no others."""
    items = [_read((), file, assignment) for file in walk(path, lambda _: False)]
    if not items:
        return Submission(student, path.name, outcome="unreadable", reason="There is no file.")
    return _submission(Owner("", student, student), items, assignment, "Hand in only one.")


def _matches(parts: Parts, pattern: str) -> bool:
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    return any(tail == pattern or fnmatchcase(tail, pattern) for tail in tails)


def _read(folder: Parts, file: File, assignment: Assignment) -> Item:
    item, name = Item(folder, file.parts), file.parts[-1]
    is_work = _MEANT_AS_WORK.fullmatch(name)
    advice = " On Colab, choose Download .ipynb." * name.lower().endswith(".py")
    extra = replace(
        item, outcome="unreadable", problem=f"{name} is not a notebook.{advice}", is_extra=True
    )
    if re.fullmatch(r".*\.(tar|t?gz|bz2|xz|7z|rar)", name, re.IGNORECASE):
        return replace(item, outcome="unreadable", problem=f"{name} is an archive, but no zip.")
    if not is_work and not _MAY_BE_WORK.fullmatch(name):
        return extra
    try:
        data = file.read()
        notebook = read_notebook(name, data, assignment.labs)
    except FileError as error:
        return replace(item, outcome=error.outcome, problem=f"{name} {error}.")
    except NotebookError as error:
        if not is_work:
            return extra
        typed_id = salvage_student_id(data)
        return replace(item, typed_id=typed_id, outcome=error.outcome, problem=str(error))
    item.typed_id = notebook.student_id
    if notebook.lab in assignment.labs:
        return replace(item, notebook=notebook)
    what = f"is lab {notebook.lab}" if notebook.lab else "checks no exercise"
    problem = f"{name} {what}, but the assignment is lab {', '.join(assignment.labs)}."
    return replace(item, outcome="wrong lab", problem=problem)


def _as_listed(
    roster: Roster, submission: Submission, items: Sequence[Item], typed: TypedIds
) -> Submission:
    """With what the roster knows of its student, or of its group's members."""
    item = next((item for item in items if item.students), items[0])
    known, members, remark = dict(submission.identifiers), [], ""
    for student in item.students:
        listed = roster.identifiers(student)
        if item.group:
            members.append(listed | ({roster.system: student.system_id} if roster.system else {}))
        else:
            known = listed | known if item.owner and item.owner.system else known | listed
    if item.group:
        names = ", ".join(student.name or student.row[0] for student in item.students)
        remark = f"The score is for each of {names}."
    elif not item.students and submission.outcome == "graded":
        remark = f"{roster.path.name} has no one student or group of this name or id."
    elif "typed" in known and typed.draw_variants and not typed.are_held:
        remark = f"{roster.path.name} lacks the ids that the class typed. --roster can check them."
    reason = f"{submission.reason} {remark}".strip()
    return replace(submission, identifiers=known, members=members or (), reason=reason)


def _submission(
    owner: Owner, items: Sequence[Item], assignment: Assignment, cure_for_a_clash: str
) -> Submission:
    failed = sorted((item for item in items if item.problem), key=lambda item: item.is_extra)
    notebooks, clashes, remarks = _one_for_each_lab(items, assignment)
    outcome: Outcome = "duplicate" if clashes else "graded" if notebooks else failed[0].outcome
    problems = [item.problem for item in failed]
    if len(problems) > _MAX_REMARKS:
        problems[_MAX_REMARKS:] = [f"{len(problems) - _MAX_REMARKS} more files are not graded."]
    work = [item for item in items if item.notebook] or failed
    typed = list(dict.fromkeys(item.typed_id for item in work if item.typed_id))
    if len(set(map(normal_id, typed))) > 1:
        remarks.append(f"The student-id cells differ: {', '.join(map(repr, typed))}.")
    if outcome == "graded" and not typed and assignment.for_student(None).variants:
        drawn_for = repr(notebooks[0].student_id) if notebooks[0].student_id else "a blank id"
        remarks.append(f"There is no student id, so the variant is the one for {drawn_for}.")
    identifiers = {owner.system: owner.id, "name": owner.name} if owner.system else {}
    if typed:
        identifiers["typed"] = typed[0]
    return Submission(
        owner.name,
        ", ".join(item.source for item in work[:_MAX_REMARKS]),
        notebooks if outcome == "graded" else (),
        identifiers or {"name": owner.name},
        is_late=any(item.owner.is_late for item in work if item.owner),
        outcome=outcome,
        reason=" ".join([*clashes, *[cure_for_a_clash] * bool(clashes), *problems, *remarks]),
    )


def _one_for_each_lab(
    items: Sequence[Item], assignment: Assignment
) -> tuple[tuple[Notebook, ...], list[str], list[str]]:
    """The notebooks to run, the clashes that stop them, and remarks that do not."""
    notebooks, clashes, remarks = [], [], []
    for lab in assignment.labs:
        found = [(i, i.notebook) for i in items if i.notebook and i.notebook.lab == lab]
        if not found:
            if any(item.notebook for item in items):
                remarks.append(f"There is no notebook for lab {lab}.")
            continue
        first = found[0][1]
        notebooks.append(first)
        sources = ", ".join(item.source for item, _ in found[:_MAX_REMARKS])
        if any(replace(notebook, name=first.name) != first for _, notebook in found):
            clashes.append(f"There are {len(found)} different notebooks for lab {lab}: {sources}.")
        elif len(found) > 1:
            remarks.append(f"Duplicate files hold the same work, which is graded once: {sources}.")
    return tuple(notebooks), clashes, remarks


def _with_distinct_names(submissions: Sequence[Submission]) -> list[Submission]:
    counts = Counter(submission.student.casefold() for submission in submissions)

    def distinct(submission: Submission) -> Submission:
        number = submission.identifiers.get("canvas") or submission.identifiers.get("moodle")
        if number and counts[submission.student.casefold()] > 1:
            return replace(submission, student=f"{submission.student} ({number})")
        return submission

    return [distinct(submission) for submission in submissions]


def _with_shared_ids_noted(submissions: Sequence[Submission]) -> list[Submission]:
    """Typing another student's id would draw that student's variant."""
    counts = Counter(normal_id(s.identifiers.get("typed", "")) for s in submissions)

    def noted(submission: Submission) -> Submission:
        typed = submission.identifiers.get("typed")
        if not typed or counts[normal_id(typed)] == 1:
            return submission
        remark = f"The student id {typed!r} is also in another student's notebook."
        return replace(submission, reason=f"{submission.reason} {remark}".strip())

    return [noted(submission) for submission in submissions]
