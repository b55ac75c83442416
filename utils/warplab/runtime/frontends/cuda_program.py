"""Build a CUDA C++ program with a main, and run it in this process on the emulator."""

import ctypes
import os
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from warplab.compiler.programs.building import compile_source
from warplab.errors import KernelError
from warplab.runtime.backend import current_gpu, start
from warplab.runtime.compile_targets import target
from warplab.runtime.cudart.loading import Loader, libc


def run_cuda_program(
    sources: Sequence[Path], flags: Sequence[str], arguments: Sequence[str], gpu: str | None
) -> NoReturn:
    """The process ends as the program does, or with 1 at a fault."""
    print(start(gpu, "emulator"), file=sys.stderr, flush=True)
    try:
        capability = target(current_gpu())
        architecture = "{}{}".format(*capability) + "a" * (capability == (9, 0))
        units = [compile_source(source, architecture, flags) for source in sources]
        loader = Loader(on_fault=_stop)
        program = ctypes.CDLL(str(loader.link(units)))
    except KernelError as error:
        _stop(error)
    words = [os.fsencode(word) for word in (sources[0].stem, *arguments)]
    # C's exit, because the program's destructors may call the runtime, and so need Python.
    libc.exit(program.main(len(words), (ctypes.c_char_p * (len(words) + 1))(*words)))
    raise AssertionError("exit does not return")


def _stop(fault: BaseException) -> NoReturn:
    sys.stdout.flush()
    if isinstance(fault, KernelError):
        print(f"{type(fault).__name__}: {fault}", file=sys.stderr, flush=True)
    else:
        traceback.print_exception(fault)
    os._exit(1)
