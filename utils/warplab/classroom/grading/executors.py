"""Where jobs run: on this machine, or on a Dask cluster."""

import os
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from threading import Event

import psutil

from warplab.classroom.grading.result_cache import result_as_text
from warplab.classroom.job import GraderError, grade_one
from warplab.classroom.records import Limits, Submission
from warplab.classroom.student_assignment import StudentAssignment
from warplab.package_files import package_digest

CONNECT_SECONDS = 10
WAIT_FOR_WORKER_SECONDS = 600

Finished = Generator[tuple[str, str], None, None]


@dataclass(frozen=True)
class Job:
    """All that is needed to grade, so that a worker shares no disk with the teacher."""

    key: str
    submission: Submission
    assigned: StudentAssignment
    limits: Limits
    hidden: Sequence[Path]
    package: str
    trusted: bool = False

    def run(self, stop: Event | None = None) -> str:
        if self.package != package_digest():
            raise GraderError(
                f"the worker on {os.uname().nodename} has another version of warplab. Install the"
                " same one everywhere, and start the workers again"
            )
        return result_as_text(
            grade_one(self.submission, self.assigned, self.limits, self.hidden, stop, self.trusted)
        )


def default_jobs(limits: Limits) -> int:
    """One for each core, as far as memory allows."""
    fitting = psutil.virtual_memory().available // (limits.memory_mb * 2**20)
    return max(1, min(len(os.sched_getaffinity(0)), int(fitting)))


def run_here(jobs: Iterable[Job], at_once: int) -> Finished:
    stop = Event()
    # A thread only waits for its job's processes.
    with ThreadPoolExecutor(at_once) as threads:
        try:
            yield from _run(jobs, lambda job: threads.submit(job.run, stop), lambda: at_once)
        finally:
            stop.set()


def run_on_cluster(jobs: Iterable[Job], address: str, at_once: int | None) -> Finished:
    """By default, as many at once as keep every thread of every worker busy."""
    try:
        import distributed
    except ImportError as error:
        raise GraderError("--scheduler needs Dask. Run: pip install distributed") from error
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except OSError as error:
        raise GraderError(f"no Dask scheduler answers at {address}") from error
    with closing(client):
        try:
            client.wait_for_workers(1, timeout=WAIT_FOR_WORKER_SECONDS)
        except TimeoutError as error:
            raise GraderError(f"no worker has joined the scheduler at {address}") from error
        workers = client.get_executor(pure=False)
        try:
            yield from _run(
                jobs,
                lambda job: workers.submit(job.run),
                # Asked each time, because a cluster can grow.
                lambda: at_once or 2 * max(1, sum(client.nthreads().values())),
            )
        except Exception as error:  # A worker's own, or one of Dask's for losing it.
            raise GraderError(
                f"a job failed on the cluster: {error}\nWhat was graded is kept for the next run."
            ) from error


def _run(
    jobs: Iterable[Job], submit: Callable[[Job], Future[str]], at_once: Callable[[], int]
) -> Finished:
    """Keys and results, as they finish."""
    waiting, running = iter(jobs), dict[Future[str], str]()
    while True:
        running |= {
            submit(job): job.key for job in islice(waiting, max(0, at_once() - len(running)))
        }
        if not running:
            return
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            yield running.pop(future), future.result()
