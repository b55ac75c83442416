"""malloc and free in a kernel. Each allocation is an array of its own, and is checked as one."""

from collections.abc import Iterator

import numpy as np

from warplab.emulator.lanes import expand
from warplab.emulator.memory.regions import Bytes
from warplab.emulator.state.frames import Frame
from warplab.emulator.time_limit import current_limit
from warplab.errors import OutOfBoundsError
from warplab.ptx.program import Instruction

SMALLEST_BLOCK = 16


def _slots(frame: Frame, name: str) -> Iterator[Bytes]:
    """The eight bytes of a call's parameter, for each thread that calls."""
    region, span = frame.call_parameter(name, 8)
    for row in np.flatnonzero(expand(frame.mask, frame.batch.shape)):
        current_limit().check()
        if region.marks is not None:
            region.marks[row, span] = 0
        yield region.data[row, span]


def malloc(frame: Frame, _: Instruction, arguments: list[str], results: list[str]) -> None:
    memory = frame.batch.run.memory
    used = sum(max(region.size, SMALLEST_BLOCK) for region in memory.heap.values())
    for given, result in zip(_slots(frame, arguments[0]), _slots(frame, results[0]), strict=True):
        size, address = int.from_bytes(given, "little"), 0
        if used + max(size, SMALLEST_BLOCK) <= memory.heap_bytes:
            used += max(size, SMALLEST_BLOCK)
            region = memory.allocate(size)
            address = region.base
            memory.heap[address] = region
            frame.batch.changes += 1
        result.view(np.uint64)[0] = address


def free(frame: Frame, call: Instruction, arguments: list[str], _: list[str]) -> None:
    memory = frame.batch.run.memory
    for given in _slots(frame, arguments[0]):
        if not (address := int.from_bytes(given, "little")):
            continue
        if memory.heap.pop(address, None) is None:
            raise OutOfBoundsError(
                "free is given a pointer that malloc did not return, or one that is already freed\n"
                f"  {frame.batch.quote(call)}"
            )
        # Or the race check's records would keep it alive, and hide a use after free.
        memory.regions.pop(address, None)
        frame.batch.changes += 1
