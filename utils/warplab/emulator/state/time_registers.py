"""%clock, %globaltimer and %smid, which only hardware can give true values.

The time here is a count that grows at each reading. Where it decides a branch it grows by ever
larger steps, so that a thread which spins on it is soon done.
"""

import sys
from collections.abc import Callable
from functools import cache

import numpy as np

from warplab.emulator.analysis.dependence import reads_time_to_branch
from warplab.emulator.lanes import Lanes, uniform
from warplab.emulator.state.frames import BlockBatch
from warplab.ptx.program import Function, Instruction

FIRST_STEP, GROWTH = 16, 17 / 16
"""A spin of a million counts takes about 140 turns."""
BUSY_SHARE = 1 / 32
"""Of that growth, so that a wait with a time-out is not cut short."""
LARGEST_STEP = 1 << 24
"""Far below 2^31, so that a difference of two 32-bit readings is right."""
_TIME = {"%clock": 0, "%clock64": 0, "%clock_hi": 32}
_TIME |= {"%globaltimer": 0, "%globaltimer_lo": 0, "%globaltimer_hi": 32}
"""Each with the bits that lie below it."""
HARDWARE_REGISTERS = frozenset({*_TIME, "%smid", "%nsmid"})


@cache
def say_once(note: str) -> None:
    print(f"warplab: {note}", file=sys.stderr, flush=True)


def _sm(batch: BlockBatch, name: str) -> Lanes:
    residence = batch.run.launch.residence
    sms = residence.sms if residence else 1
    if name == "%nsmid":
        return uniform(sms, np.uint64)
    say_once(
        "on the emulator, %smid is the block's number modulo the number of SMs. It does not show"
        " where a GPU would run the block."
    )
    return (batch.block_numbers[:, None] % sms).astype(np.uint64)


def hardware_register(
    name: str, function: Function, instruction: Instruction
) -> Callable[[BlockBatch], Lanes]:
    if name not in _TIME:
        return lambda batch: _sm(batch, name)
    decides = reads_time_to_branch(function, instruction)

    def read(batch: BlockBatch) -> Lanes:
        say_once(
            "on the emulator, clock(), clock64() and %globaltimer give a count that grows at each"
            " reading. It is no time, neither measured nor predicted, and a wait on it is left"
            " out of predicted times."
        )
        memory, step = batch.run.memory, FIRST_STEP
        if not batch.run.has_read_time:
            # It never goes back between launches, and its low half does not soon wrap in one.
            batch.run.has_read_time, memory.time = True, (memory.time // 2**32 + 1) * 2**32
        if decides:
            step = min(int(step * GROWTH ** min(batch.time_readings, 1000)), LARGEST_STEP)
            # While memory changes, the thread may be waiting for work that others are doing.
            batch.time_readings += 1 if batch.changes == batch.changes_at_reading else BUSY_SHARE
            batch.changes_at_reading = batch.changes
        memory.time += step
        return uniform(memory.time >> _TIME[name], np.uint64)

    return read
