"""Read a roster: an export from Canvas or Moodle, a table of the teacher's own, or a bare list."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from warplab.atomic_write import write_whole
from warplab.classroom.gradebook.layout import Gradebook, Student, is_heading, list_students
from warplab.classroom.gradebook.roster import Roster, roster_of
from warplab.classroom.grading.results_folder import STORE, read_record
from warplab.classroom.sheets.reading import Row, SheetError, folded, read_sheet

FORMAT_VERSION = 1
_RECORD = Path(STORE, "roster.json")
_NAMES = ("Name", "Student name")
_ID_HEADING = re.compile(
    r"((student|user|login|net|sis|canvas user) ?)?ids?"
    r"|student (no|number)|logins?|e ?mail( address)?"
)


def roster_for(out: Path, named: Roster | None, gradebook: Gradebook | None) -> Roster | None:
    """A run without the option must not score what the last run refused.

    So it is the roster that is named, or was named last, and else this gradebook or the last.
    """
    if named:
        return named
    last = read_record(out / _RECORD, FORMAT_VERSION)
    if last and not last["is_gradebook"]:
        if not Path(last["path"]).is_file():
            raise ValueError(
                f"The last grading took its roster from {last['path']}, which is gone. Say where"
                " it is now with --roster."
            )
        return read_roster(Path(last["path"]))
    if gradebook:
        return roster_of(gradebook)
    if not last:
        return None
    if not Path(last["path"]).is_file():
        raise ValueError(
            f"The last grading told who is who from {last['path']}, which is gone. Name an export"
            " again with --gradebook, or a class list with --roster."
        )
    roster = read_roster(Path(last["path"]), last["encoding"])
    roster.is_gradebook = True
    return roster


def remember_roster(out: Path, roster: Roster) -> None:
    record = {
        "format": FORMAT_VERSION,
        "path": str(roster.path.resolve()),
        "encoding": roster.encoding,
        "is_gradebook": roster.is_gradebook,
    }
    write_whole(out / _RECORD, json.dumps(record).encode())


def read_roster(path: Path, encoding: str | None = None) -> Roster:
    expected = "a line for each student, with an id or a name"
    try:
        sheet = read_sheet(path, _has_headings, expected, encoding)
    except SheetError:
        sheet = read_sheet(path, any, expected, encoding)
        bare = [_without_headings(row) for row in (sheet.header, *sheet.rows)]
        return Roster(replace(sheet, header=replace(sheet.header, cells=[])), bare, None)
    ids = [cell for cell in sheet.header.cells if _ID_HEADING.fullmatch(folded(cell))]
    students, system = list_students(sheet, more_names=_NAMES, more_ids=ids)
    # In a table of the teacher's own, "ID" is the school's number and not Canvas's.
    has_points = any(folded(row[0]) == "points possible" for row in sheet.rows[:3])
    if system == "canvas" and not has_points and sheet.column("SIS Login ID") is None:
        system, students = None, [replace(student, system_id="") for student in students]
    if not any(student.ids for student in students) and system is None:
        # Under the heading "Student" there may be names, or ids.
        students = [replace(s, ids=[s.name] * (" " not in s.name)) for s in students]
    return Roster(sheet, students, system)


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
    return Student(row, name, [cell for cell in cells if " " not in cell], "", None, False)
