"""cuBLAS's handles, with their streams and modes."""

import ctypes
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from warplab.errors import HostError
from warplab.runtime.cudart.context import Context, api, store
from warplab.runtime.cudart.cublas.operands import Call, fault

Kind = TypeVar("Kind")
_objects: dict[int, object] = {}
_numbers = itertools.count(0xB1A5_0000, 16)
_NAMES = {0: "SUCCESS", 1: "NOT_INITIALIZED", 3: "ALLOC_FAILED", 7: "INVALID_VALUE"}
_NAMES |= {8: "ARCH_MISMATCH", 11: "MAPPING_ERROR", 13: "EXECUTION_FAILED", 14: "INTERNAL_ERROR"}
_NAMES |= {15: "NOT_SUPPORTED", 16: "LICENSE_ERROR"}
_STATUS_NAMES = {
    status: ctypes.create_string_buffer(f"CUBLAS_STATUS_{name}".encode())
    for status, name in _NAMES.items()
}
_OTHER_STATUS = ctypes.create_string_buffer(b"<unknown>")


@dataclass
class Handle:
    stream: int = 0
    pointer_mode: int = 0
    math_mode: int = 0
    """It allows less precision, and never requires it."""


def create(result: int, made: object) -> None:
    _objects[number := next(_numbers)] = made
    store(result, number)


def find(number: int, kind: type[Kind]) -> Kind:
    if not isinstance(found := _objects.get(number), kind):
        what = "handle" if kind is Handle else "descriptor"
        raise fault(HostError, f"this cuBLAS {what} was never created, or has been destroyed")
    return found


def routine(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Serve calls that start with a handle. The function takes a Call, and the other integers."""

    def register(function: Callable[..., None]) -> Callable[..., None]:
        def answer(name: str, context: Context, number: int, *words: int) -> None:
            handle = find(number, Handle)
            with np.errstate(all="ignore"):
                function(Call(context, name, handle.stream, handle.pointer_mode == 1), *words)

        for name in names:
            api(name)(partial(answer, name))
        return function

    return register


@api("cublasCreate_v2", "cublasLtCreate")
def create_handle(context: Context, result: int) -> None:
    create(result, Handle())


@api("cublasDestroy_v2", "cublasLtDestroy")
@api(*(f"cublasLt{kind}Destroy" for kind in ("MatrixLayout", "MatmulDesc", "MatmulPreference")))
def destroy(context: Context, number: int) -> int:
    """Clean-up code often passes a handle that was never made, so that is only a status."""
    return int(_objects.pop(number, None) is None)  # CUBLAS_STATUS_NOT_INITIALIZED


def _setting(setter: str, getter: str, name: str, kind: Any) -> None:
    api(setter)(lambda _, number, value: setattr(find(number, Handle), name, value))
    api(getter)(lambda _, number, to: store(to, getattr(find(number, Handle), name), kind))


_setting("cublasSetStream_v2", "cublasGetStream_v2", "stream", ctypes.c_int64)
_setting("cublasSetPointerMode_v2", "cublasGetPointerMode_v2", "pointer_mode", ctypes.c_int)
_setting("cublasSetMathMode", "cublasGetMathMode", "math_mode", ctypes.c_int)


@api("cublasSetWorkspace_v2")
def set_workspace(context: Context, number: int) -> None:
    """NumPy needs none."""
    find(number, Handle)


@api("cublasGetStatusName")
def status_name(context: Context, result: int, status: int) -> None:
    store(result, ctypes.addressof(_STATUS_NAMES.get(status, _OTHER_STATUS)))


@api("cublasBadCopy")
def bad_copy(context: Context) -> None:
    raise fault(HostError, "a cuBLAS copy needs sizes that are not negative, and steps above 0")
