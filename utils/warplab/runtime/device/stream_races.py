"""Find work in different streams, or on the host, that shares memory with nothing to order it.

The emulator does each operation when it is queued, so a missing wait would otherwise pass unseen.
Work in the default stream is usually ordered against all other work, and then needs no record.
"""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from warplab.emulator.memory.footprint import Extent
from warplab.emulator.memory.regions import Bytes, window_of
from warplab.errors import RaceError
from warplab.ptx.source import ArrayLabel
from warplab.runtime.device.call_site import calling_line, cpp_caller
from warplab.runtime.device.stream_order import Progress, StreamOrder
from warplab.runtime.sanitizer.journal import carry_on_after

REMEMBERED_OPERATIONS = 1024
NOT_ARRIVED = 0xFF
"""Fills pinned memory until the host has waited for the copy into it. As a float, it is NaN."""
_VERBS = {"load": "read", "store": "written", "atomic": "updated"}
_HOW_TO_ORDER = (
    "Put both in one stream, or record an event after the first and make the second one's stream"
    " wait for it: event.record(first_stream), then event.wait(second_stream)."
)
_HOW_TO_ORDER_IN_CPP = (
    "Put both in one stream, or record an event after the first and make the second one's stream"
    " wait for it: cudaEventRecord(event, first), then cudaStreamWaitEvent(second, event)."
)


@dataclass(frozen=True, eq=False)
class Operation:
    name: str
    line: object
    stream: int
    progress: Progress
    uses: Sequence[tuple[str, Extent]]
    arrays: Mapping[int, ArrayLabel]

    def is_within(self, progress: Progress) -> bool:
        return progress.get(self.stream, 0) >= self.progress[self.stream]

    def described(self, kind: str) -> str:
        return f"  {_VERBS[kind]} by {self.name}   {self.line}".rstrip()


class _PinnedCopy(NamedTuple):
    operation: Operation
    kind: str
    """What it does to the host's memory: load or store."""
    host: Bytes
    data: Bytes
    on_arrival: Callable[[], None] | None


class StreamRaceCheck:
    def __init__(self, order: StreamOrder) -> None:
        self._order, order.after_waiting = order, self._after_waiting
        self._unfinished: deque[Operation] = deque(maxlen=REMEMBERED_OPERATIONS)
        self._pinned: list[_PinnedCopy] = []
        self.checks_default_stream = False
        """Needed once a non-blocking stream, or the host itself, can use the same memory."""
        self.on_queued: Callable[[Operation], None] = lambda operation: None

    @property
    def has_undelivered_results(self) -> bool:
        return any(copy.kind == "store" for copy in self._pinned)

    def queue(
        self,
        name: str,
        stream: int,
        uses: Sequence[tuple[str, Extent]],
        arrays: Mapping[int, ArrayLabel] | None = None,
    ) -> Operation | None:
        """Add a launch or a copy, with each kind of access that it makes to device memory."""
        if stream == 0 and not self.checks_default_stream:
            self._order.reach(0)
            return None
        progress = self._order.add(stream)
        line = cpp_caller.get() or calling_line()
        new = Operation(name, line, stream, progress, uses, arrays or {})
        # The latest first, since to wait for that one is often to wait for the rest.
        for earlier in reversed(tuple(self._unfinished)):
            if earlier.stream != stream and not earlier.is_within(progress):
                _require_apart(earlier, new)
        self._unfinished.append(new)
        self.on_queued(new)
        return new

    def use_host(self, stream: int, host: Bytes, kind: str) -> None:
        """Before a copy from or to `host`, which then holds what the copies before it left."""
        for copy in [each for each in self._pinned if np.may_share_memory(each.host, host)]:
            if "store" not in (kind, copy.kind):
                self._require_untouched(copy)
            elif copy.operation.is_within(self._order.reach(stream)):
                self._finish(copy)
            else:
                _race(
                    "two copies in different streams use the same pinned memory, and neither waits"
                    f" for the other\n{copy.operation.described(copy.kind)}\n"
                    f"  {_VERBS[kind]} by another copy   {calling_line()}\n{_HOW_TO_ORDER}"
                )
                self._finish(copy)

    def keep_in_flight(
        self,
        operation: Operation,
        host: Bytes,
        kind: str,
        on_arrival: Callable[[], None] | None = None,
    ) -> None:
        """A copy from or to pinned memory is under way until the host waits for it."""
        self._pinned.append(_PinnedCopy(operation, kind, host, host.copy(), on_arrival))
        if kind == "store":
            host[:] = NOT_ARRIVED

    def abandon(self) -> None:
        """Deliver every result now, since nobody can wait for this device any more."""
        for copy in self._pinned:
            if copy.kind == "store":
                copy.host[:] = copy.data
        self._pinned.clear()

    def _after_waiting(self) -> None:
        known = self._order.host
        left = [each for each in tuple(self._unfinished) if not each.is_within(known)]
        self._unfinished = deque(left, REMEMBERED_OPERATIONS)
        faults = []
        for copy in [each for each in self._pinned if each.operation.is_within(known)]:
            try:
                self._finish(copy)
            except RaceError as fault:
                faults.append(fault)
        if faults:
            raise faults[0]

    def _finish(self, copy: _PinnedCopy) -> None:
        self._require_untouched(copy)
        self._forget(copy)
        if copy.kind == "store":
            copy.host[:] = copy.data
        if copy.on_arrival:
            copy.on_arrival()

    def _forget(self, copy: _PinnedCopy) -> None:
        self._pinned = [each for each in self._pinned if each is not copy]

    def _require_untouched(self, copy: _PinnedCopy) -> None:
        if not (copy.host == (copy.data if copy.kind == "load" else NOT_ARRIVED)).all():
            self._forget(copy)
            _race(
                "the host wrote to pinned memory while a copy may still have been using it\n"
                f"{copy.operation.described(copy.kind)}\n"
                "That call only joins a queue. Before the host touches the memory again, it must"
                " wait: stream.synchronize(), or event.synchronize() for an event after the copy."
            )


def _race(message: str) -> None:
    carry_on_after(RaceError(message))


def _require_apart(earlier: Operation, later: Operation) -> None:
    for kind, extent in earlier.uses:
        for later_kind, later_extent in later.uses:
            if kind == later_kind != "store":
                continue
            if (address := extent.first_shared(later_extent)) is not None:
                place = _place(address, {**earlier.arrays, **later.arrays})
                advice = _HOW_TO_ORDER_IN_CPP if cpp_caller.get() else _HOW_TO_ORDER
                _race(
                    f"two streams use {place}, and neither waits for the other\n"
                    f"{earlier.described(kind)}\n{later.described(later_kind)}\n"
                    f"{_cause(kind, later_kind)} {advice}"
                )
                return


def _cause(earlier_kind: str, later_kind: str) -> str:
    if earlier_kind == "load":
        return "The memory is reused too early: the first may not have read it yet."
    if later_kind == "load":
        return "The second may start before the first has written what it needs."
    return "The second may start before the first has finished."


def _place(address: int, arrays: Mapping[int, ArrayLabel]) -> str:
    starts = [at for at in arrays if at <= address and window_of(at) == window_of(address)]
    if not starts:
        return "the same part of a device array"
    label = arrays[max(starts)]
    index = label.index_at(address - max(starts))
    return f"the kernel's {label.name}{list(index) if index else ''}"
