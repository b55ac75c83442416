"""Grade a class. The results, with their pictures, wait on disk."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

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
from warplab.classroom.grading.result_cache import StoredResults, code_only, key_of
from warplab.classroom.grading.results_folder import STORE
from warplab.classroom.job import GraderError, grade_one
from warplab.classroom.records import UNSETTLED, Result, Submission
from warplab.classroom.sandbox.bubblewrap import find_isolation
from warplab.classroom.sandbox.models import fetch_models
from warplab.classroom.student_assignment import StudentAssignment
from warplab.package_files import package_digest

_Entry = tuple[Submission, StudentAssignment, str]
"""With the key of its result."""


class Batch:
    """Iterating gives a result for each submission, read from disk, once `grade` has run."""

    def __init__(
        self, assignment: Assignment, submissions: Iterable[Submission], out: Path
    ) -> None:
        self.assignment, self.store = assignment, StoredResults(out / STORE)
        self._entries = [self._entry(s, assignment.for_notebooks(s.notebooks)) for s in submissions]
        plain = replace(assignment.for_student(None), variants={})
        self._reference = self._entry(reference_submission(assignment), plain)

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
        limits, total = self.assignment.limits, len(self._entries)
        to_run = {
            key: Job(key, code_only(work), assigned, limits, hidden, package_digest(), trusted)
            for work, assigned, key in (self._reference, *self._entries)
            if work.outcome == "graded" and work.notebooks
            if regrade or self._is_due(key, scheduler)
        }
        if not to_run:
            return 0
        waiting = Counter(
            k for work, _, k in self._entries if work.outcome == "graded" and k in to_run
        )

        def run(keys: set[str], at_once: int | None) -> Finished:
            chosen = (job for key, job in to_run.items() if key in keys)
            if scheduler:
                return run_on_cluster(chosen, scheduler, at_once)
            return run_here(chosen, at_once or default_jobs(limits))

        alone = set(filter(self._timed_out, to_run))
        done = total - waiting.total()
        bar = tqdm(desc="Grading", total=total, initial=done, smoothing=0, unit="", file=sys.stderr)
        with bar:
            with closing(run(to_run.keys() - alone, jobs)) as finished:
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
        for submission, assigned, key in self._entries:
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
        """Also if it is unsettled, or lacked a sandbox or a model that this machine has now."""
        stored = self.store.load(key, Submission("", ""))
        if stored is None or stored.outcome in UNSETTLED:
            return True
        if scheduler:
            return False
        if not stored.is_isolated and find_isolation().program:
            return True
        return stored.lacked_model and not fetch_models(self.assignment.points)

    def _entry(self, submission: Submission, assigned: StudentAssignment) -> _Entry:
        return submission, assigned, key_of(submission, assigned, self.assignment.limits)
