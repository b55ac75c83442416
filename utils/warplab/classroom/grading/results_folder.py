"""A results folder belongs to one assignment, whose marks and pages no other may take over."""

import csv
import json
import re
import tomllib
from html import unescape
from pathlib import Path
from typing import Any

from warplab.atomic_write import write_whole
from warplab.classroom.assignment import Assignment
from warplab.classroom.variants import variant_key

FORMAT_VERSION = 1
RECORD = "assignment.json"
STORE = ".results"
IMPORT_FILES = "gradebook-filled.*"


def read_record(path: Path, version: int) -> dict[str, Any] | None:
    """None if there is none. One that cannot be read stops the run, as grades depend on it."""
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
        found = record["format"]
    except FileNotFoundError:
        return None
    except (ValueError, LookupError, TypeError):
        raise ValueError(
            f"{path} is damaged. Restore it, or grade everything into a new folder, and bring your"
            " marks with --marks."
        ) from None
    if found != version:
        raise ValueError(
            f"{path} is in format {found}, and this warplab reads format {version}. Upgrade it."
        )
    return record


def last_rows(out: Path) -> list[dict[str, str]]:
    """Of the grades.csv that is there now."""
    if not (path := out / "grades.csv").is_file():
        return []
    with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        return list(csv.DictReader(file))


def refuse_if_taken(out: Path, assignment: Assignment) -> None:
    """New points, questions, limits or hints leave an assignment the same one."""
    record = read_record(out / RECORD, FORMAT_VERSION)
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
            f" If you only renamed it, change the title in {out / RECORD} too."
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
    record: dict[str, object] = {"format": FORMAT_VERSION}
    if has_work:
        record |= {
            "title": assignment.title,
            "exercises": list(assignment.points),
            "key": _seed_key(assignment),
        }
    write_whole(out / RECORD, json.dumps(record, indent=1, ensure_ascii=False).encode())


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
