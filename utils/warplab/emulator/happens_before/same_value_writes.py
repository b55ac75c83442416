"""Threads that wrote one value to one place, in no particular order.

That is no race, and any of them may read the value back. A Shadow keeps only the last writer, so
the others are kept here.
"""

import numpy as np

from warplab.emulator.happens_before.barrier_order import Ordering
from warplab.emulator.happens_before.shadow_memory import Record
from warplab.emulator.lanes import Lanes, Mask
from warplab.hardware import WARP_SIZE

MAX_KEPT = 8192
"""Beyond the latest places. Threads that all run one whole loop would otherwise fill the memory."""


class SameValueWrites:
    """For one region and one batch. Each write has a block's row, a byte offset and a record."""

    def __init__(self) -> None:
        self.rows = self.offsets = self.records = np.zeros(0, np.int64)
        self.forgotten: set[int] = set()
        """Offsets whose writers were dropped, so that any thread may have been one."""

    def add(self, rows: Lanes, offsets: Lanes, records: Lanes) -> None:
        if not len(offsets):
            return
        is_current = np.isin(self.offsets, offsets)
        if np.count_nonzero(~is_current) > MAX_KEPT:
            self.forgotten.update(np.unique(self.offsets[~is_current]).tolist())
            self.keep(is_current)
        self.rows = np.concatenate([self.rows, rows])
        self.offsets = np.concatenate([self.offsets, offsets])
        self.records = np.concatenate([self.records, records])
        # A thread's first write of the value is the one that others are most likely to follow.
        threads = Record.unpack(self.records).thread
        self.keep(np.unique(_key(self.offsets, self.rows, threads), return_index=True)[1])

    def keep(self, chosen: Lanes) -> None:
        self.rows, self.offsets = self.rows[chosen], self.offsets[chosen]
        self.records = self.records[chosen]

    def precede(self, rows: Lanes, threads: Lanes, offsets: Lanes, barriers: Ordering) -> Mask:
        """For each reader: whether it wrote the value itself, or has met a thread that did."""
        write = Record.unpack(self.records)
        warps = write.thread // WARP_SIZE
        circles = [
            (1, slice(None)),
            (WARP_SIZE, write.time <= barriers.warp_time[self.rows, warps]),
            (1024, write.time <= barriers.block_time[self.rows]),
        ]
        follows = np.isin(offsets, list(self.forgotten))
        for size, has_met in circles:
            writers = _key(self.offsets, self.rows, write.thread // size)[has_met]
            follows |= np.isin(_key(offsets, rows, threads // size), writers)
        return follows


def _key(offsets: Lanes, rows: Lanes, threads: Lanes) -> Lanes:
    return (offsets << 10 | rows) << 10 | threads
