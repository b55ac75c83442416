"""The teacher's own file of manual marks and late penalties. Grading only ever reads it."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from warplab.classroom.assignment import Assignment
from warplab.classroom.reports.grades import Grade, ManualMarks, csv_text, number
from warplab.classroom.sheets.reading import (
    Row,
    Sheet,
    SheetError,
    folded,
    parse_number,
    read_sheet,
)

FORMAT_VERSION = 1
_PENALTY = "late_penalty_percent"
_OWN_COLUMNS = ("student", _PENALTY, "adjustment", "comment")
_VERSION_HEADING = re.compile(r"warplab format (\d+)")
# From the strictest to the loosest. A spreadsheet drops the leading zeros of an id.
_SPELLINGS: Sequence[Callable[[str], str]] = (str.strip, lambda name: folded(name).lstrip("0"))


@dataclass(frozen=True)
class Entry:
    line: int
    student: str
    marks: ManualMarks


@dataclass(frozen=True)
class MarksFile:
    path: Path
    entries: Sequence[Entry] = ()
    notices: Sequence[str] = ()

    def applied_to(self, grades: Sequence[Grade]) -> tuple[list[Grade], list[str]]:
        """The grades with their manual marks, and what could not be applied."""
        find, notices = _finder(grades), list(self.notices)
        by_page: dict[str, Entry] = {}
        for entry in self.entries:
            where = f"{self.path}, line {entry.line}"
            match find(entry):
                case [grade] if grade.page in by_page:
                    raise SheetError(
                        f"{where}: {grade.student!r} has marks on line {by_page[grade.page].line}"
                        " too. Keep one row for each student."
                    )
                case [grade]:
                    by_page[grade.page] = entry
                case []:
                    notices.append(
                        f"{where}: no submission is from {entry.student!r}, so the row is not used."
                    )
                case several:
                    notices.append(
                        f"{where}: {entry.student!r} could be any of {len(several)} students, so"
                        " the row is not used. Spell it exactly as grades.csv does."
                    )
        marked = [
            replace(grade, manual=by_page[grade.page].marks) if grade.page in by_page else grade
            for grade in grades
        ]
        return marked, notices


def _finder(grades: Sequence[Grade]) -> Callable[[Entry], list[Grade]]:
    by_spelling: dict[tuple[int, str], list[Grade]] = defaultdict(list)
    for grade in grades:
        for rank, spell in enumerate(_SPELLINGS):
            by_spelling[rank, spell(grade.student)].append(grade)
        # A row has the typed id as its name until a roster knows the file's name better.
        if grade.identifiers.keys().isdisjoint(("canvas", "moodle")):
            by_spelling[len(_SPELLINGS), grade.identifiers.get("typed", "")].append(grade)

    def find(entry: Entry) -> list[Grade]:
        for rank, spell in enumerate([*_SPELLINGS, str.strip]):
            found = by_spelling.get((rank, spell(entry.student)))
            if found and spell(entry.student):
                return found
        return []

    return find


def write_template(path: Path, assignment: Assignment, grades: Sequence[Grade]) -> None:
    header = [
        "student",
        *(question.name for question in assignment.questions),
        *_OWN_COLUMNS[1:],
        f"warplab format {FORMAT_VERSION}",
    ]
    rows = [[grade.student] + [""] * (len(header) - 1) for grade in grades]
    # Excel reads accents rightly only after a byte-order mark.
    with path.open("xb") as file:
        file.write(csv_text([header, *rows]).encode("utf-8-sig", "replace"))


def read_marks(path: Path, assignment: Assignment) -> MarksFile:
    sheet = read_sheet(
        path,
        lambda cells: "student" in cells and sum(map(bool, cells)) > 1,
        'a column "student", and one for each question, as in the marks.csv that grading writes',
    )
    worth = assignment.worth
    notices = _check_headings(sheet, [*_OWN_COLUMNS, *worth])
    columns = {name: sheet.column(name) for name in (*_OWN_COLUMNS, *worth)}
    entries = []
    for row in sheet.rows:
        if any(row.cells[len(sheet.header.cells) :]):
            raise SheetError(
                f"{path}, line {row.line} has more cells than there are headings. Put quotes"
                f" around a cell that holds a {sheet.delimiter!r}."
            )
        row, confirmed = _without_confirmations(row, {name: columns[name] for name in worth})
        marks = ManualMarks(
            _points(sheet, row, columns, worth),
            _percent(sheet, row, columns[_PENALTY]),
            sheet.number(row, columns["adjustment"]) or 0,
            row[columns["comment"]],
            confirmed,
        )
        if marks != ManualMarks():
            entries.append(Entry(row.line, row[columns["student"]], marks))
    return MarksFile(path, entries, notices)


def _check_headings(sheet: Sheet, known: Sequence[str]) -> list[str]:
    headings, notices = [folded(cell) for cell in sheet.header.cells], []
    for column, heading in enumerate(headings):
        written, version = sheet.header[column], _VERSION_HEADING.fullmatch(heading)
        if version and int(version[1]) != FORMAT_VERSION:
            raise SheetError(
                f"{sheet.path} is in format {version[1]}, and this warplab reads format"
                f" {FORMAT_VERSION}. Upgrade warplab."
            )
        if heading in map(folded, known):
            if headings.count(heading) > 1:
                raise SheetError(f"{sheet.path} has two columns called {written!r}. Keep one.")
        elif (heading and not version) or any(row[column] for row in sheet.rows):
            notices.append(
                f"{sheet.path}: column {column + 1}, {written!r}, is not used. The known columns"
                f" are {', '.join(known)}."
            )
    return notices


def _without_confirmations(
    row: Row, columns: Mapping[str, int | None]
) -> tuple[Row, dict[str, int]]:
    cells, confirmed = list(row.cells), {}
    for name, column in columns.items():
        if column is not None and (found := re.fullmatch(r"([^!]+)(!+)", row[column])):
            cells[column], confirmed[name] = found[1], len(found[2])
    return replace(row, cells=cells), confirmed


def _points(
    sheet: Sheet, row: Row, columns: Mapping[str, int | None], worth: Mapping[str, float]
) -> dict[str, float]:
    points = {}
    for name, most in worth.items():
        if (given := sheet.number(row, columns[name])) is None:
            continue
        if not 0 <= given <= most:
            raise SheetError(
                f"{sheet.path}, line {row.line}: {name} is worth 0 to {number(most)} points, not"
                f" {number(given)}. A bonus or a deduction goes in the adjustment column."
            )
        points[name] = given
    return points


def _percent(sheet: Sheet, row: Row, column: int | None) -> float | None:
    if not (cell := row[column]):
        return None
    where, percent = f"{sheet.path}, line {row.line}", parse_number(cell.removesuffix("%"))
    if percent is None or not 0 <= percent <= 100:
        raise SheetError(f"{where}: {_PENALTY} must be from 0 to 100, not {cell!r}.")
    # A spreadsheet may save 10% as 0.1.
    if 0 < percent < 1 and not cell.endswith("%"):
        raise SheetError(
            f"{where}: a {_PENALTY} of {cell} may mean {number(100 * percent)}% or"
            f" {number(percent)}%. Write the one that you mean, with its % sign."
        )
    return percent
