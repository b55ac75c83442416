"""Hold the id in a notebook against the name of its file, and against the roster."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from warplab.classroom.assignment import Assignment
from warplab.classroom.gradebook.layout import Student
from warplab.classroom.gradebook.roster import Roster, ids_of
from warplab.classroom.submissions.files import Parts
from warplab.classroom.submissions.names import names_the_work, stem_of, without_copy_marks
from warplab.classroom.variants.draw import normal_id

_YEAR = re.compile(r"(19|20)\d\d")


def names_in(parts: Parts) -> list[list[str]]:
    """For a file and then each folder around it: its whole name, and words that may be ids."""
    folders = [re.sub(r"(?i)\.zip$", "", part) for part in reversed(parts[:-1])]
    names = [without_copy_marks(name) for name in (stem_of(parts[-1]), *folders)]
    return [
        [name, *filter(_may_be_id, re.split(r"[\s_.,()-]+", name))]
        for name in names
        if not names_the_work(name)
    ]


def _may_be_id(word: str) -> bool:
    return len(word) > 3 and not _YEAR.fullmatch(word) and not names_the_work(word)


def students_in(parts: Parts, roster: Roster) -> tuple[str, list[Student]]:
    """The innermost name on a file's path that is on the roster, and whom it may stand for."""
    for whole, *words in names_in(parts):
        found = [(text, roster.called(text)) for text in (whole, *words)]
        if named := [(text, students) for text, students in found if students]:
            by_line = {s.row.line: s for _, students in named for s in students}
            return named[0] if named[0][0] == whole else (named[0][0], list(by_line.values()))
    return "", []


def _shape(student_id: str) -> str:
    return re.sub(r"[^\W\d]", "a", re.sub(r"\d", "9", normal_id(student_id)))


class TypedIds:
    """What a class has typed shows which kind of id it was told to use."""

    def __init__(self, typed: Iterable[str], assignment: Assignment, roster: Roster | None) -> None:
        self._typed = set(map(normal_id, typed))
        self._shapes = Counter(map(_shape, self._typed))
        self._assignment = assignment
        self.draw_variants = bool(assignment.for_student(None).variants)
        self.are_held = self.draw_variants and roster is not None
        """Whether an id must be on the roster: a variant is drawn from it."""
        if roster and roster.is_gradebook:
            listed = {normal_id(text) for s in roster.students for text in ids_of(s)}
            shapes = set(map(_shape, listed))
            fitting = sum(
                bool(roster.called(text))
                or _shape(text) in shapes
                or any(len(each) > 3 and each in text for each in listed)
                for text in self._typed
            )
            self.are_held &= bool(listed) and 2 * fitting >= len(self._typed)

    def other_id(self, name: str, typed: str) -> str | None:
        """With no roster to ask: the id in a file's name, if the notebook holds a different one."""
        own, found = normal_id(typed), names_in((f"{name}.ipynb",))
        words = found[0] if found else []
        if any(normal_id(word).lstrip("0") == own.split("@")[0].lstrip("0") for word in words):
            return None
        for place, word in enumerate(words):
            text, digits = normal_id(word), len(re.findall(r"\d", word))
            if text in self._typed and text != own and (digits or not place):
                return word
            # A word further on is more often the course's code or a date.
            if not normal_id(name).startswith(text) or _YEAR.fullmatch(text):
                continue
            is_alike = re.sub(r"\d", "9", text) == re.sub(r"\d", "9", own) and text != own
            has_its_shape = not place and digits > 3 and _shape(text) == _shape(own)
            if has_its_shape or (is_alike and (digits > 3 or not text.isdecimal())):
                return word
            if digits > 2 and text in own and not self._draw_alike(text, own):
                return word
        return None

    def usual_id(self, student: Student) -> str:
        """Of a student's ids, the one of the kind that the class uses."""
        ids = [*ids_of(student), student.name]
        return max(ids, key=lambda text: (self._shapes[_shape(text)], text != student.system_id))

    def is_own(self, typed: str, students: Sequence[Student], group: str = "") -> bool:
        """Exactly, since each other spelling is another draw. The same draw does no harm."""
        own, spellings = normal_id(typed), {group}
        for student in students:
            last, _, first = student.name.partition(",")
            spellings |= {*ids_of(student), student.name, first + last}
        # A spreadsheet drops the zeros in front. The class shows how many digits an id has.
        alike = self._shapes[_shape(own)]
        if alike > 1 and 2 * alike >= len(self._typed):
            spellings |= {text.zfill(len(own)) for text in spellings if text.isdecimal()}
        return own in map(normal_id, spellings) or any(
            self._draw_alike(typed, self.usual_id(student)) for student in students
        )

    def _draw_alike(self, one: str, other: str) -> bool:
        return self._assignment.for_student(one) == self._assignment.for_student(other)
