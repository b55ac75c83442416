"""The files that earlier runs graded into a folder, so that a run with late work adds to it."""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from warplab.classroom.grading.results_folder import ASSIGNMENT, HANDED_IN, last_rows
from warplab.classroom.records import Notebook, Submission
from warplab.classroom.records_json import as_json, submission_from
from warplab.classroom.sheets.reading import as_text
from warplab.classroom.submissions.names import Owner
from warplab.classroom.submissions.programs import role
from warplab.classroom.submissions.reading import HandIn, patterns_for
from warplab.wording import counted


def earlier_files(out: Path, skip: Sequence[str] = ()) -> list[HandIn]:
    """None from a folder that no assignment has taken: its files were read with wrong settings."""
    if not (record := HANDED_IN.read(out)) or ASSIGNMENT.read(out).keys() == {"format"}:
        return []
    entries = record["handed_in"]
    files = _from_format_1(entries) if record["format"] == 1 else map(_hand_in_from, entries)
    return [file for file in files if not patterns_for(file.parts, skip)]


def merged(earlier: Sequence[HandIn], new: Sequence[HandIn]) -> tuple[list[HandIn], list[HandIn]]:
    """The earlier files that stay, and the new ones with the number of the run that first saw them.

    So work that is read again never displaces later work.
    """
    this_run = 1 + max((file.run for file in earlier), default=-1)
    first_seen = {key: file.run for file in earlier for key in _unchanged(file)}
    # Two notebooks that lie side by side are duplicates, whichever came first.
    runs: dict[Hashable, int] = defaultdict(int)
    replaced: set[Hashable] = set()
    for file in new:
        run = min(first_seen.get(key, this_run) for key in _unchanged(file))
        runs[_slot(file)] = max(runs[_slot(file)], run)
        replaced |= _replaces(file)
        if run != this_run:
            # A file that lay beside this one and is gone was removed to settle a duplicate.
            replaced.add(_slot(file))
    origins = {file.origin for file in new}
    kept = [
        old
        for old in earlier
        if replaced.isdisjoint({_slot(old), *_replaces(old)})
        and not (old.problem and old.origin in origins)
    ]
    return kept, [replace(file, run=runs[_slot(file)]) for file in new]


def _slot(file: HandIn) -> Hashable:
    work = file.notebook and not file.problem and (file.notebook.lab, role(file.notebook))
    return file.origin, file.author, work


def _unchanged(file: HandIn) -> set[Hashable]:
    """Two files that share one of these are one: renamed, or moved."""
    work = _work(file)
    return {(file.origin, file.author, work), (file.owner, file.author, work)}


def _replaces(file: HandIn) -> set[Hashable]:
    """As above, or else changed in its work or in its id."""
    with_any_id = file.origin, file.owner.system and file.source, _work(file)
    return {*_unchanged(file), (file.owner, _slot(file)), with_any_id}


def _work(file: HandIn) -> int:
    """Equal for equal notebooks, also after a teacher has corrected the id in them."""
    if not file.notebook:
        return hash(file.problem)
    lines = (line for cell in file.notebook.code for line in cell.split("\n"))
    code = [line for line in lines if not line.startswith("STUDENT_ID")]
    return hash(as_json([code, file.notebook.explanations]))


def refuse_to_lose_rows(out: Path, rows: Sequence[Submission], skip: Sequence[str]) -> None:
    """For a folder from before work was kept."""
    if (out / HANDED_IN.name).exists():
        return
    known = {as_text(text) for row in rows for text in (row.student, row.source)}
    lost = [
        row["student"]
        for row in last_rows(out)
        if row.get("status") == "graded"
        and row.get("student")
        and known.isdisjoint([row["student"], source := row.get("source") or ""])
        and not any(patterns_for(tuple(each.split("/")), skip) for each in source.split(", "))
    ]
    if lost:
        raise ValueError(
            f"{out} has grades for {counted(len(lost), 'student')} whose work is not in these"
            f" files, such as {lost[0]!r}, and holds no copy of that work. Name the earlier files"
            " too, this once, or drop those students with --forget-earlier."
        )


def _hand_in_from(fields: dict[str, Any]) -> HandIn:
    notebook = fields["notebook"] and Notebook(**fields["notebook"])
    return replace(HandIn(**fields), owner=Owner(**fields["owner"]), notebook=notebook)


def _from_format_1(entries: Sequence[dict[str, Any]]) -> Iterator[HandIn]:
    """It has a submission for each student and run, oldest first."""
    seen: set[Owner] = set()
    for place, entry in enumerate(entries):
        old = submission_from(entry["submission"])
        known, sources = old.identifiers, old.source.split(", ")
        system = next((system for system in ("canvas", "moodle") if system in known), "")
        name = known["name"] if system else old.student
        owner = Owner(system, known.get(system, ""), name, old.is_late)
        # Namesakes who have a number in their name came in the same run.
        run = place if name == old.student or owner in seen else 0
        seen.add(owner)
        origin = entry["origin"].split(os.pathsep)[0]
        file = HandIn(origin, old.source, owner, known.get("typed"), run=run)
        for notebook in old.notebooks:
            source = next((s for s in sources if s.endswith(notebook.name)), old.source)
            typed = notebook.student_id if "typed" in known else None
            yield replace(file, source=source, typed_id=typed, notebook=notebook)
        if old.reason:
            yield replace(file, outcome=old.outcome, problem=old.reason)
