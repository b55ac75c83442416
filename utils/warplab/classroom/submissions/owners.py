"""Decide whose each file is."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from warplab.classroom.gradebook.layout import Student
from warplab.classroom.gradebook.roster import Roster
from warplab.classroom.records import Notebook, Outcome
from warplab.classroom.sheets.reading import folded
from warplab.classroom.submissions.files import Parts
from warplab.classroom.submissions.ids import TypedIds, students_in
from warplab.classroom.submissions.names import (
    Owner,
    moodle_owner,
    names_the_work,
    owner_of,
    stem_of,
)


@dataclass
class Item:
    """One file, after reading. It has a notebook that is set, or else a problem."""

    folder: Parts
    """Where the path that the teacher named lies."""
    parts: Parts
    notebook: Notebook | None = None
    typed_id: str | None = None
    outcome: Outcome = "graded"
    problem: str = ""
    is_extra: bool = False
    """It was never meant as a notebook: a report, a picture."""
    owner: Owner | None = None
    students: Sequence[Student] = ()
    """Whose it is by the roster: one student, or the members of a group."""
    group: str = ""

    @property
    def source(self) -> str:
        return "/".join(self.parts)

    @property
    def place(self) -> Parts:
        return (*self.folder, *self.parts[:-1])

    def refuse(self, conflict: str) -> None:
        """It is not run, and its id leads to nobody."""
        if self.notebook:
            self.outcome, self.problem = "conflict", f"{self.parts[-1]} {conflict}"
        self.notebook = self.typed_id = None


def find_owners(items: Sequence[Item]) -> None:
    """For the files of one path that the teacher named."""
    inside = [owner_of(item.parts[1:]) for item in items]
    # The class's own archive may have a name that looks like a student's.
    is_class = len(set(inside) - {None}) > 1
    for item, owner in zip(items, inside, strict=True):
        around = next(filter(None, map(moodle_owner, (*item.folder, item.parts[0]))), None)
        item.owner = around or (owner if is_class else owner_of(item.parts))


def by_student(
    items: Sequence[Item], typed: TypedIds, roster: Roster | None
) -> dict[Owner, list[Item]]:
    """A notebook whose id is in conflict with its name or with the roster is refused here."""
    _name_the_unowned(items, typed, roster)
    if roster:
        for item in items:
            _hold_against(roster, item, typed)
    students: dict[Owner, list[Item]] = defaultdict(list)
    neighbours: dict[Parts, set[Owner]] = defaultdict(set)
    by_name: dict[str, Owner] = {}
    for item in items:
        if item.owner and not item.owner.system:
            by_name.setdefault(item.owner.name.casefold(), item.owner)
            neighbours[*item.place, stem_of(item.parts[-1])].add(item.owner)
            for depth in range(len(item.folder) + 1, len(item.place) + 1):
                neighbours[item.place[:depth]].add(item.owner)
    for item in items:
        stem = stem_of(item.parts[-1])
        owner = item.owner or _neighbour(item, neighbours)
        students[owner or by_name.setdefault(stem.casefold(), Owner("", stem, stem))].append(item)
    return students


def _name_the_unowned(items: Sequence[Item], typed: TypedIds, roster: Roster | None) -> None:
    """For files that neither Canvas nor Moodle has named. What the roster lacks is guessed."""
    unowned = [item for item in items if item.owner is None]
    folder_depth = _depth_of_students_folders(unowned)
    named: list[tuple[Item, str, str]] = []
    for item in unowned:
        filed_as, by_path = students_in(item.parts, roster) if roster else ("", [])
        by_id = roster.called(item.typed_id) if roster and item.typed_id else []
        if item.is_extra and len(by_path) != 1:
            continue
        from_path = _name_from_path(item, folder_depth)
        found = [student for student in by_id if student in by_path] or by_path or by_id
        other = filed_as if by_path and by_id and found[0] not in by_id else None
        if item.typed_id and not by_path and not (by_id and roster and not roster.is_gradebook):
            other = typed.other_id(from_path, item.typed_id)
        if other:
            item.refuse(
                f"is filed under {other!r} but holds the id {item.typed_id!r}, so nobody is scored"
                " from it. Correct the name or the STUDENT_ID cell, and grade again."
            )
            found = by_path
        name = other or (filed_as if by_path and len(by_id) != 1 else item.typed_id) or from_path
        item.students = found if len(found) == 1 else ()
        named.append((item, str(item.students[0]) if item.students else name.casefold(), name))
    # A marks file knows the student by the name that their graded notebook gives.
    spellings: dict[str, str] = {}
    for item, key, name in sorted(named, key=lambda each: not each[0].notebook):
        item.owner = Owner("", key, spellings.setdefault(key, name))


def _hold_against(roster: Roster, item: Item, typed: TypedIds) -> None:
    """A variant is drawn from the id, so a student must not be free to choose one."""
    if (owner := item.owner) and owner.system:
        known = {owner.system: owner.id, "name": owner.name, "typed": item.typed_id or ""}
        if members := roster.team(owner.name):
            item.students, item.group = members, roster.group_of(members[0])
        elif len(found := roster.owners(known)) == 1:
            item.students = found
    if not typed.are_held or not item.notebook:
        return
    if not item.typed_id:
        if item.students:
            item.notebook = replace(item.notebook, student_id=typed.usual_id(item.students[0]))
        return
    students, group = item.students or roster.called(item.typed_id), item.group
    # Canvas names a group's files for the group, with the number of any one member.
    if owner and owner.system == "canvas" and not group and not roster.named(owner.name):
        students = roster.called(item.typed_id) or students
    team = roster.group_of(students[0]) if students else ""
    # Moodle's earlier versions give each member a copy, named "Team A-First Last".
    if team and owner and owner.system and folded(owner.name).startswith(f"{folded(team)} "):
        students, group = roster.team(team) or students, team
    # Canvas or Moodle vouches for a student of another section, whom a gradebook may lack.
    is_vouched = not students and roster.is_gradebook and owner and owner.system
    if not is_vouched and not typed.is_own(item.typed_id, students, group):
        ids = " or ".join(repr(typed.usual_id(student)) for student in students)
        listed = f"has {ids}" if ids else "does not list it"
        item.refuse(
            f"holds the id {item.typed_id!r}, but {roster.path.name} {listed}. The variant is"
            " drawn from the id, so it is not scored. Correct the STUDENT_ID cell, or add the id"
            " to the roster."
        )


def _name_from_path(item: Item, folder_depth: int | None) -> str:
    stem = stem_of(item.parts[-1])
    if folder_depth is None:
        around = tuple(part for part in item.parts[1:-1] if part.lower().endswith(".zip"))
    else:
        around = item.place[folder_depth:]
    return re.sub(r"(?i)\.zip$", "", around[0]) if around and names_the_work(stem) else stem


def _neighbour(extra: Item, neighbours: dict[Parts, set[Owner]]) -> Owner | None:
    """A picture or a report is the student's whose notebook's stem, folder or archive it has."""
    is_in_archive = extra.parts[0].lower().endswith(".zip")
    top = len(extra.folder) + (1 if is_in_archive else 2)
    around = [extra.place[:depth] for depth in range(len(extra.place), top - 1, -1)]
    for place in [(*extra.place, stem_of(extra.parts[-1])), *around]:
        if len(owners := neighbours.get(place, set())) == 1:
            return next(iter(owners))
    return None


def _depth_of_students_folders(items: Sequence[Item]) -> int | None:
    """Where several folders each hold a "07_coalescing.ipynb", they are named for the students."""
    places = {
        item.place
        for item in items
        if not item.is_extra and names_the_work(stem_of(item.parts[-1]))
    }
    if len(places) < 2:
        return None
    return next(
        depth
        for depth in range(max(map(len, places)))
        if len({place[: depth + 1] for place in places}) > 1
    )
