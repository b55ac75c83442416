"""wl.run_workers and wl.worker_session. docs/reference/libraries.md says how they work."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from multiprocessing.connection import Pipe
from numbers import Integral
from pathlib import Path
from typing import Any

from warplab.errors import WorkerError, without_internals
from warplab.ptx.source import LIBRARY_FOLDERS
from warplab.runtime.workers.message_log import MessageLog, Operation

MOST_WORKERS = 32
SETTLING_SECONDS = 0.2
"""How long the workers must be silent before a failure is reported: its cause may come last."""

_BOOT = (
    "import sys; sys.path[:] = sys.argv[4:]; from child.fork_server import serve;"
    "del sys.path[0]; serve(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])"
)


@dataclass(frozen=True, repr=False)
class WorkerRun:
    """Each list has an entry for each rank."""

    backend: str
    results: list[Any]
    operations: list[list[Operation]]
    socket_bytes: list[int] | None
    """What the operating system saw each rank write, with collectives and headers. gloo only."""

    @property
    def sent_bytes(self) -> list[int]:
        """The tensors given to send and isend."""
        return [sum(o.size for o in own if o.kind == "send") for own in self.operations]

    def __repr__(self) -> str:
        return f"Workers: {len(self.results)}, on {self.backend}. Bytes sent: {self.sent_bytes}."


class _ForkServer:
    """The notebook's end of the process that forks workers."""

    def __init__(self, backend: str, stack: ExitStack) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="warplab-workers-"))
        stack.callback(shutil.rmtree, self.folder, ignore_errors=True)
        self.connection, theirs = Pipe()
        stack.callback(self.connection.close)
        arguments = [theirs.fileno(), os.getpid(), self.folder, Path(__file__).parent, *sys.path]
        with theirs, open(self.folder / "log", "wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=_environment(backend),
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
            stack.callback(self.close)

    @property
    def is_closed(self) -> bool:
        return self._process.returncode is not None

    def next_report(self, seconds: float | None) -> tuple[int, str, Any] | None:
        if not self.connection.poll(seconds):
            return None
        rank, report = self.connection.recv()
        kind, details = pickle.loads(report)
        return rank, kind, details

    def end_workers(self) -> None:
        self.connection.send("stop")
        while (report := self.next_report(None)) and report[1] != "stopped":
            pass

    def log_tail(self) -> str:
        lines = (self.folder / "log").read_text(errors="replace").splitlines()
        return "".join(f"\n  {line}" for line in lines[-8:] if not line.startswith("[Gloo]"))

    def close(self) -> None:
        if self.is_closed:
            return
        # It is reaped last, so until then its id cannot have passed to another process.
        try:
            os.kill(self._process.pid, signal.SIGTERM)
            with suppress(OSError):
                while self.connection.poll(10) and os.read(self.connection.fileno(), 1 << 20):
                    pass
        finally:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


_session: ContextVar[tuple[ExitStack, dict[str, _ForkServer]] | None] = ContextVar(
    "worker_session", default=None
)


@contextmanager
def worker_session() -> Iterator[None]:
    """Let the calls of `run_workers` in a `with` block share one import of PyTorch."""
    if _session.get():
        yield
        return
    with ExitStack() as stack:
        stack.callback(_session.reset, _session.set((stack, {})))
        yield


def run_workers(
    function: Callable[..., Any],
    *args: Any,
    workers: int = 4,
    backend: str | None = None,
    timeout: float = 300,
) -> WorkerRun:
    """Call `function` with `args` in each of `workers` new processes, joined by torch.distributed.

    `backend` defaults to "nccl" if there are several workers and a GPU for each, and otherwise to
    "gloo". `timeout` is in seconds, for the whole call. The WorkerRun that is returned has each
    rank's `results` and `sent_bytes`. If a worker fails, all are stopped, with a WorkerError.
    """
    if not callable(function):
        raise TypeError(f"Pass the function itself. This is a {type(function).__name__}.")
    if not isinstance(workers, Integral) or not 1 <= workers <= MOST_WORKERS:
        raise ValueError(f"workers is a whole number from 1 to {MOST_WORKERS}, not {workers!r}.")
    if not timeout > 0:
        raise ValueError(f"timeout is a positive number of seconds, not {timeout!r}.")
    backend = _choose_backend(backend, workers)
    job = {"workers": int(workers), "backend": backend, "libraries": _libraries()}
    job["call"] = _packed(function, args)
    with without_internals(), worker_session():
        messages = _run(_server_for(backend), job, timeout)
    results, written = zip(*(messages.returned[rank] for rank in range(workers)), strict=True)
    counted = None if None in written else list(written)
    return WorkerRun(backend, list(map(pickle.loads, results)), messages.operations, counted)


def _choose_backend(wanted: str | None, workers: int) -> str:
    import torch

    if wanted not in (None, "gloo", "nccl"):
        raise ValueError(f"Unknown backend {wanted!r}. Choose 'gloo' or 'nccl'.")
    gpus = torch.cuda.device_count() if torch.distributed.is_nccl_available() else 0
    if wanted == "nccl" and gpus < workers:
        raise ValueError(f"NCCL needs a GPU for each of {workers} workers, and can use {gpus}.")
    return wanted or ("nccl" if gpus >= workers > 1 else "gloo")


def _libraries() -> tuple[str, ...]:
    import torch

    return *LIBRARY_FOLDERS, f"{Path(torch.__file__).parents[1]}{os.sep}"


def _packed(function: Callable[..., Any], args: tuple[Any, ...]) -> bytes:
    from warplab.runtime.workers.child.pickling import pack

    try:
        return pack((function, args), _libraries())
    except Exception as error:
        raise TypeError(
            "Workers get copies of the function, its arguments and the globals that it names."
            f" One of those cannot be copied: {error}"
        ) from None


def _environment(backend: str) -> dict[str, str]:
    single = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    loopback = dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo")
    if backend == "gloo":
        return {**os.environ, **single, **loopback, "CUDA_VISIBLE_DEVICES": ""}
    return {**os.environ, **single, **loopback, "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}


def _server_for(backend: str) -> _ForkServer:
    session = _session.get()
    assert session is not None
    stack, servers = session
    if backend not in servers or servers[backend].is_closed:
        servers[backend] = _ForkServer(backend, stack)
    return servers[backend]


def _run(server: _ForkServer, job: dict[str, Any], timeout: float) -> MessageLog:
    messages, printed = MessageLog(job["workers"]), [""] * job["workers"]
    try:
        server.connection.send({**job, "store": str(server.folder / uuid.uuid4().hex)})
        error = _follow(server, messages, printed, job["backend"], timeout)
        server.end_workers()
    except (EOFError, ConnectionError):
        error = WorkerError(f"the process that starts workers died{server.log_tail()}", "died")
        server.close()
    except BaseException:
        server.close()
        raise
    finally:
        for rank, text in enumerate(printed):
            _show(rank, text)
    if error:
        raise error
    return messages


def _follow(
    server: _ForkServer, messages: MessageLog, printed: list[str], backend: str, timeout: float
) -> WorkerError | None:
    """Until every worker has returned, or one cannot. Rank 0's lines are shown as they come."""
    deadline = time.monotonic() + timeout
    while messages.errors or len(messages.returned) < len(printed):
        report = server.next_report(SETTLING_SECONDS)
        if report and report[1] == "printed":
            printed[report[0]] += report[2]
            whole, newline, printed[0] = printed[0].rpartition("\n")
            _show(0, whole + newline)
        elif report:
            messages.enter(*report)
        is_late = time.monotonic() > deadline
        if messages.errors:
            deadline = min(deadline, time.monotonic() + 5 * SETTLING_SECONDS)
            if is_late or not report:
                return _with_log_tail(messages.first_cause(), server)
        # NCCL's waits hold up a stream, and not the process.
        elif not report and backend == "gloo" and messages.is_deadlocked():
            return messages.deadlock()
        elif is_late:
            text = f"the workers did not finish in {timeout:g} s\n{messages.rank_states()}"
            return WorkerError(f"{text}\nIf they need longer, pass a larger timeout.", "timeout")
    return None


def _with_log_tail(error: WorkerError, server: _ForkServer) -> WorkerError:
    if error.cause != "died" or "SIGKILL" in str(error):
        return error
    return WorkerError(f"{error}{server.log_tail()}", error.cause, error.rank)


def _show(rank: int, text: str) -> None:
    for line in text.splitlines():
        print(f"[rank {rank}] {line}", flush=True)
