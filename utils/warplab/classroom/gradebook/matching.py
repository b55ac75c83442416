"""Pair submissions with a gradebook's students. Whatever is in doubt stays unpaired."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from warplab.classroom.gradebook.roster import Roster, Student
from warplab.classroom.records import Submission


def match_students(roster: Roster, submissions: Sequence[Submission]) -> list[Student | str]:
    """For each submission, its student or the reason why it has none."""
    claims = [(submission, *_claim(roster, submission)) for submission in submissions]
    claimants: dict[Student, list[tuple[Submission, bool]]] = defaultdict(list)
    for submission, students, is_weak in claims:
        if len(students) == 1:
            claimants[students[0]].append((submission, is_weak))

    def settle(submission: Submission, students: list[Student], is_weak: bool) -> Student | str:
        if not students:
            return "nobody in the gradebook has this id or name"
        if len(students) > 1:
            return f"it could be {' or '.join(map(str, students))}"
        (student,) = students
        rivals = [
            other.student
            for other, is_weak_too in claimants[student]
            if other is not submission and (is_weak or not is_weak_too)
        ]
        return f"{student} also fits the work of {', '.join(rivals)}" if rivals else student

    return [settle(*claim) for claim in claims]


def for_each_member(submission: Submission) -> list[Submission]:
    """A group's work as each member's own, to be matched. Any other comes back as it is."""
    return [
        replace(submission, identifiers=member, members=()) for member in submission.members
    ] or [submission]


def with_lateness(roster: Roster, submissions: Sequence[Submission]) -> list[Submission]:
    """Moodle's file names do not say who was late, but its worksheet does."""
    each = [member for work in submissions for member in for_each_member(work)]
    matches = zip(each, match_students(roster, each), strict=True)
    late = {work.student for work, found in matches if isinstance(found, Student) and found.is_late}
    return [replace(work, is_late=True) if work.student in late else work for work in submissions]


def _claim(roster: Roster, submission: Submission) -> tuple[list[Student], bool]:
    """With whether it is weak: it rests on a typed id, though the file's name says otherwise."""
    known = submission.identifiers
    if "canvas" in known or "moodle" in known:
        has_number = not known.get(roster.system or "", "anon_").startswith("anon_")
        found = roster.owners(known) or ([] if has_number else roster.called(known.get("id", "")))
        return (
            (found, False) if found or has_number else (roster.called(known.get("typed", "")), True)
        )
    names = [known.get("id"), known.get("typed"), known.get("name")]
    found_by = map(roster.called, [name for name in names if name] or [submission.student])
    return next(filter(None, found_by), []), False
