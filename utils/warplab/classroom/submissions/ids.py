"""Each spelling of an id draws its own variant, so a student has one id that counts."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from warplab.classroom.assignment import Assignment
from warplab.classroom.gradebook.roster import VARIANT_ID, Roster, Student
from warplab.classroom.submissions.reading import HandIn
from warplab.classroom.variants.draw import normal_id


def variant_ids(roster: Roster, typed_ids: Iterable[str]) -> dict[Student, str]:
    """For each student, their id of the kind that most of the class typed.

    It is empty for a gradebook that lacks that kind. A roster is never taken to lack it.
    """
    typed = set(map(normal_id, typed_ids))
    listed = [normal_id(text.split("@")[0]) for s in roster.students for text in s.ids.values()]
    # A padded id is not of another kind.
    fitting = sum(
        bool(roster.called(text)) or any(len(each) > 3 and each in text for each in listed)
        for text in typed
    )
    if roster.is_gradebook and (not listed or 2 * fitting < len(typed)):
        return {}
    # A spreadsheet drops the zeros in front. The class shows how many digits an id has.
    lengths = Counter(len(text) for text in typed if text.isdecimal())
    widths = sorted(length for length, count in lengths.items() if count > 1)
    kinds = {student: _by_kind(student, widths) for student in roster.students}
    votes = Counter(k for own in kinds.values() for k in own if normal_id(own[k]) in typed)
    return {
        student: student.ids.get(VARIANT_ID) or own[max(own, key=votes.__getitem__)]
        for student, own in kinds.items()
        if own
    }


def _by_kind(student: Student, widths: Sequence[int]) -> dict[str, str]:
    """The first wins a tie, so Canvas's own number comes after the school's ids."""
    kinds: dict[str, str] = {}
    for column, text in sorted(student.ids.items(), key=lambda each: each[1] == student.system_id):
        kinds |= {column: text, f"{column} before @": text.split("@")[0]}
        kinds |= {f"{column} in {n} digits": text.zfill(n) for n in widths if text.isdecimal()}
    last, _, first = student.name.partition(",")
    kinds |= {"name": student.name, "first name first": f"{first} {last}", "group": student.group}
    return {kind: text.strip() for kind, text in kinds.items() if text.strip()}


def held_to(
    own_ids: Collection[str], file: HandIn, assignment: Assignment, authority: str, cure: str
) -> HandIn:
    """A group has one id for each member. Another id that draws the same variants does no harm."""
    if not file.notebook:
        return file
    if not file.typed_id:
        return replace(file, notebook=replace(file.notebook, student_id=min(own_ids, default=None)))
    if assignment.for_student(file.typed_id) in map(assignment.for_student, own_ids):
        return file
    listed = f"has {' or '.join(map(repr, own_ids))}" if own_ids else "does not list it"
    return file.in_conflict(
        f"holds the id {file.typed_id!r}, but {authority} {listed}. The variant is drawn from the"
        f" id, so it is not scored. {cure}"
    )
