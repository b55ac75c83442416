"""What a results folder remembers between runs. It belongs to one assignment."""

import csv
import json
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from html import unescape
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from warplab.atomic_write import write_whole
from warplab.classroom.assignment import Assignment
from warplab.classroom.gradebook.layout import Gradebook, read_roster
from warplab.classroom.gradebook.roster import Roster
from warplab.classroom.variants import variant_key

STORE = ".results"
IMPORT_FILES = "gradebook-filled.*"


@dataclass(frozen=True)
class Record:
    name: str
    version: int = 1

    def read(self, out: Path) -> dict[str, Any]:
        """Empty if there is none. One that cannot be read stops the run, as grades depend on it."""
        path = out / self.name
        try:
            record: dict[str, Any] = json.loads(path.read_bytes())
            is_newer = record["format"] > self.version
        except FileNotFoundError:
            return {}
        except (ValueError, LookupError, TypeError):
            raise ValueError(
                f"{path} is damaged. Restore it, or grade everything into a new folder, and bring"
                " your marks with --marks."
            ) from None
        if is_newer:
            raise ValueError(f"{path} is in format {record['format']}. Upgrade warplab to read it.")
        return record

    def write(self, out: Path, **fields: object) -> None:
        record = {"format": self.version, **fields}
        text = json.dumps(record, indent=1, ensure_ascii=False, default=asdict)
        write_whole(out / self.name, text.encode(errors="backslashreplace"))


# Whose folder it is. A teacher edits this one to rename the assignment.
ASSIGNMENT = Record("assignment.json")
# Each file as it was read.
HANDED_IN = Record(f"{STORE}/submissions.json", version=2)
# Where the last roster lies.
ROSTER = Record(f"{STORE}/roster.json")
# Where the last marks file lies, and a digest of grades.csv as it was written.
REPORTS = Record(".reports.json")
# For which work each manual mark was given.
MARKED = Record(".marked.json")


@contextmanager
def locked(out: Path) -> Iterator[None]:
    (out / STORE).mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(out / STORE / "lock").acquire(timeout=0)
    except Timeout:
        raise ValueError(f"another run is grading into {out}") from None
    with lock:
        yield


def last_rows(out: Path) -> list[dict[str, str]]:
    """Of the grades.csv that is there now."""
    if not (path := out / "grades.csv").is_file():
        return []
    with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        return list(csv.DictReader(file))


def refuse_if_taken(out: Path, assignment: Assignment) -> None:
    """New points, questions, limits or hints leave an assignment the same one."""
    record = ASSIGNMENT.read(out)
    owner = record or _owner_by_its_reports(out)
    if not owner or "title" not in owner:
        return
    key, cure = _seed_key(assignment), ""
    exercises = owner.get("exercises")
    if exercises and assignment.points.keys().isdisjoint(exercises):
        differs = "other exercises"
    elif owner.get("key", key) != key:
        differs = "another seed" if key and owner["key"] else "other settings"
    elif owner["title"] != assignment.title:
        differs = "another title"
        cure = (
            f" If you only renamed it, change the title in {out / ASSIGNMENT.name} too."
            if record
            else " If you only renamed it, grade it here once under its old title."
        )
    else:
        return
    this = "this" if owner["title"] == assignment.title else repr(assignment.title)
    raise ValueError(
        f"{out} holds the results of {owner['title']!r}, and {this} is another"
        f" assignment: it has {differs}. Give it a folder of its own with --out.{cure}"
    )


def take(out: Path, assignment: Assignment, has_work: bool) -> None:
    """A folder in which nothing could be graded stays free, for a run with the right settings."""
    if has_work:
        key = _seed_key(assignment)
        ASSIGNMENT.write(out, title=assignment.title, exercises=list(assignment.points), key=key)
    elif not (out / "marks.csv").exists():
        ASSIGNMENT.write(out)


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


def withdraw_import_files(out: Path, exported: Path | None) -> list[str]:
    """Their names. They are moved out of sight and not deleted, in case they were edited."""
    paths = [p for p in sorted(out.glob(IMPORT_FILES)) if not (exported and p.samefile(exported))]
    for path in paths:
        path.replace(out / STORE / f"{path.name}.outdated")
    return [path.name for path in paths]


def _seed_key(assignment: Assignment) -> str | None:
    """Settings have a seed even where they set no variants."""
    seed = tomllib.loads(next(iter(assignment.files.values()), "")).get("seed")
    return variant_key(seed) if isinstance(seed, str) else assignment.variant_key


def _owner_by_its_reports(out: Path) -> dict[str, Any] | None:
    """For a folder from before there was a record."""
    page = out / "summary.html"
    text = page.read_text("utf-8", "replace") if page.is_file() else ""
    if not (title := re.search(r"<title>(.*?): class summary</title>", text, re.S)):
        return None
    columns = next(iter(last_rows(out)), {})
    return {"title": unescape(title[1]), "exercises": list(columns) if "score" in columns else []}
