"""torch.cuda's streams and events, on the predicted clock."""

import math
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_stack
from types import FrameType
from typing import Any

import torch
from numba import cuda

from warplab.runtime.backend import current
from warplab.runtime.launch_modes import RunOnEmulator
from warplab.runtime.torch_cuda.placement import names_cuda, say_once, use_device

NAMED_OPERATIONS = 3

operations: Counter[str] = Counter()
"""How often each of PyTorch's own operations has run on the device. The clock has none of them."""


def note_operation(name: str) -> None:
    # An autotuner resets its arguments only in a kernel's first call, which benchmarks leave out.
    frames = walk_stack(sys._getframe()) if name in ("zero_", "clone", "copy_") else ()
    if not any(_resets_arguments(frame) for frame, _ in frames):
        operations[name] += 1


def _resets_arguments(frame: FrameType) -> bool:
    is_hook = frame.f_code.co_name in ("_pre_hook", "_post_hook")
    return is_hook and frame.f_globals.get("__name__") == "triton.runtime.autotuner"


def some_of(names: Counter[str]) -> str:
    return ", ".join(list(names)[:NAMED_OPERATIONS]) + ", ..." * (len(names) > NAMED_OPERATIONS)


class Stream:
    def __init__(self, device: Any = None, priority: int = 0) -> None:
        names_cuda(device)
        current()
        self.cuda_stream, self.priority = int(cuda.stream()), priority

    device_index = 0

    @property
    def device(self) -> torch.device:
        return torch.device("cuda", 0)

    @property
    def stream_id(self) -> int:
        return self.cuda_stream

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other.cuda_stream == self.cuda_stream

    def __hash__(self) -> int:
        return self.cuda_stream

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device=cuda:0 cuda_stream={self.cuda_stream:#x}>"

    def __enter__(self) -> "Stream":
        _current.streams.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.streams.pop()

    def synchronize(self) -> None:
        _in_numba(self).synchronize()

    def query(self) -> bool:
        self.synchronize()
        return True

    def is_capturing(self) -> bool:
        return False

    def record_event(self, event: "Event | None" = None) -> "Event":
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: "Event") -> None:
        event.wait(self)

    def wait_stream(self, stream: "Stream") -> None:
        self.wait_event(stream.record_event())


class ExternalStream(Stream):
    def __init__(self, stream_ptr: int, device: Any = None) -> None:
        names_cuda(device)
        self.cuda_stream, self.priority = stream_ptr, 0


class _Current(threading.local):
    def __init__(self) -> None:
        self.streams: list[Stream] = [ExternalStream(0)]


_current = _Current()


def _in_numba(stream: Stream | None) -> Any:
    current()
    return cuda.external_stream((stream or current_stream()).cuda_stream)


def current_stream(device: Any = None) -> Stream:
    names_cuda(device)
    return _current.streams[-1]


def current_number() -> int:
    return _current.streams[-1].cuda_stream


def default_stream(device: Any = None) -> Stream:
    return ExternalStream(0, device)


def set_stream(stream: Stream | None) -> None:
    _current.streams[-1] = stream or current_stream()


@contextmanager
def stream(stream: Stream | None) -> Iterator[None]:
    with stream or current_stream():
        yield


def synchronize(device: Any = None) -> None:
    default_stream(device).synchronize()
    if operations and isinstance(mode := current().mode, RunOnEmulator):
        mode.warning.before_launch(mode.device.gpu.name)


class Event:
    def __init__(
        self,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
        external: bool = False,
    ) -> None:
        use_device()
        self._has_timing, self._event = enable_timing, cuda.event()
        self._operations: Counter[str] | None = None

    def record(self, stream: Stream | None = None) -> None:
        self._event.record(_in_numba(stream))
        self._operations = operations.copy()

    def wait(self, stream: Stream | None = None) -> None:
        self._event.wait(_in_numba(stream))

    def query(self) -> bool:
        return bool(self._event.query())

    def synchronize(self) -> None:
        self._event.synchronize()

    def elapsed_time(self, end_event: "Event") -> float:
        if not (self._has_timing and end_event._has_timing):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        first, last = self._operations, end_event._operations
        if first is None or last is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        milliseconds = float(self._event.elapsed_time(end_event._event))
        if between := (last - first) + (first - last):
            say_once(
                f"the time between two events is nan, because PyTorch's own operations"
                f" ({some_of(between)}) ran between them, and those have no predicted time."
            )
            return math.nan
        return milliseconds
