"""Read a gradebook or a roster: its students, and which column is the assignment's."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from warplab.classroom.gradebook import moodle
from warplab.classroom.gradebook.roster import VARIANT_ID, Roster, Student
from warplab.classroom.sheets.reading import (
    Row,
    Sheet,
    SheetError,
    folded,
    parse_number,
    read_sheet,
)

# Canvas's headings are always English. Moodle's follow the teacher's language.
_FULL_NAME = ("Student", "Full name", "Vollständiger Name", "Nom complet", "Nombre completo")
_FIRST_NAME = ("First name", "FirstName", "Vorname", "Prénom", "Nombre")
_LAST_NAME = (
    *("Last name", "LastName", "Surname", "Nachname", "Nom de famille", "Nom", "Apellido(s)"),
    *("Apellidos", "Name", "Student name"),
)
_IDS = (
    *("ID", "SIS User ID", "SIS Login ID", "Integration ID", "ID number", "Username", "Email"),
    *("Email address", "ID-Nummer", "Matrikelnummer", "Anmeldename", "E-Mail-Adresse"),
    *("Numéro d'identification", "Adresse de courriel", "Número de ID", "Dirección de correo"),
    *("Nom d'utilisateur", "Nombre de usuario", VARIANT_ID),
)
# As teachers head tables of their own, after `folded`.
_OTHER_ID = re.compile(
    r"((student|user|login|net|sis|canvas user) ?)?ids?"
    r"|student (no|number)|logins?|e ?mail( address)?"
)
_PARTICIPANT = ("Identifier", "Identifiant", "Identificador", "ID")
_GRADE = ("Grade", "Bewertung", "Note", "Calificación")
_MAXIMUM = ("Maximum grade", "Bestwertung", "Note maximale", "Calificación máxima")
_NEVER_SCORES = ("Section", "Root Account", "Institution", "Department", "Group", "Status")
# Moodle's string `submissionteam` in its language packs, and Canvas's export of groups.
_GROUP = ("Group", "Gruppe", "Groupe", "Grupo", "Group name", "Team")


@dataclass(frozen=True)
class Gradebook:
    sheet: Sheet
    column: int
    roster: Roster
    points: float | None
    """What the assignment is worth there, if that is known."""
    comment_column: int | None = None
    factor: float = 1
    """For each score."""


def read_gradebook(
    path: Path, title: str, column: str | None = None, encoding: str | None = None
) -> Gradebook:
    """The column is the one that `column` names, or else the one with the assignment's title."""
    expected = (
        'Canvas\'s "Student" and "ID", Moodle\'s "First name" and "Last name", '
        'or the "Identifier" and "Grade" of its grading worksheet'
    )
    sheet = read_sheet(path, _is_header, expected, encoding)
    points_row = next((row for row in sheet.rows if _is_points_row(row)), None)
    grade, is_worksheet = sheet.column(*_GRADE), _is_worksheet(sheet)
    if is_worksheet and grade is not None and column is None:
        chosen = grade
    else:
        chosen = _choose_column(sheet, points_row, column or title)
    roster = replace(_roster_in(sheet), is_gradebook=True)
    maximum = sheet.column(*_MAXIMUM)
    cells = [points_row[chosen]] if points_row else [row[maximum] for row in sheet.rows]
    points = next(filter(None, map(parse_number, cells)), None)
    comments = sheet.column(*moodle.COMMENTS) if is_worksheet else _feedback_column(sheet, chosen)
    return Gradebook(sheet, chosen, roster, points, comments)


def _roster_in(sheet: Sheet) -> Roster:
    participant, is_worksheet = sheet.column(*_PARTICIPANT), _is_worksheet(sheet)
    number = participant if is_worksheet else sheet.column("ID")
    system = None if number is None else "moodle" if is_worksheet else "canvas"
    more_ids = [cell for cell in sheet.header.cells if _OTHER_ID.fullmatch(folded(cell))]
    id_columns = {heading: sheet.column(heading) for heading in (*_IDS, *more_ids)}
    full = sheet.column(*_FULL_NAME)
    names = [sheet.column(*_FIRST_NAME), sheet.column(*_LAST_NAME)] if full is None else [full]
    group, changeable = sheet.column(*_GROUP), sheet.column(*moodle.CHANGEABLE)
    status = sheet.column(*moodle.STATUS) if is_worksheet else None
    students = []
    for row in sheet.rows:
        name = " ".join(filter(None, (row[column] for column in names)))
        ids = {
            heading: _whole(row[column]) for heading, column in id_columns.items() if row[column]
        }
        # The worksheet writes "Participant 123", with the word in the teacher's language.
        system_id = _whole(row[number])
        if is_worksheet:
            system_id = "".join(re.findall(r"\d+$", system_id))
        if (name or ids or system_id) and not _is_points_row(row):
            is_locked = moodle.says_no(row[changeable])
            is_late = moodle.says_late(row[status])
            students.append(Student(row, name, ids, system_id, row[group], is_locked, is_late))
    if not students:
        raise SheetError(f"{sheet.path} lists no student under its headings.")
    return Roster(sheet.path, students, system, sheet.encoding)


def read_roster(path: Path, encoding: str | None = None) -> Roster:
    """From an export of Canvas or Moodle, a table of the teacher's own, or a bare list."""
    expected = "a line for each student, with an id or a name"
    try:
        sheet = read_sheet(path, _is_roster_header, expected, encoding)
    except SheetError:
        sheet = read_sheet(path, any, expected, encoding)
        return Roster(path, [_without_headings(row) for row in (sheet.header, *sheet.rows)])
    roster = _roster_in(sheet)
    students, system = roster.students, roster.system
    # In a table of the teacher's own, "ID" is the school's number and not Canvas's.
    has_points = any(map(_is_points_row, sheet.rows[:3]))
    if system == "canvas" and not has_points and sheet.column("SIS Login ID") is None:
        system, students = None, [replace(student, system_id="") for student in students]
    if not any(student.ids for student in students) and system is None:
        # Under the heading "Student" there may be names, or ids.
        students = [s if " " in s.name else replace(s, ids={"": s.name}) for s in students]
    return replace(roster, students=students, system=system)


def _is_roster_header(cells: Sequence[str]) -> bool:
    headings = set(map(folded, (*_FULL_NAME, *_FIRST_NAME, *_LAST_NAME, *_IDS, *_PARTICIPANT)))
    return any(cell in headings or _OTHER_ID.fullmatch(cell) for cell in cells)


def _without_headings(row: Row) -> Student:
    """A cell of one word is an id. A name has a space, or else fills cells of letters alone."""
    cells = [cell for cell in row.cells if cell]
    words = [cell for cell in cells if not re.search(r"[\d@]", cell)]
    name = next((cell for cell in words if " " in cell), " ".join(words))
    ids = sorted((cell for cell in cells if " " not in cell), key=words.__contains__)
    return Student(row, name, {str(place): text for place, text in enumerate(ids)})


def _is_worksheet(sheet: Sheet) -> bool:
    return None not in (sheet.column(*names) for names in (_PARTICIPANT, _GRADE, _MAXIMUM))


def scaled(
    gradebook: Gradebook, max_score: float, scale: bool | None = None, maximum: float | None = None
) -> Gradebook:
    """Points that differ from ours stop the run, unless the teacher says whether to `scale`.

    `maximum` is for an export that does not state its points.
    """
    path, heading = gradebook.sheet.path, gradebook.sheet.header[gradebook.column]
    points = gradebook.points or maximum
    if not points:
        # Otherwise 8 of 10 could be imported as 8 of 100.
        if scale or (scale is None and moodle.is_shown_as(heading, moodle.POINTS)):
            raise SheetError(
                f"{path} does not say how many points {heading!r} has, so the scores cannot be"
                " scaled. Give the maximum grade from its settings, as in --gradebook-max 100."
            )
        return gradebook
    theirs = f"{path} gives {heading!r} {points:g} points"
    if maximum and not math.isclose(points, maximum, abs_tol=0.005):
        raise SheetError(
            f"{theirs}, not the {maximum:g} of --gradebook-max. Use --gradebook-scale in its place."
        )
    differ = not math.isclose(points, max_score, abs_tol=0.005)
    if differ and scale is None and not maximum:
        raise SheetError(
            f"{theirs}, but the assignment has {max_score:g}. Add --gradebook-scale to bring the"
            f" scores to {points:g}, or --no-gradebook-scale to enter them as they are."
        )
    factor = points / max_score if differ and max_score and scale is not False else 1
    return replace(gradebook, points=points, factor=factor)


def _feedback_column(sheet: Sheet, points: int) -> int | None:
    """Moodle exports an item's feedback after its points, so a namesake's is never nearer."""
    title = _titles(sheet.header[points])[1]
    for column, heading in enumerate(sheet.header.cells[points + 1 :], points + 1):
        if _titles(heading)[1] == title and moodle.is_shown_as(heading, moodle.FEEDBACK):
            return column
    return None


def _is_header(cells: Sequence[str]) -> bool:
    def has(*headings: str) -> bool:
        return any(folded(heading) in cells for heading in headings)

    return (
        (has(*_FULL_NAME) and has(*_IDS, *_PARTICIPANT))
        or (has(*_FIRST_NAME) and has(*_LAST_NAME))
        or (has(*_PARTICIPANT) and has(*_GRADE))
    )


def _whole(cell: str) -> str:
    """A spreadsheet that takes an id for a number may give it decimals."""
    return re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", cell)


def _is_points_row(row: Row) -> bool:
    return "points possible" in map(folded, row.cells[:8])


def _choose_column(sheet: Sheet, points_row: Row | None, wanted: str) -> int:
    about_students = {*_FULL_NAME, *_FIRST_NAME, *_LAST_NAME, *_IDS, *_NEVER_SCORES}
    excluded = {"", *map(folded, about_students)}
    headings = {
        column: heading
        for column, heading in enumerate(sheet.header.cells)
        if folded(heading) not in excluded
        and not (points_row and folded(points_row[column]) == "read only")
        and not moodle.is_shown_as(heading, moodle.NOT_POINTS)
    }
    words = _words(wanted)
    for fits in (
        lambda heading: heading == wanted.strip(),
        lambda heading: words in map(_words, _titles(heading)),
        lambda heading: words.strip() and words in _words(_titles(heading)[1]),
    ):
        found = [column for column, heading in headings.items() if fits(heading)]
        if len(found) == 1:
            return found[0]
        if found:
            listed = ", ".join(repr(headings[column]) for column in found)
            raise SheetError(
                f"{sheet.path} has {len(found)} columns that could be {wanted!r}: {listed}. "
                "Name one with --gradebook-column."
            )
    listed = ", ".join(map(repr, headings.values())) or "none"
    raise SheetError(
        f"{sheet.path} has no column of points for {wanted!r}. It has: {listed}. Name one with "
        "--gradebook-column, or create the assignment and export again, as points."
    )


def _titles(heading: str) -> list[str]:
    """It whole, without Canvas's "(123)" or Moodle's "(Real)", and without "Assignment: "."""
    bare = re.sub(r"\([^()]*\)$", "", heading)
    return [heading, bare, bare.partition(":")[2] or bare]


def _words(title: str) -> str:
    """Spaced so that "Lab 07" equals "lab7", and is no part of "Lab 70" or "Lab 7.1"."""
    joined = re.sub(r"(?<=\d)\.(?=\d)", "point", title)
    words = re.findall(r"\d+(?:point\d+)*|[^\d ]+", folded(joined))
    return f" {' '.join(word.lstrip('0') or '0' for word in words)} "
