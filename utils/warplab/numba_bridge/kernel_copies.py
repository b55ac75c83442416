"""Private copies of a kernel and of its device functions, which Numba compiles from the start."""

from collections.abc import Callable
from typing import Any
from unittest.mock import patch

from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.dispatcher import CUDADispatcher

_DISPATCHER_TYPE = CUDADispatcher._numba_type_.fget


def options_of(kernel: Any) -> dict[str, Any]:
    options = dict(kernel.targetoptions)
    # _Kernel appends to the list of files that it is given.
    return options | {"link": list(options.get("link") or ())}


def typed_as_copies(options_for: Callable[[Any], dict[str, Any]]) -> property:
    """In place of `_numba_type_`, this makes a kernel call copies of its device functions."""
    copies: dict[Any, Any] = {}

    def type_of_copy(original: Any) -> Any:
        if original not in copies:
            copy = CUDADispatcher(original.py_func, options_for(original))
            copies[original] = copies[copy] = copy
            if not original._can_compile:
                for declared in original.nopython_signatures:
                    copy.compile_device(declared.args, declared.return_type)
                copy.disable_compile()
        return _DISPATCHER_TYPE(copies[original])

    return property(type_of_copy)


class KernelCopy(CUDADispatcher):  # type: ignore[misc]
    """On a real GPU too, it uses no device function as that was compiled earlier."""

    @classmethod
    def of(cls, kernel: Any) -> "KernelCopy":
        copy = cls(kernel.py_func, options_of(kernel))
        if not kernel._can_compile:
            for declared in kernel.overloads:
                copy.compile(declared)
            copy.disable_compile()
        return copy

    def compile(self, sig: Any) -> Any:
        copies = typed_as_copies(options_of)
        with global_compiler_lock, patch.object(CUDADispatcher, "_numba_type_", copies):
            return super().compile(sig)
