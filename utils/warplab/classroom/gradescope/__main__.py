"""What the autograder's scripts run: `python -m warplab.classroom.gradescope STEP ROOT`."""

import argparse
import json
import os
import stat
import sys
import time
from dataclasses import replace
from pathlib import Path

from warplab.atomic_write import write_whole
from warplab.classroom.assignment import Assignment
from warplab.classroom.gradescope.packing import DEFAULT_MINUTES, SETTINGS_FOLDER, SOLUTIONS_FILE
from warplab.classroom.gradescope.results import results_json, typed_id
from warplab.classroom.job import SCORING_START_SECONDS, GraderError, grade_one
from warplab.classroom.records import Limits, Result
from warplab.classroom.records_json import submission_from
from warplab.classroom.sandbox.models import fetch_models
from warplab.classroom.settings.reading import FILE_NAME, load_assignment
from warplab.classroom.submissions.programs import program_exercises
from warplab.classroom.submissions.students import one_submission
from warplab.package_files import PACKAGE

_SPARE_SECONDS = 60
"""For starting, and for writing the results."""


def limits_within(limits: Limits, minutes: int, notebooks: int, steps: int = 2) -> Limits:
    """An endless loop must end in time to be scored: Gradescope's own timeout leaves no marks."""
    each = (60 * minutes - _SPARE_SECONDS) / max(1, notebooks)
    share = max(each - SCORING_START_SECONDS, each / 2) // steps
    return replace(limits, seconds=min(limits.seconds, share))


def _assignment(root: Path) -> Assignment:
    return load_assignment(root / "source" / SETTINGS_FOLDER / FILE_NAME)


def account_ids(root: Path) -> list[str]:
    """One for each member: the Student ID of the course's roster, or else the e-mail address."""
    path = root / "submission_metadata.json"
    users = json.loads(path.read_bytes()).get("users") if path.exists() else None
    # Gradescope documents "email". Autograders also read "sid", which an account may lack.
    return [str(own) for user in users or () if (own := user.get("sid") or user.get("email"))]


def is_open_to_all(*paths: Path) -> bool:
    parts = {part for path in paths for part in (*path.parents, *path.resolve().parents)}
    return all(part.stat().st_mode & stat.S_IXOTH for part in parts)


def _leave_root(root: Path) -> None:
    """Only a trial without setup.sh stays root, if its Python is closed to other users."""
    if (root / "environment").exists() or is_open_to_all(Path(sys.executable), PACKAGE):
        os.environ["WARPLAB_LEAVE_ROOT"] = "1"


def _runs_as_another_user() -> bool:
    return os.getuid() == 0 and "WARPLAB_LEAVE_ROOT" in os.environ


def _isolation(result: Result) -> str:
    if result.is_isolated:
        return "The notebook ran inside bubblewrap."
    if _runs_as_another_user():
        return (
            "Bubblewrap was not in use. The notebook ran as a user who can read neither the seed"
            " nor the results, but it could reach the network."
        )
    return "Isolation was not in use: the notebook ran as you, and could read and write your files."


def grade(root: Path, minutes: int) -> None:
    start, assignment = time.monotonic(), _assignment(root)
    submission = one_submission(root / "submission", "student", assignment, account_ids(root))
    steps = 3 if program_exercises(assignment) else 2
    limits = limits_within(assignment.limits, minutes, len(submission.notebooks), steps)
    assigned = assignment.for_notebooks(submission.notebooks)
    # Gradescope's container and the files' permissions take bubblewrap's place.
    result = grade_one(submission, assigned, limits, trusted=_runs_as_another_user())
    results = results_json(assignment, result) | {"execution_time": int(time.monotonic() - start)}
    text = json.dumps(results, indent=1, allow_nan=False)
    write_whole(root / "results" / "results.json", text.encode())
    print(f"Status: {result.outcome}. STUDENT_ID: {typed_id(submission)!a}.")
    if submission.outcome == "graded":
        print(_isolation(result))


def prepare(root: Path) -> None:
    """Grading the solutions fills the caches, and shows a broken image before a student does."""
    assignment = _assignment(root)
    if complaints := fetch_models(assignment.points):
        sys.exit("\n".join(complaints))
    solutions = submission_from(json.loads((root / "source" / SOLUTIONS_FILE).read_bytes()))
    assigned = replace(assignment.for_student(None), variants={})
    result = grade_one(solutions, assigned, assignment.limits, trusted=True)
    tests = results_json(assignment, result)["tests"]
    if failures := [test["output"] for test in tests if test["status"] != "passed"]:
        said = ["The solutions do not pass in this image.", result.reason, *failures, *result.notes]
        sys.exit("\n".join(filter(None, said)))
    print(f"The solutions pass all {len(tests)} exercises. {_isolation(result)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m warplab.classroom.gradescope")
    parser.add_argument("step", choices=["prepare", "grade"])
    parser.add_argument("root", type=Path, help="/autograder, or a folder that is laid out like it")
    parser.add_argument("--minutes", type=int, default=DEFAULT_MINUTES)
    options = parser.parse_args()
    _leave_root(options.root)
    if options.step == "prepare":
        prepare(options.root)
    else:
        try:
            grade(options.root, options.minutes)
        except GraderError as error:
            sys.exit(f"warplab: {error}")
