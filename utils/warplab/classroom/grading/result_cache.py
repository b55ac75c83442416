"""Results on disk, each named by a hash of everything that decides it."""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from warplab.atomic_write import write_whole
from warplab.classroom.records import Limits, Mark, Notebook, Result, Submission
from warplab.classroom.records_json import as_json
from warplab.classroom.student_assignment import StudentAssignment
from warplab.package_files import package_digest

FORMAT_VERSION = 1


def code_only(submission: Submission) -> Submission:
    """What is run. Names and written answers have no part in a result, so they may change."""
    notebooks = [Notebook(f"lab {n.lab}", n.lab, n.code) for n in submission.notebooks]
    return Submission("", "", notebooks)


def key_of(submission: Submission, assigned: StudentAssignment, limits: Limits) -> str:
    sizes = [float(size) for size in asdict(limits).values()]
    decisive = [FORMAT_VERSION, package_digest(), code_only(submission), assigned, sizes]
    return hashlib.sha256(as_json(decisive).encode()).hexdigest()


def result_as_text(result: Result) -> str:
    fields = asdict(replace(result, submission=Submission("", "")))
    del fields["submission"]
    return as_json({"format": FORMAT_VERSION, **fields})


@dataclass(frozen=True)
class StoredResults:
    folder: Path

    def save(self, key: str, text: str) -> None:
        write_whole(self.folder / f"{key}.json", text.encode())

    def load(self, key: str, submission: Submission) -> Result | None:
        """None for one that is missing, damaged or of another format: it is graded again."""
        with suppress(FileNotFoundError, ValueError, TypeError, LookupError, AttributeError):
            fields = json.loads((self.folder / f"{key}.json").read_bytes())
            if fields.pop("format") == FORMAT_VERSION:
                marks = {name: Mark(**mark) for name, mark in fields["marks"].items()}
                reason = " ".join(filter(None, [fields["reason"], submission.reason]))
                return Result(submission, **fields | {"marks": marks, "reason": reason})
        return None
