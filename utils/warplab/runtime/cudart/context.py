"""What the runtime API remembers between calls, and the table of its functions.

A call can go wrong in two ways. What a right program may meet and handle, such as a full memory or
too large a block, is a CudaError, and the program gets CUDA's status. What is a bug in any program,
such as a copy past the end of an allocation, is a HostError, and stops the run.
"""

import ctypes
import itertools
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from cuda.bindings.runtime import cudaError_t

from warplab.compiler.kernel import CompiledKernel
from warplab.compiler.programs.building import ObjectFile
from warplab.errors import HostError, KernelError, UnsupportedError
from warplab.runtime.backend import current
from warplab.runtime.cudart.allocations import Allocations, host_bytes
from warplab.runtime.cudart.host_access import Guards
from warplab.runtime.cudart.host_lines import HostLine
from warplab.runtime.cudart.kernel_output import KernelOutput
from warplab.runtime.device.emulated import EmulatedDevice
from warplab.runtime.device.staging import Staging

__all__ = ["FUNCTIONS", "Context", "CudaError", "api", "host_bytes", "invalid_value", "store"]

Function = TypeVar("Function", bound=Callable[..., int | None])
Held = TypeVar("Held")
StagePointers = Callable[[Staging, CompiledKernel, Sequence[bytes]], list[bytes]]
FUNCTIONS: dict[str, Callable[..., int | None]] = {}
# Clear of the default streams' handles, and of the numbers of streams that Python code makes.
_handles = itertools.count(1 << 24, 16)


class CudaError(Exception):
    """An error that the real runtime gives as a status, which the program may handle."""

    def __init__(self, status: cudaError_t, cause: str) -> None:
        super().__init__(cause)
        self.status = status


def invalid_value(cause: str) -> CudaError:
    return CudaError(cudaError_t.cudaErrorInvalidValue, cause)


def _native_threads() -> int:
    """Those that Python did not start."""
    return len(os.listdir("/proc/self/task")) - threading.active_count()


@dataclass
class HostThread:
    call: str = ""
    """The function that it is in."""
    line: HostLine = field(default_factory=lambda: HostLine({}))
    last_error: CudaError | None = None
    chevrons: list[HostLine] = field(default_factory=list)
    """The line of each <<< >>> whose launch is still to come."""
    own_stream: int = 0
    is_callback: bool = False


@dataclass
class Context:
    on_fault: Callable[[BaseException], None]
    """An exception cannot pass through C++, so it goes here, and the call returns an error."""
    stand_in: ctypes.CDLL
    units: list[ObjectFile] = field(default_factory=list)
    libraries: dict[str, Sequence[ObjectFile]] = field(default_factory=dict)
    """What each linked file was made from."""
    modules: dict[int, ObjectFile] = field(default_factory=dict)
    kernels: dict[int, tuple[ObjectFile, str]] = field(default_factory=dict)
    """Each kernel's object file and PTX name, by the address of its stub on the host."""
    symbols: dict[int, tuple[ObjectFile, str]] = field(default_factory=dict)
    """The same for each __device__, __constant__ and __managed__ variable."""
    allocations: Allocations = field(default_factory=Allocations)
    handles: dict[int, Any] = field(default_factory=dict)
    """Streams, events and so on. What has been destroyed leaves the line that did so."""
    settings: dict[object, Any] = field(default_factory=dict)
    """Limits, flags and attributes that the program has set."""
    threads: dict[int, HostThread] = field(default_factory=lambda: defaultdict(HostThread))
    output: KernelOutput = field(default_factory=KernelOutput)
    callbacks: list[threading.Thread] = field(default_factory=list)
    sticky_error: CudaError | None = None
    """After a kernel's assert has failed, calls give this."""
    unchecked: dict[CudaError, tuple[HostThread | None, KernelError]] = field(default_factory=dict)
    """Errors of launches that the program has not asked for yet, each with its report."""
    stage_pointers: StagePointers | None = None
    """For a PyTorch extension, whose kernels are given pointers into tensors on the host."""
    _said: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.guards = Guards(self.allocations)
        self._native_at_start = _native_threads()

    @property
    def has_other_threads(self) -> bool:
        return len(self.threads) > 1 or _native_threads() > self._native_at_start

    @property
    def device(self) -> EmulatedDevice:
        device = current().device
        assert device is not None
        return device

    @property
    def thread(self) -> HostThread:
        # Not a threading.local, which a thread that C++ started loses after each call.
        return self.threads[threading.get_native_id()]

    def mistake(self, problem: str, more: str = "") -> HostError:
        """`problem` follows the function's name, and `more` follows the quoted line."""
        return HostError(self.thread.line.under(f"{self.thread.call} {problem}") + more)

    def refusal(self, what: str) -> UnsupportedError:
        text = self.thread.line.under(f"the emulator does not have {what}")
        return UnsupportedError(f"{text}\nThe program may be right. It needs a real GPU to run.")

    def say(self, note: str) -> None:
        """Once, however often a loop repeats it."""
        if note not in self._said:
            self._said.add(note)
            sys.stdout.flush()
            print(f"warplab: {note}", file=sys.stderr, flush=True)

    def new_handle(self, thing: object) -> int:
        self.handles[handle := next(_handles)] = thing
        return handle

    def held(self, handle: int, kind: type[Held]) -> Held:
        if isinstance(thing := self.handles.get(handle), kind):
            return thing
        noun = kind.__name__.lower()
        if isinstance(thing, HostLine):
            problem = f"is given a destroyed {noun}"
            raise self.mistake(problem, f"\n  destroyed at {thing}" * bool(str(thing)))
        raise self.mistake(f"is given no valid {noun}", "\nHas it been created?")

    def destroy(self, handle: int, kind: type) -> None:
        self.held(handle, kind)
        self.handles[handle] = self.thread.line


def api(*names: str) -> Callable[[Function], Function]:
    """Serve these calls. The function takes the Context and integers, and may give a status."""

    def register(function: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register


def store(address: int, value: float, kind: Any = ctypes.c_int64) -> None:
    """Give a result through the program's pointer."""
    if not address:
        raise invalid_value("the pointer for the result is null. Is an & missing?")
    kind.from_address(address).value = value
