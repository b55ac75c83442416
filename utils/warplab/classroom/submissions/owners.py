"""Hold what each file says of its owner against the roster. What disagrees is a conflict."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from warplab.classroom.assignment import Assignment
from warplab.classroom.gradebook.roster import VARIANT_ID, Roster, Student, roster_of_ids
from warplab.classroom.sheets.reading import folded
from warplab.classroom.submissions.ids import held_to, variant_ids
from warplab.classroom.submissions.names import names_the_work, without_copy_marks
from warplab.classroom.submissions.reading import HandIn
from warplab.classroom.variants.draw import normal_id

_YEAR = re.compile(r"(19|20)\d\d")


@dataclass(frozen=True)
class Claim:
    file: HandIn
    name: str
    """For the row."""
    students: Sequence[Student] = ()
    """Whose it is by the roster: one student, or the members of a group."""
    is_group: bool = False
    remark: str = ""


def claims_of(
    files: Sequence[HandIn], assignment: Assignment, roster: Roster | None
) -> list[Claim]:
    typed = [file.typed_id for file in files if file.typed_id]
    stated = roster_of_ids({*typed, *(n for file in files for n in _id_in_name(file, assignment))})
    claims = [
        _by_account(file, roster) if file.owner.system else _by_names(file, roster, stated)
        for file in files
    ]
    if not roster or not assignment.for_student(None).variants:
        return claims
    if not (ids := variant_ids(roster, typed)):
        remark = f"{roster.path.name} lacks the ids that the class typed. --roster can check them."
        return [replace(claim, remark=remark) if claim.file.typed_id else claim for claim in claims]
    cure = (
        f"To accept that id, give --roster a list that has it, under the heading {VARIANT_ID!r}"
        " if the student has other ids."
    )
    for place, claim in enumerate(claims):
        students = _who_may_be_typed(claim, roster)
        # Canvas or Moodle vouches for a student of another section, whom a gradebook may lack.
        if students or not (roster.is_gradebook and claim.file.owner.system):
            own = list(dict.fromkeys(ids[student] for student in students if student in ids))
            file = held_to(own, claim.file, assignment, roster.path.name, cure)
            claims[place] = replace(claim, file=file)
    return claims


def _by_account(file: HandIn, roster: Roster | None) -> Claim:
    """For a file that Canvas or Moodle has named."""
    owner = file.owner
    if roster and (members := roster.team(owner.name)):
        return Claim(file, owner.name, members, is_group=True)
    known = {owner.system: owner.id, "name": owner.name, "typed": file.typed_id or ""}
    found = roster.owners(known) if roster else []
    return Claim(file, owner.name, found if len(found) == 1 else ())


def _by_names(file: HandIn, roster: Roster | None, stated: Roster) -> Claim:
    """By its id cell and its path. Where the roster knows no name on the path, `stated` serves."""
    typed, name = file.typed_id or "", file.owner.name
    folders = [re.sub(r"(?i)\.zip$", "", part) for part in reversed(file.parts[:-1])]
    names = map(_words, [name, *folders])
    filed_as, by_path = _look_up(names, roster) if roster else ("", [])
    listing = roster if roster and by_path else stated
    if not by_path:
        # Somebody may have typed a word such as "test".
        ids = [word for n, word in enumerate(_words(name)) if not n or re.search(r"\d", word)]
        filed_as, by_path = _look_up([ids], stated)
    by_id = listing.called(typed)
    agreed = [student for student in by_id if student in by_path]
    if by_path and by_id and not agreed:
        file = file.in_conflict(
            f"is filed under {filed_as!r} but holds the id {typed!r}, so nobody is scored from it."
            " Correct the name or the STUDENT_ID cell, and grade again."
        )
        name, typed = filed_as, ""
    elif listing is roster and len(by_id) != 1:
        name, typed = filed_as, ""
    found = (agreed or by_path) if listing is roster else roster.called(typed) if roster else []
    return Claim(file, typed or name, found if len(found) == 1 else ())


def _words(name: str) -> list[str]:
    """The whole name, and then each word of it that may be an id."""
    whole = without_copy_marks(name)
    words = [w for w in re.split(r"[\s_.,()-]+", whole) if len(w) > 3 and not _YEAR.fullmatch(w)]
    return [] if names_the_work(whole) else [whole, *(w for w in words if not names_the_work(w))]


def _look_up(names: Iterable[Sequence[str]], roster: Roster) -> tuple[str, list[Student]]:
    """The first name that is on the roster, whole or by its words, and whom it may stand for."""
    for words in names:
        if known := list(filter(roster.called, words)):
            known = known[:1] if known[0] == words[0] else known
            return known[0], list(dict.fromkeys(s for word in known for s in roster.called(word)))
    return "", []


def _id_in_name(file: HandIn, assignment: Assignment) -> Iterator[str]:
    """A name states an id if it starts with a word of the same form as the id in the notebook."""
    if file.owner.system or not file.typed_id:
        return
    typed, words = normal_id(file.typed_id), _words(file.owner.name)
    # A word further on is more often the course's code or a date.
    for word in filter(file.owner.name.startswith, words):
        text, digits = normal_id(word), len(re.findall(r"\d", word))
        # Other letters count only in a whole name: "ece4750_lab" is not filed under an id.
        variable = r"\d" if word != words[0] or digits < 4 else r"\w"
        is_alike = _form(text, variable) == _form(typed, variable)
        is_padded = text in typed and assignment.for_student(text) != assignment.for_student(typed)
        is_long = digits > 3 or not text.isdecimal()
        if not _YEAR.fullmatch(text) and ((is_alike and is_long) or (is_padded and digits > 2)):
            yield word


def _form(text: str, variable: str) -> str:
    return re.sub(variable, lambda found: "9" if found[0].isdecimal() else "a", text)


def _who_may_be_typed(claim: Claim, roster: Roster) -> Sequence[Student]:
    """The students whose id the notebook may hold: in group work, any member."""
    owner, by_id = claim.file.owner, roster.called(claim.file.typed_id or "")
    # Canvas names a group's files for the group, with the number of any one member.
    if owner.system == "canvas" and not claim.is_group and not roster.named(owner.name):
        return by_id or claim.students
    students = claim.students or by_id
    # Moodle's earlier versions give each member a copy, named "Team A-First Last".
    team = students[0].group if students and owner.system else ""
    if team and folded(owner.name).startswith(f"{folded(team)} "):
        return roster.team(team) or students
    return students
