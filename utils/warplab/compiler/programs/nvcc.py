"""Find nvcc and run it."""

import os
import re
import shlex
import shutil
import site
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from warplab.errors import CompileError
from warplab.hardware.gpus import Capability

OWN_NVCC = "share/warplab/nvcc/nvidia/cu13/bin/nvcc"
"""Where set-up puts it, in the environment or else in the user's own folder."""
INSTALL_COMMAND = f"{shlex.quote(sys.executable)} -m warplab_setup --nvcc"
_VARIABLES = re.compile(r"NVCC_\w+|CPATH|C(PLUS)?_INCLUDE_PATH|LIBRARY_PATH|LD_RUN_PATH|\w+_FLAGS")
_READ_BY_A_SHELL = '"$`\\\n'


class NvccFailure(CompileError):
    """The message is all that nvcc printed."""


@cache
def nvcc_path() -> Path:
    if (chosen := os.environ.get("WARPLAB_NVCC")) and not shutil.which(chosen):
        raise CompileError(f"WARPLAB_NVCC names {chosen}, which is not a program.")
    # The one on the path is Colab's own.
    choices = [chosen, *(f"{home}/{OWN_NVCC}" for home in (sys.prefix, site.getuserbase())), "nvcc"]
    if not (found := next(filter(None, map(shutil.which, filter(None, choices))), None)):
        raise CompileError(f"nvcc is not installed. This adds it: {INSTALL_COMMAND}")
    return Path(found).resolve()


def nvcc_command() -> list[str]:
    """The words that start the nvcc that warplab uses. Add flags and files, for `subprocess`."""
    # The wheels keep their libraries in lib, and nvcc looks in lib64.
    return [str(nvcc_path()), f"-L{nvcc_path().parents[1] / 'lib'}"]


@cache
def compiler_versions() -> str:
    """Those of nvcc and of the host's compiler."""
    if not shutil.which("g++"):
        raise CompileError("nvcc needs g++, which is missing. `warplab doctor` gives the cure.")
    tools = (str(nvcc_path()), "g++")
    return "".join(subprocess.check_output([tool, "--version"], text=True) for tool in tools)


def surroundings() -> object:
    """All that decides a build besides its files and its flags, for the keys of caches."""
    variables = sorted(item for item in os.environ.items() if _VARIABLES.fullmatch(item[0]))
    return str(nvcc_path()), compiler_versions(), variables


@cache
def architectures() -> list[Capability]:
    listed = re.findall(r"sm_(\d+)(\d)\b", run_nvcc(["--list-gpu-code"]))
    return sorted((int(major), int(minor)) for major, minor in listed)


def run_nvcc(arguments: Sequence[str | Path], tool: str = "nvcc") -> str:
    """Gives what it printed. `tool` can name another program in nvcc's folder."""
    # nvcc hands its files' names to a shell, which would run what they seem to say.
    for path in (argument for argument in arguments if isinstance(argument, Path)):
        if bad := next(
            (sign for sign in _READ_BY_A_SHELL if sign in f"{path}{path.resolve()}"), ""
        ):
            raise CompileError(f"nvcc cannot take a path with {bad!r} in it. Rename {path}")
    run = subprocess.run(
        [nvcc_path() if tool == "nvcc" else nvcc_path().with_name(tool), *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        env=os.environ | {"LC_ALL": "C"},  # The messages are read, so they must be in English.
    )
    if run.returncode:
        raise NvccFailure(run.stdout.strip())
    return run.stdout
