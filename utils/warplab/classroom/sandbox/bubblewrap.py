"""Whether bubblewrap works here, and the command that shows a process only what it needs."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from warplab.classroom.sandbox.installation import environment, installed_paths
from warplab.package_files import PACKAGE

CONFINE = [sys.executable, "-I", "-S", str(Path(__file__).with_name("rlimits.py"))]
OWN_PROCESSES = 2
"""One outside the namespaces, and one that is their process 1."""

_INSTALL = "Install it: `sudo apt install bubblewrap`, or `sudo dnf install bubblewrap`."
_ALLOW_NAMESPACES = (
    "It needs user namespaces. Ubuntu 24.04 allows them after `sudo sysctl"
    " kernel.apparmor_restrict_unprivileged_userns=0`. Most containers forbid them, so grade"
    " outside the container."
)

_TRIAL = """
import os, sys, psutil
def refuse(error): raise error
for folder, _, names in os.walk(sys.argv[1], onerror=refuse):
    assert all(os.access(f"{folder}/{name}", os.R_OK) for name in names if name.endswith(".py"))
"""


@dataclass(frozen=True)
class Isolation:
    program: str | None
    why_not: str = ""
    changes_user: bool = False
    """The kernel's limit on processes does not bind root, so root's jobs run as somebody else."""

    def new_user(self) -> int:
        """An id that owns nothing, or 0 to stay the same user."""
        return 2**30 + secrets.randbelow(2**29) if self.changes_user else 0

    def command(
        self, scratch: Path, readable: Sequence[Path] = (), hidden: Sequence[Path] = ()
    ) -> list[str]:
        """What goes before a program. It may write only in `scratch`."""
        if self.program is None:
            return []
        words: list[str | Path] = [self.program, "--die-with-parent", "--new-session"]
        words += ["--cap-drop", "ALL"]
        if self.changes_user:
            words += ["--unshare-ipc", "--unshare-pid", "--unshare-net", "--unshare-uts"]
            words += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
        else:
            words += ["--unshare-all"]
        words += ["--proc", "/proc", "--dev", "/dev"]
        words += ["--bind", scratch / "tmp", "/tmp", "--bind", scratch / "tmp", "/dev/shm"]

        needed = [*installed_paths(), *readable]
        shown = _outermost(needed)
        # Left to bubblewrap, these would be closed to another user.
        for parent in sorted({parent for path in [*shown, scratch] for parent in path.parents}):
            words += ["--dir", parent]
        for path in shown:
            words += ["--ro-bind", path, path]
        for path in _as_shown(hidden, shown):
            if any(inner.is_relative_to(path) for inner in needed):
                continue
            is_folder = path.is_dir()
            words += ["--tmpfs", path, "--remount-ro"] if is_folder else ["--ro-bind", os.devnull]
            words.append(path)
        words += ["--bind", scratch, scratch, "--remount-ro", "/dev", "--remount-ro", "/", "--"]
        return list(map(str, words))


def _outermost(paths: Iterable[Path]) -> list[Path]:
    different = set(paths)
    return sorted(path for path in different if different.isdisjoint(path.parents))


def _as_shown(hidden: Sequence[Path], shown: Sequence[Path]) -> list[Path]:
    """Every name by which a hidden path would be reached. Most lie outside all that is shown."""
    targets = [path.resolve() for path in hidden if path.exists()]
    sources = {path: path.resolve() for path in shown}
    return _outermost(
        path / target.relative_to(source)
        for path, source in sources.items()
        for target in targets
        if source in target.parents
    )


def _is_turned_off() -> bool:
    return os.environ.get("WARPLAB_SANDBOX", "").strip().lower() == "off"


def refusal(trusted: bool = False) -> str:
    """Why no notebook may run on this machine, and the cure. Empty if they may."""
    if trusted or _is_turned_off() or not (why_not := find_isolation().why_not):
        return ""
    return (
        f"no notebook was run on {os.uname().nodename}, because {why_not}. Without it a notebook"
        " can read the solutions and change the grades.\n"
        f"{_ALLOW_NAMESPACES if shutil.which('bwrap') else _INSTALL}\n"
        "For notebooks that you trust, such as your own, give `warplab grade` the flag --trusted,"
        " or set WARPLAB_SANDBOX=off."
    )


def find_isolation() -> Isolation:
    if _is_turned_off():
        return Isolation(None, "WARPLAB_SANDBOX is off")
    if program := shutil.which("bwrap"):
        return _first_that_works(program)
    return Isolation(None, "bubblewrap (the bwrap command) is not installed")


@cache
def _first_that_works(program: str) -> Isolation:
    for changes_user in (True, False) if os.getuid() == 0 else (False,):
        isolation = Isolation(program, changes_user=changes_user)
        if not (complaint := _why_unusable(isolation)):
            return isolation
    return Isolation(None, f"bubblewrap does not work here ({complaint})")


def _why_unusable(isolation: Isolation) -> str:
    """Containers and some distributions forbid its namespaces, which only a trial shows."""
    with tempfile.TemporaryDirectory(prefix="warplab-trial-") as scratch:
        Path(scratch, "tmp").mkdir()
        command = [*isolation.command(Path(scratch)), *CONFINE, str(isolation.new_user()), "64"]
        command += ["0", sys.executable, "-P", "-c", _TRIAL, str(PACKAGE)]
        try:
            trial = subprocess.run(command, env=environment(), capture_output=True, timeout=60)
        except (OSError, subprocess.TimeoutExpired) as error:
            return type(error).__name__
    lines = trial.stderr.decode(errors="replace").splitlines() or [f"status {trial.returncode}"]
    return lines[-1] if trial.returncode else ""
