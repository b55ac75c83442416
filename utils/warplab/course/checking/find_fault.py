"""wl.find_fault: try a kernel that may be broken, where it can do no harm."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import cuda

from warplab.course.verdict import describe_exception
from warplab.definitions.judging import with_current_definitions
from warplab.errors import KernelError
from warplab.numba_bridge.arrays import as_device_array
from warplab.numba_bridge.tensors import is_tensor, with_copied_tensors
from warplab.runtime.backend import current
from warplab.runtime.device.emulated import EmulatedDevice
from warplab.runtime.device.staging import is_array
from warplab.runtime.timing.profiling import require_function
from warplab.views.drawing import html
from warplab.views.drawing.colours import GREY, RED


@dataclass(frozen=True, repr=False)
class FaultSearch:
    name: str
    error: KernelError | None

    @property
    def _parts(self) -> tuple[str, str]:
        if self.error:
            return f"A fault in {self.name}, found on the emulator", describe_exception(self.error)
        return f"No fault in {self.name}, on these inputs", "Its result has not been checked."

    def __repr__(self) -> str:
        return "\n".join(self._parts)

    def _repr_html_(self) -> str:
        (title, text), colour = self._parts, RED if self.error else GREY
        return html.card(colour, html.heading(title, colour), html.paragraph(text))


@with_current_definitions
def find_fault(fn: Callable[..., object], *args: Any) -> FaultSearch:
    """Call `fn` with `args` on the emulator, even if a GPU is in use, and return its first fault.

    The result's `error` is a KernelError, or None. Array arguments are copied, and do not change.
    """
    require_function(fn)
    session, name = current(), getattr(fn, "__name__", "the function")
    args = with_copied_tensors(args)
    arrays = {id(x): _on_host(x) for x in args if is_array(x) and not is_tensor(x)}
    with session.using(EmulatedDevice(session.gpu)):
        copies = {key: cuda.to_device(array) for key, array in arrays.items()}
        try:
            fn(*(copies.get(id(x), x) for x in args))
        except KernelError as error:
            return FaultSearch(name, error.with_traceback(None))
    return FaultSearch(name, None)


def _on_host(array: Any) -> np.ndarray:
    if not isinstance(array, np.ndarray):
        array = as_device_array(array).copy_to_host()
    return np.array(array, order="K")
