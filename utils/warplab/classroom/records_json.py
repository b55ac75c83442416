"""The records of grading as JSON, in which they pass between processes and lie on disk."""

import json
from dataclasses import asdict, replace
from typing import Any

from warplab.classroom.records import Notebook, Submission
from warplab.classroom.student_assignment import StudentAssignment


def as_json(value: object) -> str:
    return json.dumps(value, default=asdict)


def assignment_from(fields: dict[str, Any]) -> StudentAssignment:
    return replace(StudentAssignment(**fields), exercises=tuple(fields["exercises"]))


def submission_from(fields: dict[str, Any]) -> Submission:
    notebooks = [Notebook(**notebook) for notebook in fields["notebooks"]]
    members = fields.get("members") or ()
    return replace(Submission(**fields), notebooks=notebooks, members=members)
