"""What earlier runs graded into a folder, so that a run with late work adds to it."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from warplab.atomic_write import write_whole
from warplab.classroom.assignment import Assignment
from warplab.classroom.grading.other_handouts import unless_from_another_handout
from warplab.classroom.grading.results_folder import RECORD, STORE, last_rows, read_record, take
from warplab.classroom.records import Submission
from warplab.classroom.records_json import as_json, submission_from
from warplab.classroom.sheets.reading import as_text
from warplab.wording import counted

FORMAT_VERSION = 1
_SYSTEMS = ("canvas", "moodle")


@dataclass(frozen=True)
class _HandIn:
    origin: str
    """The path that the teacher named, in full."""
    submission: Submission

    @cached_property
    def work(self) -> int:
        """Equal for equal notebooks, also after a teacher has corrected the id in them."""
        written = [
            (
                [line for cell in each.code for line in cell.split("\n") if _is_work(line)],
                each.explanations,
            )
            for each in self.submission.notebooks
        ]
        return hash(as_json(written))


def _is_work(line: str) -> bool:
    return not line.startswith("STUDENT_ID")


def with_earlier_work(
    found: Iterable[Submission],
    assignment: Assignment,
    out: Path,
    paths: Sequence[Path],
    skip: Sequence[str] = (),
    forget: bool = False,
) -> tuple[list[Submission], list[str]]:
    """One submission for each student of this run or an earlier one, and what to say about it."""
    named = [Path(os.path.abspath(path)) for path in paths]
    new = [
        _HandIn(_origin(each, named), unless_from_another_handout(each, assignment))
        for each in found
    ]
    file = out / STORE / "submissions.json"
    stored = [] if forget else _read(file, out, new, skip)
    history = _merged([old for old in stored if not _is_skipped(old.submission.source, skip)], new)
    has_work = any(each.submission.outcome == "graded" for each in history)
    if has_work or not (out / "marks.csv").exists():
        take(out, assignment, has_work)
    write_whole(file, as_json({"format": FORMAT_VERSION, "handed_in": history}).encode())

    students: list[list[Submission]] = []
    for each in (each.submission for each in history):
        if own := next((own for own in students if _is_same_student(own[0], each)), None):
            own.append(each)
        else:
            students.append([each])
    present = {id(each.submission) for each in new}
    notices = []
    if kept := sum(present.isdisjoint(map(id, own)) for own in students):
        notices.append(
            f"Kept from earlier runs into this folder: {counted(kept, 'submission')}. To grade only"
            " the files that you name, add --forget-earlier."
        )
    return _with_distinct_names(students, assignment), notices


def _read(file: Path, out: Path, new: Sequence[_HandIn], skip: Sequence[str]) -> list[_HandIn]:
    if record := read_record(file, FORMAT_VERSION):
        owner = read_record(out / RECORD, FORMAT_VERSION)
        return [
            _HandIn(each["origin"], submission_from(each["submission"]))
            for each in record["handed_in"]
            if not owner or "title" in owner
        ]
    known = {as_text(text) for e in new for text in (e.submission.student, e.submission.source)}
    lost = [
        row["student"]
        for row in last_rows(out)
        if row.get("status") == "graded"
        and row.get("student")
        and known.isdisjoint([row["student"], row.get("source")])
        and not _is_skipped(row.get("source") or "", skip)
    ]
    if lost:
        raise ValueError(
            f"{out} has grades for {counted(len(lost), 'student')} whose work is not in these"
            f" files, such as {lost[0]!r}, and holds no copy of that work. Name the earlier files"
            " too, this once, or drop those students with --forget-earlier."
        )
    return []


def _origin(submission: Submission, named: Sequence[Path]) -> str:
    """A source starts with the name of the path that it was found in."""
    source = submission.source
    fitting = [p for p in named if source.startswith((f"{p.name}/", f"{p.name}, "))]
    fitting += [path for path in named if source == path.name]
    return os.pathsep.join(sorted(map(str, fitting or named)))


def _is_skipped(source: str, skip: Sequence[str]) -> bool:
    files = [file.split("/") for file in source.split(", ")]
    tails = ["/".join(parts[start:]) for parts in files for start in range(len(parts))]
    return any(tail == pattern or fnmatchcase(tail, pattern) for tail in tails for pattern in skip)


def _is_same_student(one: Submission, other: Submission) -> bool:
    # The roster gives an "id" also to work that came by mail.
    for system in (*_SYSTEMS, "id"):
        if system in one.identifiers and system in other.identifiers:
            return one.identifiers[system] == other.identifiers[system]
    return one.student.casefold() == other.student.casefold()


def _merged(stored: Sequence[_HandIn], new: Sequence[_HandIn]) -> list[_HandIn]:
    """Oldest first. Work that is read again keeps its place, so it never displaces later work."""
    history, waiting = [], list(new)
    for old in stored:
        own = [each for each in new if _is_same_student(each.submission, old.submission)]
        if again := next((each for each in own if each.work == old.work), None):
            history += [each for each in waiting if each is again]
            waiting = [each for each in waiting if each is not again]
            continue
        if not any(_takes_the_place_of(old, each) for each in new):
            history.append(old)
    return history + waiting


def _takes_the_place_of(old: _HandIn, new: _HandIn) -> bool:
    """Whether a path that is named again holds the old file changed, put right or renamed."""
    before, now = old.submission, new.submission
    if old.origin != new.origin:
        return False
    if before.outcome != "graded" or _is_same_student(before, now):
        return True
    if now.outcome != "graded":
        return before.source == now.source
    is_named_by_lms = not before.identifiers.keys().isdisjoint(_SYSTEMS)
    return old.work == new.work and (before.source == now.source or not is_named_by_lms)


def _latest(own: Sequence[Submission], assignment: Assignment) -> Submission:
    """The last notebook for each lab. A file that cannot be graded displaces none that can."""
    usable = [each for each in own if each.outcome == "graded"]
    if not usable or len(own) == 1:
        return own[-1]
    last = usable[-1]
    by_lab = {notebook.lab: (notebook, each) for each in usable for notebook in each.notebooks}
    reason, remarks = last.reason, []
    for lab, (_, each) in by_lab.items():
        if each is not last:
            reason = reason.replace(f"There is no notebook for lab {lab}.", "").strip()
            remarks.append(f"Lab {lab} is graded from {each.source}.")
    if len(usable) > 1:
        remarks.insert(0, f"{last.source} was handed in after {usable[-2].source}, and counts.")
    if own[-1] is not last:
        remarks.append(f"The later {own[-1].source} is not graded: {own[-1].reason}")
    return replace(
        last,
        notebooks=[by_lab[lab][0] for lab in assignment.labs if lab in by_lab],
        # A file that came by mail must not cost a student their place in the gradebook.
        identifiers={name: text for each in usable for name, text in each.identifiers.items()},
        reason=" ".join([reason, *remarks]).strip(),
    )


def _with_distinct_names(
    students: Sequence[Sequence[Submission]], assignment: Assignment
) -> list[Submission]:
    """The earlier of two namesakes keeps the name that the marks file has."""
    named: dict[str, Submission] = {}
    for own in students:
        submission, name = _latest(own, assignment), own[0].student
        if name.casefold() in named:
            number = next(filter(None, map(submission.identifiers.get, _SYSTEMS)), len(named))
            name = f"{name} ({number})"
        named[name.casefold()] = replace(submission, student=name)
    return list(named.values())
