"""Tell a function's local arrays apart. PTX has one variable, the stack frame, for them all.

The compiler forms each array's address as the frame's plus a constant, and indexes from there.
"""

import math
import re
from dataclasses import dataclass, replace
from functools import lru_cache

from warplab.ptx.effects import read_by, written_by
from warplab.ptx.program import Function, Instruction, Literal, Name, names_in
from warplab.ptx.source import ArrayLabel, Source

STACK_POINTERS = frozenset({"%SP", "%SPL"})


@dataclass(frozen=True)
class LocalArray:
    function: Function
    start: int
    size: int
    """With any padding before the next array."""


def stack_offset(instruction: Instruction) -> int | None:
    """The constant that an instruction adds to the stack frame's address."""
    match instruction.operands:
        case (_, Name(name), Literal(int() as offset)) if name in STACK_POINTERS:
            return offset if instruction.opcode == "add" else None
    offsets = (a.offset for a in instruction.addresses if STACK_POINTERS.intersection(names_in(a)))
    return next(offsets, None)


@lru_cache(maxsize=256)
def local_arrays(function: Function) -> list[LocalArray]:
    """None are given if the stack frame is used in any other way."""
    stacks = [variable for variable in function.variables.values() if variable.space == "local"]
    if len(stacks) != 1 or function.registers.get("%SPL") != "b64":
        return []
    starts, names = {0}, STACK_POINTERS | {stacks[0].name}
    for instruction in function.body:
        if instruction.space == "local" and _has_short_address(function, instruction):
            return []
        if names.isdisjoint(read_by(instruction)) or names.intersection(written_by(instruction)):
            continue
        offset = stack_offset(instruction)
        if offset is None or not 0 <= offset < stacks[0].size:
            return []
        if instruction.opcode == "add":
            starts.add(offset)
    edges = [*sorted(starts), stacks[0].size]
    return [LocalArray(function, start, edges[n + 1] - start) for n, start in enumerate(edges[:-1])]


def _has_short_address(function: Function, instruction: Instruction) -> bool:
    names = (name for address in instruction.addresses for name in names_in(address))
    return any(function.registers.get(name, "").endswith("32") for name in names)


def label_of(array: LocalArray, source: Source) -> ArrayLabel:
    """The declared array that has this size and is named on the lines that use this memory."""
    declared = [label for key, label in source.arrays.items() if key.startswith("local ")]
    fitting = [
        label
        for label in declared
        if 0 <= array.size - math.prod(label.shape) * label.itemsize < 16
    ]
    lines = _lines_using(array, source)
    mentions = [sum(label.name in re.findall(r"\w+", line) for line in lines) for label in fitting]
    best = [label for label, n in zip(fitting, mentions, strict=True) if n == max(mentions)]
    if len({(label.shape, label.itemsize) for label in best}) != 1:
        return ArrayLabel("a local array")
    names = " or ".join(label.name for label in best)
    return replace(best[0], name=names if len(best) == 1 else f"({names})")


def _lines_using(array: LocalArray, source: Source) -> set[str]:
    body, pointers, lines = array.function.body, set[str](), set[str]()
    for instruction in body:
        if not instruction.addresses:
            if stack_offset(instruction) == array.start or pointers & {*read_by(instruction)}:
                pointers.update(written_by(instruction))
        elif pointers & {*read_by(instruction)} and (line := source.line_of(instruction)):
            lines.add(source.text(line))
    return lines
