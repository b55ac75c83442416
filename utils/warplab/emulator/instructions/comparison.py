"""Comparisons and selection."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from warplab.emulator.instructions.rounding import ELEMENT_OF, flush
from warplab.emulator.lanes import DTYPES, Lanes, halves, packed
from warplab.emulator.operands import InstructionSite, items_of
from warplab.emulator.registry import ANY_TYPE, Step, decoder, pure_step
from warplab.emulator.state.frames import Frame
from warplab.ptx.effects import read_by
from warplab.ptx.program import names_in

Test = Callable[[Any, Any], Any]

# The forms that end in u are also true when either side is NaN.
_TESTS: dict[str, Test] = {
    "eq": operator.eq,
    "ne": lambda a, b: a != b if a.dtype.kind in "iu" else (a < b) | (a > b),
    **dict.fromkeys(("lt", "lo"), operator.lt),
    **dict.fromkeys(("le", "ls"), operator.le),
    **dict.fromkeys(("gt", "hi"), operator.gt),
    **dict.fromkeys(("ge", "hs"), operator.ge),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": operator.ne,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
    "nan": lambda a, b: np.isnan(a) | np.isnan(b),
}
_LOGIC: dict[str, Test] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_MODIFIERS = " ".join([*_TESTS, *_LOGIC, "ftz"])


def _comparison(site: InstructionSite, complement: bool = False) -> Callable[..., list[Lanes]]:
    """One outcome for each packed half, or the outcome and, if wanted, its complement."""
    test, logic = _TESTS[site.choice(*_TESTS)], _LOGIC.get(site.choice(*_LOGIC))
    element, flushes = ELEMENT_OF.get(site.instruction.types[-1]), site.has("ftz")

    def one(a: Lanes, b: Lanes) -> Lanes:
        return test(flush(a), flush(b)) if flushes else test(a, b)

    def compare(a: Lanes, b: Lanes, other: Lanes | None = None) -> list[Lanes]:
        if element:
            outcomes = list(map(one, halves(a, DTYPES[element]), halves(b, DTYPES[element])))
        else:
            outcomes = [outcome := one(a, b), ~outcome] if complement else [one(a, b)]
        return [logic(outcome, other) for outcome in outcomes] if logic else outcomes

    return compare


def _operand_types(site: InstructionSite) -> list[str]:
    return [site.instruction.types[-1]] * 2 + ["pred"] * (len(site.operands) - 3)


@decoder("setp", ANY_TYPE, _MODIFIERS)
def set_predicate(site: InstructionSite) -> Step:
    writers = [site.writer(item) for item in items_of(site.operands[0])]
    readers = list(map(site.reader, site.operands[1:], _operand_types(site)))
    compare, sources = _comparison(site, complement=len(writers) > 1), read_by(site.instruction)

    def step(frame: Frame) -> None:
        mark = frame.mark_of(sources) if frame.marks else None
        outcomes = compare(*[read(frame) for read in readers])
        for write, outcome in zip(writers, outcomes, strict=False):
            write(frame, outcome, mark)

    return step


@decoder("set", ANY_TYPE, _MODIFIERS)
def set_value(site: InstructionSite) -> Step:
    """True is 1.0 in a float, and all ones in an integer."""
    compare, target = _comparison(site), site.instruction.types[0]
    dtype = DTYPES[ELEMENT_OF.get(target, target)]

    def compute(*operands: Lanes) -> Lanes:
        outcomes = compare(*operands)
        if dtype.kind in "iu":
            size = dtype.itemsize // len(outcomes)
            return packed([-outcome.astype(f"i{size}") for outcome in outcomes])
        return packed([outcome.astype(dtype) for outcome in outcomes])

    return pure_step(site, compute, _operand_types(site))


@decoder("selp", ANY_TYPE)
def select(site: InstructionSite) -> Step:
    """The value that is not chosen may be unset."""
    type_ = site.instruction.types[0]
    write = site.writer(site.operands[0])
    if_true, if_false, condition = map(site.reader, site.operands[1:], (type_, type_, "pred"))
    sources = [list(names_in(operand)) for operand in site.operands[1:]]

    def step(frame: Frame) -> None:
        chosen, mark = condition(frame), None
        if frame.marks and any(m is not None for m in map(frame.mark_of, sources)):
            a, b, c = (np.uint8(0) if m is None else m for m in map(frame.mark_of, sources))
            mark = np.maximum(np.where(chosen, a, b), c)
        write(frame, np.where(chosen, if_true(frame), if_false(frame)), mark)

    return step


@decoder("slct", ANY_TYPE, "ftz")
def select_by_sign(site: InstructionSite) -> Step:
    type_, sign_type = site.instruction.types

    def compute(a: Lanes, b: Lanes, sign: Lanes) -> Lanes:
        return np.where((flush(sign) if site.has("ftz") else sign) >= 0, a, b)

    return pure_step(site, compute, [type_, type_, sign_type])
