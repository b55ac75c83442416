"""Build what a command line asks for, for the emulator or for a real GPU."""

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from warplab.compiler.programs.building import (
    ObjectFile,
    compile_source,
    link_device_code,
    link_executable,
)
from warplab.compiler.programs.command_line import CommandLine
from warplab.compiler.programs.targets import architecture_for
from warplab.errors import UnsupportedError
from warplab.hardware import GPU

_TARGET_FLAGS = ("arch", "code", "gencode")
_LINK_FLAGS = ("o", "l", "L", "Xlinker", "Xnvlink")
# The stand-in serves these, or the program is told at the link which call it lacks.
_SERVED = re.compile(r"(cudart|cublas|cublasLt)(_static)?|cuda|cudadevrt|culibos|nvToolsExt")
_CLOSED = re.compile(r"cu(dnn|fft|rand|sparse|solver|tensor|pti|file)\w*|npp\w*|nccl\w*|nv[\w-]+")


def compile_for_emulator(command: CommandLine, gpu: GPU) -> list[ObjectFile]:
    for library in command.values("l"):
        if _CLOSED.fullmatch(library) and not _SERVED.fullmatch(library):
            raise UnsupportedError(
                f"-l{library} is a closed library of NVIDIA's, which the emulator cannot run."
                " If the program does not call it, leave the flag out."
            )
    flags = _compile_flags(command, "rdc")
    # The program is loaded as a library, whose main must be found.
    flags.append("-Xcompiler=-fvisibility=default")
    architecture = architecture_for(command, gpu)
    if len(command.sources) == 1 or command.values("rdc")[-1:] != ["true"]:
        return _compile(command, architecture, flags)
    virtual, real = architecture.split(",")[0], architecture.split(",")[-1]
    flags += ["-rdc=true", f"-gencode=arch=compute_{virtual},code=[sm_{real},lto_{virtual}]"]
    units = _compile(command, "", flags)
    return [*units, link_device_code(units, real)]


def emulator_link_flags(command: CommandLine) -> list[str]:
    """They make a library link as a program does: whole, and with its own names first."""
    libraries = [f"-l{name}" for name in command.values("l") if not _SERVED.fullmatch(name)]
    as_a_program = "-Xlinker=--no-undefined,--require-defined=main,-Bsymbolic"
    return [*_host_link_flags(command), *libraries, as_a_program]


def build_for_gpu(command: CommandLine, gpu: GPU) -> tuple[Path, list[ObjectFile]]:
    """The executable, and its object files."""
    architecture = architecture_for(command, gpu)
    units = _compile(command, architecture, _compile_flags(command))
    libraries = [f"-l{name}" for name in command.values("l") if name != "cudart"]
    target = f"-arch=sm_{architecture.split(',')[-1]}"
    link_flags = [target, *_host_link_flags(command), *libraries]
    return link_executable([unit.path for unit in units], link_flags), units


def remarks(command: CommandLine, units: Sequence[ObjectFile]) -> list[str]:
    """The compilers' warnings, and each kernel's registers if the command line asks for them."""
    found = list(dict.fromkeys(warning for unit in units for warning in unit.warnings))
    to_ptxas = re.split(r"[, ]", ",".join(command.values("Xptxas")))
    if command.values("res-usage") or {"-v", "--verbose"} & set(to_ptxas):
        log = "".join(unit.log for unit in units)
        found += re.findall(r"(?m)^ptxas info.*|^ +\d+ bytes stack frame.*", log)
    return found


def _compile_flags(command: CommandLine, *left_out: str) -> list[str]:
    """A Makefile's -I/usr/local/cuda/include goes last, where it cannot hide nvcc's own headers."""
    flags = command.flags(without=(*_TARGET_FLAGS, *_LINK_FLAGS, "res-usage", *left_out))
    for position, (name, _, folder) in enumerate(flag.partition("=") for flag in flags):
        if name in ("-I", "-isystem") and os.path.isfile(f"{folder}/cuda_runtime_api.h"):
            flags[position] = f"-Xcompiler=-idirafter{os.path.abspath(folder)}"
    return flags


def _compile(command: CommandLine, architecture: str, flags: Sequence[str]) -> list[ObjectFile]:
    for file in (*command.sources, *command.objects):
        if not file.is_file():
            raise FileNotFoundError(f"there is no file named {file}")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        units = list(pool.map(lambda s: compile_source(s, architecture, flags), command.sources))
    return [replace(unit, is_one_of_several=len(units) > 1) for unit in units]


def _host_link_flags(command: CommandLine) -> list[str]:
    """Not all of -Xcompiler: to link with -ffast-math would change the emulator's arithmetic."""
    threads = re.findall(r"-fopenmp|-pthread", " ".join(command.values("Xcompiler")))
    files = [str(file.absolute()) for file in command.objects]
    flags = command.flags(only=("L", "Xlinker", "ccbin"))
    return [*files, *flags, *(f"-Xcompiler={flag}" for flag in threads)]
