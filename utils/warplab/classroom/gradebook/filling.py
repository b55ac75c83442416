"""Write the copy, and tell the teacher everything that it does not say."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path

from warplab.classroom.gradebook.layout import Gradebook
from warplab.classroom.gradebook.matching import for_each_member, match_students
from warplab.classroom.records import Submission
from warplab.classroom.sheets.reading import SheetError, as_text, parse_number
from warplab.wording import counted

# Canvas's marks for a student who is excused, or who was not set the assignment.
_EXEMPT = ("ex", "excused", "n/a")
_OWN_COMMENT = re.compile(r"\[Grading: [^\[\]]*\]")


@dataclass
class Filled:
    path: Path
    column: str
    count: int = 0
    warnings: list[str] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)
    """Submissions that have no row."""
    absent: list[str] = field(default_factory=list)
    """Rows that have no submission."""
    left: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)

    def lines(self) -> list[str]:
        done = f"{self.path}: {counted(self.count, 'score')} filled in under {self.column!r}."
        lines = [done, *self.warnings]
        for heading, entries in [
            ("Unmatched submissions, whose scores are not in the copy", self.unmatched),
            ("Students with no matched submission, left as they were", self.absent),
            ("Matched, but left as they were", self.left),
            ("Earlier scores that the copy replaces", self.replaced),
        ]:
            if entries:
                lines += [f"{heading}:", *(f"  {entry}" for entry in entries)]
        return lines


def fill_gradebook(
    gradebook: Gradebook,
    scores: Sequence[tuple[Submission, float]],
    max_score: float,
    path: Path,
    comments: Mapping[str, str] | None = None,
) -> Filled:
    """`comments` has plain text, by student, for Moodle's comment column."""
    sheet, column = gradebook.sheet, gradebook.column
    if path.exists() and path.samefile(sheet.path):
        raise SheetError(f"{path} is the exported gradebook itself. Give the copy another name.")
    filled = Filled(path, sheet.header[column])
    if gradebook.factor != 1:
        filled.warnings.append(
            f"They are scaled from {max_score:g} to {gradebook.points:g} points."
        )
    elif gradebook.points != max_score:
        filled.warnings.append(f"They are out of {max_score:g} points, and are not scaled.")
    decimal_mark = _decimal_mark(gradebook)
    scores = [(each, score) for work, score in scores for each in for_each_member(work)]
    matches = match_students(gradebook.roster, [submission for submission, _ in scores])
    values, matched = {}, set()
    for (submission, score), student in zip(scores, matches, strict=True):
        if isinstance(student, str):
            filled.unmatched.append(f"{submission.student}, with {score:g} points: {student}")
            continue
        matched.add(student)
        before = student.row[column]
        if submission.outcome != "graded" and not score:
            filled.left.append(f"{student}: not graded ({submission.outcome})")
        elif student.is_locked or before.casefold() in _EXEMPT:
            why = "is locked" if student.is_locked else f"says {before}"
            filled.left.append(f"{student}, with {score:g} points: the gradebook {why}")
        else:
            score *= gradebook.factor
            filled.count += 1
            comment = (comments or {}).get(submission.student)
            if comment and gradebook.comment_column is not None:
                earlier = student.row[gradebook.comment_column]
                values[student.row.line, gradebook.comment_column] = _with_comment(earlier, comment)
            if parse_number(before) != round(score, 2):
                value = f"{score:.2f}".replace(".", decimal_mark)
                values[student.row.line, column] = value
                if before not in ("", "-"):
                    filled.replaced.append(f"{student}: {before} becomes {value}")
    filled.absent = [str(s) for s in gradebook.roster.students if s not in matched]
    if filled.unmatched and not sheet.encoding.startswith("utf"):
        filled.warnings.append(
            f"{sheet.path} was read as {sheet.encoding}. If names look wrong below, "
            "give its encoding with --gradebook-encoding."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(sheet.with_cells(values))
    return filled


def _with_comment(earlier: str, comment: str) -> str:
    """What the teacher wrote in Moodle stays. What an earlier import put there is replaced."""
    # Moodle takes the cell as HTML, so character references serve in any encoding.
    html = escape(comment, quote=False).encode("ascii", "xmlcharrefreplace").decode()
    html = "<br>".join(html.splitlines()).replace("[", "&#91;").replace("]", "&#93;")
    return as_text(f"{_OWN_COMMENT.sub('', earlier).strip()} [Grading: {html}]".lstrip())


def _decimal_mark(gradebook: Gradebook) -> str:
    """As in the assignment's column, or else in the others, or else as the delimiter implies."""
    rows = gradebook.sheet.rows
    own = [row[gradebook.column] for row in rows]
    for cell in [*own, *(cell for row in rows for cell in row.cells)]:
        if match := re.fullmatch(r"-?\d+([.,])\d{1,2}(\d{2,})?( ?%)?", cell):
            return match[1]
    return "," if gradebook.sheet.delimiter == ";" else "."
