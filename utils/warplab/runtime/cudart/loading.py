"""Link host code to the stand-in for libcudart, load it, and answer its calls."""

import contextvars
import ctypes
import resource
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from cuda.bindings.runtime import cudaError_t

from warplab.compiler.programs.building import ObjectFile, compile_source, link_library
from warplab.numba_bridge.device import one_call_at_a_time
from warplab.runtime.cudart.context import FUNCTIONS, Context, CudaError
from warplab.runtime.cudart.crashes import explain_signal
from warplab.runtime.cudart.host_lines import HostLine, libc
from warplab.runtime.cudart.missing_functions import STAND_IN, missing_functions
from warplab.runtime.cudart.status import mention_unchecked, report_unchecked
from warplab.runtime.device.call_site import cpp_caller

__all__ = ["Loader", "libc"]

MAX_STACK_BYTES = 512 * 2**20

_Handler = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_int64), ctypes.c_int
)
_ERROR_CALLS = ("cudaGetLastError", "cudaPeekAtLastError", "cudaGetErrorString", "cudaGetErrorName")
_ALLOCATORS = "malloc calloc realloc free _Znwm _Znam _ZdlPv _ZdaPv _ZdlPvm _ZdaPvm"
"""C's, and C++'s new and delete. The stand-in notes the size of what they give."""
_CLOCKS = """clock clock_gettime gettimeofday
    _ZNSt6chrono3_V212steady_clock3nowEv _ZNSt6chrono3_V212system_clock3nowEv"""
_NEVER_WAITED = (
    "a GPU might never show what this launch printed, because the program ends without waiting for"
    " it. Call cudaDeviceSynchronize() after it."
)
_STOPWATCH = (
    "the host's clock times the emulator here, and says nothing about a GPU. For predicted times,"
    " use CUDA's events, or `warplab run --profile`."
)


@cache
def stand_in_path() -> Path:
    """Its symbols have a version of their own, so they never bind to CuPy's real libcudart."""
    units = [compile_source(file, "75") for file in sorted(STAND_IN.glob("*.cpp"))]
    return link_library([unit.path for unit in units], ["-Xlinker=--default-symver"])


class Loader:
    """The stand-in is loaded once, so a process has one of these."""

    def __init__(self, on_fault: Callable[[BaseException], None]) -> None:
        # GNU make can leave the stack unlimited. An endless recursion would then take all memory.
        soft, hard = resource.getrlimit(resource.RLIMIT_STACK)
        if soft == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_STACK, (MAX_STACK_BYTES, hard))
        stand_in = ctypes.CDLL(str(stand_in_path()))
        stand_in.warplab_room_at.restype = ctypes.c_int64
        stand_in.warplab_room_at.argtypes = [ctypes.c_int64] * 2
        self.context = Context(on_fault, stand_in)
        self._handler, self._flags = _Handler(self._answer), list[str]()
        slot = ctypes.c_void_p.in_dll(stand_in, "warplab_handler")
        slot.value = ctypes.cast(self._handler, ctypes.c_void_p).value

    def watch_program(self) -> None:
        """Before `link`, for code that has the process to itself and ends it with C's exit.

        Its crashes go to `on_fault`, and so does an error of a launch that it never checks.
        """
        self.context.stand_in.warplab_watch()
        self.context.guards.is_on = self.context.output.is_on = True
        self._flags = [f"-Xlinker=--wrap={name}" for name in f"{_ALLOCATORS} {_CLOCKS}".split()]

    def link(self, units: Sequence[ObjectFile], flags: Sequence[str] = ()) -> Path:
        """Loading the library, by ctypes or as a Python module, registers its kernels."""
        self.context.units += units
        objects = [unit.path for unit in units]
        objects += missing_functions(objects, stand_in_path())
        library = link_library([*objects, stand_in_path()], [*flags, *self._flags])
        self.context.libraries[str(library)] = units
        return library

    def _answer(self, name: bytes, words: Any, count: int) -> int:
        context = self.context
        # The program's printf and its kernels' have a buffer each.
        libc.fflush(None)
        try:
            if name == b"warplabSignal":
                if fault := explain_signal(context, *words[:count]):
                    raise fault
            elif name == b"warplabExit":
                if line := context.output.release():
                    context.say(line.under(_NEVER_WAITED))
                report_unchecked(context)
            elif name == b"warplabStopwatch":
                context.say(_STOPWATCH)
            else:
                return contextvars.copy_context().run(self._call, name.decode(), words[:count])
            return 0
        except BaseException as fault:
            context.output.release()
            mention_unchecked(context, fault)
            context.on_fault(fault)
            return int(cudaError_t.cudaErrorLaunchFailure)
        finally:
            sys.stdout.flush()

    def _call(self, name: str, words: list[int]) -> int:
        context, thread = self.context, self.context.thread
        thread.call, thread.line = name, HostLine(context.libraries)
        cpp_caller.set(thread.line)
        if name in _ERROR_CALLS:
            return int(FUNCTIONS[name](context, *words) or 0)
        if thread.is_callback:
            raise context.mistake("is called from a stream's callback, which CUDA does not allow")
        if context.sticky_error and not name.startswith(("__", "cudaDeviceReset")):
            return int(context.sticky_error.status)
        try:
            with one_call_at_a_time, context.guards.lifted(context.device.clock.order):
                context.device.stream_races.on_queued = context.guards.add
                status = int(FUNCTIONS[name](context, *words) or 0)
                context.output.release(context.device.clock.order.host)
                return status
        except CudaError as error:
            if error.status != cudaError_t.cudaErrorNotReady:
                thread.last_error = error
            context.say(thread.line.under(f"{name} gives {error.status.name}, because {error}"))
            return int(error.status)
