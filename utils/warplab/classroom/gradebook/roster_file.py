"""Read a roster: an export from Canvas or Moodle, a table of the teacher's own, or a bare list."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from warplab.classroom.gradebook.layout import Gradebook, is_heading, roster_in
from warplab.classroom.gradebook.roster import Roster, Student
from warplab.classroom.grading.results_folder import ROSTER
from warplab.classroom.sheets.reading import Row, SheetError, folded, read_sheet

_NAMES = ("Name", "Student name")
_ID_HEADING = re.compile(
    r"((student|user|login|net|sis|canvas user) ?)?ids?"
    r"|student (no|number)|logins?|e ?mail( address)?"
)


def roster_for(out: Path, named: Roster | None, gradebook: Gradebook | None) -> Roster | None:
    """A run without the option must not score what the last run refused.

    So it is the roster that is named, or was named last, and else this gradebook or the last.
    """
    last = ROSTER.read(out)
    if named or not last or (gradebook and last["is_gradebook"]):
        return named or (gradebook.roster if gradebook else None)
    if not (path := Path(last["path"])).is_file():
        options = "--gradebook or --roster" if last["is_gradebook"] else "--roster"
        raise ValueError(
            f"The last grading told who is who from {path}, which is gone. Say where it is now"
            f" with {options}."
        )
    if last["is_gradebook"]:
        return replace(read_roster(path, last["encoding"]), is_gradebook=True)
    return read_roster(path)


def remember_roster(out: Path, roster: Roster) -> None:
    path = str(roster.path.resolve())
    ROSTER.write(out, path=path, encoding=roster.encoding, is_gradebook=roster.is_gradebook)


def read_roster(path: Path, encoding: str | None = None) -> Roster:
    expected = "a line for each student, with an id or a name"
    try:
        sheet = read_sheet(path, _has_headings, expected, encoding)
    except SheetError:
        sheet = read_sheet(path, any, expected, encoding)
        bare = [_without_headings(row) for row in (sheet.header, *sheet.rows)]
        return Roster(path, bare)
    ids = [cell for cell in sheet.header.cells if _ID_HEADING.fullmatch(folded(cell))]
    roster = roster_in(sheet, _NAMES, ids)
    students, system = roster.students, roster.system
    # In a table of the teacher's own, "ID" is the school's number and not Canvas's.
    has_points = any(folded(row[0]) == "points possible" for row in sheet.rows[:3])
    if system == "canvas" and not has_points and sheet.column("SIS Login ID") is None:
        system, students = None, [replace(student, system_id="") for student in students]
    if not any(student.ids for student in students) and system is None:
        # Under the heading "Student" there may be names, or ids.
        students = [s if " " in s.name else replace(s, ids={"": s.name}) for s in students]
    return replace(roster, students=students, system=system)


def _has_headings(cells: Sequence[str]) -> bool:
    return any(
        is_heading(cell) or cell in map(folded, _NAMES) or _ID_HEADING.fullmatch(cell)
        for cell in cells
    )


def _without_headings(row: Row) -> Student:
    """A cell of one word is an id. A name has a space, or else fills cells of letters alone."""
    cells = [cell for cell in row.cells if cell]
    words = [cell for cell in cells if not re.search(r"[\d@]", cell)]
    name = next((cell for cell in words if " " in cell), " ".join(words))
    ids = [cell for cell in cells if " " not in cell]
    ids.sort(key=words.__contains__)
    return Student(row, name, {str(place): text for place, text in enumerate(ids)})
