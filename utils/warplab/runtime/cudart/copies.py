"""Copies and fills in one to three dimensions, and a module's variables as their targets."""

import ctypes
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from cuda.bindings.runtime import cudaError_t

from warplab.compiler.programs.building import ObjectFile
from warplab.compiler.programs.kernels import source_of
from warplab.emulator.memory.footprint import Extent
from warplab.emulator.memory.layout import module_variables
from warplab.emulator.memory.regions import Region, window_of
from warplab.ptx.parser import parse
from warplab.runtime.cudart.allocations import DEVICE, MANAGED, PINNED, REGISTERED
from warplab.runtime.cudart.context import Context, CudaError, api, host_bytes, store
from warplab.runtime.cudart.memory import allocate, host_pointer, require_host_buffer
from warplab.runtime.cudart.properties import require_device
from warplab.runtime.cudart.streams import stream_of
from warplab.runtime.device.clock import SMS, TO_DEVICE, TO_HOST

PAGEABLE = "pageable"
_DIRECTIONS = ("HostToHost", "HostToDevice", "DeviceToHost", "DeviceToDevice")
_WITHIN_DEVICE, _DEFAULT = 3, 4


class Box(NamedTuple):
    width: int
    """In bytes."""
    height: int = 1
    depth: int = 1


@dataclass(frozen=True)
class _Side:
    """The checked source or target of a copy."""

    kind: str
    rows: list[int]
    width: int

    @property
    def is_emulated(self) -> bool:
        return self.kind in (DEVICE, MANAGED, PINNED)

    @property
    def extent(self) -> Extent:
        low, high = self.rows[0], self.rows[-1] + self.width
        if high - low == len(self.rows) * self.width:
            return Extent(low, high)
        used = np.zeros(high - low, bool)
        for row in self.rows:
            used[row - low : row - low + self.width] = True
        return Extent(low, high, used)


def _side(context: Context, verb: str, box: Box, address: int, pitch: int, plane: int) -> _Side:
    if min(box) < 0:
        raise context.mistake(f"is given a size of {min(box):,}", "\nHas an int overflowed?")
    if box.width > pitch and (box.height > 1 or box.depth > 1):
        problem = f"{verb} rows of {box.width:,} bytes with a pitch of {pitch:,}"
        raise context.mistake(problem, "\nThe width and the pitch are both in bytes.")
    size = (box.depth - 1) * plane + (box.height - 1) * pitch + box.width
    allocation = context.allocations.near(address)
    address = host_pointer(allocation, address)
    if allocation and allocation.freed:
        raise context.mistake(f"{verb} memory that has been freed", allocation.history)
    if allocation:
        kind, start, whole = allocation.kind, allocation.address, allocation.size
    elif region := context.device.memory.find(address):
        kind, start, whole = DEVICE, region.base, region.size
    else:
        require_host_buffer(context, address, size, verb)
        kind, start, whole = PAGEABLE, address, size
    if not 0 <= (offset := address - start) <= whole - size:
        place = f" from byte {offset:,} on," * bool(offset) or ","
        raise context.mistake(
            f"{verb} {size:,} bytes of {kind} memory{place} and the allocation has {whole:,}",
            (allocation.history if allocation else "")
            + "\nSizes are in bytes. Is a sizeof missing from one of them, or there twice?",
        )
    rows = [address + z * plane + y * pitch for z in range(box.depth) for y in range(box.height)]
    return _Side(kind, rows, box.width)


def _kind_at(context: Context, address: int) -> str:
    if allocation := context.allocations.near(address):
        return allocation.kind
    return DEVICE if context.device.memory.find(address) else PAGEABLE


def _require_direction(context: Context, to: int, from_: int, direction: int) -> None:
    target, source = _kind_at(context, to), _kind_at(context, from_)
    if not 0 <= direction <= _DEFAULT:
        status = cudaError_t.cudaErrorInvalidMemcpyDirection
        raise CudaError(status, f"{direction} is not a cudaMemcpyKind")
    sides = (("source", source, direction >> 1), ("destination", target, direction & 1))
    for name, side, on_device in sides if direction != _DEFAULT and to and from_ else ():
        if side == (PAGEABLE if on_device else DEVICE):
            actual = 2 * (source in (DEVICE, MANAGED)) + (target in (DEVICE, MANAGED))
            raise context.mistake(
                f"is told cudaMemcpy{_DIRECTIONS[direction]}, but its {name} is in"
                f" {'host' if on_device else 'device'} memory",
                "\nThe destination comes first, then the source. In this order, the pointers need"
                f" cudaMemcpy{_DIRECTIONS[actual]}."
                if actual
                else "\nIs the pointer one from cudaMalloc, and without an & before it?",
            )


def copy_box(
    context: Context,
    box: Box,
    to: tuple[int, int, int],
    from_: tuple[int, int, int],
    direction: int,
    stream: int,
) -> None:
    """Each side is an address, a row's pitch and a plane's. The call's name says if it is async."""
    device, stream = context.device, stream_of(context, stream)
    if 0 in box:
        return
    _require_direction(context, to[0], from_[0], direction)
    target, source = _side(context, "writes", box, *to), _side(context, "reads", box, *from_)
    is_up, is_down = (side.kind in (DEVICE, MANAGED) for side in (target, source))
    sides = (("load", source), ("store", target))
    uses = [(kind, side.extent) for kind, side in sides if side.kind != PAGEABLE]
    name = ("a copy on the host", "a copy to the device", "a copy to the host", "a copy")
    device.stream_races.queue(name[is_up + 2 * is_down], stream, uses)
    if device.profiler and source.is_emulated:
        destination = window_of(target.rows[0]) if target.kind == DEVICE else None
        device.profiler.note_copy(destination, window_of(source.rows[0]))

    memory, width = device.memory, box.width
    for into, out_of in zip(target.rows, source.rows, strict=True):
        if target.kind == source.kind == DEVICE:
            memory.copy(into, out_of, width)
            continue
        data = memory.read(out_of, width) if source.kind == DEVICE else host_bytes(out_of, width)
        if target.is_emulated:
            memory.write(into, data)
        else:
            host_bytes(into, width)[:] = data

    size, kinds = width * len(target.rows), {target.kind, source.kind}
    if is_up and is_down:
        device.time_copy(2 * size, stream, SMS, False, False)
    elif is_up or is_down:
        engine = TO_DEVICE if is_up else TO_HOST
        device.time_copy(size, stream, engine, PAGEABLE not in kinds, False)
    is_async = context.thread.call.endswith("Async")
    if target.kind == PAGEABLE or not (is_up or is_down) or not (is_async or kinds == {DEVICE}):
        device.clock.synchronize(stream)


@api("cudaMemcpy", "cudaMemcpyAsync")
def memcpy(context: Context, to: int, from_: int, size: int, kind: int, stream: int = 0) -> None:
    copy_box(context, Box(size), (to, 0, 0), (from_, 0, 0), kind, stream)


@api("cudaMemcpyPeer", "cudaMemcpyPeerAsync")
def memcpy_peer(context: Context, stream: int, to: int, from_: int, size: int, *gpus: int) -> None:
    for gpu in gpus:
        require_device(gpu)
    memcpy(context, to, from_, size, _WITHIN_DEVICE, stream)


@api("cudaMemcpy2D", "cudaMemcpy2DAsync")
def memcpy_2d(context: Context, stream: int, *words: int) -> None:
    to, to_pitch, from_, from_pitch, width, height, kind = words
    copy_box(context, Box(width, height), (to, to_pitch, 0), (from_, from_pitch, 0), kind, stream)


def _corner(address: int, pitch: int, rows: int, x: int, y: int, z: int) -> tuple[int, int, int]:
    return address + (z * rows + y) * pitch + x, pitch, pitch * rows


def copy_3d(context: Context, stream: int, kind: int, *words: int) -> None:
    """`words` are a Box, then for each side the arguments of `_corner`."""
    box = Box(*words[:3])
    for _, _, rows, _, y, _ in (words[3:9], words[9:]):
        if box.depth > 1 and y + box.height > rows:
            raise context.mistake(f"uses {y + box.height:,} rows of planes that have {rows:,}")
    copy_box(context, box, _corner(*words[3:9]), _corner(*words[9:]), kind, stream)


@api(*(f"cudaMemset{shape}{form}" for shape in ("", "2D", "3D") for form in ("", "Async")))
def memset(context: Context, stream: int, value: int, address: int, *words: int) -> None:
    pitch, rows, *sides = words
    device, stream, box = context.device, stream_of(context, stream), Box(*sides)
    if 0 in box:
        return
    target = _side(context, "writes", box, address, pitch, pitch * rows)
    if target.kind == PAGEABLE:
        raise context.mistake("is given host memory", "\nIt fills device memory. Use memset.")
    device.stream_races.queue("a fill", stream, [("store", target.extent)])
    data = np.broadcast_to(np.uint8(value % 256), box.width)
    for row in target.rows:
        if target.kind == REGISTERED:
            host_bytes(row, box.width)[:] = data
        else:
            device.memory.write(row, data)
    device.time_copy(box.width * len(target.rows), stream, SMS, False, False)
    if target.kind != DEVICE and not context.thread.call.endswith("Async"):
        device.clock.synchronize(stream)


@api("__cudaRegisterVar")
def register_variable(context: Context, module: int, address: int, name: int) -> None:
    context.symbols[address] = context.modules[module], ctypes.string_at(name).decode()


def _variables(context: Context, unit: ObjectFile) -> dict[str, Region]:
    return module_variables(parse(unit.build.ptx), context.device.memory)


@api("__cudaRegisterManagedVar")
def register_managed(context: Context, module: int, pointer: int, name: int) -> None:
    """The host reaches such a variable through a pointer, which is set here."""
    unit, text = context.modules[module], ctypes.string_at(name).decode()
    before = (variables := _variables(context, unit))[text]
    allocation = allocate(context, MANAGED, pointer, before.size)
    assert allocation and allocation.region
    host_bytes(allocation.address, before.size)[:] = before.data[0, : before.size]
    variables[text] = allocation.region
    context.symbols[allocation.address] = unit, text


def _symbol(context: Context, address: int) -> tuple[Region, str]:
    if address not in context.symbols:
        raise context.mistake(
            "is given something that is not a __device__ or __constant__ variable",
            "\nPass the variable itself: no &, no quotes and no offset. A pointer from cudaMalloc"
            " needs cudaMemcpy.",
        )
    unit, name = context.symbols[address]
    return _variables(context, unit)[name], source_of(unit).label_of(name).name


@api("cudaGetSymbolAddress")
def symbol_address(context: Context, result: int, symbol: int) -> None:
    store(result, _symbol(context, symbol)[0].base)


@api("cudaGetSymbolSize")
def symbol_size(context: Context, result: int, symbol: int) -> None:
    store(result, _symbol(context, symbol)[0].size)


@api(*(f"cudaMemcpy{way}Symbol{form}" for way in ("To", "From") for form in ("", "Async")))
def memcpy_symbol(context: Context, stream: int, symbol: int, other: int, *words: int) -> None:
    size, offset, kind = words
    region, name = _symbol(context, symbol)
    if offset < 0 or offset + size > region.size:
        place = f" from byte {offset:,} on" * bool(offset)
        raise context.mistake(f"copies {size:,} bytes{place}, and {name} has {region.size:,}")
    if "ToSymbol" in context.thread.call:
        memcpy(context, region.base + offset, other, size, kind, stream)
    else:
        memcpy(context, other, region.base + offset, size, kind, stream)
