"""cvt: between integers and floats of every width."""

from functools import partial

import ml_dtypes
import numpy as np

from warplab.emulator.instructions.rounding import (
    ELEMENT_OF,
    flush,
    rectify,
    redirect,
    saturate,
    to_odd,
)
from warplab.emulator.lanes import DTYPES, Lanes, halves, packed
from warplab.emulator.operands import InstructionSite, NotEmulated
from warplab.emulator.registry import INTEGERS, Step, decoder, instruction, pure_step

_TO_WHOLE = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_TYPES = f"{INTEGERS} s8 u8 f16 bf16 f32 f64 f16x2 bf16x2"


@instruction("cvt.rna.tf32 cvt.rn.tf32 cvt.rz.tf32", "f32", optional="relu")
def to_tf32(a: Lanes, *, site: InstructionSite) -> Lanes:
    """Ten bits of mantissa. With rna, ties go away from zero."""
    bits = (rectify(a) if site.has("relu") else a).view(np.uint32)
    nudge = 0xFFF + (bits >> 13 & 1) if site.has("rn") else 0x1000 * site.has("rna")
    return np.where(np.isfinite(a), bits + nudge & 0xFFFFE000, bits)


def _finite(a: Lanes, dtype: np.dtype) -> Lanes:
    """Into the range of `dtype`. NaN stays."""
    largest = float(ml_dtypes.finfo(dtype).max)
    return np.clip(a, -largest, largest).astype(a.dtype)


@decoder("cvt.rn.e4m3x2 cvt.rn.e5m2x2", "f32 f16x2", optional="satfinite relu")
def convert_eight_bit_pair(site: InstructionSite) -> Step:
    """The first of two float32 operands goes to the upper byte."""
    pair, (other,) = site.choice("e4m3x2", "e5m2x2"), site.instruction.types
    dtype, modifiers = DTYPES[pair[:4]], site.instruction.modifiers

    def rectified(a: Lanes) -> Lanes:
        return rectify(a) if site.has("relu") else a

    def narrow(a: Lanes) -> Lanes:
        bits = _finite(rectified(a).astype(np.float32), dtype).astype(dtype).view(np.uint8)
        return np.where(np.isnan(a), np.uint8(0x7F), bits)

    def widen(a: Lanes) -> Lanes:
        parts = (part.astype(np.float32).astype(np.float16) for part in halves(a, dtype))
        return packed(list(map(rectified, parts)))

    if modifiers.index(other) < modifiers.index(pair):
        return pure_step(site, widen, ["b16"])
    if other == "f32":
        return pure_step(site, lambda high, low: packed([narrow(low), narrow(high)]), ["f32"] * 2)
    return pure_step(site, lambda a: packed([*map(narrow, halves(a, DTYPES["f16"]))]), ["b32"])


@decoder("cvt.pack.sat", "s32 s16 u16 s8 u8 b32", optional="s4 u4 s2 u2")
def pack_saturated(site: InstructionSite) -> Step:
    """Two integers, the first uppermost, are shifted in below those of a third operand."""
    target = site.choice("s16", "u16", "s8", "u8", "s4", "u4", "s2", "u2")
    bits = int(target[1:])
    lowest = -(1 << bits - 1) if target[0] == "s" else 0
    mask = (1 << bits) - 1

    def compute(a: Lanes, b: Lanes, *rest: Lanes) -> Lanes:
        high, low = (x.clip(lowest, lowest + mask).view(np.uint32) & mask for x in (a, b))
        return high << bits | low | (rest[0] << 2 * bits if rest else 0)

    return pure_step(site, compute, ["s32", "s32", "b32"][: 2 if bits == 16 else 3])


@decoder("cvt", _TYPES, optional="rn rz rm rp rni rzi rmi rpi ftz sat satfinite relu")
def convert(site: InstructionSite) -> Step:
    target, source = site.instruction.types
    if source in ELEMENT_OF:
        raise NotEmulated(f"the instruction {site.instruction.spelling}")
    dtype = DTYPES[ELEMENT_OF.get(target, target)]
    to_integer, from_integer = target[0] in "su", source[0] in "su"
    if to_integer and from_integer and not site.has("sat"):
        return pure_step(site, lambda a: a.astype(dtype), [source])
    one = partial(_to_integer if to_integer else _to_float, site, dtype)
    if target in ELEMENT_OF:
        return pure_step(site, lambda high, low: packed([one(low), one(high)]), [source] * 2)
    return pure_step(site, one, [source])


def _prepared(site: InstructionSite, a: Lanes) -> Lanes:
    if a.dtype.kind in "iu":
        return a
    if a.itemsize == 2:
        a = a.astype(np.float32)
    elif site.has("ftz") and a.itemsize == 4:
        a = flush(a)
    whole = site.choice(*_TO_WHOLE)
    return _TO_WHOLE[whole](a) if whole else a


def _to_integer(site: InstructionSite, dtype: np.dtype, a: Lanes) -> Lanes:
    """Out-of-range values saturate."""
    a, limits = _prepared(site, a), np.iinfo(dtype)
    if a.dtype.kind in "iu":
        own = np.iinfo(a.dtype)
        return a.clip(max(limits.min, own.min), min(limits.max, own.max)).astype(dtype)
    result = np.where(a > limits.min, a, limits.min).astype(dtype)
    result[a >= float(limits.max + 1)] = limits.max
    # NaN gives 0, unless either type is 64 bits wide: then only the top bit is set.
    top_bit = np.array(1 << limits.bits - 1, np.uint64).astype(dtype)
    result[np.isnan(a)] = top_bit if 8 in (a.itemsize, dtype.itemsize) else 0
    return result


def _lost(exact: Lanes, rounded: Lanes) -> Lanes:
    return exact.astype(np.longdouble) - rounded.astype(np.float64)


def _to_float(site: InstructionSite, dtype: np.dtype, a: Lanes) -> Lanes:
    a = _prepared(site, a)
    a = _finite(a, dtype) if site.has("satfinite") else a
    if mode := site.choice("rz", "rm", "rp"):
        result = redirect(nearest := a.astype(dtype), _lost(a, nearest), mode)
    elif dtype == DTYPES["bf16"] and a.dtype != np.float32:
        result = to_odd(nearest := a.astype(np.float32), _lost(a, nearest)).astype(dtype)
    else:
        result = a.astype(dtype)
    if site.has("ftz") and dtype.itemsize == 4:
        result = flush(result)
    result = saturate(result) if site.has("sat") else result
    return rectify(result) if site.has("relu") else result
