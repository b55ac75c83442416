"""Find nvcc and run it."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from warplab.errors import CompileError

# Outside site-packages, where Numba would take these libraries for those of its own compilers.
OWN_NVCC = Path(sys.prefix, "share/warplab/nvcc/nvidia/cu13/bin/nvcc")


@cache
def nvcc_path() -> Path:
    found = os.environ.get("WARPLAB_NVCC") or shutil.which(OWN_NVCC) or shutil.which("nvcc")
    if not found:
        raise CompileError("nvcc is missing. `warplab doctor` says how to install it.")
    return Path(found).resolve()


@cache
def compiler_versions() -> str:
    """Those of nvcc and of the host's compiler, for the keys of caches."""
    if not shutil.which("g++"):
        raise CompileError("g++ is missing. `warplab doctor` says how to install it.")
    tools = (str(nvcc_path()), "g++")
    return "".join(subprocess.check_output([tool, "--version"], text=True) for tool in tools)


def run_nvcc(arguments: Sequence[str | Path]) -> str:
    """Gives what it printed."""
    run = subprocess.run(
        [nvcc_path(), *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    if run.returncode:
        raise CompileError(run.stdout.strip())
    return run.stdout
