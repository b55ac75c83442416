"""Arithmetic on the two shorts or four bytes of one register."""

import numpy as np

from warplab.emulator.lanes import REDUCTIONS, Lanes, halves, packed
from warplab.emulator.operands import InstructionSite
from warplab.emulator.registry import Step, decoder, instruction, pure_step


def _elements(value: Lanes, count: int) -> list[Lanes]:
    """Extended to 32 bits according to the sign of the whole."""
    dtype = np.dtype(f"{value.dtype.kind}{4 // count}")
    return [part.astype(np.int32) for part in halves(value, dtype, count)]


@decoder("dp4a dp2a.lo dp2a.hi", "u32 s32")
def dot_product(site: InstructionSite) -> Step:
    count, first = 4 if site.instruction.opcode == "dp4a" else 2, 2 * site.has("hi")

    def compute(a: Lanes, b: Lanes, total: Lanes) -> Lanes:
        pairs = zip(_elements(a, count), _elements(b, 4)[first:], strict=False)
        return sum((x * y for x, y in pairs), total)

    return pure_step(site, compute, [*site.instruction.types, "s32"])


@decoder("vabsdiff2 vabsdiff4", "u32 s32", optional="sat add")
def absolute_differences(site: InstructionSite) -> Step:
    count, (target, *sources) = int(site.instruction.opcode[-1]), site.instruction.types
    element = np.dtype(f"{'i' if target == 's32' else 'u'}{4 // count}")

    def compute(a: Lanes, b: Lanes, total: Lanes) -> Lanes:
        gaps = [abs(x - y) for x, y in zip(_elements(a, count), _elements(b, count), strict=True)]
        if site.has("add"):
            return sum(gaps, total)
        if site.has("sat"):
            gaps = [np.minimum(gap, np.iinfo(element).max) for gap in gaps]
        return packed([gap.astype(element) for gap in gaps])

    return pure_step(site, compute, [*sources, "s32"])


@instruction("add min max", "s16x2 u16x2", optional="relu")
def on_pairs(a: Lanes, b: Lanes, *, site: InstructionSite) -> Lanes:
    element = np.dtype(np.int16 if site.has("s16x2") else np.uint16)
    results = map(REDUCTIONS[site.instruction.opcode], halves(a, element), halves(b, element))
    return packed([np.maximum(x, 0) if site.has("relu") else x for x in results])
