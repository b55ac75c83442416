"""A fresh process that imports PyTorch once, computes nothing, and forks the workers of each job.

The notebook itself cannot be forked safely: it may hold CUDA, OpenMP or autograd threads.
"""

import ctypes
import gc
import importlib
import os
import pickle
import shutil
import signal
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NoReturn

_PR_SET_PDEATHSIG = 1
_IMPORTED_LATE = {b"backward": "torch.fx.experimental.symbolic_shapes", b"optim": "torch._dynamo"}
"""What PyTorch imports on the first use of a name, and every worker would import for itself."""

_workers: dict[Any, tuple[int, int]] = {}
"""The rank and process id at the other end of each connection."""


def serve(descriptor: int, parent: int, folder: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: _shut_down(folder))
    _end_with(parent, signal.SIGTERM)
    notebook = Connection(descriptor)
    # Collecting during a large import finds nothing, and slows it by a fifth.
    gc.disable()
    from .rank import work

    try:
        while True:
            job = notebook.recv()
            _import_for(job)
            gc.freeze()
            for rank in range(job["workers"]):
                _fork(work, rank, job, notebook)
            _relay(notebook)
            _end_workers()
            notebook.send((None, pickle.dumps(("stopped", None))))
    except (EOFError, ConnectionError):
        _shut_down(folder)


def _end_with(parent: int, how: signal.Signals) -> None:
    """Have Linux send this process a signal when its parent ends, however that happens."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(how))
    if os.getppid() != parent:
        signal.raise_signal(how)


def _import_for(job: dict[str, Any]) -> None:
    # With a GPU in sight, an import might start CUDA, which does not survive a fork.
    if job["backend"] == "gloo":
        # The workers meet the same error, and report it.
        with suppress(Exception):
            pickle.loads(job["call"])
            for name, module in _IMPORTED_LATE.items():
                if name in job["call"]:
                    importlib.import_module(module)


def _fork(work: Any, rank: int, job: dict[str, Any], notebook: Connection) -> None:
    server, (ours, theirs) = os.getpid(), Pipe(duplex=False)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    if process := os.fork():
        _workers[ours] = rank, process
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        theirs.close()
        return
    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        _end_with(server, signal.SIGKILL)
        notebook.close()
        gc.enable()
        work(rank, job, theirs)
    finally:
        os._exit(1)


def _relay(notebook: Connection) -> None:
    """Pass on what the workers report, until the notebook says to stop."""
    while notebook not in (ready := wait([notebook, *_workers])):
        for connection in filter(_workers.__contains__, ready):
            notebook.send(_next_report(connection))
    notebook.recv()


def _next_report(connection: Any) -> tuple[int, bytes]:
    rank, process = _workers[connection]
    try:
        return rank, connection.recv_bytes()
    except (EOFError, OSError):
        del _workers[connection]
        status = os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])
        return rank, pickle.dumps(("died", status))


def _end_workers() -> None:
    for _, process in _workers.values():
        os.kill(process, signal.SIGKILL)
    while _workers:
        os.waitpid(_workers.popitem()[1][1], 0)


def _shut_down(folder: str) -> NoReturn:
    try:
        _end_workers()
        shutil.rmtree(folder, ignore_errors=True)
    finally:
        # The group includes whatever the workers started.
        os.killpg(0, signal.SIGKILL)
        os._exit(1)
