"""Take over the step of torch.utils.cpp_extension that builds and loads, while emulating."""

import inspect
import sys
from types import ModuleType
from typing import Any

import wrapt


def install(module: ModuleType) -> None:
    wrapt.wrap_function_wrapper(module, "_jit_compile", _jit_compile)


def _jit_compile(original: Any, _: object, args: Any, kwargs: Any) -> Any:
    """A real GPU, and an extension with no CUDA in it, are left to PyTorch."""
    backend = sys.modules.get("warplab.runtime.backend")
    session = backend and backend.in_use()
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    has_cuda = given["with_cuda"] or any(str(s).endswith((".cu", ".cuh")) for s in given["sources"])
    if not (session and session.is_emulated and has_cuda):
        return original(*args, **kwargs)
    from warplab.runtime.extensions.loading import load

    return load(given)
