"""A table too large to keep in memory whole. Pages that have gone out of use are packed away.

Neighbouring elements are mostly used by neighbouring threads, so a page of access records is a few
runs of equal steps, and packs to almost nothing.
"""

import mmap

import numpy as np

from warplab.emulator.lanes import Lanes

PAGE_ROWS = 1 << 14
RESIDENT_BYTES = 32 * 2**20
RECENT_USES = 4
"""A page that one of this many latest accesses used is never packed."""


class PagedTable:
    """`values` starts as zeros. A row is valid from a `use` that names it until the next `use`."""

    def __init__(self, rows: int, columns: int) -> None:
        self._page_bytes = PAGE_ROWS * columns * 8
        size = -(-rows // PAGE_ROWS) * self._page_bytes
        self._buffer = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        self.values = np.frombuffer(self._buffer, np.int64).reshape(-1, columns)
        self._allowed = RESIDENT_BYTES / self._page_bytes
        self._last_use: dict[int, int] = {}
        """For each resident page, oldest first."""
        self._packed: dict[int, tuple[Lanes, Lanes]] = {}
        self._uses = 0

    @property
    def pages(self) -> list[int]:
        """Those that have been used."""
        return sorted({*self._last_use, *self._packed})

    def page(self, number: int) -> Lanes:
        return self.values[number * PAGE_ROWS : (number + 1) * PAGE_ROWS]

    def use(self, rows: Lanes) -> None:
        """Negative rows are ignored."""
        self._uses += 1
        for number in np.flatnonzero(np.bincount(rows.ravel() // PAGE_ROWS + 1)[1:]).tolist():
            if number in self._packed:
                self._unpack(number)
            self._last_use.pop(number, None)
            self._last_use[number] = self._uses
        while len(self._last_use) > self._allowed:
            oldest = next(iter(self._last_use))
            if self._last_use[oldest] > self._uses - RECENT_USES:
                break
            self._pack(oldest)

    def _pack(self, number: int) -> None:
        steps = np.diff(self.page(number).T.ravel(), prepend=0)
        starts = np.flatnonzero(np.concatenate([[True], steps[1:] != steps[:-1]]))
        self._packed[number] = steps[starts], np.diff(starts, append=len(steps)).astype(np.int32)
        self._buffer.madvise(mmap.MADV_DONTNEED, number * self._page_bytes, self._page_bytes)
        del self._last_use[number]

    def _unpack(self, number: int) -> None:
        self.page(number)[:] = (
            np.repeat(*self._packed.pop(number)).cumsum().reshape(-1, PAGE_ROWS).T
        )
        # A kernel that keeps coming back gets more room, so that packing never dominates its time.
        self._allowed += 0.25
