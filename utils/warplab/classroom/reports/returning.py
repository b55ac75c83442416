"""Feedback in the forms that Canvas and Moodle take back: a zip of pages, and a comment."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from nbformat import v4

from warplab.atomic_write import write_whole
from warplab.classroom.gradebook.roster import Roster
from warplab.classroom.reports.grades import Grade, number
from warplab.classroom.reports.pages import joined_words
from warplab.colab.wheel import zipped
from warplab.wording import counted

_UPLOAD = {"canvas": "Re-Upload Submissions", "moodle": "Upload feedback files in a zip"}
_PAGE = "feedback.html"


class _NotSent(Exception):
    """Says why a page stays out of the zip."""


def comment_on(grade: Grade) -> str:
    """The page's table of points and the teacher's comment, as plain text."""
    points, manual = grade.points, grade.manual
    parts = [
        f"{name}: not marked yet"
        if name in grade.unmarked
        else f"{name}: {number(points.get(name, 0))} of {number(most)}"
        for name, most in grade.assignment.worth.items()
    ]
    if manual.late_penalty_percent:
        parts.append(f"late penalty: {number(manual.late_penalty_percent)}%")
    if manual.adjustment:
        parts.append(f"adjustment: {number(manual.adjustment)}")
    total = f"{number(grade.score)} of {number(grade.max_score)} points"
    return f"{total} ({', '.join(parts)}). {manual.comment}".strip()


def write_feedback_zips(
    out: Path, grades: Sequence[Grade], roster: Roster | None = None
) -> list[str]:
    """One for each system that the work came from. Gives what to tell the teacher."""
    said = []
    for system, entry in (("canvas", _for_canvas), ("moodle", _for_moodle)):
        path = out / f"feedback-{system}.zip"
        path.unlink(missing_ok=True)
        ids = Counter(grade.identifiers.get(system) for grade in grades)
        if not any(ids):
            continue
        pages, left_out = {}, []
        for grade in grades:
            try:
                _refuse_if_in_doubt(grade, system, ids, roster)
                page = (out / "feedback" / grade.page).read_bytes()
                name, data = entry(grade, grade.identifiers[system], page)
                pages[name] = data
            except _NotSent as why:
                left_out.append(f"  feedback/{grade.page}: {why}")
        if pages:
            write_whole(path, zipped(pages))
            count = counted(len(pages), "page")
            said.append(f'{path} has {count}, for {system.title()}\'s "{_UPLOAD[system]}".')
        if left_out:
            said += [f"These pages cannot go to {system.title()} in a zip:", *left_out]
    return said


def _refuse_if_in_doubt(
    grade: Grade, system: str, ids: Counter[str | None], roster: Roster | None
) -> None:
    if not (system_id := grade.identifiers.get(system)):
        raise _NotSent(f"the file's name has no number from {system.title()}")
    if ids[system_id] > 1:
        raise _NotSent(f"other work has the number {system_id} too")
    if system == "moodle":
        _refuse_if_anothers_number(grade, system_id, roster)
    # The slip may be the teacher's, and the page would announce a 0 that the gradebook lacks.
    if grade.is_undecided:
        raise _NotSent("its score is yours to settle first")


def _refuse_if_anothers_number(grade: Grade, system_id: str, roster: Roster | None) -> None:
    """Moodle gives a page under a group's number to each member (get_participant_mapping).

    Versions without that function give it to the participant who has that number, if any.
    """
    members = [member.get("moodle") for member in grade.result.submission.members]
    if not roster or roster.system != "moodle":
        if members:
            raise _NotSent("a group's page needs Moodle's grading worksheet as --roster")
    elif not members:
        if not roster.owners(grade.identifiers):
            raise _NotSent(f"{roster.path.name} has no student of this name and number")
    elif system_id not in members and roster.owners({"moodle": system_id}):
        raise _NotSent(f"some versions of Moodle would show it to participant {system_id}")


def _for_moodle(grade: Grade, participant: str, page: bytes) -> tuple[str, bytes]:
    """By is_valid_filename_for_import, in Moodle's mod/assign/feedback/file/importziplib.php."""
    if f"_{participant}_assignsubmission_" not in grade.result.submission.source:
        raise _NotSent("the file's name has no number from Moodle")
    return f"{_label(grade)}_{participant}_assignsubmission_file_{_PAGE}", page


def _for_canvas(grade: Grade, user: str, page: bytes) -> tuple[str, bytes]:
    """By infer_comment_context_from_filename, in Canvas's app/models/abstract_assignment.rb.

    It wants the number of a file that the student handed in, and gives ours that file's name.
    """
    sources = re.split(rf"(?<![^/_ ]){re.escape(user)}_(?=\d+_)", grade.result.submission.source)
    owner = user if user.startswith("anon_") else f"{_label(grade)}_{user}"
    for source in sources[1:]:
        if found := re.match(r"(\d+)_[^/]*?\.(ipynb|zip)(?:/|, |$)", source, re.IGNORECASE):
            kind = found[2].lower()
            data = zipped({_PAGE: page}) if kind == "zip" else _as_notebook(page)
            return f"{owner}_{found[1]}_feedback.{kind}", data
    raise _NotSent("Canvas would name it after a file that is neither a notebook nor a zip")


def _label(grade: Grade) -> str:
    """Both systems split a name at underscores, and look for numbers in it."""
    return "for-" + joined_words(grade.page.removesuffix(".html"), "-")


def _as_notebook(page: bytes) -> bytes:
    head, _, body = page.decode().partition("<body>")
    # Jupyter would show the head's title as text.
    html = head[head.index("<style>") :] + body.rpartition("</body>")[0]
    cell = v4.new_code_cell(
        "# The feedback on your work is below. There is nothing to run.",
        outputs=[v4.new_output("display_data", {"text/html": html})],
    )
    return str(v4.writes(v4.new_notebook(cells=[cell]))).encode()
