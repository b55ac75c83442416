"""Logic, shifts and bit fields."""

import operator

import numpy as np

from warplab.emulator.lanes import UNSIGNED, Lanes
from warplab.emulator.operands import InstructionSite
from warplab.emulator.registry import BITS, INTEGERS, Step, decoder, instruction
from warplab.emulator.state.frames import Frame
from warplab.ptx.program import names_in

LOGICAL = f"{BITS} pred"


@decoder("and or", LOGICAL)
def and_or(site: InstructionSite) -> Step:
    """One side can decide the result alone, and the other may then be unset, as in `a && b`."""
    type_, is_and = site.instruction.types[0], site.instruction.opcode == "and"
    write, operate = site.writer(site.operands[0]), np.bitwise_and if is_and else np.bitwise_or
    read_a, read_b = (site.reader(operand, type_) for operand in site.operands[1:])
    sources = [list(names_in(operand)) for operand in site.operands[1:]]

    def step(frame: Frame) -> None:
        a, b = read_a(frame), read_b(frame)
        mark = frame.mark_of(sources[0] + sources[1]) if frame.marks else None
        if mark is not None:
            for value, own in zip((a, b), map(frame.mark_of, sources), strict=True):
                undecided = (value if is_and else ~value) != 0
                mark = mark * (undecided if own is None else undecided | (own != 0))
        write(frame, operate(a, b), mark)

    return step


instruction("xor", LOGICAL)(operator.xor)
instruction("not", LOGICAL)(operator.invert)


@instruction("cnot", BITS)
def logical_not(a: Lanes) -> Lanes:
    return (a == 0).astype(a.dtype)


@instruction("lop3", "b32")
def look_up_logic(a: Lanes, b: Lanes, c: Lanes, table: Lanes) -> Lanes:
    result = np.zeros_like(a)
    for row in range(8):
        if table.item() >> row & 1:
            x, y, z = a if row & 4 else ~a, b if row & 2 else ~b, c if row & 1 else ~c
            result = result | x & y & z
    return result


def _amount(amount: Lanes, value: Lanes) -> Lanes:
    """NumPy, like PTX, shifts everything out when the amount reaches the width."""
    return np.minimum(amount, 64).astype(value.dtype)


@instruction("shl", BITS, takes="T u32")
def shift_left(a: Lanes, amount: Lanes) -> Lanes:
    return a << _amount(amount, a)


@instruction("shr", f"{BITS} {INTEGERS}", takes="T u32")
def shift_right(a: Lanes, amount: Lanes) -> Lanes:
    return a >> _amount(amount, a)


def _joined(low: Lanes, high: Lanes) -> Lanes:
    return high.astype(np.uint64) << 32 | low


@instruction("shf.l shf.r", "b32", optional="clamp wrap")
def funnel_shift(low: Lanes, high: Lanes, amount: Lanes, *, site: InstructionSite) -> Lanes:
    amount = np.minimum(amount, 32) if site.has("clamp") else amount & 31
    return (_joined(low, high) >> (32 - amount if site.has("l") else amount)).astype(np.uint32)


@instruction("prmt", "b32")
def permute_bytes(low: Lanes, high: Lanes, selectors: Lanes) -> Lanes:
    source, result = _joined(low, high), np.zeros_like(low)
    for position in range(4):
        selector = selectors >> 4 * position
        byte = (source >> 8 * (selector & 7)).astype(np.uint32) & 0xFF
        result = result | np.where(selector & 8, (byte >> 7) * 0xFF, byte) << 8 * position
    return result


@instruction("popc", "b32 b64")
def count_ones(a: Lanes) -> Lanes:
    return np.bitwise_count(a).astype(np.uint32)


def _bit_length(a: Lanes) -> Lanes:
    for shift in (1, 2, 4, 8, 16, 32):
        a = a | a >> shift
    return count_ones(a)


@instruction("clz", "b32 b64")
def count_leading_zeros(a: Lanes) -> Lanes:
    return 8 * a.itemsize - _bit_length(a)


@instruction("bfind", "u32 u64 s32 s64", optional="shiftamt")
def find_highest_bit(a: Lanes, *, site: InstructionSite) -> Lanes:
    length = _bit_length(np.where(a < 0, ~a, a).view(UNSIGNED[a.itemsize]))
    found = 8 * a.itemsize - length if site.has("shiftamt") else length - 1
    return np.where(length == 0, np.uint32(0xFFFFFFFF), found)


@instruction("brev", "b32 b64")
def reverse_bits(a: Lanes) -> Lanes:
    bits = np.unpackbits(a.byteswap().view(np.uint8), axis=1)
    return np.packbits(bits, axis=1, bitorder="little").view(a.dtype)


def _ones(length: Lanes, like: Lanes) -> Lanes:
    return ~shift_left(~np.zeros((1, 1), like.dtype), length)


@instruction("bfe", "u32 u64 s32 s64", takes="T u32 u32")
def extract_field(a: Lanes, start: Lanes, length: Lanes) -> Lanes:
    start, length = start & 0xFF, length & 0xFF
    shifted, ones = shift_right(a, start), _ones(length, a)
    if a.dtype.kind == "u":
        return shifted & ones
    is_negative = (length > 0) & (shift_right(shifted, length - 1) & 1 == 1)
    return np.where(is_negative, shifted | ~ones, shifted & ones)


@instruction("szext.clamp szext.wrap", "u32 s32", takes="T u32")
def extend(a: Lanes, length: Lanes, *, site: InstructionSite) -> Lanes:
    length = np.minimum(length, 32) if site.has("clamp") else length & 31
    return extract_field(a, np.zeros_like(length), length)


@instruction("bfi", "b32 b64", takes="T T u32 u32")
def insert_field(field: Lanes, base: Lanes, start: Lanes, length: Lanes) -> Lanes:
    place = shift_left(_ones(length & 0xFF, base), start & 0xFF)
    return base & ~place | shift_left(field, start & 0xFF) & place


@instruction("bmsk.clamp bmsk.wrap", "b32")
def bit_mask(start: Lanes, length: Lanes, *, site: InstructionSite) -> Lanes:
    if site.has("wrap"):
        start, length = start & 31, length & 31
    return shift_left(_ones(length, start), start)


@instruction("fns", "b32", takes="T T s32")
def find_nth_set_bit(mask: Lanes, base: Lanes, offset: Lanes) -> Lanes:
    """Counting from `base`, upward for a positive offset and downward for a negative one."""
    shape = np.broadcast_shapes(mask.shape, base.shape, offset.shape)
    found, left = np.full(shape, 0xFFFFFFFF, np.uint32), np.maximum(np.abs(offset), 1)
    for distance in range(32):
        position = np.where(offset < 0, base - distance, base + distance)
        is_set = (shift_right(mask, position) & 1 == 1) & ((offset != 0) | (distance == 0))
        left = left - is_set
        found = np.where(is_set & (left == 0), position, found)
    return found
