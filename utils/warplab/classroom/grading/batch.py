"""Grade a class. Submissions and results wait on disk, so memory does not grow with it."""

import json
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from filelock import FileLock, Timeout
from tqdm import tqdm

from warplab.classroom.assignment import Assignment
from warplab.classroom.grading.executors import (
    Finished,
    Job,
    default_jobs,
    run_here,
    run_on_cluster,
)
from warplab.classroom.grading.reference_submission import reference_submission
from warplab.classroom.grading.result_cache import StoredResults, code_only, key_of, package_digest
from warplab.classroom.grading.results_folder import STORE
from warplab.classroom.job import GraderError, grade_one
from warplab.classroom.records import Result, Submission
from warplab.classroom.records_json import as_json, submission_from
from warplab.classroom.sandbox.bubblewrap import find_isolation
from warplab.classroom.sandbox.models import MODEL_MISSING, fetch_models
from warplab.classroom.student_assignment import StudentAssignment

_Entry = tuple[Submission, StudentAssignment, str]
"""With the key of its result."""


@dataclass
class Batch:
    """Iterating gives a result for each submission, read from disk, once `grade` has run."""

    assignment: Assignment
    store: StoredResults
    roster: Path
    """A line of JSON for each submission."""

    def grade(
        self,
        jobs: int | None = None,
        scheduler: str | None = None,
        hidden: Sequence[Path] = (),
        regrade: bool = False,
        trusted: bool = False,
    ) -> int:
        """Run what has no stored result, and return how many submissions that was.

        Equal code runs once. The course's solutions run too, for `reference_digests`.
        The other jobs may be why one timed out, so that one is tried again alone, at the end.
        """
        limits, total = self.assignment.limits, 0
        waiting = Counter[str]()
        for submission, _, key in self._entries():
            total += 1
            if submission.outcome == "graded" and (regrade or self._is_due(key, scheduler)):
                waiting[key] += 1
        due = set(waiting)
        reference, _, reference_key = self._reference
        if reference.notebooks and (regrade or self._is_due(reference_key, scheduler)):
            due.add(reference_key)
        if not due:
            return 0

        def each_job(unsent: set[str]) -> Iterator[Job]:
            for entries in ([self._reference], self._entries()):
                for submission, assigned, key in entries:
                    if submission.outcome == "graded" and key in unsent:
                        unsent.remove(key)
                        code = code_only(submission)
                        yield Job(key, code, assigned, limits, hidden, package_digest(), trusted)

        def run(keys: set[str], at_once: int | None) -> Finished:
            if scheduler:
                return run_on_cluster(each_job(set(keys)), scheduler, at_once)
            return run_here(each_job(set(keys)), at_once or default_jobs(limits))

        alone = set(filter(self._timed_out, due))
        done = total - waiting.total()
        bar = tqdm(desc="Grading", total=total, initial=done, smoothing=0, unit="", file=sys.stderr)
        with bar:
            with closing(run(due - alone, jobs)) as finished:
                for key, text in finished:
                    self.store.save(key, text)
                    if self._timed_out(key):
                        alone.add(key)
                    else:
                        bar.update(waiting[key])
            if alone:
                bar.set_description(f"Trying {len(alone)} again alone, after a timeout")
                with closing(run(alone, 1)) as finished:
                    for key, text in finished:
                        self.store.save(key, text)
                        bar.update(waiting[key])
        return waiting.total()

    def __iter__(self) -> Iterator[Result]:
        for submission, assigned, key in self._entries():
            if submission.outcome != "graded":
                yield grade_one(submission, assigned, self.assignment.limits)
            elif result := self.store.load(key, submission):
                yield result
            else:
                raise GraderError(f"{submission.source} has no result in {self.store.folder}")

    def reference_digests(self) -> dict[str, str]:
        """Of the compiled code of the course's own answers, by exercise."""
        submission, _, key = self._reference
        result = self.store.load(key, submission)
        marks = result.marks if result else {}
        return {name: mark.code_digest for name, mark in marks.items() if mark.code_digest}

    def _timed_out(self, key: str) -> bool:
        stored = self.store.load(key, Submission("", ""))
        return stored is not None and stored.outcome == "timeout"

    def _is_due(self, key: str, scheduler: str | None) -> bool:
        """Also if it timed out, or ran without a sandbox or a model that this machine has now."""
        stored = self.store.load(key, Submission("", ""))
        if stored is None or stored.outcome == "timeout":
            return True
        if scheduler:
            return False
        if not stored.is_isolated and find_isolation().program:
            return True
        return MODEL_MISSING in stored.reason and not fetch_models(self.assignment.points)

    @cached_property
    def _reference(self) -> _Entry:
        assigned = replace(self.assignment.for_student(None), variants={})
        return self._entry(reference_submission(self.assignment), assigned)

    def _entries(self) -> Iterator[_Entry]:
        with self.roster.open() as lines:
            for line in lines:
                submission = submission_from(json.loads(line))
                yield self._entry(submission, self.assignment.for_notebooks(submission.notebooks))

    def _entry(self, submission: Submission, assigned: StudentAssignment) -> _Entry:
        return submission, assigned, key_of(submission, assigned, self.assignment.limits)


@contextmanager
def open_batch(
    submissions: Iterable[Submission],
    assignment: Assignment,
    out: Path,
    complete: Callable[[Iterable[Submission]], Iterable[Submission]] = iter,
) -> Iterator[Batch]:
    """Read every submission first, so that bad input stops the run before any time is spent.

    `complete` adds to the submissions, while no other run can use the folder.
    """
    with ExitStack() as stack:
        (out / STORE).mkdir(parents=True, exist_ok=True)
        try:
            stack.enter_context(FileLock(out / STORE / "lock", timeout=0))
        except Timeout:
            raise ValueError(f"another run is grading into {out}") from None
        roster = stack.enter_context(tempfile.NamedTemporaryFile("w", prefix="warplab-roster-"))
        roster.writelines(f"{as_json(submission)}\n" for submission in complete(submissions))
        roster.flush()
        yield Batch(assignment, StoredResults(out / STORE), Path(roster.name))
