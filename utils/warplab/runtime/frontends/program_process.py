"""Build and run a CUDA C++ program in a child process, whose crash cannot harm this one."""

import codecs
import fcntl
import os
import selectors
import signal
import subprocess
import sys
import tempfile
import termios
import tty
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Protocol

from warplab.package_files import PACKAGE

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 0.5
_CHUNK_BYTES = 65536
# With -P, a learner's own numpy.py or random.py in the working folder is not imported.
_PYTHON = (sys.executable, "-P", "-m", "warplab", "run")


class Stream(Protocol):
    def write(self, text: str, /) -> object: ...
    def flush(self) -> object: ...


def run_in_child(
    words: Sequence[str | Path],
    gpu: str | None = None,
    on_real_gpu: bool = False,
    folder: Path | None = None,
    stdout: Stream | None = None,
    stderr: Stream | None = None,
    environment: Mapping[str, str] | None = None,
    stdin: str = "",
) -> int:
    """Gives the exit status, or minus the number of the signal that ended the program.

    `words`: what follows `warplab run`, such as ["-O3", "a.cu", "--", "100"].
    `gpu`: the GPU to emulate. `on_real_gpu`: build for the machine's own GPU instead.
    `folder`: the working folder. `environment`: variables to add.
    `stdout`, `stderr`: they get the output as it comes. By default, those of `sys`.

    `stdin` is all that it can read. Any exception here, such as the KeyboardInterrupt of a
    notebook's stop button, kills the child and all that it started, and is then raised again.
    """
    stdout, stderr = stdout or sys.stdout, stderr or sys.stderr
    where = ["--real-gpu"] if on_real_gpu else [f"--gpu={gpu}"] if gpu else []
    variables = os.environ | dict(environment or {})
    home = str(PACKAGE.parent)
    if Path(home).name not in ("site-packages", "dist-packages"):
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [home, variables.get("PYTHONPATH")]))
    with ExitStack() as stack:
        # On a terminal, C's printf is flushed at each line, and the child ends with this process.
        reader, terminal = os.openpty()
        stack.callback(os.close, reader)
        stack.callback(os.close, terminal)
        tty.setraw(terminal)
        (given := stack.enter_context(tempfile.TemporaryFile())).write(stdin.encode())
        given.seek(0)
        child = subprocess.Popen(
            [*_PYTHON, *where, *words],
            stdin=given,
            stdout=terminal,
            stderr=subprocess.PIPE,
            cwd=folder,
            env=variables,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(1, termios.TIOCSCTTY, 0),
        )
        stack.enter_context(child)
        stack.callback(_stop, child)
        assert child.stderr
        _relay(child, {reader: stdout, child.stderr.fileno(): stderr})
    if child.returncode < 0:
        stderr.write(f"The program crashed: {signal.strsignal(-child.returncode)}.\n")
        stderr.flush()
    return child.returncode


def _relay(child: subprocess.Popen[bytes], streams: Mapping[int, Stream]) -> None:
    with selectors.SelectSelector() as selector:
        for descriptor in streams:
            decoder = codecs.getincrementaldecoder("utf-8")("replace")
            selector.register(descriptor, selectors.EVENT_READ, decoder)
        while True:
            if has_ended := child.poll() is not None:
                _kill_group(child.pid)
            ready = selector.select(0.01 if has_ended else _POLL_SECONDS)
            for key, _ in ready:
                if not (data := os.read(key.fd, _CHUNK_BYTES)):
                    selector.unregister(key.fd)
                streams[key.fd].write(key.data.decode(data, final=not data))
                streams[key.fd].flush()
            if has_ended and not ready:
                return


def _stop(child: subprocess.Popen[bytes]) -> None:
    """Ctrl-C first, so that a build can remove its temporary files."""
    try:
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(child.pid, signal.SIGINT)
            child.wait(_GRACE_SECONDS)
    finally:
        _kill_group(child.pid)


def _kill_group(leader: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)
