"""Join each student's files, and decide what of them can be graded."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

from warplab.classroom.assignment import Assignment
from warplab.classroom.gradebook.roster import Roster
from warplab.classroom.records import Outcome, Submission
from warplab.classroom.records_json import as_json
from warplab.classroom.submissions import programs
from warplab.classroom.submissions.files import walk
from warplab.classroom.submissions.ids import held_to
from warplab.classroom.submissions.names import Owner
from warplab.classroom.submissions.owners import Claim, claims_of
from warplab.classroom.submissions.reading import HandIn, read_file
from warplab.classroom.variants.draw import normal_id

_MAX_REMARKS = 6


def by_student(
    files: Sequence[HandIn], assignment: Assignment, roster: Roster | None = None
) -> list[Submission]:
    """One for each student or group, in order of name."""
    rows = _rows(claims_of(files, assignment, roster))
    cure = "Remove all but one, or name the others with --skip."
    submissions = []
    for name, own in _with_distinct_names(rows).items():
        submission = _submission(name, [claim.file for claim in own], assignment, cure)
        submissions.append(_as_listed(roster, submission, own) if roster else submission)
    return sorted(_with_shared_ids_noted(submissions), key=lambda each: each.student.casefold())


def one_submission(
    path: Path, student: str, assignment: Assignment, own_ids: Sequence[str] = ()
) -> Submission:
    """For a folder that holds one student's files. Given `own_ids`, no other draws a variant."""
    files = [read_file(path, file, assignment) for file in walk(path, lambda _: False)]
    if not files:
        return Submission(student, path.name, outcome="unreadable", reason="There is no file.")
    if own_ids:
        cure = "Use your account's id, or ask your teacher to correct it in the course's roster."
        files = [held_to(own_ids, file, assignment, "your account", cure) for file in files]
    return _submission(student, files, assignment, "Hand in only one.")


def _rows(claims: Sequence[Claim]) -> list[list[Claim]]:
    """Each account of Canvas or Moodle has a row, which a file that came by mail joins."""

    def person(claim: Claim) -> Hashable:
        is_listed = claim.students and not claim.is_group
        return claim.students[0] if is_listed else claim.name.casefold()

    accounts: dict[Hashable, set[Owner]] = defaultdict(set)
    for claim in claims:
        if claim.file.owner.system:
            accounts[person(claim)].add(claim.file.owner)
    rows: dict[Hashable, list[Claim]] = defaultdict(list)
    # The first names the row. A marks file knows the name that the earliest graded notebook gave.
    for claim in sorted(claims, key=lambda c: (c.file.run, c.file.outcome != "graded")):
        own = {claim.file.owner} if claim.file.owner.system else accounts[person(claim)]
        rows[next(iter(own)) if len(own) == 1 else person(claim)].append(claim)
    return list(rows.values())


def _with_distinct_names(rows: Sequence[list[Claim]]) -> dict[str, list[Claim]]:
    """Namesakes get their numbers, but one who came in an earlier run keeps the plain name."""
    arrivals = Counter((own[0].name.casefold(), own[0].file.run) for own in rows)
    named: dict[str, list[Claim]] = {}
    taken: set[str] = set()
    for own in rows:
        name, file = own[0].name, own[0].file
        if name.casefold() in taken or (file.owner.id and arrivals[name.casefold(), file.run] > 1):
            name = f"{name} ({file.owner.id or len(named)})"
        taken |= {own[0].name.casefold(), name.casefold()}
        named[f"{name} ({len(named)})" if name in named else name] = own
    return named


def _submission(
    name: str, files: Sequence[HandIn], assignment: Assignment, cure_for_a_clash: str
) -> Submission:
    work, clashes, remarks = _one_for_each_lab(_with_sources_joined(files), assignment)
    last_run = max(file.run for file in work or [f for f in files if not f.is_extra] or files)
    # Without its notebook for one lab, the score would be too low through a slip.
    labs = {file.notebook.lab for file in work if file.notebook}
    set_aside = [f for f in files if f.problem and f.notebook and f.notebook.lab not in labs]
    failed = [f for f in files if f.problem and f.run >= last_run and f not in set_aside]
    failed = set_aside + sorted(failed, key=lambda file: file.is_extra)
    outcome: Outcome = "duplicate" if clashes else "graded"
    if set_aside or not work:
        outcome = failed[0].outcome if failed else "wrong lab"
    problems = [
        f"The later {f.source} is not graded: " * (f.run > last_run) + f.problem for f in failed
    ]
    if len(problems) > _MAX_REMARKS:
        problems[_MAX_REMARKS:] = [f"{len(problems) - _MAX_REMARKS} more files are not graded."]

    by_lab = {file.notebook.lab: file.notebook for file in reversed(work) if file.notebook}
    notebooks = tuple(by_lab[lab] for lab in assignment.labs if lab in by_lab)
    shown = work or failed or files
    typed = list(dict.fromkeys(file.typed_id for file in shown if file.typed_id))
    if len(set(map(normal_id, typed))) > 1:
        remarks.append(f"The student-id cells differ: {', '.join(map(repr, typed))}.")
    if outcome == "graded" and not typed and assignment.for_student(None).variants:
        drawn_for = repr(notebooks[0].student_id) if notebooks[0].student_id else "a blank id"
        remarks.append(f"There is no student id, so the variant is the one for {drawn_for}.")
    account = next((file.owner for file in files if file.owner.system), None)
    identifiers = {account.system: account.id, "name": account.name} if account else {}
    if typed:
        identifiers["typed"] = typed[0]
    return Submission(
        name,
        ", ".join(file.source for file in shown[:_MAX_REMARKS]),
        notebooks if outcome == "graded" else (),
        identifiers or {"name": name},
        is_late=any(file.owner.is_late for file in shown),
        outcome=outcome,
        reason=" ".join([*clashes, *[cure_for_a_clash] * bool(clashes), *problems, *remarks]),
    )


def _with_sources_joined(files: Sequence[HandIn]) -> list[HandIn]:
    """A lab's .cu files and the headers become cells of its notebook, or else of one of their own.

    Of those for one exercise, the latest run's count.
    """
    sources = [(f, f.notebook) for f in files if f.notebook and f.is_source and not f.problem]
    last = {programs.role(n): f.run for f, n in sorted(sources, key=lambda pair: pair[0].run)}
    kept = [(f, n) for f, n in sources if f.run == last[programs.role(n)]]
    found = [file for file in files if file.problem or not file.is_source]
    for lab in dict.fromkeys(notebook.lab for _, notebook in kept if notebook.lab):
        own = [notebook for _, notebook in kept if notebook.lab in (lab, None)]
        if not any(f.notebook and f.notebook.lab == lab and not f.problem for f in found):
            found += [file for file, notebook in kept if notebook.lab == lab][-1:]
        found = [
            replace(file, notebook=programs.joined(file.notebook, own))
            if file.notebook and file.notebook.lab == lab
            else file
            for file in found
        ]
    return found


def _one_for_each_lab(
    files: Sequence[HandIn], assignment: Assignment
) -> tuple[list[HandIn], list[str], list[str]]:
    """Each lab's latest files that can be run, the clashes that stop them, and other remarks."""
    usable = [(file, file.notebook) for file in files if file.notebook and not file.problem]
    work, clashes, remarks = [], [], []
    for lab in assignment.labs:
        found = [(file, notebook) for file, notebook in usable if notebook.lab == lab]
        if not found:
            remarks += [f"There is no notebook for lab {lab}."] * bool(usable)
            continue
        last = [(file, notebook) for file, notebook in found if file.run == found[-1][0].run]
        work += [file for file, _ in last]
        sources = ", ".join(file.source for file, _ in last[:_MAX_REMARKS])
        if len({as_json(replace(notebook, name="")) for _, notebook in last}) > 1:
            clashes.append(f"There are {len(last)} different notebooks for lab {lab}: {sources}.")
        elif len(last) > 1:
            remarks.append(f"Duplicate files hold the same work, which is graded once: {sources}.")
        if earlier := found[: -len(last)]:
            remarks.append(f"{sources} was handed in after {earlier[-1][0].source}, and counts.")
    return work, clashes, remarks


def _as_listed(roster: Roster, submission: Submission, own: Sequence[Claim]) -> Submission:
    """With what the roster knows of its student, or of its group's members."""
    claim = next((claim for claim in own if claim.students), own[0])
    listed, remark = [roster.identifiers(student) for student in claim.students], claim.remark
    if claim.is_group:
        names = ", ".join(student.name or student.row[0] for student in claim.students)
        numbers = [{roster.system: s.system_id} if roster.system else {} for s in claim.students]
        members = [known | number for known, number in zip(listed, numbers, strict=True)]
        submission = replace(submission, members=members)
        remark = f"The score is for each of {names}."
    elif listed:
        submission = replace(submission, identifiers={**listed[0], **submission.identifiers})
    elif submission.outcome == "graded":
        remark = f"{roster.path.name} has no one student or group of this name or id."
    return _with_remark(submission, remark)


def _with_shared_ids_noted(submissions: Sequence[Submission]) -> list[Submission]:
    """Typing another student's id would draw that student's variant."""
    counts = Counter(normal_id(s.identifiers.get("typed", "")) for s in submissions)
    return [
        _with_remark(each, f"The student id {typed!r} is also in another student's notebook.")
        if (typed := each.identifiers.get("typed")) and counts[normal_id(typed)] > 1
        else each
        for each in submissions
    ]


def _with_remark(submission: Submission, remark: str) -> Submission:
    reason = submission.reason if remark in submission.reason else f"{submission.reason} {remark}"
    return replace(submission, reason=reason.strip())
