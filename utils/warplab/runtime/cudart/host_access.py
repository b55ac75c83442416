"""Stop the host from touching pinned or managed memory that a copy or a kernel may still be using.

The emulator does each operation when it is queued, so a missing wait would otherwise pass unseen.
Until the host has waited, the pages in use are protected, and an access to them is a signal. A page
is protected only if the operation uses all that the allocation has in it, so each signal is a race.
"""

import ctypes
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from warplab.emulator.memory.footprint import Extent
from warplab.runtime.cudart.allocations import DEVICE, Allocation, Allocations
from warplab.runtime.cudart.host_lines import libc
from warplab.runtime.device.stream_order import StreamOrder
from warplab.runtime.device.stream_races import Operation

MAX_GUARDS = 128
_PAGE = mmap.PAGESIZE
_ALLOWED = {"load": mmap.PROT_READ, "store": 0, "nothing": mmap.PROT_READ | mmap.PROT_WRITE}
"""What the host may do to memory, by what the device does to it."""

libc.mprotect.argtypes = [ctypes.c_int64, ctypes.c_int64, ctypes.c_int]


class Guard(NamedTuple):
    kind: str
    pages: range
    allocation: Allocation


class Guards:
    def __init__(self, allocations: Allocations) -> None:
        self.is_on = False
        """Only while something handles the signal."""
        self._allocations = allocations
        self._guards: dict[Guard, Operation] = {}

    def add(self, operation: Operation) -> None:
        # The host may use atomics beside a kernel's.
        for kind, extent in operation.uses if self.is_on else ():
            allocation = self._allocations.near(extent.low)
            if kind == "atomic" or not allocation or allocation.kind == DEVICE:
                continue
            if allocation.address <= extent.low < allocation.end:
                for pages in self._whole_pages(extent, allocation)[:MAX_GUARDS]:
                    self._guards[Guard(kind, pages, allocation)] = operation

    def _whole_pages(self, extent: Extent, allocation: Allocation) -> list[range]:
        owns_the_rest = extent.high == allocation.end and self._allocations.is_alone(allocation)
        start = extent.low + -extent.low % _PAGE
        stop = extent.high + -extent.high % _PAGE if owns_the_rest else extent.high & -_PAGE
        if start >= stop or extent.used is None:
            return [range(start, stop)] * (start < stop)
        used = extent.used[start - extent.low : stop - extent.low]
        is_whole = np.logical_and.reduceat(used, np.arange(0, len(used), _PAGE))
        edges = start + _PAGE * np.flatnonzero(np.diff(is_whole, prepend=False, append=False))
        return [range(low, high) for low, high in edges.reshape(-1, 2).tolist()]

    def at(self, address: int) -> tuple[Guard, Operation] | None:
        """A store's, if there is one."""
        found = [pair for pair in list(self._guards.items()) if address in pair[0].pages]
        return max(found, key=lambda pair: pair[0].kind == "store", default=None)

    def forget(self, allocation: Allocation) -> None:
        self._guards = {g: each for g, each in self._guards.items() if g.allocation != allocation}

    @contextmanager
    def lifted(self, order: StreamOrder) -> Iterator[None]:
        """For a call of the runtime, after which the host may have waited for some of the work."""
        for guard in self._guards:
            _protect(guard.pages, "nothing")
        try:
            yield
        finally:
            left = [pair for pair in self._guards.items() if not pair[1].is_within(order.host)]
            self._guards = dict(left[-MAX_GUARDS:])
            for guard in sorted(self._guards, key=lambda guard: guard.kind == "store"):
                _protect(guard.pages, guard.kind)


def _protect(pages: range, kind: str) -> None:
    libc.mprotect(pages.start, len(pages), _ALLOWED[kind])
