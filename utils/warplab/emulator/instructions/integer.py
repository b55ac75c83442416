"""Integer arithmetic. NumPy's integers wrap around as the GPU's do."""

import operator

import numpy as np

from warplab.emulator.lanes import Lanes, as_bits, uniform
from warplab.emulator.operands import InstructionSite
from warplab.emulator.registry import INTEGERS, SIGNED, Step, decoder, instruction, pure_step
from warplab.emulator.state.frames import Frame

CARRY = "%carry"


def _wide(value: Lanes) -> Lanes:
    return value.astype(f"{value.dtype.kind}{2 * value.itemsize}")


def _saturate(value: Lanes) -> Lanes:
    return value.clip(-(2**31), 2**31 - 1).astype(np.int32)


instruction("add", INTEGERS)(operator.add)
instruction("sub", INTEGERS)(operator.sub)
instruction("mul.lo", INTEGERS)(operator.mul)
instruction("abs", SIGNED)(operator.abs)
instruction("neg", SIGNED)(operator.neg)


@instruction("add.sat", "s32")
def add_saturating(a: Lanes, b: Lanes) -> Lanes:
    return _saturate(_wide(a) + b)


@instruction("sub.sat", "s32")
def subtract_saturating(a: Lanes, b: Lanes) -> Lanes:
    return _saturate(_wide(a) - b)


@instruction("mul.wide", "s16 u16 s32 u32")
def multiply_wide(a: Lanes, b: Lanes) -> Lanes:
    return _wide(a) * _wide(b)


@instruction("mul.hi", INTEGERS)
def multiply_high(a: Lanes, b: Lanes) -> Lanes:
    if a.itemsize < 8:
        return (multiply_wide(a, b) >> 8 * a.itemsize).astype(a.dtype)
    a_high, a_low = np.divmod(a.view(np.uint64), np.uint64(2**32))
    b_high, b_low = np.divmod(b.view(np.uint64), np.uint64(2**32))
    middle = a_high * b_low + (a_low * b_low >> 32)
    other = a_low * b_high + (middle & 0xFFFFFFFF)
    high = (a_high * b_high + (middle >> 32) + (other >> 32)).view(a.dtype)
    return high - (a < 0) * b - (b < 0) * a


@instruction("mad.lo", INTEGERS)
def multiply_add(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return a * b + c


@instruction("mad.wide", "s16 u16 s32 u32", takes="T T 2T")
def multiply_add_wide(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return multiply_wide(a, b) + c


@instruction("mad.hi", INTEGERS)
def multiply_add_high(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return multiply_high(a, b) + c


@instruction("mul24.lo mul24.hi mad24.lo mad24.hi", "s32 u32")
def multiply_24(a: Lanes, b: Lanes, c: Lanes | int = 0, *, site: InstructionSite) -> Lanes:
    product = multiply_wide(a << 8 >> 8, b << 8 >> 8)
    return (product >> 16 * site.has("hi")).astype(a.dtype) + c


@instruction("div", INTEGERS)
def divide(a: Lanes, b: Lanes) -> Lanes:
    """Rounds toward zero. Dividing by zero does not trap, and its result is unspecified."""
    return np.where(b == 0, ~np.zeros_like(a), (a - np.fmod(a, b)) // b)


@instruction("rem", INTEGERS)
def remainder(a: Lanes, b: Lanes) -> Lanes:
    return np.where(b == 0, ~np.zeros_like(a), np.fmod(a, b))


@instruction("min", INTEGERS)
def minimum(a: Lanes, b: Lanes) -> Lanes:
    return np.minimum(a, b)


@instruction("max", INTEGERS)
def maximum(a: Lanes, b: Lanes) -> Lanes:
    return np.maximum(a, b)


@instruction("min.relu max.relu", "s32")
def extreme_or_zero(a: Lanes, b: Lanes, *, site: InstructionSite) -> Lanes:
    return np.maximum((minimum if site.instruction.opcode == "min" else maximum)(a, b), 0)


@instruction("sad", INTEGERS)
def add_absolute_difference(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return np.maximum(a, b) - np.minimum(a, b) + c


@decoder("add.cc sub.cc mad.cc addc subc madc", "s32 u32 s64 u64", optional="cc lo hi")
def with_carry(site: InstructionSite) -> Step:
    """Subtraction adds the complement, so its flag is set when it does not borrow.

    The manual suggests the opposite, but NVIDIA's 128-bit division reads that flag with addc.
    """
    opcode, type_ = site.instruction.opcode, site.instruction.types[0]
    subtracts, no_carry = opcode.startswith("sub"), uniform(False, np.bool_)

    def compute(frame: Frame, *operands: Lanes) -> Lanes:
        if len(operands) == 3:
            product = (multiply_high if site.has("hi") else operator.mul)(*operands[:2])
            operands = product, operands[2]
        a, b = map(as_bits, operands)
        flag = frame.registers.get(CARRY, no_carry)
        carry = flag if opcode.endswith("c") else subtracts
        result = a + (~b if subtracts else b) + carry
        if site.has("cc"):
            carry = (result < a) | ((result == a) & carry)
            frame.registers[CARRY] = np.where(frame.mask, carry, flag)
        return result

    def step(frame: Frame) -> None:
        types = [type_] * (len(site.operands) - 1)
        pure_step(site, lambda *operands: compute(frame, *operands), types)(frame)

    return step
