"""What the runtime API remembers between calls, and the table of its functions."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from cuda.bindings.runtime import cudaError_t

from warplab.compiler.programs.building import ObjectFile
from warplab.emulator.memory.regions import Bytes, Region
from warplab.runtime.backend import current
from warplab.runtime.device.emulated import EmulatedDevice

Function = TypeVar("Function", bound=Callable[..., int | None])
FUNCTIONS: dict[str, Callable[..., int | None]] = {}


class CudaError(Exception):
    """An error that the real runtime gives as a status, which the program may handle."""

    def __init__(self, status: cudaError_t, cause: str) -> None:
        super().__init__(cause)
        self.status = status


@dataclass
class Context:
    on_fault: Callable[[BaseException], None]
    """An exception cannot pass through C++, so it goes here, and the call returns an error."""
    units: list[ObjectFile] = field(default_factory=list)
    modules: dict[int, ObjectFile] = field(default_factory=dict)
    kernels: dict[int, tuple[ObjectFile, str]] = field(default_factory=dict)
    """Each kernel's object file and PTX name, by the address of its stub on the host."""
    allocations: dict[int, Region] = field(default_factory=dict)
    last_error: CudaError | None = None

    @property
    def device(self) -> EmulatedDevice:
        device = current().device
        assert device is not None
        return device


def api(*names: str) -> Callable[[Function], Function]:
    """Serve these calls. The function takes the Context and integers, and may give a status."""

    def register(function: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register


def host_bytes(address: int, size: int) -> Bytes:
    """A view of the program's own memory."""
    return np.frombuffer((ctypes.c_uint8 * size).from_address(address), np.uint8)


def store(address: int, value: float, kind: Any = ctypes.c_int64) -> None:
    """Give a result through the program's pointer."""
    kind.from_address(address).value = value
