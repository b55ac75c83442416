"""Take steps in another process, so that a crash or a hang is only a result."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

_SCRIPT = Path(__file__).with_name("step_runner.py")


@dataclass(frozen=True)
class Outcome:
    step: str
    rows: list[dict[str, Any]] = field(default_factory=list)
    """What a function returned: the fields of its findings."""
    error: str = ""
    details: str = ""
    missing: str = ""
    """The module that was not found, if that was the error."""
    is_fatal: bool = False
    """The process ended, so the later steps were not taken."""
    has_timed_out: bool = False


@dataclass(frozen=True)
class Child:
    process: "subprocess.Popen[bytes]"
    steps: Sequence[str]
    seconds: float
    folder: Path

    def outcomes(self) -> list[Outcome]:
        # The child times each step itself. This is for a hang before or after them.
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(self.seconds * (len(self.steps) + 1))
        lines = (self.folder / "outcomes").read_text().split("\n")[:-1]
        done = [Outcome(**json.loads(line)) for line in lines]
        if len(done) == len(self.steps):
            return done
        output = (self.folder / "output").read_text(errors="replace")
        # These are faulthandler's words, as it ends a step that hangs.
        has_timed_out = self.process.returncode is None or "Timeout (" in output
        error = f"it had not finished after {self.seconds:g} s" if has_timed_out else self._ending()
        last = Outcome(self.steps[len(done)], [], error, _tidied(output))
        return [*done, replace(last, is_fatal=True, has_timed_out=has_timed_out)]

    def _ending(self) -> str:
        status = self.process.returncode
        if status == -signal.SIGKILL:
            return "it was killed, perhaps for want of memory"
        if status < 0:
            return f"Python crashed: {signal.strsignal(-status)}"
        return f"Python exited with status {status}"


def _tidied(output: str) -> str:
    noise = ("<frozen importlib", _SCRIPT.name, "Extension modules:")
    return "\n".join(line for line in output.splitlines() if not any(n in line for n in noise))


@contextmanager
def started(steps: Sequence[str], seconds: float, settings: Mapping[str, str]) -> Iterator[Child]:
    """A step is a module to import, or `module:function`. Each may take `seconds`."""
    with tempfile.TemporaryDirectory(prefix="warplab-doctor-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        (folder / "outcomes").touch()
        caches = ("NUMBA_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH", "MPLCONFIGDIR", "TMPDIR")
        environment = {**os.environ, **settings, **dict.fromkeys(caches, name)}
        # A notebook may have added to its path.
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        command = [sys.executable, "-B", "-P", _SCRIPT, folder / "outcomes", str(seconds), *steps]
        with (folder / "output").open("wb") as output:
            process = subprocess.Popen(
                command,  # type: ignore[arg-type]
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
            )
        try:
            yield Child(process, steps, seconds, folder)
        finally:
            process.kill()
            # A process that is stuck in a driver does not die.
            with suppress(subprocess.TimeoutExpired):
                process.wait(2)
