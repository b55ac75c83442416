"""Link host code to the stand-in for libcudart, load it, and answer its calls."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from cuda.bindings.runtime import cudaError_t

from warplab.compiler.programs.building import ObjectFile, compile_source, link_library
from warplab.numba_bridge.device import one_call_at_a_time
from warplab.runtime.cudart.context import FUNCTIONS, Context, CudaError

_SOURCES = Path(__file__).with_name("stand_in")
_Handler = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_int64), ctypes.c_int
)
libc = ctypes.CDLL(None)


@cache
def stand_in_path() -> Path:
    """Its symbols have a version of their own, so they never bind to CuPy's real libcudart."""
    units = [compile_source(file, "75") for file in sorted(_SOURCES.glob("*.cpp"))]
    return link_library([unit.path for unit in units], ["-Xlinker=--default-symver"])


class Loader:
    """The stand-in is loaded once, so a process has one of these."""

    def __init__(self, on_fault: Callable[[BaseException], None]) -> None:
        self.context = Context(on_fault)
        self._handler = _Handler(self._answer)
        slot = ctypes.c_void_p.in_dll(ctypes.CDLL(str(stand_in_path())), "warplab_handler")
        slot.value = ctypes.cast(self._handler, ctypes.c_void_p).value

    def link(self, units: Sequence[ObjectFile], flags: Sequence[str] = ()) -> Path:
        """Loading the library, by ctypes or as a Python module, registers its kernels."""
        self.context.units += units
        return link_library([*(unit.path for unit in units), stand_in_path()], flags)

    def _answer(self, name: bytes, words: Any, count: int) -> int:
        context = self.context
        # The program's printf and its kernels' have a buffer each.
        libc.fflush(None)
        try:
            with one_call_at_a_time:
                return int(FUNCTIONS[name.decode()](context, *words[:count]) or 0)
        except CudaError as error:
            context.last_error = error
            return int(error.status)
        except BaseException as fault:
            context.on_fault(fault)
            return int(cudaError_t.cudaErrorLaunchFailure)
        finally:
            sys.stdout.flush()
