"""What happens around and during a call into an extension. host.cpp asks `Calls` by name."""

import ctypes
import signal
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from warplab.errors import HostError, KernelError, UnsupportedError
from warplab.runtime.backend import current
from warplab.runtime.cudart.crashes import CAUSES
from warplab.runtime.cudart.host_lines import HostLine, libc
from warplab.runtime.cudart.loading import Loader
from warplab.runtime.cudart.status import report_unchecked
from warplab.runtime.cudart.streams import Stream
from warplab.runtime.device.staging import Staging
from warplab.runtime.extensions.tensors import Pointers, View, is_on_device, unobserved
from warplab.runtime.recording import Refused, is_recording
from warplab.runtime.torch_cuda import operators, placement, streams

# Among a call's words: where its destination, its source and its direction are.
_COPIES = {
    "cudaMemcpy": (0, 1, 3),
    "cudaMemcpy2D": (1, 3, 7),
    "cudaMemcpyToSymbol": (1, 2, 5),
    "cudaMemcpyFromSymbol": (2, 1, 5),
}
_NULL_BYTES = 1 << 20


def _storage(pointer: int) -> Any:
    return torch.UntypedStorage._new_with_weak_ptr(pointer)


def _array(address: int, count: int) -> Sequence[int]:
    return (ctypes.c_int64 * count).from_address(address)[:] if count else ()


class Calls(Loader):
    def __init__(self) -> None:
        self._faults: dict[int, BaseException] = {}
        """For each thread, the one that is still to be raised."""
        self._stacks: dict[int, list[ExitStack]] = defaultdict(list)
        super().__init__(self._keep_fault)
        self._pointers = Pointers()
        self.context.stage_pointers = partial(self._pointers.arguments, self.context)

    def _keep_fault(self, fault: BaseException) -> None:
        self._faults.setdefault(threading.get_native_id(), fault)

    def enter(self) -> None:
        if not current().is_emulated:
            raise UnsupportedError("this extension was built for the emulator. Load it again.")
        self._stacks[threading.get_native_id()].append(stack := ExitStack())
        if placement.state.is_offered:
            stack.enter_context(operators.native_call())

    def leave(self, is_failing: int) -> None:
        """No error of one call is left for the next, as it would be on a GPU."""
        libc.fflush(None)
        (stacks := self._stacks[threading.get_native_id()]).pop().close()
        if stacks and not is_failing:
            return
        report_unchecked(self.context)
        self.context.sticky_error = self.context.thread.last_error = None
        self.context.thread.chevrons.clear()
        if is_failing:
            self._faults.pop(threading.get_native_id(), None)
        self.raise_fault()

    def raise_fault(self) -> None:
        if fault := self._faults.pop(threading.get_native_id(), None):
            raise fault.with_traceback(None) if isinstance(fault, KernelError) else fault

    def raise_crash(self, number: int, address: int, test: int, status: int, *stack: int) -> None:
        advice = "\nIt may have damaged this process's memory. If results are odd, restart Python."
        if not number:
            problem, advice = f"called exit({status}), which would end Python", ""
        elif number == signal.SIGABRT:
            text, advice = ctypes.string_at(test).decode(errors="replace"), ""
            problem = f"failed the assert {text}" if text else "called abort()"
        elif self.context.device.memory.find(address):
            problem, advice = "used device memory", "\nOnly kernels can. Copy it with cudaMemcpy."
        else:
            is_null = number == signal.SIGSEGV and 0 <= address < _NULL_BYTES
            cause = (
                "it used a null or invalid pointer" if is_null else CAUSES[signal.Signals(number)]
            )
            problem = f"crashed with {signal.Signals(number).name}, because {cause}"
        line = HostLine(self.context.libraries, stack=_array(*stack))
        raise HostError(line.under(f"the extension's host code {problem}") + advice)

    def note(self, storage: int, offset: int, itemsize: int, is_floating: int, *words: int) -> None:
        count, shape, strides = words
        layout = _array(shape, count), _array(strides, count)
        self._pointers.note(_storage(storage), View(offset, itemsize, bool(is_floating), *layout))

    def is_on_device(self, storage: int) -> bool:
        return is_on_device(_storage(storage))

    def move_to_host(self, storage: int) -> None:
        placement.mark(_storage(storage), on_cuda=False)

    def current_stream(self) -> int:
        if number := streams.current_number():
            self.context.handles.setdefault(number, Stream())
        return number

    def _call(self, name: str, words: list[int]) -> int:
        """Copies, fills and cuBLAS take pointers into tensors too."""
        with unobserved():
            if not name.startswith(("cudaMemcpy", "cudaMemset", "cublas")):
                return super()._call(name, words)
            context, on_host = self.context, set()
            context.thread.call, context.thread.line = name, HostLine(context.libraries)
            if is_recording():
                raise Refused(f"Its extension calls {name}. Your own kernels must do the work.")
            if copy := _COPIES.get(name.removesuffix("Async")):
                on_host = self._host_sides(words, *copy)
            staging = Staging(context.device, 0, mirrors=False)
            stage = partial(self._pointers.staged, context, staging, name="a pointer")
            staged = [word if at in on_host else stage(word) for at, word in enumerate(words)]
            status = super()._call(name, staged)
            staging.update_tensors()
            return status

    def _host_sides(self, words: list[int], target: int, source: int, direction: int) -> set[int]:
        if placement.state.is_offered:
            storages = {at: self._pointers.storage_at(words[at]) for at in (target, source)}
            return {at for at, storage in storages.items() if not is_on_device(storage)}
        # A tensor that stands for one on the GPU is wherever the direction says.
        sides = ({target, source}, {source}, {target})
        return sides[words[direction]] if 0 <= words[direction] < len(sides) else set()
