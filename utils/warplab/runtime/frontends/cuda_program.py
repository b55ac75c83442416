"""Build a CUDA C++ program with a main, and let this process become that program.

Numba is imported inside the functions, so that nvcc can work in the meantime.
"""

import ctypes
import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn

from warplab.compiler.programs import program
from warplab.compiler.programs.building import ObjectFile
from warplab.compiler.programs.command_line import CommandLine
from warplab.errors import KernelError
from warplab.hardware import DEFAULT_GPU, find_gpu
from warplab.runtime.sanitizer.journal import record_error

fault_listeners: list[Callable[[BaseException], None]] = []
"""Each is told of the fault that ends the program."""
_libc = ctypes.CDLL(None)
_ExitHandler = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p)


def run_on_emulator(
    command: CommandLine, gpu: str | None, profile: bool = False, sample: bool = False
) -> NoReturn:
    """The process ends as the program does, or with 1 at a fault."""
    gpu = (gpu or os.environ.get("WARPLAB_GPU", "")).strip() or DEFAULT_GPU
    with ThreadPoolExecutor(1) as pool:
        building = pool.submit(program.compile_for_emulator, command, find_gpu(gpu))
        from warplab.runtime.backend import start
        from warplab.runtime.cudart.loading import Loader
        from warplab.runtime.program_launches.runner import ProgramRunner

        print(start(gpu, "emulator"), file=sys.stderr, flush=True)
    try:
        _warn(command, units := building.result())
        loader = Loader(on_fault=_stop)
        loader.watch_program()
        library = loader.link(units, program.emulator_link_flags(command))
    except KernelError as error:
        _stop(error)

    words = [os.fsencode(word) for word in (command.name, *command.arguments)]
    argv = (ctypes.c_char_p * (len(words) + 1))(*words)
    # A failed assert prints this name.
    short_name = ctypes.c_char_p.in_dll(_libc, "program_invocation_short_name")
    short_name.value = os.path.basename(words[0])
    (runner := ProgramRunner(profile, sample)).install()
    # Before the program's own exit handlers, so that it runs after them.
    at_exit = _ExitHandler(lambda status, _: _finish(runner.finish, status))
    _libc.on_exit(at_exit, None)
    _restore_signals()
    main = ctypes.CDLL(str(library)).main
    # C's exit, because the program's destructors may call the runtime, and so need Python.
    _libc.exit(main(len(words), argv, ctypes.c_void_p.in_dll(_libc, "environ")))
    raise AssertionError("exit does not return")


def run_on_gpu(command: CommandLine) -> NoReturn:
    """With NVIDIA's own runtime, and so with none of the emulator's checks."""
    from warplab.runtime.real_gpu.probe import NoGPU, try_gpu

    try:
        gpu = try_gpu()
    except NoGPU as reason:
        raise ValueError(f"--real-gpu needs a GPU, but {reason}.") from None
    print(f"warplab: using your {gpu.name}. Times are measured.", file=sys.stderr, flush=True)
    try:
        executable, units = program.build_for_gpu(command, gpu)
    except KernelError as error:
        _stop(error)
    _warn(command, units)
    _restore_signals()
    os.execv(executable, [command.name, *command.arguments])


def _finish(finish: Callable[[int], int], status: int) -> None:
    _libc.fflush(None)
    if (final := finish(status)) != status:
        os._exit(final)


def _warn(command: CommandLine, units: Sequence[ObjectFile]) -> None:
    for remark in program.remarks(command, units):
        print(remark, file=sys.stderr, flush=True)


def _restore_signals() -> None:
    """Python catches or ignores these, and would not see Ctrl-C while the host code runs."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)


def _stop(fault: BaseException) -> NoReturn:
    for listener in fault_listeners:
        listener(fault)
    _libc.fflush(None)
    sys.stdout.flush()
    if isinstance(fault, KernelError):
        print(f"{type(fault).__name__}: {fault}", file=sys.stderr, flush=True)
        record_error(fault)
    else:
        traceback.print_exception(fault)
    os._exit(getattr(fault, "exit_status", 1))
