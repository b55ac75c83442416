"""The class list, which is the authority on who is who."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from warplab.classroom.sheets.reading import Row, folded
from warplab.classroom.variants.draw import normal_id

VARIANT_ID = "Variant id"
"""The heading under which a teacher says which id draws a student's variant."""


@dataclass(frozen=True, eq=False)
class Student:
    row: Row
    name: str
    ids: Mapping[str, str]
    """By heading, whatever the student might type: a number, a login, an address."""
    system_id: str = ""
    """The number that the gradebook's system puts in file names, where the export has it."""
    group: str = ""
    is_locked: bool = False
    is_late: bool = False
    """As Moodle's worksheet says."""

    def __str__(self) -> str:
        return f"{self.name or self.row[0]} (line {self.row.line})"


@dataclass(frozen=True)
class Roster:
    """Every search is exact, but for case and accents. Nothing is found for being similar."""

    path: Path
    students: Sequence[Student]
    system: str | None = None
    """Whose numbers the students have: "canvas", "moodle", or None, as in Moodle's gradebook."""
    encoding: str | None = None
    is_gradebook: bool = False
    """It was named for its scores, so it may lack the ids that the class was told to type."""

    def called(self, text: str) -> list[Student]:
        """By an id, a login or an address, or else by name."""
        return self._find("id", [_id_key(text)]) or self.named(text)

    def named(self, name: str) -> list[Student]:
        return self._find("name", _name_keys(name))

    def team(self, name: str) -> list[Student]:
        """The members of the group that Canvas or Moodle has named a download for."""
        # Only group work has groups in Moodle's worksheet. Another list may have them anyway.
        if self.system != "moodle" and self.named(name):
            return []
        members = self._find("group", [_letters(name)])
        # "Team 1.1" and "Team 11" have the same letters.
        if len({student.group for student in members}) > 1:
            return [student for student in members if student.group == name]
        return members

    def owners(self, known: Mapping[str, str]) -> list[Student]:
        """Whom the name that Canvas or Moodle gave a file may stand for."""
        number, name = known.get(self.system or "", ""), known.get("name", "")
        if number and not number.startswith("anon_"):
            # A namesake with another number is another person.
            found = self._find("system", [number])
            # Moodle puts a group's number where a participant's would be.
            return [s for s in found if self.system != "moodle" or _may_be_called(s, name)]
        by_name, by_typed = self.named(name), self.called(known.get("typed", ""))
        return [student for student in by_name if student in by_typed] or by_name

    def identifiers(self, student: Student) -> dict[str, str]:
        """What finds this student again, in this list or in a gradebook."""
        own = next((text for text in student.ids.values() if self.called(text) == [student]), "")
        return {kind: text for kind, text in [("id", own), ("name", student.name)] if text}

    def _find(self, kind: str, keys: Iterable[str]) -> list[Student]:
        found = {student for key in keys for student in self._index.get((kind, key), ())}
        return sorted(found, key=lambda student: student.row.line)

    @cached_property
    def _index(self) -> dict[tuple[str, str], list[Student]]:
        index = defaultdict(list)
        for student in self.students:
            keys = {
                "system": [student.system_id],
                # An address counts with and without its domain.
                "id": [_id_key(key) for t in student.ids.values() for key in (t, t.split("@")[0])],
                "name": _name_keys(student.name),
                "group": [_letters(student.group)],
            }
            for kind, values in keys.items():
                for value in filter(None, values):
                    index[kind, value].append(student)
        return index


def roster_of_ids(ids: Iterable[str]) -> Roster:
    return Roster(Path(), [Student(Row(0, [text], []), "", {"": text}) for text in ids])


def _may_be_called(participant: Student, name: str) -> bool:
    """Moodle may shorten a name, or hide it behind the "Participant" of the row's first cell."""
    if not name or _letters(name) == _letters(re.sub(r"\d+$", "", participant.row[0])):
        return True
    if not participant.name:
        # Under blind marking, Moodle's earlier versions write "Team A-Participant".
        return bool(set(folded(name).split()[-1:]) & set(folded(participant.row[0]).split()[:-1]))
    shared = set(folded(name).split()) & set(folded(participant.name).split())
    return _letters(participant.name) in _letters(name) or any(len(word) > 1 for word in shared)


def _id_key(text: str) -> str:
    # Excel drops the zeros in front of a number.
    bare = normal_id(text)
    return bare.lstrip("0") if bare.isdecimal() else bare


def _letters(name: str) -> str:
    return folded(name).replace(" ", "")


def _name_keys(name: str) -> list[str]:
    """Its letters run together, as Canvas writes them, starting from each of its words."""
    words = folded(name).split()[:12]
    return ["".join(words[start:] + words[:start]) for start in range(len(words))]
