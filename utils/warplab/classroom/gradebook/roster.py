"""The class list, which is the authority on who is who."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from warplab.classroom.gradebook.layout import Gradebook, Student
from warplab.classroom.sheets.reading import Sheet, folded

# Moodle's string `submissionteam` in its language packs, and Canvas's export of groups.
_GROUP = ("Group", "Gruppe", "Groupe", "Grupo", "Group name", "Team")


class Roster:
    """Every search is exact, but for case and accents. Nothing is found for being similar."""

    def __init__(
        self,
        sheet: Sheet,
        students: Sequence[Student],
        system: str | None,
        is_gradebook: bool = False,
    ) -> None:
        self.path, self.encoding = sheet.path, sheet.encoding
        self.students, self.system = students, system
        self.is_gradebook = is_gradebook
        """It was named for its scores, so it may lack the ids that the class was told to type."""
        self._group_column = sheet.column(*_GROUP)
        self._index: dict[tuple[str, str], dict[int, Student]] = defaultdict(dict)
        for student in students:
            keys = {
                "system": [student.system_id],
                "id": [_id_key(text) for text in ids_of(student)],
                "name": _name_keys(student.name),
                "group": [_letters(self.group_of(student))],
            }
            for kind, values in keys.items():
                for value in filter(None, values):
                    self._index[kind, value][student.row.line] = student

    def called(self, text: str) -> list[Student]:
        """By an id, a login or an address, or else by name."""
        return self._find("id", [_id_key(text)]) or self.named(text)

    def named(self, name: str) -> list[Student]:
        return self._find("name", _name_keys(name))

    def group_of(self, student: Student) -> str:
        return student.row[self._group_column]

    def team(self, name: str) -> list[Student]:
        """The members of the group that Canvas or Moodle has named a download for."""
        # Only group work has groups in Moodle's worksheet. Another list may have them anyway.
        if self.system != "moodle" and self.named(name):
            return []
        members = self._find("group", [_letters(name)])
        # "Team 1.1" and "Team 11" have the same letters.
        if len(set(map(self.group_of, members))) > 1:
            return [student for student in members if self.group_of(student) == name]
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
        own = next((text for text in student.ids if self.called(text) == [student]), "")
        return {kind: text for kind, text in [("id", own), ("name", student.name)] if text}

    def _find(self, kind: str, keys: Iterable[str]) -> list[Student]:
        found = {line: s for key in keys for line, s in self._index.get((kind, key), {}).items()}
        return [found[line] for line in sorted(found)]


def roster_of(gradebook: Gradebook) -> Roster:
    return Roster(gradebook.sheet, gradebook.students, gradebook.system, is_gradebook=True)


def ids_of(student: Student) -> list[str]:
    """An address counts with and without its domain."""
    return list(dict.fromkeys(key for text in student.ids for key in (text, text.split("@")[0])))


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
    bare = "".join(text.split())
    return bare.lstrip("0") if bare.isdecimal() else bare.casefold()


def _letters(name: str) -> str:
    return folded(name).replace(" ", "")


def _name_keys(name: str) -> list[str]:
    """Its letters run together, as Canvas writes them, starting from each of its words."""
    words = folded(name).split()[:12]
    return ["".join(words[start:] + words[:start]) for start in range(len(words))]
