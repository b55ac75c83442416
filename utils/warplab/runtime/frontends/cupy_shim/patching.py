"""Replace the names in CuPy's modules, which are imported only if the user imports them."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np

from warplab.runtime.backend import current, whenever_emulating
from warplab.runtime.device.emulated import EmulatedDevice
from warplab.runtime.frontends.cupy_shim.arrays import refusal
from warplab.runtime.frontends.cupy_shim.creation import CREATION, RANDOM
from warplab.runtime.frontends.cupy_shim.dlpack import DLPACK
from warplab.runtime.frontends.cupy_shim.launching import CUDA, KERNELS, RUNTIME

_NEED_NO_GPU = {
    *("memoize", "fuse", "get_array_module", "show_config"),
    *("result_type", "can_cast", "common_type", "min_scalar_type", "isscalar", "shape", "ndim"),
}
# Libraries make these as they are imported, so it is running one that is refused.
_KERNEL_CLASSES = ("ElementwiseKernel", "ReductionKernel")

_waiting: list[ExitStack] = []
"""Of each `using` block that is open, in case CuPy is first imported inside it."""


def _is_refused(name: str, value: Any) -> bool:
    if name.startswith("_") or name in _NEED_NO_GPU or value is vars(np).get(name):
        return False
    # Other classes stay, to be subclassed or caught.
    return callable(value) and not isinstance(value, type)


def _kernel_class(name: str) -> Any:
    return type(name, (), {"__init__": lambda *_, **__: None, "__call__": refusal(f"cupy.{name}")})


def _replace_names(stack: ExitStack) -> None:
    """Until `stack` closes."""
    if not (cupy := sys.modules.get("cupy")):
        return
    kernel_classes = {name: _kernel_class(name) for name in _KERNEL_CLASSES}
    for title, module, provided in (
        (
            "cupy",
            cupy,
            CREATION | DLPACK | KERNELS | kernel_classes | {"is_available": lambda: True},
        ),
        ("cupy.random", cupy.random, RANDOM),
        ("cupy.cuda", cupy.cuda, CUDA),
        ("cupy.cuda.runtime", cupy.cuda.runtime, RUNTIME),
        ("cupy.linalg", cupy.linalg, {}),
        ("cupy.fft", cupy.fft, {}),
    ):
        names = vars(module).items()
        refused = {name: refusal(f"{title}.{name}") for name, v in names if _is_refused(name, v)}
        stack.enter_context(patch.multiple(module, create=True, **refused | provided))


@contextmanager
def using(device: EmulatedDevice) -> Iterator[None]:
    """Put another device behind numba.cuda for a while, and behind CuPy even beside a real GPU."""
    with current().using(device), ExitStack() as stack:
        _waiting.append(stack)
        stack.callback(_waiting.remove, stack)
        _replace_names(stack)
        yield


def install(_cupy: object) -> None:
    """Called once, when CuPy has been imported."""
    whenever_emulating(_replace_names)
    for stack in _waiting:
        _replace_names(stack)
