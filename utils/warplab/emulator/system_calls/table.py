"""The functions that the driver gives to kernels: printf, assert, malloc and free."""

import struct
from collections.abc import Callable

import numpy as np

from warplab.emulator.lanes import expand, first_of
from warplab.emulator.memory.regions import GENERIC_BASE, NEVER_WRITTEN, Region
from warplab.emulator.state.frames import BlockBatch, Frame
from warplab.emulator.state.uninitialized import require_set
from warplab.emulator.system_calls.heap import free, malloc
from warplab.emulator.system_calls.printf import format_c
from warplab.errors import DeviceAssertError, OutOfBoundsError
from warplab.ptx.program import Instruction

MAX_PRINTED = 4096
"""Calls to printf in one launch. A GPU's buffer is limited too."""

Lane = tuple[int, int]


def _memory_from(batch: BlockBatch, lane: Lane, address: int) -> memoryview:
    """What one thread sees from a generic address to the end of its array."""
    region = batch.find(address)
    if region is None or not 0 <= address - region.base <= region.size:
        raise OutOfBoundsError(f"{batch.thread_name(lane)} prints from an address in no array.")
    return region.data[_row(batch, lane, region), address - region.base : region.size].data


def _row(batch: BlockBatch, lane: Lane, region: Region) -> int:
    return {"shared": lane[0], "local": lane[0] * batch.threads + lane[1]}.get(region.space, 0)


def _require_printable(
    frame: Frame, call: Instruction, lane: Lane, address: int, size: int
) -> None:
    batch, region = frame.batch, frame.batch.find(address)
    if region is None or region.marks is None:
        return
    row = _row(batch, lane, region) % len(region.marks)
    found = region.marks[row, address - region.base :][:size]
    # A format may ask for more than was passed, which is no value of the learner's.
    if mark := found[found != NEVER_WRITTEN].max(initial=0):
        marks = np.zeros(batch.shape, np.uint8)
        marks[lane] = mark
        require_set(frame, marks, call, "printed at")


def _parameter(frame: Frame, lane: Lane, name: str) -> memoryview:
    return _memory_from(frame.batch, lane, GENERIC_BASE["local"] + frame.address_of(name))


def _pointer(frame: Frame, lane: Lane, name: str) -> int:
    return int.from_bytes(_parameter(frame, lane, name)[:8], "little")


def _string(batch: BlockBatch, lane: Lane, address: int) -> str:
    if not address:
        return "(null)"
    return bytes(_memory_from(batch, lane, address)).partition(b"\0")[0].decode(errors="replace")


def _format(batch: BlockBatch, lane: Lane, template: str, values: bytes) -> tuple[str, list[range]]:
    """The text, and the bytes of each value that it used. Each is aligned to its own size."""
    used: list[range] = []

    def take(code: str) -> float:
        size, offset = struct.calcsize(code), used[-1].stop if used else 0
        start = -(-offset // size) * size
        if start + size > len(values):
            raise IndexError(len(used))
        used.append(range(start, start + size))
        return struct.unpack_from(code, values, start)[0]

    return format_c(template, take, lambda address: _string(batch, lane, address)), used


def _printf(frame: Frame, call: Instruction, arguments: list[str], results: list[str]) -> None:
    batch, output = frame.batch, frame.batch.run.output
    for block, thread in np.argwhere(expand(frame.mask, batch.shape)).tolist():
        if len(output) >= MAX_PRINTED:
            output[MAX_PRINTED:] = [f"(Only the first {MAX_PRINTED:,} prints are shown.)\n"]
            return
        lane = block, thread
        template, values = (_pointer(frame, lane, name) for name in arguments)
        packed = bytes(_memory_from(batch, lane, values)) if values else b""
        text, used = _format(batch, lane, _string(batch, lane, template), packed)
        for span in used:
            _require_printable(frame, call, lane, values + span.start, len(span))
        output.append(text)
        for name in results:
            _parameter(frame, lane, name)[:4] = len(used).to_bytes(4, "little")


def _assert_failed(frame: Frame, call: Instruction, arguments: list[str], _: list[str]) -> None:
    batch, lane = frame.batch, first_of(frame.mask)
    condition = _string(batch, lane, _pointer(frame, lane, arguments[0]))
    raise DeviceAssertError(
        f"{batch.thread_name(lane)} fails assert({condition})\n  {batch.quote(call)}"
    )


SYSTEM_CALLS: dict[str, Callable[[Frame, Instruction, list[str], list[str]], None]] = {
    "vprintf": _printf,
    "malloc": malloc,
    "free": free,
    "__assertfail": _assert_failed,
}
