"""A job's scratch folders, and running Python in one of them under the supervisor."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event

import psutil

from warplab.classroom.records import Limits, Outcome
from warplab.classroom.sandbox import bubblewrap, installation, supervisor

MEGABYTE = 2**20
THREADS_PER_PROCESS = 8
_GRACE_SECONDS = 30


@dataclass(frozen=True)
class Ending:
    limit: Outcome | None
    """The one at which it was stopped."""
    status: int | None
    tail: str
    """The end of what it printed."""


@dataclass(frozen=True)
class Sandbox:
    folder: Path
    isolation: bubblewrap.Isolation
    user: int
    stop: Event = field(default_factory=Event)

    def new_scratch(self) -> Path:
        scratch = Path(tempfile.mkdtemp(dir=self.folder, prefix=""))
        for name in ("home", "tmp"):
            (scratch / name).mkdir()
        return scratch

    def run(
        self,
        arguments: Sequence[str],
        scratch: Path,
        limits: Limits,
        variables: Mapping[str, str] | None = None,
        readable: Sequence[Path] = (),
        hidden: Sequence[Path] = (),
    ) -> Ending:
        """Run Python with these arguments. When this returns, all that it started has ended."""
        if self.user:
            for path in (scratch, *scratch.rglob("*")):
                os.lchown(path, self.user, self.user)
        threads = THREADS_PER_PROCESS * limits.processes
        output_bytes = int(limits.output_mb * MEGABYTE)
        # The kernel's limits are a little wider than the supervisor's, which can name the cause.
        tasks = 2 * threads + (0 if self.user else _tasks_of_this_user())
        command = self.isolation.command(scratch, readable, hidden)
        command += [*bubblewrap.CONFINE, str(self.user), str(tasks), str(output_bytes + MEGABYTE)]
        places = {"HOME": str(scratch / "home"), "TMPDIR": str(scratch / "tmp")}
        wrappers = bubblewrap.OWN_PROCESSES if self.isolation.program else 0
        orders = {
            "command": [*command, sys.executable, "-P", *arguments],
            "environment": installation.environment() | places | dict(variables or {}),
            "folder": str(scratch),
            "job_folder": str(self.folder),
            "seconds": limits.seconds,
            "memory_bytes": limits.memory_mb * MEGABYTE,
            "processes": limits.processes + wrappers,
            "threads": threads + wrappers,
            "output_bytes": output_bytes,
        }
        return self._under_supervisor(json.dumps(orders), limits.seconds + _GRACE_SECONDS)

    def _under_supervisor(self, orders: str, seconds: float) -> Ending:
        deadline = time.monotonic() + seconds
        with subprocess.Popen(
            [sys.executable, "-P", supervisor.__file__],
            env=installation.environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            assert process.stdin and process.stdout
            print(orders, file=process.stdin, flush=True)
            # It is not reaped yet, so that its id cannot pass to another process.
            while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if self.stop.wait(0.02):
                    process.communicate()
                    raise CancelledError
                if time.monotonic() > deadline:
                    break
            # Without bubblewrap, a notebook is able to kill or suspend its supervisor.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            status = process.wait()
            return Ending(None, status, "") if status else Ending(**json.load(process.stdout))


def _tasks_of_this_user() -> int:
    """The kernel's limit counts them all. It does not apply to root."""
    if os.getuid() == 0:
        return 0
    tasks = 0
    for pid in psutil.pids():
        with suppress(psutil.Error):
            if (process := psutil.Process(pid)).uids().real == os.getuid():
                tasks += process.num_threads()
    return tasks


@contextmanager
def open_sandbox(stop: Event | None = None) -> Iterator[Sandbox]:
    """Setting `stop` ends whatever runs in it, with a CancelledError."""
    isolation = bubblewrap.find_isolation()
    folder = Path(tempfile.mkdtemp(prefix="warplab-job-")).resolve()
    # On Gradescope, file permissions do what they can of bubblewrap's job.
    if not isolation.program and os.getuid() == 0 and os.environ.get("WARPLAB_LEAVE_ROOT"):
        isolation = replace(isolation, changes_user=True)
        folder.chmod(0o711)
    try:
        yield Sandbox(folder, isolation, isolation.new_user(), stop or Event())
    finally:
        supervisor.remove_folder(folder)
